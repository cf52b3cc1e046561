# Values that turn on every optional part of the chart.
image: {repository: "registry.example:5000/ebbtide", tag: "20260601"}
imagePullSecrets: [{name: registry}]
dryRun: false
config:
  providers:
    capi: {kind: cluster-api, namespace: default}
  prices: {csv: prices.csv}
  pools:
    - name: batch
      max_nodes: 10
      groups: [{name: small, provider: capi, node: {allocatable: {cpu: 2, memory: 8000000000, pods: 110}}}]
files:
  prices.csv: "instance_type,price\nsmall,0.1\n"
existingSecret: credentials
listen: {address: "::", port: 9090}
recording: {enabled: true, hashNames: true, claim: {create: true, storageClassName: fast}}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/ebbtide"}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {release: monitoring}, runbookUrl: "https://docs.example/runbook"}
dashboards: {enabled: true}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 443}, {port: 53, protocol: UDP}]}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/name: ebbtide}}
podLabels: {team: platform}
podAnnotations: {note: "a: {{ b }}"}
extraEnv: [{name: AWS_REGION, value: eu-west-1}]
extraEnvFrom: [{secretRef: {name: credentials}}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /etc/ebbtide/ca}]
