version: 1
name: ci
description: Build pipelines that start a dozen short jobs at once. A build is never evicted.
duration: 10h

config:
  pools:
    - name: builds
      max_nodes: 40
      scale_down: {after: 5m, empty_only: true}
      groups:
        - {name: medium, price: 0.34, node: {allocatable: {cpu: 7910m, memory: 14100Mi, pods: 58}}}
        - {name: large, price: 0.68, node: {allocatable: {cpu: 15890m, memory: 27300Mi, pods: 110}}}

world:
  machines: {boot: 70s, boot_jitter: 40s}

jobs:
  - {name: tests, per_hour: 4, count: 12, runs_for: 8m, variation: 0.4, pod: {requests: {cpu: 1500m, memory: 2Gi}}}
  - {name: images, per_hour: 6, runs_for: 15m, variation: 0.3, pod: {requests: {cpu: 6, memory: 8Gi}}}
