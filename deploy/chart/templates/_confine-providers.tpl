{{/* What may be written to Cluster API's objects. Takes a list of the groups, each as namespace/id. */}}
{{- define "ebbtide.confine.cluster-api" }}
resourceRules:
  - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [machinedeployments, machinesets, machines], operations: [UPDATE, DELETE]}
variables:
  - {name: mark, expression: "'cluster.x-k8s.io/delete-machine'"}
  - name: isOurs
    expression: |
      !('cluster.x-k8s.io/control-plane' in variables.oldLabels) &&
      (variables.old.metadata.?ownerReferences.orValue([]).filter(it, it.kind == 'MachineSet').map(it, it.name) +
        ['deployment-name', 'set-name'].map(k, variables.oldLabels[?'cluster.x-k8s.io/' + k].orValue('')))
      .exists(id, request.namespace + '/' + id in {{ toJson . }})
validations:
  - message: ebbtide may change nothing in a MachineDeployment or a MachineSet but its replicas and its own annotations
    expression: |
      variables.resource == 'machines' || request.operation == 'UPDATE' && size(variables.changedLabels) == 0 &&
      variables.changedSpec.all(k, k == 'replicas') && variables.changedAnnotations.all(k, k.startsWith('ebbtide.dev/'))
  - message: ebbtide may change nothing in a Machine but its own mark for deletion
    expression: |
      variables.resource != 'machines' || size(variables.changedSpec) + size(variables.changedLabels) == 0 &&
      variables.changedAnnotations.all(k, k == variables.mark &&
        (k in variables.annotations ? variables.annotations : variables.oldAnnotations)[k].startsWith('ebbtide/'))
  - message: ebbtide may only mark or delete the Machines of its groups
    expression: |
      variables.resource != 'machines' || variables.isOurs ||
      request.operation == 'UPDATE' && !(variables.mark in variables.annotations)
{{- end }}

{{/* What may be written to the resources of desired-state providers. Takes a list of those providers. */}}
{{- define "ebbtide.confine.desired-state" }}
{{- $targets := dict }}
{{- range . }}
  {{- $group := .api_version | default "vmray.broadcom.com/v1alpha1" | splitList "/" | first }}
  {{- $target := list $group (.plural | default "vmrayclusters") (.namespace | default "") .name | join "/" }}
  {{- $path := (.fields).desired | default "spec.autoscaler_desired_workers" | splitList "." | rest }}
  {{- $_ := set $targets $target (append (get $targets $target | default list) $path) }}
{{- end }}
resourceRules:
  {{- range $target, $_ := $targets }}
  {{- $parts := splitList "/" $target }}
  - {apiGroups: [{{ first $parts | quote }}], apiVersions: ["*"], resources: [{{ index $parts 1 | quote }}], resourceNames: [{{ last $parts | quote }}], operations: [UPDATE]}
  {{- end }}
variables:
  - name: target
    expression: "request.resource.group + '/' + variables.resource + '/' + variables.old.metadata.?namespace.orValue('') + '/' + request.name"
validations:
  - message: ebbtide may change nothing in this resource but the map of wanted machines and its own annotations
    expression: |
      size(variables.changedLabels) + size(variables.changedStatus) == 0 &&
      variables.changedAnnotations.all(k, k.startsWith('machine.ebbtide.dev/')) && (
      {{- range $target, $paths := $targets }}
      {{- range $paths }}
        variables.target == {{ toJson $target }}
        {{- $new := "variables.spec" }}{{ $old := "variables.oldSpec" }}
        {{- range . }} &&
          ({{ include "ebbtide.changedKeys" (list $new $old) | indent 10 | trim }}).all(k, k == {{ toJson . }})
          {{- $new = printf "%s[?%s].orValue({})" $new (toJson .) }}{{ $old = printf "%s[?%s].orValue({})" $old (toJson .) }}
        {{- end }} ||
      {{- end }}
      {{- end }}
        false)
{{- end }}
