version: 1
name: sample
duration: 6m
config:
  pools:
    - name: main
      max_nodes: 5
      scale_down: {after: 1m}
      groups:
        - name: medium
          price: 0.6
          node: {allocatable: {cpu: 4, memory: 16Gi}}
world:
  machines: {boot: 20s, not_ready: 5s}
services:
  - name: web
    steps: {0s: 8, 2m: 2}
    max_unavailable: 1
    pod: {requests: {cpu: 1, memory: 1Gi}, grace: 5s}
jobs:
  - name: task
    at: [1m]
    runs_for: 10s
    pod: {requests: {memory: 1Gi}}
