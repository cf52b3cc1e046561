{{- /* Helm deletes the daemon's rights before the daemon has stopped, so the daemon cannot undo its own surges. */}}
{{- if and (dig "enabled" true (.Values.cleanup | default dict)) .Values.rbac.create .Values.serviceAccount.create (not .Values.dryRun) }}
{{- $name := printf "%s-cleanup" (include "ebbtide.name" . | trunc 55 | trimSuffix "-") }}
{{- $role := printf "%s-cleanup" (include "ebbtide.clusterName" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}, annotations: {{ toJson $hook }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote $role }}, annotations: {{ toJson $hook }}}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote $role }}, annotations: {{ toJson $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ quote $name }}}
{{- if include "ebbtide.isConfined" . }}
{{- $nodes := dict "scope" (dict "selectors" list "labels" list) "drainTaint" "ebbtide.dev/terminating" "newNodeAge" "0s" }}
{{- range $part, $given := dict "nodes" $nodes "pods" (dict "mayMark" false) }}
  {{- $rules := include (print "ebbtide.confine." $part) $given }}
  {{- include "ebbtide.confine" (dict "root" $ "name" (printf "%s-%s" $role $part) "account" $name "annotations" $hook "rules" $rules) }}
{{- end }}
{{- end }}
---
{{- $container := dict "name" "cleanup" "args" (list "cleanup") }}
{{ include "ebbtide.hookJob" (dict "root" . "name" $name "hook" $hook "retries" 2 "pod" (dict "serviceAccountName" $name) "container" $container) }}
{{- end }}
