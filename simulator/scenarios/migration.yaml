version: 1
name: migration
description: A pool is rolled to a new kernel. The first try stops, since the image is still the old one.
duration: 4h

config:
  pools:
    - name: main
      max_nodes: 30
      migration: {rate: 10%}
      groups:
        - {name: medium, price: 0.192, node: {allocatable: {cpu: 3920m, memory: 14100Mi}}}

world:
  pod_stop: 10s
  machines: {initial: 20, boot: 60s, boot_jitter: 30s, image: {kernel: 5.15.0-1034-aws}}

services:
  - {name: web, replicas: 72, max_unavailable: 10%, pod: {requests: {cpu: 900m, memory: 2Gi}}}
  - {name: search, replicas: 6, max_unavailable: 1, pod: {requests: {cpu: 900m, memory: 4Gi}, one_per: [kubernetes.io/hostname]}}

events:
  - {at: 1h, group: medium, image: {kernel: 6.8.0-1021-aws}}

migrations:
  - {at: 20m, pool: main, condition: kernel ge 6.8}
  - {at: 1h 10m, pool: main, condition: kernel ge 6.8}
