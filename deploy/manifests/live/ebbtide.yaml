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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-cluster-api
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {"apiGroups":["cluster.x-k8s.io"],"apiVersions":["*"],"operations":["UPDATE","DELETE"],"resources":["machinedeployments","machinesets","machines"]}
  matchConditions:
    - name: is-ebbtide
      expression: request.userInfo.username == 'system:serviceaccount:ebbtide:ebbtide'
  variables:
    - name: new
      expression: |-
        object == null ? dyn(oldObject) : dyn(object)
    - name: old
      expression: |-
        oldObject == null ? dyn(object) : dyn(oldObject)
    - name: resource
      expression: |-
        request.resource.resource
    - name: annotations
      expression: |-
        variables.new.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: |-
        variables.old.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.oldAnnotations) || variables.annotations[k] != variables.oldAnnotations[k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - name: labels
      expression: |-
        variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: |-
        variables.old.metadata.?labels.orValue({})
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.oldLabels) || variables.labels[k] != variables.oldLabels[k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - name: spec
      expression: |-
        variables.new.?spec.orValue({})
    - name: oldSpec
      expression: |-
        variables.old.?spec.orValue({})
    - name: changedSpec
      expression: |-
        variables.spec.filter(k, !(k in variables.oldSpec) || variables.spec[k] != variables.oldSpec[k]) +
        variables.oldSpec.filter(k, !(k in variables.spec))
    - name: mark
      expression: |-
        'cluster.x-k8s.io/delete-machine'
    - name: isOurs
      expression: |-
        !('cluster.x-k8s.io/control-plane' in variables.oldLabels) &&
        (variables.old.metadata.?ownerReferences.orValue([]).filter(it, it.kind == 'MachineSet').map(it, it.name) +
          ['deployment-name', 'set-name'].map(k, variables.oldLabels[?'cluster.x-k8s.io/' + k].orValue('')))
        .exists(id, request.namespace + '/' + id in ["default/batch-workers"])
  validations:
    - message: "ebbtide may change nothing in a MachineDeployment or a MachineSet but its replicas and its own annotations"
      reason: Forbidden
      expression: |-
        variables.resource == 'machines' || request.operation == 'UPDATE' && size(variables.changedLabels) == 0 &&
        variables.changedSpec.all(k, k == 'replicas') && variables.changedAnnotations.all(k, k.startsWith('ebbtide.dev/'))
    - message: "ebbtide may change nothing in a Machine but its own mark for deletion"
      reason: Forbidden
      expression: |-
        variables.resource != 'machines' || size(variables.changedSpec) + size(variables.changedLabels) == 0 &&
        variables.changedAnnotations.all(k, k == variables.mark &&
          (k in variables.annotations ? variables.annotations : variables.oldAnnotations)[k].startsWith('ebbtide/'))
    - message: "ebbtide may only mark or delete the Machines of its groups"
      reason: Forbidden
      expression: |-
        variables.resource != 'machines' || variables.isOurs ||
        request.operation == 'UPDATE' && !(variables.mark in variables.annotations)
    - message: "ebbtide may not change owners or finalizers"
      reason: Forbidden
      expression: |-
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) &&
        variables.new.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["UPDATE","DELETE"],"resources":["nodes"]}
  matchConditions:
    - name: is-ebbtide
      expression: request.userInfo.username == 'system:serviceaccount:ebbtide:ebbtide'
  variables:
    - name: new
      expression: |-
        object == null ? dyn(oldObject) : dyn(object)
    - name: old
      expression: |-
        oldObject == null ? dyn(object) : dyn(oldObject)
    - name: annotations
      expression: |-
        variables.new.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: |-
        variables.old.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.oldAnnotations) || variables.annotations[k] != variables.oldAnnotations[k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - name: labels
      expression: |-
        variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: |-
        variables.old.metadata.?labels.orValue({})
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.oldLabels) || variables.labels[k] != variables.oldLabels[k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - name: spec
      expression: |-
        variables.new.?spec.orValue({})
    - name: oldSpec
      expression: |-
        variables.old.?spec.orValue({})
    - name: changedSpec
      expression: |-
        variables.spec.filter(k, !(k in variables.oldSpec) || variables.spec[k] != variables.oldSpec[k]) +
        variables.oldSpec.filter(k, !(k in variables.spec))
    - name: isControlPlane
      expression: |-
        [variables.oldLabels, variables.labels].exists(labels,
          ['control-plane', 'controlplane', 'master', 'etcd'].exists(role, 'node-role.kubernetes.io/' + role in labels) ||
          labels[?'kubernetes.io/role'].orValue('') == 'master')
    - name: isInPool
      expression: |-
        false
    - name: lacksOnlyLabels
      expression: |-
        false
    - name: isNew
      expression: |-
        [variables.old.metadata, variables.new.metadata].all(it,
          it.?managedFields.orValue([]).exists(write, has(write.time)) &&
          it.managedFields.all(write, !has(write.time) ||
            timestamp(write.time) - timestamp(it.creationTimestamp) < duration('1h')))
    - name: isOurs
      expression: |-
        !variables.isControlPlane && variables.oldLabels[?'worker-type'].orValue('') != 'permanent' &&
        (variables.isInPool || variables.lacksOnlyLabels && variables.isNew)
    - name: wasDraining
      expression: |-
        'ebbtide.dev/drain-reason' in variables.oldAnnotations
    - name: effects
      expression: |-
        {'ebbtide.dev/candidate': 'PreferNoSchedule', 'ebbtide.dev/emptying': 'PreferNoSchedule',
         'ebbtide.dev/promised': 'PreferNoSchedule', 'ebbtide.dev/starting': 'NoSchedule',
         'ebbtide.dev/finishing': 'NoSchedule', "ebbtide.dev/terminating": 'NoSchedule'}
    - name: addedTaints
      expression: |-
        variables.spec.?taints.orValue([]).filter(it, !(it in variables.oldSpec.?taints.orValue([])))
    - name: liftedTaints
      expression: |-
        variables.oldSpec.?taints.orValue([]).filter(it, !(it in variables.spec.?taints.orValue([])))
    - name: exclusion
      expression: |-
        'node.kubernetes.io/exclude-from-external-load-balancers'
    - name: onlyUnmarks
      expression: |-
        size(variables.liftedTaints) + size(variables.changedLabels) + size(variables.changedAnnotations) > 0 &&
        size(variables.addedTaints) == 0 && variables.changedLabels.all(k, !(k in variables.labels)) &&
        variables.changedAnnotations.all(k, !(k in variables.annotations))
  validations:
    - message: "ebbtide may change nothing in a node's spec but its own taints; cordon a node with your own credentials"
      reason: Forbidden
      expression: |-
        variables.changedSpec.all(k, k == 'taints') &&
        variables.addedTaints.all(it, variables.effects[?it.key].orValue('') == it.effect) &&
        variables.liftedTaints.all(it, it.key in variables.effects ||
          variables.wasDraining && it.effect == 'NoSchedule' && it.?value.orValue('').matches('^[0-9]{10}$'))
    - message: "ebbtide may only add its pools' labels where they are missing, and set or remove its own"
      reason: Forbidden
      expression: |-
        variables.changedLabels.all(k,
          k == variables.exclusion ?
            [variables.labels, variables.oldLabels].all(labels, labels[?k].orValue('ebbtide') == 'ebbtide') :
          k in variables.labels && (k == 'worker-type' || !(k in variables.oldLabels)) &&
            (k + '=' + variables.labels[k] in ["worker-type=burst"] ||
             k.startsWith('ebbtide.dev/')))
    - message: "ebbtide may only write its own annotations on a node"
      reason: Forbidden
      expression: |-
        variables.changedAnnotations.all(k, k == 'ebbtide.dev/drain-reason' ||
          k in variables.annotations && (k == 'worker-ttl' || k.startsWith('ebbtide.dev/')))
    - message: "ebbtide may only take its own marks off a control-plane node, a permanent node, or a node of no pool that acts; if the node is a pool's, give it that pool's labels"
      reason: Forbidden
      expression: |-
        request.operation == 'DELETE' || variables.isOurs || variables.onlyUnmarks
    - message: "ebbtide may only delete the nodes of pools that act, and those that it has drained"
      reason: Forbidden
      expression: |-
        request.operation != 'DELETE' || variables.isOurs || variables.wasDraining && !variables.isControlPlane
    - message: "ebbtide may not change owners or finalizers"
      reason: Forbidden
      expression: |-
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) &&
        variables.new.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["UPDATE","DELETE"],"resources":["pods","pods/status"]}
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE"],"resources":["pods/eviction"]}
  matchConditions:
    - name: is-ebbtide
      expression: request.userInfo.username == 'system:serviceaccount:ebbtide:ebbtide'
  variables:
    - name: new
      expression: |-
        object == null ? dyn(oldObject) : dyn(object)
    - name: old
      expression: |-
        oldObject == null ? dyn(object) : dyn(oldObject)
    - name: annotations
      expression: |-
        variables.new.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: |-
        variables.old.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.oldAnnotations) || variables.annotations[k] != variables.oldAnnotations[k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - name: labels
      expression: |-
        variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: |-
        variables.old.metadata.?labels.orValue({})
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.oldLabels) || variables.labels[k] != variables.oldLabels[k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - name: spec
      expression: |-
        variables.new.?spec.orValue({})
    - name: oldSpec
      expression: |-
        variables.old.?spec.orValue({})
    - name: changedSpec
      expression: |-
        variables.spec.filter(k, !(k in variables.oldSpec) || variables.spec[k] != variables.oldSpec[k]) +
        variables.oldSpec.filter(k, !(k in variables.spec))
    - name: status
      expression: |-
        variables.new.?status.orValue({})
    - name: oldStatus
      expression: |-
        variables.old.?status.orValue({})
    - name: changedStatus
      expression: |-
        variables.status.filter(k, !(k in variables.oldStatus) || variables.status[k] != variables.oldStatus[k]) +
        variables.oldStatus.filter(k, !(k in variables.status))
    - name: hash
      expression: |-
        'pod-template-hash'
    - name: surge
      expression: |-
        'ebbtide.dev/surge'
    - name: cost
      expression: |-
        'controller.kubernetes.io/pod-deletion-cost'
    - name: ourCost
      expression: |-
        'ebbtide.dev/deletion-cost'
    - name: nominated
      expression: |-
        'ebbtide.dev/nominated'
    - name: controllers
      expression: |-
        variables.old.metadata.?ownerReferences.orValue([]).filter(it, it.?controller.orValue(false))
    - name: beginsSurge
      expression: |-
        variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
        variables.controllers.exists(it, it.kind == 'ReplicaSet' && it.name.endsWith('-' + variables.oldLabels[variables.hash]) &&
          it.name == variables.annotations[?variables.surge].orValue(''))
    - name: undoesSurge
      expression: |-
        !(variables.hash in variables.oldLabels) && variables.hash in variables.labels && !(variables.surge in variables.annotations) &&
        variables.oldAnnotations[?variables.surge].orValue('').endsWith('-' + variables.labels[variables.hash])
  validations:
    - message: "ebbtide may change nothing in a pod's spec or status but its own nomination"
      reason: Forbidden
      expression: |-
        size(variables.changedSpec) == 0 && variables.changedStatus.all(k, k == 'nominatedNodeName' && (k in variables.status ?
          variables.status[k] == variables.annotations[?variables.nominated].orValue('') :
          variables.oldStatus[k] == variables.oldAnnotations[?variables.nominated].orValue('')))
    - message: "ebbtide may only write its own labels and annotations on a pod"
      reason: Forbidden
      expression: |-
        variables.changedLabels.all(k, k == variables.hash) &&
        variables.changedAnnotations.all(k, k in [variables.surge, variables.cost, variables.ourCost, variables.nominated])
    - message: "ebbtide may only take a pod out of its own ReplicaSet, and put it back there"
      reason: Forbidden
      expression: |-
        !(variables.hash in variables.changedLabels || variables.surge in variables.changedAnnotations) ||
        variables.beginsSurge || variables.undoesSurge
    - message: "ebbtide may only set a deletion cost as its own, and not over someone else's"
      reason: Forbidden
      expression: |-
        !variables.changedAnnotations.exists(k, k in [variables.cost, variables.ourCost]) ||
        variables.annotations[?variables.cost] == variables.annotations[?variables.ourCost] &&
        (!(variables.cost in variables.oldAnnotations) ||
          variables.oldAnnotations[?variables.cost] == variables.oldAnnotations[?variables.ourCost])
    - message: "ebbtide may not cut a pod's grace period short"
      reason: Forbidden
      expression: |-
        !variables.new.?deleteOptions.?gracePeriodSeconds.hasValue() &&
        (request.operation != 'DELETE' || !has(variables.spec.nodeName) || variables.status.phase in ['Succeeded', 'Failed'] ||
          !has(request.options.gracePeriodSeconds) || request.options.gracePeriodSeconds >= variables.spec.terminationGracePeriodSeconds)
    - message: "ebbtide may only delete pods that a drain moves"
      reason: Forbidden
      expression: |-
        request.operation != 'DELETE' || has(variables.spec.nodeName) &&
        !variables.controllers.exists(it, it.kind == 'DaemonSet') && !('kubernetes.io/config.mirror' in variables.annotations)
    - message: "ebbtide may not change owners or finalizers"
      reason: Forbidden
      expression: |-
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) &&
        variables.new.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-records
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["configmaps"]}
      - {"apiGroups":["coordination.k8s.io"],"apiVersions":["v1"],"operations":["CREATE","UPDATE"],"resources":["leases"]}
      - {"apiGroups":["events.k8s.io"],"apiVersions":["v1"],"operations":["CREATE"],"resources":["events"]}
      - {"apiGroups":["clusterman.yelp.com"],"apiVersions":["*"],"operations":["UPDATE"],"resources":["nodemigrations"]}
      - {"apiGroups":["autoscaling.x-k8s.io"],"apiVersions":["*"],"operations":["UPDATE"],"resources":["provisioningrequests/status","capacitybuffers/status"]}
  matchConditions:
    - name: is-ebbtide
      expression: request.userInfo.username == 'system:serviceaccount:ebbtide:ebbtide'
  variables:
    - name: new
      expression: |-
        object == null ? dyn(oldObject) : dyn(object)
    - name: old
      expression: |-
        oldObject == null ? dyn(object) : dyn(oldObject)
    - name: resource
      expression: |-
        request.resource.resource
    - name: annotations
      expression: |-
        variables.new.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: |-
        variables.old.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.oldAnnotations) || variables.annotations[k] != variables.oldAnnotations[k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - name: labels
      expression: |-
        variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: |-
        variables.old.metadata.?labels.orValue({})
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.oldLabels) || variables.labels[k] != variables.oldLabels[k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - name: spec
      expression: |-
        variables.new.?spec.orValue({})
    - name: oldSpec
      expression: |-
        variables.old.?spec.orValue({})
    - name: changedSpec
      expression: |-
        variables.spec.filter(k, !(k in variables.oldSpec) || variables.spec[k] != variables.oldSpec[k]) +
        variables.oldSpec.filter(k, !(k in variables.spec))
    - name: status
      expression: |-
        variables.new.?status.orValue({})
    - name: oldStatus
      expression: |-
        variables.old.?status.orValue({})
    - name: changedStatus
      expression: |-
        variables.status.filter(k, !(k in variables.oldStatus) || variables.status[k] != variables.oldStatus[k]) +
        variables.oldStatus.filter(k, !(k in variables.status))
  validations:
    - message: "ebbtide may only write the ConfigMaps that hold its state"
      reason: Forbidden
      expression: |-
        variables.resource != 'configmaps' || variables.new.metadata.name == 'ebbtide-config-record' ||
        variables.new.metadata.name.startsWith('ebbtide-state-') &&
        'ebbtide.dev/state' in variables.labels && 'ebbtide.dev/state' in variables.oldLabels
    - message: "ebbtide may only write its own Lease"
      reason: Forbidden
      expression: |-
        variables.resource != 'leases' || variables.new.metadata.name == 'ebbtide'
    - message: "ebbtide may only post Events under its own name"
      reason: Forbidden
      expression: |-
        variables.resource != 'events' || variables.new.?reportingController.orValue('') == 'ebbtide'
    - message: "ebbtide may only record a migration's progress"
      reason: Forbidden
      expression: |-
        variables.resource != 'nodemigrations' || size(variables.changedSpec) == 0 &&
        variables.changedLabels.all(k, k in ['clusterman.yelp.com/migration_status', 'clusterman.yelp.com/attempts']) &&
        variables.changedAnnotations.all(k, k == 'ebbtide.dev/progress')
    - message: "ebbtide may only write the conditions and replicas of a request or a buffer"
      reason: Forbidden
      expression: |-
        request.resource.group != 'autoscaling.x-k8s.io' || variables.changedStatus.all(k, k in ['conditions', 'replicas'])
    - message: "ebbtide may not change owners or finalizers"
      reason: Forbidden
      expression: |-
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) &&
        variables.new.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-cluster-api
spec:
  policyName: "ebbtide-cluster-api"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-nodes
spec:
  policyName: "ebbtide-nodes"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-pods
spec:
  policyName: "ebbtide-pods"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/instance: ebbtide
    app.kubernetes.io/name: ebbtide
    app.kubernetes.io/version: 0.1.0
  name: ebbtide-records
spec:
  policyName: "ebbtide-records"
  validationActions: [Deny]
