# yaml-language-server: $schema=schema.json
# The keys that most installations come to use. docs/config.md lists all of them. The prices are made up.
version: 1
state_namespace: kube-system  # the Lease, and one ConfigMap for each pool
interval: 10s                 # the longest gap between passes; a pending pod wakes the loop at once
listen: 0.0.0.0:8080          # /metrics, /healthz and /readyz

providers:
  capi: {kind: cluster-api, namespace: default}

prices:
  csv: prices.csv             # for each group that states no price, by its instance type

limits:                       # over all pools
  max_nodes: 200
  max_resources: {nvidia.com/gpu: 16}

provision:                    # the bounds of `ebbtide nodes provision`
  max_count: 10
  max_ttl: 48h

pools:
  # Services: keep spare room, and move pods only at night.
  - name: web
    selector: clusterman.com/pool=web  # in kubectl's syntax; this is the default
    mode: grow-only           # or observe, or active
    min_nodes: 3
    max_nodes: 60
    max_remove: 10%
    setpoint: 0.7             # keep the most used resource at 70% of capacity
    margin: 0.1               # and ignore a change of less than a tenth
    timetable:
      - window: {cron: 0 8 * * MON-FRI, duration: 10h, time_zone: Europe/Berlin}
        min_nodes: 6
    scale_down:
      after: 20m
      windows: [{cron: 0 22 * * *, duration: 8h, time_zone: Europe/Berlin}]
    spot: {max_share: 0.5, on_demand_floor: 3}
    groups:
      - {name: small, provider: capi, id: web-small}
      - {name: large, provider: capi, id: web-large}
      - name: large-spot
        provider: capi
        id: web-large-spot
        price: 0.15
        spot: true
        ttl: 24h              # replace each node after a day

  # Training jobs: start from zero, and never interrupt one.
  - name: gpu
    max_nodes: 4
    pods: {namespaces: [training]}  # buy only for these
    startup_timeout: 25m
    scale_down: {empty_only: true}
    groups:
      - name: gpu
        provider: capi
        price: 2.5
        node:                 # what a new node will be; with no live node, nothing else may tell
          allocatable: {cpu: 15800m, memory: 58Gi, pods: 110, nvidia.com/gpu: 4}
          labels: {topology.kubernetes.io/zone: a}
          taints: [{key: nvidia.com/gpu, value: "true", effect: NoSchedule}]
