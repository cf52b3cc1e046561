version: 1
name: shop
description: A day of an online shop, with a web tier that follows its visitors, a flash sale and nightly reports.
duration: 24h

config:
  pools:
    - name: main
      max_nodes: 60
      groups:
        - {name: small, price: 0.096, node: {allocatable: {cpu: 1930m, memory: 6900Mi, pods: 29}}}
        - {name: medium, price: 0.192, node: {allocatable: {cpu: 3920m, memory: 14100Mi, pods: 58}}}
        - {name: large, price: 0.384, node: {allocatable: {cpu: 7910m, memory: 29300Mi, pods: 58}}}
        - {name: memory, price: 0.504, node: {allocatable: {cpu: 7910m, memory: 59600Mi, pods: 58}}}

world:
  pod_stop: 10s
  machines: {boot: 45s, boot_jitter: 30s}
  groups:
    large: {initial: 2}

permanent_nodes:
  - name: base
    count: 1
    allocatable: {cpu: 4, memory: 16Gi}
    labels: {clusterman.com/pool: main, worker-type: permanent, role: base}

daemon_sets:
  - {name: log-agent, pod: {requests: {cpu: 100m, memory: 200Mi}}}

services:
  - name: database
    replicas: 1
    pod: {requests: {cpu: 2, memory: 10Gi}, node_selector: {role: base}, priority: 100}
  - name: web
    daily: {min: 10, max: 64, peak_at: 14h, noise: 0.03, every: 15m}
    max_unavailable: 20%
    pod: {requests: {cpu: 500m, memory: 1Gi}}
  - name: search
    daily: {min: 3, max: 12, peak_at: 15h, every: 15m}
    max_unavailable: 1
    pod: {requests: {cpu: 1, memory: 6Gi}}
  - name: checkout
    steps: {0s: 3, 19h: 24, 20h 30m: 3}
    min_available: 2
    pod: {requests: {cpu: 750m, memory: 1500Mi}}

jobs:
  - name: report
    at: [2h]
    count: 6
    runs_for: 70m
    variation: 0.2
    pod:
      requests: {cpu: 3, memory: 24Gi}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
