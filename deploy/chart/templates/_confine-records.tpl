{{/* What may be written to the objects in which ebbtide keeps its state, or reports. Its own config is not among them. */}}
{{- define "ebbtide.confine.records" }}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
  - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  - {apiGroups: [events.k8s.io], apiVersions: [v1], resources: [events], operations: [CREATE]}
  - {apiGroups: [clusterman.yelp.com], apiVersions: ["*"], resources: [nodemigrations], operations: [UPDATE]}
  - {apiGroups: [autoscaling.x-k8s.io], apiVersions: ["*"], resources: [provisioningrequests/status, capacitybuffers/status], operations: [UPDATE]}
validations:
  - message: ebbtide may only write the ConfigMaps that hold its state
    expression: |
      variables.resource != 'configmaps' || variables.new.metadata.name == 'ebbtide-config-record' ||
      variables.new.metadata.name.startsWith('ebbtide-state-') &&
      'ebbtide.dev/state' in variables.labels && 'ebbtide.dev/state' in variables.oldLabels
  - message: ebbtide may only write its own Lease
    expression: variables.resource != 'leases' || variables.new.metadata.name == 'ebbtide'
  - message: ebbtide may only post Events under its own name
    expression: variables.resource != 'events' || variables.new.?reportingController.orValue('') == 'ebbtide'
  - message: ebbtide may only record a migration's progress
    expression: |
      variables.resource != 'nodemigrations' || size(variables.changedSpec) == 0 &&
      variables.changedLabels.all(k, k in ['clusterman.yelp.com/migration_status', 'clusterman.yelp.com/attempts']) &&
      variables.changedAnnotations.all(k, k == 'ebbtide.dev/progress')
  - message: ebbtide may only write the conditions and replicas of a request or a buffer
    expression: |
      request.resource.group != 'autoscaling.x-k8s.io' || variables.changedStatus.all(k, k in ['conditions', 'replicas'])
{{- end }}
