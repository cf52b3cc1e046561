{{- $_ := include "ebbtide.config" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
data:
  {{- merge (dict "ebbtide.yaml" (include "ebbtide.configText" .)) .Values.files | toYaml | nindent 2 }}
