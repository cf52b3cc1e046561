version: 1
name: homelab
description: Three permanent nodes, and a few slow VMs for the evening's work. Prices stand for electricity.
duration: 2d

config:
  pools:
    - name: home
      max_nodes: 7
      scale_down: {after: 30m}
      groups:
        - {name: vm, price: 0.02, ttl: 8h, node: {allocatable: {cpu: 4, memory: 8Gi}}}

world:
  machines: {ordering: names, boot: 3m, boot_jitter: 1m, stock: 4}

permanent_nodes:
  - name: mini
    count: 3
    allocatable: {cpu: 4, memory: 8Gi}
    labels: {clusterman.com/pool: home, worker-type: permanent}

services:
  - {name: apps, replicas: 14, pod: {requests: {cpu: 250m, memory: 900Mi}}}
  - {name: folding, replicas: 3, pod: {requests: {cpu: 2, memory: 512Mi}, priority: -100}}

jobs:
  - {name: transcode, at: [19h, 43h], count: 8, runs_for: 2h, variation: 0.4, pod: {requests: {cpu: 2, memory: 3Gi}}}
