version: 1
name: catalogue
description: A day on a cloud's catalogue, with spot prices that move and a zone that runs out of spot machines.
duration: 24h

config:
  pools:
    - name: main
      max_nodes: 60
      groups:
        - name: any
          requirements: ["karpenter.sh/capacity-type in (spot, on-demand)"]

world:
  pod_stop: 10s
  machines: {boot: 45s, interrupted_after: 72h}
  catalogue:
    zones: [a, b, c]
    spot_price: 0.4
    spot_variation: 0.1
    types:
      - {name: c.large, price: 0.085, node: {allocatable: {cpu: 1930m, memory: 3100Mi, pods: 29}}}
      - {name: m.large, price: 0.096, node: {allocatable: {cpu: 1930m, memory: 6900Mi, pods: 29}}}
      - {name: c.xlarge, price: 0.17, node: {allocatable: {cpu: 3920m, memory: 6600Mi, pods: 58}}}
      - {name: m.xlarge, price: 0.192, node: {allocatable: {cpu: 3920m, memory: 14100Mi, pods: 58}}}
      - {name: r.xlarge, price: 0.252, node: {allocatable: {cpu: 3920m, memory: 29300Mi, pods: 58}}}
      - {name: c.2xlarge, price: 0.34, node: {allocatable: {cpu: 7910m, memory: 14100Mi, pods: 58}}}
      - {name: m.2xlarge, price: 0.384, node: {allocatable: {cpu: 7910m, memory: 29300Mi, pods: 58}}}
      - {name: r.2xlarge, price: 0.504, node: {allocatable: {cpu: 7910m, memory: 59600Mi, pods: 58}}}

daemon_sets:
  - {name: log-agent, pod: {requests: {cpu: 100m, memory: 200Mi}}}

services:
  - name: web
    daily: {min: 12, max: 72, peak_at: 14h, every: 15m}
    max_unavailable: 20%
    pod: {requests: {cpu: 500m, memory: 1Gi}, spread_over: [topology.kubernetes.io/zone]}
  - name: search
    daily: {min: 3, max: 12, peak_at: 15h, every: 15m}
    max_unavailable: 1
    pod: {requests: {cpu: 1, memory: 6Gi}}
  - name: payments
    replicas: 2
    pod: {requests: {cpu: 750m, memory: 2Gi}, node_selector: {karpenter.sh/capacity-type: on-demand}}

events:
  - {at: 9h, group: any, sold_out: true, offerings: "karpenter.sh/capacity-type=spot, topology.kubernetes.io/zone=a"}
  - {at: 13h, group: any, sold_out: false, offerings: "karpenter.sh/capacity-type=spot, topology.kubernetes.io/zone=a"}
