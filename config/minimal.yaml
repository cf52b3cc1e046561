# yaml-language-server: $schema=schema.json
# The least that runs: one pool of the nodes labelled clusterman.com/pool=batch, grown through one MachineDeployment.
providers:
  capi: {kind: cluster-api, namespace: default}
pools:
  - name: batch
    max_nodes: 10
    groups:
      - name: batch-workers  # also the name of the MachineDeployment, since no `id` is given
        provider: capi
