# Any other platform, through a server of yours. See docs/providers/webhook.md.
version: 1
providers:
  machines:
    kind: webhook
    url: https://machines.example:8443
    token: {env: MACHINES_TOKEN}
    ca_file: /etc/ebbtide/machines/ca.pem
    user_data: {file: /etc/ebbtide/machines/user-data.yaml}
    owner: prod                # each cluster that shares the server needs its own
pools:
  - name: burst
    max_nodes: 20
    groups:
      - {name: medium, provider: machines, size: medium, ttl: 8h}
