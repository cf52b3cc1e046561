# docs/install.md explains these in context.

image:
  # Where the image is. It is required, and a released chart has it filled in.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:4b1c... It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A dry run plans and reports, and has no right to change anything. With false, each pool acts as its `mode` says.
dryRun: true

# ebbtide's config (docs/config.md), as a map, or as text from --set-file config=ebbtide.yaml.
# With none, one pool observes the whole cluster. The chart sets `state_namespace` and `listen`.
config:

# A file of pools for each team (docs/teams.md), as a map or as text from --set-file poolFiles.shop=shop.yaml.
poolFiles: {}

# More files for the config's folder, by name, such as a price list.
files: {}

# A Secret in the release's namespace. The config names its keys as {file: /etc/ebbtide/secret/KEY}.
existingSecret: ""

# Once live. The default is 2, or 1 with a recording on a claim. A dry run never has more than 1.
replicas:

# Where metrics and probes are served. In an IPv6 cluster, set the address to "::".
listen:
  address: 0.0.0.0
  port: 8080

log:
  level: info
  format: json

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}

# Keeps a recording in /var/lib/ebbtide/recording: in an emptyDir, unless there is a claim.
recording:
  enabled: false
  maxSize: 1Gi
  hashNames: false
  # The emptyDir's limit or the new claim's size. Leave room above maxSize.
  volumeSize: 2Gi
  # A claim outlives the pod. It has one writer, so there is one replica, which stops before its successor starts.
  claim:
    create: false
    storageClassName: ""
    # Or the name of one of your own.
    existing: ""

serviceAccount:
  create: true
  # The default is the name of the Deployment.
  name: ""
  annotations: {}

# Once live, holds the service account to what ebbtide really writes (docs/security.md). It needs Kubernetes 1.30.
admissionPolicy:
  enabled: true
  # A node that joins without its pool's labels may be given them until it is this old. With 0s, none may.
  newNodeAge: 1h
  # The selectors of pools that are not in `config`, if you edit the ConfigMap by other means.
  extraSelectors: []

configCheck:
  # Before an upgrade to a live release, a Job loads the new config. If it is invalid, the upgrade changes nothing.
  enabled: true

cleanup:
  # After `helm uninstall` of a live release, run `ebbtide cleanup` as a Job. It needs the chart's own RBAC.
  enabled: true

rbac:
  # The roles follow from `dryRun` and `config`.
  create: true
  # The kinds of Cluster API template that may be read, to learn a new node's size.
  machineTemplates:
    - awsmachinetemplates
    - azuremachinetemplates
    - dockermachinetemplates
    - gcpmachinetemplates
    - hcloudmachinetemplates
    - metal3machinetemplates
    - openstackmachinetemplates
    - proxmoxmachinetemplates
    - vspheremachinetemplates

crd:
  # Installs the definition of NodeMigration, unless the cluster has one. Uninstalling leaves it.
  create: true

priorityClass:
  # With false, `name` is an existing class, or empty for none.
  create: true
  name: ""
  value: 1000000000

podDisruptionBudget:
  enabled: true

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Where you keep docs/runbook.md. Each alert then links to its entry.
  runbookUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # The peers that may reach the metrics port. With none, any may. No other port is open.
  from: []
  # Egress rules. With none, egress is not restricted. They must allow DNS, the API server and the providers.
  egress: []

nodeSelector: {}
tolerations: []
# Takes the place of the default, which prefers permanent nodes, and a different one for each replica.
affinity: {}
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}

# These meet the restricted Pod Security level. Set a key to null to leave it out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

fullnameOverride: ""
