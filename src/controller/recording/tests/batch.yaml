# One of each object about devices, storage capacity, gangs and requests. Every private name has "acme" in it.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: acme-gpu-1
    creationTimestamp: "2026-06-01T06:00:00Z"
    labels: {clusterman.com/pool: batch, ebbtide.dev/group: small, kubernetes.io/hostname: acme-gpu-1, acme.example/rack: acme-r1}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata: {name: acme-virtual, labels: {clusterman.com/pool: batch, type: virtual-kubelet}}
  status: {allocatable: {cpu: "10000"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: "device.attributes['gpu.example.com'].model == 'large'"}}]}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: acme-gpu-1-slice}
  spec:
    driver: gpu.example.com
    nodeName: acme-gpu-1
    pool: {name: acme-gpu-1, generation: 1, resourceSliceCount: 1}
    sharedCounters: [{name: acme-set, counters: {memory: {value: 80Gi}}}]
    devices:
    - name: acme-0
      attributes: {model: {string: large}, uuid: {string: acme-uuid-0}, dra.net/network: {string: of-acme}}
      consumesCounters: [{counterSet: acme-set, counters: {memory: {value: 80Gi}}}]
      capacity: {memory: {value: 80Gi}}
      taints: [{key: acme.example/reserved, value: acme, effect: NoSchedule}]
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {namespace: acme, name: acme-gpu}
  spec:
    spec:
      devices:
        requests: [{name: gpu, exactly: {deviceClassName: gpu, tolerations: [{key: acme.example/reserved, value: acme}]}}]
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {namespace: acme, name: acme-serve-gpu}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}
  status:
    allocation:
      devices: {results: [{request: gpu, driver: gpu.example.com, pool: acme-gpu-1, device: acme-0}]}
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [acme-gpu-1]}]}]}
    reservedFor: [{resource: pods, name: acme-serve, uid: acme-uid}]
- apiVersion: v1
  kind: Pod
  metadata: {namespace: acme, name: acme-serve, uid: acme-uid}
  spec:
    nodeName: acme-gpu-1
    resourceClaims: [{name: gpu, resourceClaimName: acme-serve-gpu}]
    containers: [{resources: {requests: {cpu: "2"}}}]
  status: {phase: Running}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata: {namespace: acme, name: acme-train}
  spec: {minMember: 2, minTaskMember: {acme-worker: 2}}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: acme
    name: acme-train-0
    annotations: {scheduling.k8s.io/group-name: acme-train, volcano.sh/task-spec: acme-worker}
  spec:
    schedulerName: volcano
    resourceClaims: [{name: gpu, resourceClaimTemplateName: acme-gpu}]
    containers: [{resources: {requests: {cpu: 500m}}}]
  status:
    phase: Pending
    conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]
    resourceClaimStatuses: [{name: gpu, resourceClaimName: acme-train-0-gpu}]
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: acme
    name: acme-train-1
    annotations: {scheduling.k8s.io/group-name: acme-train, volcano.sh/task-spec: acme-worker}
  spec:
    schedulerName: volcano
    resourceClaims: [{name: gpu, resourceClaimTemplateName: acme-gpu}]
    containers: [{resources: {requests: {cpu: 500m}}}]
  status: {phase: Pending}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: acme-urgent}, value: 1000}
- apiVersion: v1
  kind: PodTemplate
  metadata: {namespace: acme, name: acme-unit}
  template:
    metadata: {labels: {app: acme-unit}}
    spec: {priorityClassName: acme-urgent, containers: [{resources: {requests: {cpu: "4"}}}]}
- apiVersion: autoscaling.x-k8s.io/v1
  kind: ProvisioningRequest
  metadata: {namespace: acme, name: acme-job}
  spec:
    provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    podSets: [{podTemplateRef: {name: acme-unit}, count: 3}]
  status: {conditions: [{type: Provisioned, status: "False", reason: CapacityIsNotFound, message: no room for acme}]}
- apiVersion: autoscaling.x-k8s.io/v1beta1
  kind: CapacityBuffer
  metadata: {namespace: acme, name: acme-spare}
  spec: {podTemplateRef: {name: acme-unit}, replicas: 1}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: lvm.example.com}, spec: {storageCapacity: true}}
- apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  metadata: {namespace: acme, name: acme-capacity}
  storageClassName: acme-lvm
  capacity: 100Gi
  nodeTopology: {matchLabels: {kubernetes.io/hostname: acme-gpu-1}}
