{{- if and (include "ebbtide.claim" .) (not .Values.recording.claim.existing) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "ebbtide.claim" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebbtide.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.recording.claim.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.recording.volumeSize }}}
{{- end }}
