{{- if .Values.priorityClass.create -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "ebbtide.priorityClass" . | quote }}
  labels:
    {{- include "ebbtide.labels" . | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
description: ebbtide must run when the cluster is full, since it is what adds nodes.
{{- end }}
