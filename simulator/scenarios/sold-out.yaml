version: 1
name: sold-out
description: The cheapest zone is sold out just as load rises, some machines never join, and later a node dies.
duration: 12h

config:
  pools:
    - name: main
      max_nodes: 40
      groups:
        - name: zone-a
          price: 0.19
          node: {allocatable: {cpu: 3920m, memory: 14100Mi}, labels: {topology.kubernetes.io/zone: a}}
        - name: zone-b
          price: 0.24
          node: {allocatable: {cpu: 3920m, memory: 14100Mi}, labels: {topology.kubernetes.io/zone: b}}

world:
  groups:
    zone-a: {initial: 3}
    zone-b: {never_joins: 0.1}

services:
  - {name: web, steps: {0s: 9, 2h: 30, 3h: 60, 9h: 15}, max_unavailable: 20%, pod: {requests: {cpu: 900m, memory: 2Gi}}}
  - {name: cache, replicas: 3, max_unavailable: 1, pod: {requests: {cpu: 250m, memory: 4Gi}, one_per: [kubernetes.io/hostname]}}

events:
  - {at: 1h, group: zone-a, sold_out: true}
  - {at: 5h, group: zone-a, sold_out: false}
  - {at: 7h, group: zone-a, kill_nodes: 1}
