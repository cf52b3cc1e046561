{{- if .Values.serviceMonitor.enabled }}
---
{{- $metadata := include "ebbtide.metadata" . | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  # The alerts know the job as "ebbtide".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "ebbtide.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
{{- $metadata := include "ebbtide.metadata" . | fromYaml }}
{{- /* Each release watches its own namespace, so that a dry run elsewhere neither doubles nor hides its alerts. */}}
{{- $alerts := .Files.Get "alerts.yaml" | replace `job="ebbtide"` (printf `job="ebbtide", namespace=%q` .Release.Namespace) | fromYaml }}
{{- with $url := .Values.prometheusRule.runbookUrl }}
  {{- range $alerts.groups }}
    {{- range .rules }}{{ $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) }}{{ end }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- mergeOverwrite $metadata (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}

{{- if .Values.dashboards.enabled }}
---
{{- $metadata := include "ebbtide.metadata" . | fromYaml }}
{{- $own := dict "name" (print $metadata.name "-dashboards") "labels" .Values.dashboards.labels }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- mergeOverwrite $metadata $own | toYaml | nindent 2 }}
data:
  {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
