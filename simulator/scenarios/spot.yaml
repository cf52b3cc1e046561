version: 1
name: spot
description: A service and a queue of jobs on spot machines that are taken back, with a floor of on-demand ones.
duration: 24h

config:
  pools:
    - name: main
      max_nodes: 40
      spot: {on_demand_floor: 2}
      groups:
        - {name: on-demand, price: 0.384, node: {allocatable: {cpu: 7910m, memory: 29300Mi}}}
        - {name: spot, spot: true, price: 0.13, node: {allocatable: {cpu: 7910m, memory: 29300Mi}}}

world:
  groups:
    spot: {interrupted_after: 12h}

services:
  - {name: api, daily: {min: 12, max: 40}, max_unavailable: 25%, pod: {requests: {cpu: 1, memory: 2Gi}}}

jobs:
  - {name: encode, per_hour: 12, runs_for: 30m, variation: 0.6, pod: {requests: {cpu: 2, memory: 4Gi}}}

events:
  - {at: 15h, group: spot, interrupt: 4}
