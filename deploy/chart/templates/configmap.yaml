{{- $_ := include "ebbtide.config" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
data:
  {{- include "ebbtide.configFiles" . | nindent 2 }}
