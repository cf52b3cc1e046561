# promtool test rules deploy/alerts.test.yaml
# A series has one value a minute. Each alert fires, and stays quiet too early, after the cause has gone, or beside it.
rule_files: [chart/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica is enough
    interval: 1m
    input_series:
      - {series: 'up{job="ebbtide", pod="a"}', values: '1x10 0x20 1x5'}
      - {series: 'up{job="ebbtide", pod="b"}', values: '0x40'}
    alert_rule_test:
      - {alertname: EbbtideDown, eval_time: 10m, exp_alerts: []}
      - {alertname: EbbtideDown, eval_time: 13m, exp_alerts: []}
      - alertname: EbbtideDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of ebbtide answers, so no node is added or removed.
      - {alertname: EbbtideDown, eval_time: 34m, exp_alerts: []}

  - name: a takeover is no outage, and another installation's leader is no help
    interval: 1m
    input_series:
      - {series: 'ebbtide_leader{job="ebbtide", namespace="live", pod="a"}', values: '1x5 0x30'}
      - {series: 'ebbtide_leader{job="ebbtide", namespace="live", pod="b"}', values: '0x7 1x7 0x20'}
      - {series: 'ebbtide_leader{job="ebbtide", namespace="trial"}', values: '1x36'}
    alert_rule_test:
      - {alertname: EbbtideNoLeader, eval_time: 7m, exp_alerts: []}
      - {alertname: EbbtideNoLeader, eval_time: 14m, exp_alerts: []}
      - alertname: EbbtideNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: live}
            exp_annotations:
              summary: No replica of ebbtide holds the Lease, so no node is added or removed.

  - name: the time of the last pass stands still
    interval: 1m
    input_series:
      - {series: 'ebbtide_last_pass_timestamp_seconds{job="ebbtide"}', values: '0+60x15 900x15'}
    alert_rule_test:
      - {alertname: EbbtideLoopStalled, eval_time: 15m, exp_alerts: []}
      - {alertname: EbbtideLoopStalled, eval_time: 22m, exp_alerts: []}
      - alertname: EbbtideLoopStalled
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The leader's loop has not come round for over five minutes.

  - name: a broken watch counts, and so does a view that never loads
    interval: 1m
    input_series:
      - {series: 'ebbtide_view_age_seconds{job="ebbtide"}', values: '0x10 60+60x10 0x20'}
      - {series: 'ebbtide_view_loaded{job="ebbtide"}', values: '0 0 1x26 0x12'}
    alert_rule_test:
      - {alertname: EbbtideViewStale, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtideViewStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica of ebbtide cannot list or watch the cluster.
      - {alertname: EbbtideViewStale, eval_time: 27m, exp_alerts: []}
      - alertname: EbbtideViewStale
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica of ebbtide cannot list or watch the cluster.

  - name: a refused config is mended
    interval: 1m
    input_series:
      - {series: 'ebbtide_config_last_reload_successful{job="ebbtide"}', values: '1x5 0x10 1x5'}
    alert_rule_test:
      - {alertname: EbbtideConfigRefused, eval_time: 8m, exp_alerts: []}
      - alertname: EbbtideConfigRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: ebbtide refused its new config, and may not survive a restart.
      - {alertname: EbbtideConfigRefused, eval_time: 20m, exp_alerts: []}

  - name: lone failures, a short outage and being sold out do not count
    interval: 1m
    input_series:
      - {series: 'ebbtide_provider_errors_total{job="ebbtide", provider="down", error="unavailable"}', values: '0+1x30'}
      - {series: 'ebbtide_provider_errors_total{job="ebbtide", provider="blip", error="unavailable"}', values: '0 0 1x28'}
      - {series: 'ebbtide_provider_errors_total{job="ebbtide", provider="twice", error="unavailable"}', values: '0x5 1x8 2x16'}
      - {series: 'ebbtide_provider_errors_total{job="ebbtide", provider="mended", error="unavailable"}', values: '0x7 1+1x5 6x17'}
      - {series: 'ebbtide_provider_errors_total{job="ebbtide", provider="full", error="sold-out"}', values: '0+1x30'}
    alert_rule_test:
      - {alertname: EbbtideProviderFailing, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtideProviderFailing
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, provider: down}
            exp_annotations:
              summary: Calls to the provider down keep failing.

  - name: a provider's failures are not told twice
    interval: 1m
    input_series:
      - {series: 'ebbtide_errors_total{job="ebbtide", pool="batch", step="taint"}', values: '0+1x30'}
      - {series: 'ebbtide_errors_total{job="ebbtide", pool="batch", step="evict"}', values: '0 0 1x28'}
      - {series: 'ebbtide_errors_total{job="ebbtide", pool="batch", step="twice"}', values: '0x5 1x8 2x16'}
      - {series: 'ebbtide_errors_total{job="ebbtide", pool="batch", step="mended"}', values: '0x7 1+1x5 6x17'}
      - {series: 'ebbtide_errors_total{job="ebbtide", pool="batch", step="list"}', values: '0+1x30'}
    alert_rule_test:
      - {alertname: EbbtideStepsFailing, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtideStepsFailing
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch, step: taint}
            exp_annotations:
              summary: In the pool batch, the step taint keeps failing.

  - name: pods that only wait their turn do not count
    interval: 1m
    input_series:
      - {series: 'ebbtide_unplaced_pods{job="ebbtide", pool="batch", reason="too-big"}', values: '2x20 stale'}
      - {series: 'ebbtide_unplaced_pods{job="ebbtide", pool="batch", reason="max-add"}', values: '9x30'}
      - {series: 'ebbtide_unplaced_pods{job="ebbtide", pool="batch", reason="limit"}', values: '9x30'}
    alert_rule_test:
      - {alertname: EbbtidePodsUnplaced, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtidePodsUnplaced
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch, reason: too-big}
            exp_annotations:
              summary: Pods wait and nothing is bought for them, for the reason too-big.
      - {alertname: EbbtidePodsUnplaced, eval_time: 25m, exp_alerts: []}

  - name: a limit matters while pods wait for it
    interval: 1m
    input_series:
      - {series: 'ebbtide_unplaced_pods{job="ebbtide", pool="batch", reason="limit"}', values: '2x20 stale'}
      - {series: 'ebbtide_unplaced_pods{job="ebbtide", pool="web", reason="too-big"}', values: '9x30'}
    alert_rule_test:
      - {alertname: EbbtidePoolAtLimit, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtidePoolAtLimit
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch}
            exp_annotations:
              summary: Pods wait because the pool batch has reached a limit.
      - {alertname: EbbtidePoolAtLimit, eval_time: 25m, exp_alerts: []}

  - name: one lost machine is bad luck
    interval: 1m
    input_series:
      - {series: 'ebbtide_machines_destroyed_total{job="ebbtide", pool="batch", group="small", reason="never-joined"}', values: '0x60 1x20 2x90'}
      - {series: 'ebbtide_machines_destroyed_total{job="ebbtide", pool="batch", group="large", reason="requested"}', values: '0+1x170'}
    alert_rule_test:
      - {alertname: EbbtideMachinesNotJoining, eval_time: 75m, exp_alerts: []}
      - alertname: EbbtideMachinesNotJoining
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch, group: small}
            exp_annotations:
              summary: Machines of batch/small fail or never join.
      - {alertname: EbbtideMachinesNotJoining, eval_time: 160m, exp_alerts: []}

  - name: a pause is meant
    interval: 1m
    input_series:
      - {series: 'ebbtide_brakes{job="ebbtide", pool="batch", brake="node-loss"}', values: '1x10 stale'}
      - {series: 'ebbtide_brakes{job="ebbtide", pool="web", brake="paused"}', values: '1x20'}
    alert_rule_test:
      - {alertname: EbbtidePoolHeld, eval_time: 3m, exp_alerts: []}
      - alertname: EbbtidePoolHeld
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch, brake: node-loss}
            exp_annotations:
              summary: The brake node-loss holds the pool batch.
      - {alertname: EbbtidePoolHeld, eval_time: 15m, exp_alerts: []}

  - name: one failed drain does not count, nor do many while other nodes go
    interval: 1m
    input_series:
      - {series: 'ebbtide_brakes{job="ebbtide", pool="batch", brake="drain-failed"}', values: '1x30 stale _x14 1x30 stale _x14 1x30'}
      - {series: 'ebbtide_nodes_removed_total{job="ebbtide", pool="batch"}', values: '0x120'}
      - {series: 'ebbtide_brakes{job="ebbtide", pool="once", brake="drain-failed"}', values: '1x30 stale'}
      - {series: 'ebbtide_brakes{job="ebbtide", pool="busy", brake="drain-failed"}', values: '1x120'}
      - {series: 'ebbtide_nodes_removed_total{job="ebbtide", pool="busy"}', values: '0+1x120'}
    alert_rule_test:
      - {alertname: EbbtideDrainsStuck, eval_time: 60m, exp_alerts: []}
      - alertname: EbbtideDrainsStuck
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: info, pool: batch}
            exp_annotations:
              summary: Drains in the pool batch keep being given up, and no node goes.

  - name: a failed attempt is told for an hour
    interval: 1m
    input_series:
      - {series: 'ebbtide_migration_attempts_failed_total{job="ebbtide", pool="batch"}', values: '0x10 1x80'}
    alert_rule_test:
      - {alertname: EbbtideMigrationFailing, eval_time: 10m, exp_alerts: []}
      - alertname: EbbtideMigrationFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: batch}
            exp_annotations:
              summary: An attempt to migrate the nodes of the pool batch has failed.
      - {alertname: EbbtideMigrationFailing, eval_time: 80m, exp_alerts: []}

  - name: only an active pool of some size counts
    interval: 1m
    input_series:
      - {series: 'ebbtide_pool_idle_hourly_price{job="ebbtide", pool="batch"}', values: '6x400'}
      - {series: 'ebbtide_pool_hourly_price{job="ebbtide", pool="batch"}', values: '10x400'}
      - {series: 'ebbtide_group_nodes{job="ebbtide", pool="batch"}', values: '5x400'}
      - {series: 'ebbtide_pool_info{job="ebbtide", pool="batch", mode="active"}', values: '1x400'}
      - {series: 'ebbtide_pool_idle_hourly_price{job="ebbtide", pool="busy"}', values: '4x400'}
      - {series: 'ebbtide_pool_hourly_price{job="ebbtide", pool="busy"}', values: '10x400'}
      - {series: 'ebbtide_group_nodes{job="ebbtide", pool="busy"}', values: '5x400'}
      - {series: 'ebbtide_pool_info{job="ebbtide", pool="busy", mode="active"}', values: '1x400'}
      - {series: 'ebbtide_pool_idle_hourly_price{job="ebbtide", pool="tiny"}', values: '6x400'}
      - {series: 'ebbtide_pool_hourly_price{job="ebbtide", pool="tiny"}', values: '10x400'}
      - {series: 'ebbtide_group_nodes{job="ebbtide", pool="tiny"}', values: '2x400'}
      - {series: 'ebbtide_pool_info{job="ebbtide", pool="tiny", mode="active"}', values: '1x400'}
      - {series: 'ebbtide_pool_idle_hourly_price{job="ebbtide", pool="watched"}', values: '6x400'}
      - {series: 'ebbtide_pool_hourly_price{job="ebbtide", pool="watched"}', values: '10x400'}
      - {series: 'ebbtide_group_nodes{job="ebbtide", pool="watched"}', values: '5x400'}
      - {series: 'ebbtide_pool_info{job="ebbtide", pool="watched", mode="observe"}', values: '1x400'}
    alert_rule_test:
      - {alertname: EbbtidePoolMostlyIdle, eval_time: 5h, exp_alerts: []}
      - alertname: EbbtidePoolMostlyIdle
        eval_time: 370m
        exp_alerts:
          - exp_labels: {severity: info, pool: batch}
            exp_annotations:
              summary: For six hours, over half of the price of the pool batch has paid for idle room.
