{{- /* The chart knows the config's keys, but only ebbtide knows all its rules. Helm changes nothing if this Job fails. */}}
{{- if and (ne (toString (.Values.configCheck).enabled) "false") (not .Values.dryRun) }}
{{- $name := printf "%s-check" (include "ebbtide.name" .) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}, annotations: {{ toJson $hook }}}
data:
  {{- include "ebbtide.configFiles" . | nindent 2 }}
---
{{- $mounts := prepend (.Values.extraVolumeMounts | default list) (dict "name" "config" "mountPath" "/etc/ebbtide/config" "readOnly" true) }}
{{- $volumes := prepend (.Values.extraVolumes | default list) (dict "name" "config" "configMap" (dict "name" $name)) }}
{{- $container := dict "name" "check" "args" (list "run" (print "--config=" (include "ebbtide.configPath" .)) "--validate") "volumeMounts" $mounts }}
{{- $pod := dict "automountServiceAccountToken" false "volumes" $volumes }}
{{ include "ebbtide.hookJob" (dict "root" . "name" $name "hook" $hook "retries" 0 "pod" $pod "container" $container) }}
{{- end }}
