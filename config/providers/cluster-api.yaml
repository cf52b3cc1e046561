# Cluster API: each group is a MachineDeployment. See docs/providers/cluster-api.md.
version: 1
providers:
  capi:
    kind: cluster-api
    namespace: default
    # kubeconfig: /etc/ebbtide/management.kubeconfig   # if the Machines live in another cluster
pools:
  - name: batch
    max_nodes: 50
    groups:
      - name: medium
        provider: capi
        id: batch-medium       # its capacity annotations describe a new node
        price: 0.192
      - name: large
        provider: capi
        id: batch-large
        price: 0.384
        node:                  # or say it here
          allocatable: {cpu: 7910m, memory: 29Gi, pods: 110}
