{{/* What may be written to nodes. Takes scope, drainTaint and newNodeAge. With no selectors, marks can only come off. */}}
{{- define "ebbtide.confine.nodes" }}
{{- $fromCatalogues := list }}
{{- $wellKnown := `(beta[.])?kubernetes[.]io/(os|arch|instance-type)|node[.]kubernetes[.]io/instance-type|(topology|failure-domain[.]beta)[.]kubernetes[.]io/(zone|region)|karpenter[.]sh/capacity-type` }}
{{- $byKind := dict "ec2" `karpenter[.]k8s[.]aws/.*|topology[.]k8s[.]aws/zone-id|topology[.]ebs[.]csi[.]aws[.]com/zone` "hetzner" `(instance|csi)[.]hetzner[.]cloud/.*` }}
{{- range .scope.catalogues }}
  {{- /* A webhook's catalogue can name any label. */}}
  {{- $fromCatalogues = concat $fromCatalogues (list $wellKnown (get $byKind . | default ".*")) }}
{{- end }}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE, DELETE]}
variables:
  - name: isControlPlane
    expression: |
      [variables.oldLabels, variables.labels].exists(labels,
        ['control-plane', 'controlplane', 'master', 'etcd'].exists(role, 'node-role.kubernetes.io/' + role in labels) ||
        labels[?'kubernetes.io/role'].orValue('') == 'master')
  - name: isInPool
    expression: |
      {{ include "ebbtide.matches" (dict "selectors" .scope.selectors "labels" "variables.oldLabels" "orLacking" false) }}
  - name: lacksOnlyLabels
    expression: |
      {{ include "ebbtide.matches" (dict "selectors" .scope.selectors "labels" "variables.oldLabels" "orLacking" true) }}
  # A machine may join without its pool's labels, and only its provider knows whose it is. CEL has no clock, but the
  # API server puts its own time on each write in managedFields. A client can rewrite earlier times, so the stored
  # ones count too.
  - name: isNew
    expression: |
      [variables.old.metadata, variables.new.metadata].all(it,
        it.?managedFields.orValue([]).exists(write, has(write.time)) &&
        it.managedFields.all(write, !has(write.time) ||
          timestamp(write.time) - timestamp(it.creationTimestamp) < duration('{{ .newNodeAge }}')))
  - name: isOurs
    expression: |
      !variables.isControlPlane && variables.oldLabels[?'worker-type'].orValue('') != 'permanent' &&
      (variables.isInPool || variables.lacksOnlyLabels && variables.isNew)
  - name: wasDraining
    expression: "'ebbtide.dev/drain-reason' in variables.oldAnnotations"
  - name: effects
    expression: |
      {'ebbtide.dev/candidate': 'PreferNoSchedule', 'ebbtide.dev/emptying': 'PreferNoSchedule',
       'ebbtide.dev/promised': 'PreferNoSchedule', 'ebbtide.dev/starting': 'NoSchedule',
       'ebbtide.dev/finishing': 'NoSchedule', {{ toJson .drainTaint }}: 'NoSchedule'}
  - name: addedTaints
    expression: variables.spec.?taints.orValue([]).filter(it, !(it in variables.oldSpec.?taints.orValue([])))
  - name: liftedTaints
    expression: variables.oldSpec.?taints.orValue([]).filter(it, !(it in variables.spec.?taints.orValue([])))
  - name: exclusion
    expression: "'node.kubernetes.io/exclude-from-external-load-balancers'"
  - name: onlyUnmarks
    expression: |
      size(variables.liftedTaints) + size(variables.changedLabels) + size(variables.changedAnnotations) > 0 &&
      size(variables.addedTaints) == 0 && variables.changedLabels.all(k, !(k in variables.labels)) &&
      variables.changedAnnotations.all(k, !(k in variables.annotations))
validations:
  - message: ebbtide may change nothing in a node's spec but its own taints; cordon a node with your own credentials
    # A drain outlives a change of `drain_taint`. Its taint holds the second at which it began.
    expression: |
      variables.changedSpec.all(k, k == 'taints') &&
      variables.addedTaints.all(it, variables.effects[?it.key].orValue('') == it.effect) &&
      variables.liftedTaints.all(it, it.key in variables.effects ||
        variables.wasDraining && it.effect == 'NoSchedule' && it.?value.orValue('').matches('^[0-9]{10}$'))
  - message: ebbtide may only add its pools' labels where they are missing, and set or remove its own
    expression: |
      variables.changedLabels.all(k,
        k == variables.exclusion ?
          [variables.labels, variables.oldLabels].all(labels, labels[?k].orValue('ebbtide') == 'ebbtide') :
        k in variables.labels && (k == 'worker-type' || !(k in variables.oldLabels)) &&
          (k + '=' + variables.labels[k] in {{ toJson .scope.labels }} ||
          {{- with $fromCatalogues }}
           k.matches('^({{ uniq . | join "|" }})$') &&
             !k.matches('^worker-type$|(^|[.])node-(role|restriction)[.]kubernetes[.]io/') ||
          {{- end }}
           k.startsWith('ebbtide.dev/')))
  - message: ebbtide may only write its own annotations on a node
    expression: |
      variables.changedAnnotations.all(k, k == 'ebbtide.dev/drain-reason' ||
        k in variables.annotations && (k == 'worker-ttl' || k.startsWith('ebbtide.dev/')))
  - message: >-
      ebbtide may only take its own marks off a control-plane node, a permanent node, or a node of no pool that acts;
      if the node is a pool's, give it that pool's labels
    expression: request.operation == 'DELETE' || variables.isOurs || variables.onlyUnmarks
  - message: ebbtide may only delete the nodes of pools that act, and those that it has drained
    expression: request.operation != 'DELETE' || variables.isOurs || variables.wasDraining && !variables.isControlPlane
{{- end }}
