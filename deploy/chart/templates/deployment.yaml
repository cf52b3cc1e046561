{{- $claim := include "ebbtide.claim" . -}}
{{- $replicas := or .Values.dryRun (ne $claim "") | ternary 1 2 -}}
{{- if not (kindIs "invalid" .Values.replicas) }}{{ $replicas = int .Values.replicas }}{{ end -}}
{{- if and (gt $replicas 1) .Values.dryRun -}}
  {{- /* Each would plan, and every sum of the metrics would be counted twice. */ -}}
  {{- $replicas = 1 -}}
{{- end -}}
{{- if and (gt $replicas 1) $claim -}}
  {{- fail "a recording's claim has one writer; leave replicas unset, or record to an emptyDir" -}}
{{- end -}}
{{- with .Values.recording -}}
  {{- $fits := lt (include "ebbtide.bytes" .maxSize | int64) (include "ebbtide.bytes" .volumeSize | int64) -}}
  {{- if and .enabled (not .claim.existing) (not $fits) -}}
    {{- fail (printf "a recording of %s would fill its volume; raise recording.volumeSize above it" .maxSize) -}}
  {{- end -}}
{{- end -}}
{{- $address := contains ":" .Values.listen.address | ternary (printf "[%s]" .Values.listen.address) .Values.listen.address -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if $claim }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "ebbtide.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "ebbtide.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The pods would reload a new config. Replacing them makes `helm upgrade --wait` fail on a wrong one. */}}
        {{- $annotations := dict "checksum/config" (print (include "ebbtide.configText" .) (toJson .Values.files) (.Values.poolFiles | default "" | toString) | sha256sum) }}
        {{- /* A recording's emptyDir must not keep a burst node for ever. */}}
        {{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" }}
        {{- mergeOverwrite $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "ebbtide.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- with include "ebbtide.priorityClass" . }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "topologySpreadConstraints" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: worker-type, operator: NotIn, values: [burst]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ebbtide.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: ebbtide
          image: {{ include "ebbtide.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config={{ include "ebbtide.configPath" . }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if .Values.recording.enabled }}
            - --record=/var/lib/ebbtide/recording
            - --record-max-size={{ .Values.recording.maxSize }}
            {{- if .Values.recording.hashNames }}
            - --hash-names
            {{- end }}
            {{- end }}
          env:
            - name: EBBTIDE_STATE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: EBBTIDE_LISTEN, value: "{{ $address }}:{{ int .Values.listen.port }}"}
            - {name: EBBTIDE_LOG_LEVEL, value: {{ .Values.log.level }}}
            - {name: EBBTIDE_LOG_FORMAT, value: {{ .Values.log.format }}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.listen.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/ebbtide/config, readOnly: true}
            {{- if .Values.existingSecret }}
            - {name: secret, mountPath: /etc/ebbtide/secret, readOnly: true}
            {{- end }}
            {{- if .Values.recording.enabled }}
            - {name: recording, mountPath: /var/lib/ebbtide}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "ebbtide.name" . | quote }}}
        {{- with .Values.existingSecret }}
        - name: secret
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if $claim }}
        - name: recording
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
        {{- else if .Values.recording.enabled }}
        - name: recording
          emptyDir: {sizeLimit: {{ .Values.recording.volumeSize }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
