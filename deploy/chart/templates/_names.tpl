{{/* It leaves room for a suffix within 63 characters. */}}
{{- define "ebbtide.name" -}}
{{- $name := contains "ebbtide" .Release.Name | ternary .Release.Name (printf "%s-ebbtide" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where a release of the same name may have its own. */}}
{{- define "ebbtide.clusterName" -}}
{{- $name := include "ebbtide.name" . -}}
{{- eq $name .Release.Namespace | ternary $name (printf "%s.%s" $name .Release.Namespace) -}}
{{- end }}

{{- define "ebbtide.serviceAccount" -}}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.create is false, so set serviceAccount.name" -}}
{{- end -}}
{{- .Values.serviceAccount.name | default (include "ebbtide.name" .) -}}
{{- end }}

{{- define "ebbtide.priorityClass" -}}
{{- .Values.priorityClass.name | default (.Values.priorityClass.create | ternary (include "ebbtide.clusterName" .) "") -}}
{{- end }}

{{/* Empty unless the recording is on a claim. */}}
{{- define "ebbtide.claim" -}}
{{- with .Values.recording -}}
{{- if .enabled -}}
{{- .claim.existing | default (.claim.create | ternary (printf "%s-recording" (include "ebbtide.name" $)) "") -}}
{{- else if or .claim.create .claim.existing -}}
{{- fail "recording.claim is set, so set recording.enabled=true as well" -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ebbtide.labels" -}}
{{ include "ebbtide.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Of most objects in the release's namespace. It ends in the labels, so that more can follow. */}}
{{- define "ebbtide.metadata" -}}
name: {{ include "ebbtide.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ebbtide.labels" . | nindent 2 }}
{{- end }}

{{/* The bytes in a size such as 1.5Gi, which the schema has checked. */}}
{{- define "ebbtide.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-zA-Z]+" .)) | int64 -}}
{{- end }}

{{- define "ebbtide.image" -}}
{{- $repository := required "set image.repository to where you pushed the image; docs/install.md says how to build it" .Values.image.repository -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- .Values.image.digest | empty | ternary (printf "%s:%v" $repository $tag) (printf "%s@%s" $repository .Values.image.digest) -}}
{{- end }}
