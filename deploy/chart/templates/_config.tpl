{{/* The config file. Text stays as it is, so that the line in an error is the line of the user's file. */}}
{{- define "ebbtide.configText" -}}
{{- if kindIs "string" .Values.config -}}
{{ .Values.config }}
{{- else if not .Values.config -}}
pools:
  - name: all
    selector: ""
    mode: observe
    max_nodes: 5000
    groups:
      - name: workers
        selector: "!node-role.kubernetes.io/control-plane,!node-role.kubernetes.io/master"
{{ else -}}
{{ toYaml .Values.config }}
{{ end -}}
{{- end }}

{{/* The config as JSON, once it is known to suit the other values. ebbtide checks the rest when it starts. */}}
{{- define "ebbtide.config" -}}
{{- $config := include "ebbtide.configText" . | fromYaml -}}
{{- if $config.Error -}}
  {{- fail (printf "config is not a YAML map; give a file as --set-file config=FILE (%s)" $config.Error) -}}
{{- end -}}
{{- if not (and (kindIs "slice" $config.pools) $config.pools) -}}
  {{- fail "config has no list of pools; `ebbtide init` prints a config to start from" -}}
{{- end -}}
{{- if ne ($config.state_namespace | default .Release.Namespace | toString) .Release.Namespace -}}
  {{- fail (printf "config has state_namespace %v, but the chart keeps its state in the release's namespace, %s; remove the key, or install there" $config.state_namespace .Release.Namespace) -}}
{{- end -}}
{{- range $pool := $config.pools -}}
  {{- range $pool.groups -}}
    {{- if not (or $.Values.dryRun .provider) -}}
      {{- fail (printf "the group %v/%v has no provider; name one in config, or keep dryRun=true" $pool.name .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}
