# One object of every kind, with every name a word that begins with `acme`.
apiVersion: v1
kind: Namespace
metadata: {name: acme-shop, labels: {acme.example/team: acme-sales}}
---
apiVersion: v1
kind: Node
metadata:
  name: acme-node-1
  uid: acme-uid-1
  creationTimestamp: "2026-06-01T08:00:00Z"
  labels: {clusterman.com/pool: batch, ebbtide.dev/group: small, kubernetes.io/hostname: acme-node-1,
    topology.kubernetes.io/zone: a, acme.example/rack: acme-rack, acme.example/generation: "7"}
  annotations: {worker-ttl: "2026-06-02T00:00:00Z"}
spec:
  providerID: cloud://acme-vm-1
  taints: [{key: acme.example/tenant, value: acme-tenant, effect: NoSchedule}]
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-06-01T08:01:00Z"}]
  nodeInfo: {systemUUID: acme-uuid-1, kernelVersion: 6.1-acme, osImage: acme linux, kubeletVersion: v1.34.3}
  volumesAttached: [{name: kubernetes.io/csi/disks.example^acme-disk, devicePath: ""}]
---
apiVersion: v1
kind: Node
metadata:
  name: acme-node-2
  uid: acme-uid-2
  creationTimestamp: "2026-06-01T08:00:00Z"
  labels: {clusterman.com/pool: batch, ebbtide.dev/group: small, kubernetes.io/hostname: acme-node-2}
spec: {providerID: cloud://acme-vm-2}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-06-01T08:01:00Z"}]
---
apiVersion: v1
kind: Pod
metadata:
  namespace: acme-shop
  name: acme-db-0
  uid: acme-uid-3
  creationTimestamp: "2026-06-01T09:00:00Z"
  labels: {acme-app: acme-db}
  annotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: acme-scratch
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: acme-db, uid: acme-uid-4, controller: true}]
spec:
  nodeName: acme-node-1
  priority: 5
  nodeSelector: {acme.example/rack: acme-rack}
  tolerations: [{key: acme.example/tenant, value: acme-tenant, effect: NoSchedule}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: acme.example/generation, operator: Gt, values: ["5"]}]
          matchFields: [{key: metadata.name, operator: In, values: [acme-node-1]}]
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: acme.example/rack, labelSelector: {matchLabels: {acme-app: acme-db}}, namespaces: [acme-shop],
        namespaceSelector: {matchLabels: {acme.example/team: acme-sales}}}
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: acme.example/rack, whenUnsatisfiable: DoNotSchedule,
    labelSelector: {matchLabels: {acme-app: acme-db}}}
  volumes:
  - {name: acme-data, persistentVolumeClaim: {claimName: acme-claim}}
  - {name: acme-scratch, emptyDir: {}}
  - {name: acme-old, awsElasticBlockStore: {volumeID: acme-ebs}}
  containers:
  - name: db
    env: [{name: PASSWORD, value: hunter2}]
    ports: [{containerPort: 5432, hostPort: 5432, hostIP: 192.0.2.7}]
    resources: {requests: {cpu: "1", memory: 1Gi}}
status: {phase: Running, startTime: "2026-06-01T09:00:01Z", conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: acme-shop, name: acme-huge, uid: acme-uid-5, creationTimestamp: "2026-06-01T09:00:00Z"}
spec: {containers: [{name: app, resources: {requests: {cpu: "64"}}}]}
status:
  phase: Pending
  conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, lastTransitionTime: "2026-06-01T09:00:00Z"}]
---
apiVersion: v1
kind: Pod
metadata: {namespace: acme-shop, name: acme-odd, uid: acme-uid-6}
spec: {schedulerName: acme-scheduler, containers: [{name: app}]}
status: {phase: Pending, nominatedNodeName: acme-node-1}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: acme-shop, name: acme-agent}
spec: {template: {spec: {containers: [{name: agent, resources: {requests: {cpu: 100m}}}]}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: acme-shop, name: acme-db, generation: 1}
spec: {selector: {matchLabels: {acme-app: acme-db}}}
status: {observedGeneration: 1, disruptionsAllowed: 1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: acme-shop, name: acme-claim}
spec: {volumeName: acme-volume, storageClassName: acme-class}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: acme-volume, labels: {topology.kubernetes.io/zone: a}}
spec:
  csi: {driver: disks.example, volumeHandle: acme-disk}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [acme-node-1]}]}]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: acme-class}
provisioner: disks.example
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: acme.example/rack, values: [acme-rack]}]}]
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: acme-node-1}
spec: {drivers: [{name: disks.example, nodeID: acme-vm-1, allocatable: {count: 8}}]}
