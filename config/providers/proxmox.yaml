# Talos workers on Proxmox VE. See docs/providers/proxmox.md.
version: 1
providers:
  lab:
    kind: proxmox
    endpoints: ["https://pve1.example:8006", "https://pve2.example:8006"]
    token: {file: /etc/ebbtide/proxmox/token}      # USER@REALM!ID=SECRET
    ca_file: /etc/ebbtide/proxmox/pve-root-ca.pem
    vmids: {first: 5000, last: 5099}               # for ebbtide alone
    templates: {pve1: 9000, pve2: 9001}            # on shared storage, use `template: 9000` and `hosts`
    resource_pool: ebbtide
    clone: linked                                  # or `full`, with `storage`
    memory_reserve: 4Gi
    cpu_overcommit: 2
    network:
      bridge: vmbr0
      vlan: 30
      addresses:                                   # leave this out for DHCP
        first: 192.0.2.100
        last: 192.0.2.199
        prefix: 24
        gateway: 192.0.2.1
        nameservers: [192.0.2.1]
    join:
      talos: {secret: {namespace: kube-system, name: talos-worker, key: worker.yaml}}
      iso_storage: seeds
pools:
  - name: burst
    max_nodes: 12
    groups:
      - {name: small, provider: lab, size: small, ttl: 24h}
      - {name: large, provider: lab, size: large, ttl: 24h}
      - {name: memory, provider: lab, size: {cpus: 4, memory: 32Gi, disk: 100Gi}}
