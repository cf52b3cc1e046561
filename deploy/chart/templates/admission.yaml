{{- if include "ebbtide.isConfined" . }}
{{- $config := include "ebbtide.config" . | fromJson }}
{{- $drainTaint := $config.drain_taint | default "ebbtide.dev/terminating" }}
{{- range .Values.extraEnv }}
  {{- if and (eq .name "EBBTIDE_DRAIN_TAINT") .value }}{{ $drainTaint = .value }}{{ end }}
{{- end }}
{{- $nodes := dict "scope" (include "ebbtide.scope" . | fromJson) "drainTaint" $drainTaint "newNodeAge" ((.Values.admissionPolicy).newNodeAge | default "1h") }}
{{- $parts := dict "nodes" $nodes "pods" (dict "mayMark" true) "records" dict }}

{{- range include "ebbtide.usedProviders" . | fromJsonArray }}
  {{- if .isLocal }}
    {{- $given := get $parts .provider.kind | default list }}
    {{- if eq .provider.kind "cluster-api" }}
      {{- $namespace := .provider.namespace }}
      {{- range .ids }}{{ $given = append $given (printf "%s/%s" $namespace .) }}{{ end }}
    {{- else }}
      {{- $given = append $given .provider }}
    {{- end }}
    {{- $_ := set $parts .provider.kind $given }}
  {{- end }}
{{- end }}

{{- range $part, $given := $parts }}
  {{- $name := printf "%s-%s" (include "ebbtide.clusterName" $) $part }}
  {{- $rules := include (print "ebbtide.confine." $part) $given }}
  {{- include "ebbtide.confine" (dict "root" $ "name" $name "account" (include "ebbtide.serviceAccount" $) "rules" $rules) }}
{{- end }}
{{- end }}
