# EC2 Auto Scaling groups. Credentials come from the AWS SDK's usual sources. See docs/providers/aws-asg.md.
version: 1
providers:
  aws:
    kind: aws-asg
    region: eu-west-1
    queue_url: https://sqs.eu-west-1.amazonaws.com/123456789012/ebbtide-notices
    instance_types:            # a group that mixes these is planned on the smallest
      m5.xlarge: {cpu: 3920m, memory: 14600Mi, pods: 58}
      m5.2xlarge: {cpu: 7910m, memory: 29Gi, pods: 58}
pools:
  - name: batch
    max_nodes: 100
    groups:
      - name: on-demand-a
        provider: aws
        id: batch-on-demand-eu-west-1a
        price: 0.214
        node:
          allocatable: {cpu: 3920m, memory: 14600Mi, pods: 58}
      - name: spot
        provider: aws
        id: tag:cluster=prod,capacity=spot   # must match exactly one Auto Scaling group
        spot: true
        price: 0.08
