# Prometheus rules. docs/runbook.md has an entry for each, and deploy/alerts.test.yaml tests them.
# They expect the scrape job to be named "ebbtide". The labels `cluster` and `namespace` are kept where they exist.
groups:
  - name: ebbtide-daemon
    rules:
      - alert: EbbtideDown
        expr: absent(up{job="ebbtide"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of ebbtide answers, so no node is added or removed.

      - alert: EbbtideNoLeader
        expr: sum by (cluster, namespace) (ebbtide_leader{job="ebbtide"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of ebbtide holds the Lease, so no node is added or removed.

      - alert: EbbtideLoopStalled
        expr: time() - max by (cluster, namespace) (ebbtide_last_pass_timestamp_seconds{job="ebbtide"}) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader's loop has not come round for over five minutes.

      - alert: EbbtideViewStale
        expr: >-
          max by (cluster, namespace) (ebbtide_view_age_seconds{job="ebbtide"}) > 60
          or min by (cluster, namespace) (ebbtide_view_loaded{job="ebbtide"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica of ebbtide cannot list or watch the cluster.

      - alert: EbbtideConfigRefused
        expr: min by (cluster, namespace) (ebbtide_config_last_reload_successful{job="ebbtide"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: ebbtide refused its new config, and may not survive a restart.

      - alert: EbbtideProviderFailing
        expr: >-
          sum by (cluster, namespace, provider)
          (increase(ebbtide_provider_errors_total{job="ebbtide", error=~"refused|unavailable"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to the provider {{ $labels.provider }} keep failing.

  - name: ebbtide-pools
    rules:
      - alert: EbbtideStepsFailing
        # The other steps are calls to a provider.
        expr: >-
          sum by (cluster, namespace, pool, step)
          (increase(ebbtide_errors_total{job="ebbtide", step!~"list|order|cancel|joined|remove"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: In the pool {{ $labels.pool }}, the step {{ $labels.step }} keeps failing.

      - alert: EbbtidePodsUnplaced
        expr: >-
          sum by (cluster, namespace, pool, reason)
          (ebbtide_unplaced_pods{job="ebbtide", reason!~"waiting|max-add|limit"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods wait and nothing is bought for them, for the reason {{ $labels.reason }}.

      - alert: EbbtidePoolAtLimit
        expr: sum by (cluster, namespace, pool) (ebbtide_unplaced_pods{job="ebbtide", reason="limit"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods wait because the pool {{ $labels.pool }} has reached a limit.

      - alert: EbbtideMachinesNotJoining
        expr: >-
          sum by (cluster, namespace, pool, group)
          (increase(ebbtide_machines_destroyed_total{job="ebbtide", reason=~"never-joined|failed"}[1h])) > 1.5
        labels: {severity: warning}
        annotations:
          summary: Machines of {{ $labels.pool }}/{{ $labels.group }} fail or never join.

      - alert: EbbtidePoolHeld
        expr: >-
          max by (cluster, namespace, pool, brake)
          (ebbtide_brakes{job="ebbtide", brake=~"state-unavailable|node-loss|many-unready|partition|contested|futile-repairs"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The brake {{ $labels.brake }} holds the pool {{ $labels.pool }}.

      - alert: EbbtideDrainsStuck
        expr: >-
          max by (cluster, namespace, pool) (max_over_time(ebbtide_brakes{job="ebbtide", brake="drain-failed"}[30m])) > 0
          unless sum by (cluster, namespace, pool) (increase(ebbtide_nodes_removed_total{job="ebbtide"}[1h])) > 0
        for: 90m
        labels: {severity: info}
        annotations:
          summary: Drains in the pool {{ $labels.pool }} keep being given up, and no node goes.

      - alert: EbbtideMigrationFailing
        expr: sum by (cluster, namespace, pool) (increase(ebbtide_migration_attempts_failed_total{job="ebbtide"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An attempt to migrate the nodes of the pool {{ $labels.pool }} has failed.

      - alert: EbbtidePoolMostlyIdle
        expr: >-
          sum by (cluster, namespace, pool) (ebbtide_pool_idle_hourly_price{job="ebbtide"})
          / sum by (cluster, namespace, pool) (ebbtide_pool_hourly_price{job="ebbtide"}) > 0.5
          and sum by (cluster, namespace, pool) (ebbtide_group_nodes{job="ebbtide"}) > 2
          and on (cluster, namespace, pool) ebbtide_pool_info{job="ebbtide", mode="active"}
        for: 6h
        labels: {severity: info}
        annotations:
          summary: For six hours, over half of the price of the pool {{ $labels.pool }} has paid for idle room.
