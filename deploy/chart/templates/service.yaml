apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "ebbtide.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.listen.port }}, targetPort: metrics}
