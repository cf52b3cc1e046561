providers:
  capi: {kind: cluster-api, namespace: default}
pools:
  - name: batch
    mode: observe
    max_nodes: 10
    groups:
      - {name: batch-workers, provider: capi}
