version: 1
name: gpu-batch
description: Training jobs on tainted GPU machines that are billed by the hour, beside data preparation on cheap ones.
duration: 3d

config:
  pools:
    - name: cpu
      max_nodes: 20
      groups:
        - {name: cpu-8, price: 0.384, node: {allocatable: {cpu: 7910m, memory: 29300Mi}}}
    - name: gpu
      max_nodes: 16
      scale_down: {empty_only: true, billing_period: 1h}
      groups:
        - name: gpu-1
          price: 1.21
          node:
            allocatable: {cpu: 7910m, memory: 29300Mi, nvidia.com/gpu: 1}
            taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
        - name: gpu-4
          price: 4.4
          node:
            allocatable: {cpu: 47800m, memory: 178900Mi, nvidia.com/gpu: 4}
            taints: [{key: nvidia.com/gpu, effect: NoSchedule}]

world:
  groups:
    gpu-1: {boot: 3m, not_ready: 1m}
    gpu-4: {boot: 4m, not_ready: 1m}

jobs:
  - {name: prepare, per_hour: 3, runs_for: 40m, variation: 0.5, pod: {requests: {cpu: 2, memory: 8Gi}}}
  - name: tune
    per_hour: 1.5
    runs_for: 2h
    variation: 0.8
    pod: {requests: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}, tolerates: [nvidia.com/gpu]}
  - name: train
    per_hour: 0.15
    runs_for: 8h
    variation: 0.5
    pod: {requests: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}, tolerates: [nvidia.com/gpu]}
