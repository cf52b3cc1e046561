{{/* Empty unless the release has admission policies. */}}
{{- define "ebbtide.isConfined" -}}
{{- if and (not .Values.dryRun) (ne (toString (.Values.admissionPolicy).enabled) "false") -}}
  {{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version -}}
    {{- fail "the admission policy needs Kubernetes 1.30; set admissionPolicy.enabled=false to run without it" -}}
  {{- end -}}
  true
{{- end -}}
{{- end }}

{{/*
A policy and its binding, for one service account of the release's namespace. Takes root, name, account, annotations,
and rules: YAML with `resourceRules`, `variables` and `validations`. The rules may use the variables below.
*/}}
{{- define "ebbtide.confine" -}}
{{- $rules := fromYaml .rules -}}
{{- with $rules.Error }}{{ fail . }}{{ end -}}
{{- $metadata := dict "name" .name "labels" (include "ebbtide.labels" .root | fromYaml) -}}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
{{- $validations := concat $rules.validations (include "ebbtide.sharedValidations" . | fromYamlArray) -}}
{{- $variables := $rules.variables | default list -}}
{{- range include "ebbtide.sharedVariables" . | fromYamlArray | reverse -}}
  {{- if regexMatch (printf `variables\.%s\b` .name) (toJson (list $variables $validations)) -}}
    {{- $variables = prepend $variables . -}}
  {{- end -}}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $rules.resourceRules }}
      - {{ toJson . }}
      {{- end }}
  matchConditions:
    - name: is-ebbtide
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:{{ .account }}'
  variables:
    {{- range $variables }}
    - name: {{ .name }}
      expression: |-
        {{- .expression | toString | trim | nindent 8 }}
    {{- end }}
  validations:
    {{- range $validations }}
    - message: {{ quote .message }}
      reason: Forbidden
      expression: |-
        {{- .expression | trim | nindent 8 }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ quote .name }}
  validationActions: [Deny]
{{- end }}

{{/* A creation or a deletion has one object, which is both `new` and `old`. So it shows no change. */}}
{{- define "ebbtide.sharedVariables" }}
- {name: new, expression: "object == null ? dyn(oldObject) : dyn(object)"}
- {name: old, expression: "oldObject == null ? dyn(object) : dyn(oldObject)"}
- {name: resource, expression: request.resource.resource}
{{- range $name, $path := dict "labels" "metadata.?labels" "annotations" "metadata.?annotations" "spec" "?spec" "status" "?status" }}
- {name: {{ $name }}, expression: "variables.new.{{ $path }}.orValue({})"}
- {name: old{{ title $name }}, expression: "variables.old.{{ $path }}.orValue({})"}
- name: changed{{ title $name }}
  expression: |
    {{- include "ebbtide.changedKeys" (list (print "variables." $name) (print "variables.old" (title $name))) | nindent 4 }}
{{- end }}
{{- end }}

{{/* An owner that does not exist would have the object collected, and a finalizer would keep it for ever. */}}
{{- define "ebbtide.sharedValidations" }}
- message: ebbtide may not change owners or finalizers
  expression: |
    variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) &&
    variables.new.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
{{- end }}

{{/* CEL for the keys in which two maps differ. Takes a list of the new map and the old. */}}
{{- define "ebbtide.changedKeys" -}}
{{- $new := first . }}{{ $old := last . -}}
{{ $new }}.filter(k, !(k in {{ $old }}) || {{ $new }}[k] != {{ $old }}[k]) +
{{ $old }}.filter(k, !(k in {{ $new }}))
{{- end }}
