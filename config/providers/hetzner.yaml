# Talos workers of any server type on Hetzner Cloud. See docs/providers/hetzner.md.
version: 1
providers:
  hetzner:
    kind: hetzner
    token: {secret: {namespace: kube-system, name: hcloud, key: token}}
    image: os=talos            # the newest snapshot with this label; or a name, such as ubuntu-24.04
    join: {talos: {secret: {namespace: kube-system, name: talos-worker, key: worker.yaml}}}
    network: kubernetes        # servers are bought only where it has a subnet
    ssh_keys: [admin]
    owner: prod                # each cluster that shares the project needs its own
pools:
  - name: workers
    max_nodes: 20
    groups: [{name: any, provider: hetzner, requirements: []}]
