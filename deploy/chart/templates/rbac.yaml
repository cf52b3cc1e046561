{{- if .Values.rbac.create }}
{{- $config := include "ebbtide.config" . | fromJson }}
{{- $live := not .Values.dryRun }}
{{- $name := include "ebbtide.clusterName" . }}

{{- $rules := include "ebbtide.rules.cluster" (dict "live" $live "pools" $config.pools) }}
{{- include "ebbtide.grant" (dict "root" . "name" $name "rules" $rules) }}

{{- $rules = include "ebbtide.rules.state" (dict "live" $live) }}
{{- include "ebbtide.grant" (dict "root" . "name" (include "ebbtide.name" .) "namespace" .Release.Namespace "rules" $rules) }}

{{- /* The providers' rules, by namespace. A provider that no group uses gets none. */}}
{{- $byNamespace := dict }}
{{- range include "ebbtide.usedProviders" . | fromJsonArray }}
  {{- include "ebbtide.collectSecrets" (dict "rules" $byNamespace "settings" .provider) }}
  {{- if .isLocal }}
    {{- $given := dict "live" $live "provider" .provider "ids" .ids "templates" $.Values.rbac.machineTemplates }}
    {{- $more := include (print "ebbtide.rules." .provider.kind) $given }}
    {{- include "ebbtide.collect" (dict "rules" $byNamespace "namespace" (kindIs "invalid" .provider.namespace | ternary "" .provider.namespace | include "ebbtide.text") "more" $more) }}
  {{- end }}
{{- end }}
{{- range $namespace, $rules := $byNamespace }}
  {{- include "ebbtide.grant" (dict "root" $ "name" (print $name "-providers") "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- end }}
