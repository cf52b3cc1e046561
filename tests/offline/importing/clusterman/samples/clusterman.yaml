clusters:
  prod:
    aws_region: eu-west-1
    aws_account_number: 111122223333
    kubeconfig_path: /etc/clusterman/prod.conf
    pod_safe_to_evict_annotation: example.com/may-stop
    drain_queue_url: https://sqs.eu-west-1.amazonaws.com/111122223333/drain
    termination_queue_url: https://sqs.eu-west-1.amazonaws.com/111122223333/termination
    warning_queue_url: https://sqs.eu-west-1.amazonaws.com/111122223333/warning
  staging:
    aws_region: us-east-2
aws:
  access_key_file: /etc/clusterman/keys.json
autoscaling:
  setpoint: 0.6
  target_capacity_margin: 0.2
  excluded_resources: [gpus]
autoscale_signal:
  internal: true
  period_minutes: 20
exclude_daemonset_pods: false
global_redraining_delay_seconds: 30
batches:
  node_migration:
    run_interval_seconds: 30
    failed_attemps_margin: 2
