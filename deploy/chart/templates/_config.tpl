{{/* The config file. Text stays as it is, so that the line in an error is the line of the user's file. */}}
{{- define "ebbtide.configText" -}}
{{- if kindIs "string" .Values.config -}}
{{ .Values.config }}
{{- else if and (not .Values.config) .Values.poolFiles -}}
version: 1
{{ else if not .Values.config -}}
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

{{/* The files of the config's folder, as the data of a ConfigMap. */}}
{{- define "ebbtide.configFiles" -}}
{{- $files := dict "ebbtide.yaml" (include "ebbtide.configText" .) -}}
{{- range $name, $file := .Values.poolFiles -}}
  {{- $_ := set $files (print $name ".yaml") (kindIs "string" $file | ternary $file (toYaml $file)) -}}
{{- end -}}
{{- merge $files .Values.files | toYaml -}}
{{- end }}

{{/* Only with files of pools is the whole folder read, since `files` may hold other YAML. */}}
{{- define "ebbtide.configPath" -}}
/etc/ebbtide/config{{ if not .Values.poolFiles }}/ebbtide.yaml{{ end }}
{{- end }}

{{/* The pools of `poolFiles`, as a JSON list. */}}
{{- define "ebbtide.filedPools" -}}
{{- $pools := list -}}
{{- range $name, $file := .Values.poolFiles -}}
  {{- $file = kindIs "string" $file | ternary $file (toYaml $file) | fromYaml -}}
  {{- if or (not (kindIs "slice" $file.pools)) (omit $file "version" "pools") (eq $name "ebbtide") -}}
    {{- fail (printf "poolFiles.%s: write a list under `pools`, and no other key, in a file that is not named ebbtide" $name) -}}
  {{- end -}}
  {{- include "ebbtide.checkKeys" (dict "value" $file "keys" ($.Files.Get "config-keys.json" | fromJson) "path" (print "poolFiles." $name)) -}}
  {{- $pools = concat $pools $file.pools -}}
{{- end -}}
{{- range $name, $_ := .Values.files -}}
  {{- if and $.Values.poolFiles (regexMatch `(?i)\.ya?ml$` $name) -}}
    {{- fail (printf "files.%s would be read as a file of pools; give it another ending, such as .txt" $name) -}}
  {{- end -}}
{{- end -}}
{{- toJson $pools -}}
{{- end }}

{{/* The config as JSON, once it is known to suit the other values. ebbtide checks the rest when it starts. */}}
{{- define "ebbtide.config" -}}
{{- $config := include "ebbtide.configText" . | fromYaml -}}
{{- if $config.Error -}}
  {{- fail (printf "config is not a YAML map; give a file as --set-file config=FILE (%s)" $config.Error) -}}
{{- end -}}
{{- with include "ebbtide.filedPools" . | fromJsonArray -}}
  {{- $_ := set $config "pools" (concat ($config.pools | default list) .) -}}
{{- end -}}
{{- if not (and (kindIs "slice" $config.pools) $config.pools) -}}
  {{- fail "config has no list of pools; `ebbtide init` prints a config to start from" -}}
{{- end -}}
{{- include "ebbtide.checkKeys" (dict "value" $config "keys" (.Files.Get "config-keys.json" | fromJson) "path" "config") -}}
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

{{/*
Fails on a key that the config's schema lacks. Helm holds only a map to values.schema.json, and this covers text too.
Takes value, path, and keys: the part of config-keys.json that describes the value.
*/}}
{{- define "ebbtide.checkKeys" -}}
{{- $keys := .keys -}}
{{- if kindIs "slice" .value -}}
  {{- range $at, $item := .value -}}
    {{- include "ebbtide.checkKeys" (dict "value" $item "keys" $keys "path" (printf "%s[%d]" $.path $at)) -}}
  {{- end -}}
{{- else if and (kindIs "map" .value) $keys -}}
  {{- if hasKey $keys "kind=" -}}
    {{- $kinds := get $keys "kind=" -}}
    {{- $keys = get $kinds (toString .value.kind) -}}
    {{- if not $keys }}{{ fail (printf "%s.kind: write one of %s" .path (keys $kinds | sortAlpha | join ", ")) }}{{ end -}}
  {{- end -}}
  {{- range $key, $item := .value -}}
    {{- if not (or (hasKey $keys $key) (hasKey $keys "*")) -}}
      {{- $hint := printf "write one of %s" (keys $keys | sortAlpha | join ", ") -}}
      {{- if hasKey $keys (snakecase $key) }}{{ $hint = printf "did you mean `%s`?" (snakecase $key) }}{{ end -}}
      {{- fail (printf "%s.%s: unknown key; %s" $.path $key $hint) -}}
    {{- end -}}
    {{- include "ebbtide.checkKeys" (dict "value" $item "keys" (get $keys $key | default (get $keys "*")) "path" (printf "%s.%s" $.path $key)) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
The providers that some group uses, as a JSON list. Each has its settings, its groups' ids, and whether it writes to
objects in this cluster with ebbtide's service account.
*/}}
{{- define "ebbtide.usedProviders" -}}
{{- $config := include "ebbtide.config" . | fromJson -}}
{{- $used := list -}}
{{- range $key, $provider := $config.providers -}}
  {{- $ids := list -}}
  {{- range $config.pools -}}
    {{- range .groups -}}
      {{- if eq (toString .provider) $key }}{{ $ids = append $ids (kindIs "invalid" .id | ternary .name .id | include "ebbtide.text") }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- $isLocal := and (has $provider.kind (list "cluster-api" "desired-state")) (not (or $provider.kubeconfig $provider.server)) -}}
  {{- if and $ids $isLocal (eq $provider.kind "cluster-api") (not $provider.namespace) -}}
    {{- fail (printf "the provider %s needs a namespace" $key) -}}
  {{- end -}}
  {{- if $ids }}{{ $used = append $used (dict "provider" $provider "ids" $ids "isLocal" $isLocal) }}{{ end -}}
{{- end -}}
{{- toJson $used -}}
{{- end }}
