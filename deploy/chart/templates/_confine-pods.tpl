{{/* What may be written to pods. Takes mayMark; without it, marks can only come off. A pod does not show its pool. */}}
{{- define "ebbtide.confine.pods" }}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE, DELETE]}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
variables:
  - {name: hash, expression: "'pod-template-hash'"}
  - {name: surge, expression: "'ebbtide.dev/surge'"}
  - {name: cost, expression: "'controller.kubernetes.io/pod-deletion-cost'"}
  - {name: ourCost, expression: "'ebbtide.dev/deletion-cost'"}
  - {name: nominated, expression: "'ebbtide.dev/nominated'"}
  - name: controllers
    expression: variables.old.metadata.?ownerReferences.orValue([]).filter(it, it.?controller.orValue(false))
  - name: beginsSurge
    expression: |
      variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
      variables.controllers.exists(it, it.kind == 'ReplicaSet' && it.name.endsWith('-' + variables.oldLabels[variables.hash]) &&
        it.name == variables.annotations[?variables.surge].orValue(''))
  - name: undoesSurge
    expression: |
      !(variables.hash in variables.oldLabels) && variables.hash in variables.labels && !(variables.surge in variables.annotations) &&
      variables.oldAnnotations[?variables.surge].orValue('').endsWith('-' + variables.labels[variables.hash])
validations:
  - message: ebbtide may change nothing in a pod's spec or status but its own nomination
    expression: |
      size(variables.changedSpec) == 0 && variables.changedStatus.all(k, k == 'nominatedNodeName' && (k in variables.status ?
        variables.status[k] == variables.annotations[?variables.nominated].orValue('') :
        variables.oldStatus[k] == variables.oldAnnotations[?variables.nominated].orValue('')))
  - message: ebbtide may only write its own labels and annotations on a pod
    expression: |
      variables.changedLabels.all(k, k == variables.hash) &&
      variables.changedAnnotations.all(k, k in [variables.surge, variables.cost, variables.ourCost, variables.nominated])
  - message: ebbtide may only take a pod out of its own ReplicaSet, and put it back there
    expression: |
      !(variables.hash in variables.changedLabels || variables.surge in variables.changedAnnotations) ||
      variables.beginsSurge || variables.undoesSurge
  - message: ebbtide may only set a deletion cost as its own, and not over someone else's
    expression: |
      !variables.changedAnnotations.exists(k, k in [variables.cost, variables.ourCost]) ||
      variables.annotations[?variables.cost] == variables.annotations[?variables.ourCost] &&
      (!(variables.cost in variables.oldAnnotations) ||
        variables.oldAnnotations[?variables.cost] == variables.oldAnnotations[?variables.ourCost])
  - message: ebbtide may not cut a pod's grace period short
    # For a deletion, the API server has filled in the pod's own period by now, or 0 if nothing of the pod runs.
    expression: |
      !variables.new.?deleteOptions.?gracePeriodSeconds.hasValue() &&
      (request.operation != 'DELETE' || !has(variables.spec.nodeName) || variables.status.phase in ['Succeeded', 'Failed'] ||
        !has(request.options.gracePeriodSeconds) || request.options.gracePeriodSeconds >= variables.spec.terminationGracePeriodSeconds)
  - message: ebbtide may only delete pods that a drain moves
    expression: |
      request.operation != 'DELETE' || has(variables.spec.nodeName) &&
      !variables.controllers.exists(it, it.kind == 'DaemonSet') && !('kubernetes.io/config.mirror' in variables.annotations)
  {{- if not .mayMark }}
  - message: the cleanup may only take marks off
    expression: size(variables.changedStatus) == 0 && variables.changedAnnotations.all(k, !(k in variables.annotations))
  {{- end }}
{{- end }}
