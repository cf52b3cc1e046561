{{/* A Job that runs the image once, after the hook's other objects. Takes root, name, hook, retries, pod and container. */}}
{{- define "ebbtide.hookJob" -}}
{{- $values := .root.Values -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .root.Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") .hook | toJson }}
spec:
  backoffLimit: {{ .retries }}
  template:
    spec:
      {{- toYaml .pod | nindent 6 }}
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - image: {{ include "ebbtide.image" .root | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          {{- toYaml .container | nindent 10 }}
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
