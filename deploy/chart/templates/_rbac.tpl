{{/* A role and its binding. Takes root, name, rules, and namespace, which is empty for the whole cluster. */}}
{{- define "ebbtide.grant" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" -}}
{{- $metadata := dict "name" .name "labels" (include "ebbtide.labels" .root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" (toString .) }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .root.Release.Namespace }}, name: {{ include "ebbtide.serviceAccount" .root | quote }}}
{{- end }}

{{/* Takes live and pools. */}}
{{- define "ebbtide.rules.cluster" }}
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
{{- $answered := list }}
{{- range .pools }}
  {{- if .provisioning_requests }}{{ $answered = append $answered "provisioningrequests" }}{{ end }}
  {{- if .capacity_buffers }}{{ $answered = append $answered "capacitybuffers" }}{{ end }}
{{- end }}
{{- range uniq $answered }}
{{- if $.live }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [{{ . }}/status], verbs: [patch]}
{{- end }}
{{- end }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
- {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [list, watch]}
{{- if .live }}
- {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- $marksPods := false }}
{{- $deletesPods := false }}
{{- range .pools }}
  {{- $down := .scale_down | default dict }}
  {{- $marksPods = or $marksPods (dig "steer" true (.scale_up | default dict)) (dig "deletion_costs" true $down) (eq (dig "lone_replicas" "surge" $down) "surge") }}
  {{- $deletesPods = or $deletesPods (.drain).force (.drain).delete_pods }}
{{- end }}
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
{{- if $marksPods }}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if $deletesPods }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes live. */}}
{{- define "ebbtide.rules.state" }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
{{- if .live }}
- {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ebbtide], verbs: [get, update]}
{{- end }}
{{- end }}

{{/* Takes live, ids and templates. An id may be that of a MachineDeployment or of a MachineSet. */}}
{{- define "ebbtide.rules.cluster-api" }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets, machines], verbs: [get, list, watch]}
{{- with .templates }}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: {{ toJson . }}, verbs: [get]}
{{- end }}
{{- if .live }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets], resourceNames: {{ toJson .ids }}, verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch, delete]}
{{- end }}
{{- end }}

{{/* Takes live and provider. */}}
{{- define "ebbtide.rules.desired-state" }}
- apiGroups: [{{ .provider.api_version | default "vmray.broadcom.com/v1alpha1" | splitList "/" | first | quote }}]
  resources: [{{ .provider.plural | default "vmrayclusters" | quote }}]
  resourceNames: [{{ required "a desired-state provider needs a name" .provider.name | include "ebbtide.text" | quote }}]
  verbs: [get{{ if .live }}, patch{{ end }}]
{{- end }}

{{/* Adds to `rules`, by namespace, the right to read each Secret that is named at any depth of `settings`. */}}
{{- define "ebbtide.collectSecrets" -}}
{{- range $key, $value := .settings -}}
  {{- if not (kindIs "map" $value) -}}
  {{- else if and (eq $key "secret") $value.key -}}
    {{- $namespace := required "a secret in config needs a namespace" $value.namespace | include "ebbtide.text" -}}
    {{- $name := required "a secret in config needs a name" $value.name | include "ebbtide.text" | quote -}}
    {{- $rule := printf "\n- {apiGroups: [\"\"], resources: [secrets], resourceNames: [%s], verbs: [get]}" $name -}}
    {{- include "ebbtide.collect" (dict "rules" $.rules "namespace" $namespace "more" $rule) -}}
  {{- else -}}
    {{- include "ebbtide.collectSecrets" (dict "rules" $.rules "settings" $value) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "ebbtide.collect" -}}
{{- $known := get .rules .namespace -}}
{{- if not (contains .more $known) }}{{ $_ := set .rules .namespace (print $known .more) }}{{ end -}}
{{- end }}

{{/* A name from the config. One that Helm took for a number or a boolean would be granted in another spelling. */}}
{{- define "ebbtide.text" -}}
{{- if not (kindIs "string" .) -}}
  {{- fail (printf "Helm reads a name, id or namespace in config as %v; put it in quotes" .) -}}
{{- end -}}
{{- . -}}
{{- end }}
