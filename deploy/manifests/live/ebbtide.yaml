# Generated from the chart by deploy/generate. To change it, patch it in a kustomization of your own.
---
apiVersion: v1
kind: Namespace
metadata:
  name: ebbtide
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
description: ebbtide must run when the cluster is full, since it is what adds nodes.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "ebbtide"
  namespace: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ebbtide
      app.kubernetes.io/instance: "ebbtide"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "ebbtide"
  namespace: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "ebbtide"
  namespace: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
data:
  ebbtide.yaml: |
    providers:
      capi: {kind: cluster-api, namespace: default}
    pools:
      - name: batch
        mode: observe
        max_nodes: 10
        groups:
          - {name: batch-workers, provider: capi}
---
# It takes every object that Clusterman's definition does, and adds the traits kubelet and label:KEY.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemigrations.clusterman.yelp.com
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: clusterman.yelp.com
  scope: Cluster
  names: {kind: NodeMigration, singular: nodemigration, plural: nodemigrations}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Trait, type: string, jsonPath: .spec.condition.trait}
        - {name: Operator, type: string, jsonPath: .spec.condition.operator}
        - {name: Target, type: string, jsonPath: .spec.condition.target}
        - {name: Status, type: string, jsonPath: '.metadata.labels.clusterman\.yelp\.com/migration_status'}
        - {name: Attempts, type: string, jsonPath: '.metadata.labels.clusterman\.yelp\.com/attempts'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            An order to replace the burst nodes of a pool that fail a condition. Its status is the label
            clusterman.yelp.com/migration_status; set that to stop to end it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [cluster, pool, condition]
              properties:
                cluster:
                  description: If this and the `cluster` of ebbtide's config are both set and differ, it is skipped.
                  type: string
                pool:
                  description: The name of a pool of ebbtide's config.
                  type: string
                label_selectors:
                  description: Only the nodes that match all of these are replaced. They are in kubectl's syntax.
                  type: array
                  items: {type: string}
                condition:
                  description: What is wanted. The nodes that fail it are replaced.
                  type: object
                  properties:
                    trait:
                      description: kernel, lsbrelease, kubelet, instance_type, uptime or label:KEY.
                      type: string
                      pattern: '^(kernel|lsbrelease|kubelet|instance_type|uptime|label:.+)$'
                    operator:
                      type: string
                      enum: [gt, ge, eq, ne, lt, le, in, notin]
                    target:
                      description: A version, a value or a span. For in and notin, several with commas between them.
                      type: string
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups, workloads], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests, capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
  - {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [list, watch]}
  - {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "ebbtide"}
subjects:
  - {kind: ServiceAccount, namespace: "ebbtide", name: "ebbtide"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide
  namespace: ebbtide
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ebbtide], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-providers
  namespace: default
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets, machines], verbs: [get, list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["awsmachinetemplates","azuremachinetemplates","dockermachinetemplates","gcpmachinetemplates","hcloudmachinetemplates","metal3machinetemplates","openstackmachinetemplates","proxmoxmachinetemplates","vspheremachinetemplates"], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets], resourceNames: ["batch-workers"], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide
  namespace: ebbtide
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "ebbtide"}
subjects:
  - {kind: ServiceAccount, namespace: "ebbtide", name: "ebbtide"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-providers
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "ebbtide-providers"}
subjects:
  - {kind: ServiceAccount, namespace: "ebbtide", name: "ebbtide"}
---
apiVersion: v1
kind: Service
metadata:
  name: "ebbtide"
  namespace: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "ebbtide"
  namespace: "ebbtide"
  labels:
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/instance: "ebbtide"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: ebbtide
      app.kubernetes.io/instance: "ebbtide"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ebbtide
        app.kubernetes.io/name: ebbtide
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    spec:
      serviceAccountName: "ebbtide"
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: "ebbtide"
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: worker-type, operator: NotIn, values: [burst]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: ebbtide
                    app.kubernetes.io/instance: "ebbtide"
      containers:
        - name: ebbtide
          image: "registry.example/ebbtide:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/ebbtide/config/ebbtide.yaml
          env:
            - name: EBBTIDE_STATE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: EBBTIDE_LISTEN, value: "0.0.0.0:8080"}
            - {name: EBBTIDE_LOG_LEVEL, value: info}
            - {name: EBBTIDE_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/ebbtide/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: "ebbtide"}
