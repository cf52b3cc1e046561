# An operator that makes a VM for each name in a map. The image must join the cluster by itself.
# See docs/providers/desired-state.md.
version: 1
providers:
  vsphere:
    kind: desired-state
    namespace: workers
    name: burst                # a VMRayCluster, unless `api_version`, `plural` and `fields` say otherwise
    server: https://supervisor.example:6443
    token_file: /etc/ebbtide/supervisor/token
    ca_file: /etc/ebbtide/supervisor/ca.pem
    settle_timeout: 10m
pools:
  - name: burst
    max_nodes: 20
    groups:
      - name: medium
        provider: vsphere
        id: worker             # a key of available_node_types
        size: medium           # what that node type's VM class gives
