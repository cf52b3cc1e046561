{{/*
All that the admission policy must know of the pools that act, as JSON. It is the only template of the policy that
reads pools. `selectors` has one list of requirements for each pool, `labels` has the key=value pairs that their new
nodes may be given, and `catalogues` has the kinds of provider whose offerings bring further labels.
*/}}
{{- define "ebbtide.scope" -}}
{{- $config := include "ebbtide.config" . | fromJson -}}
{{- $selectors := list -}}
{{- $ofGroups := list -}}
{{- $labels := list "worker-type=burst" -}}
{{- $catalogues := list -}}
{{- range $config.pools -}}
  {{- if ne (toString .mode) "observe" -}}
    {{- $byName := print "clusterman.com/pool=" (include "ebbtide.text" .name) -}}
    {{- $selectors = append $selectors (kindIs "invalid" .selector | ternary $byName .selector) -}}
    {{- range .groups -}}
      {{- $ofGroups = append $ofGroups (.selector | default "") -}}
      {{- if not (kindIs "invalid" .requirements) -}}
        {{- $catalogues = append $catalogues (dig (toString .provider) "kind" "" ($config.providers | default dict)) -}}
        {{- range $key, $value := (.node).labels }}{{ $labels = append $labels (printf "%s=%v" $key $value) }}{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $selectors = concat $selectors ((.Values.admissionPolicy).extraSelectors | default list) -}}
{{- $parsed := list -}}
{{- range $at, $selector := concat $selectors $ofGroups -}}
  {{- $requirements := include "ebbtide.requirements" $selector | fromJsonArray -}}
  {{- if lt $at (len $selectors) }}{{ $parsed = append $parsed $requirements }}{{ end -}}
  {{- range $requirements -}}
    {{- if and (eq .operator "in") (eq (len .values) 1) }}{{ $labels = append $labels (printf "%s=%s" .key (first .values)) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toJson (dict "selectors" (uniq $parsed) "labels" (uniq $labels) "catalogues" (uniq $catalogues)) -}}
{{- end }}

{{/* A selector in kubectl's syntax, as a JSON list of key, operator and values. Nothing else gets into the CEL. */}}
{{- define "ebbtide.requirements" -}}
{{- $text := include "ebbtide.text" . -}}
{{- $key := `[-./\w]+` -}}
{{- $one := printf `\s*(!\s*%s|%s(\s*(==?|!=)\s*[-.\w]*|\s*[<>]\s*\d+|\s+(in|notin)\s*\([-.\w,\s]*\))?)\s*` $key $key -}}
{{- if not (regexMatch (printf `^(\s*|%s(,%s)*)$` $one $one) $text) -}}
  {{- fail (printf "%q is not a selector; write it as for kubectl, such as `pool=batch,zone in (a,b),!spot`" $text) -}}
{{- end -}}
{{- $requirements := list -}}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` (trim $text) -1 -}}
  {{- $name := regexFind $key . -}}
  {{- $rest := regexReplaceAll (printf `^[\s!]*%s` $key) . "" | nospace -}}
  {{- $sign := regexFind `^(notin|in|[=!<>]*)` $rest -}}
  {{- $operator := get (dict "" "exists" "=" "in" "==" "in" "!=" "notin") $sign | default $sign -}}
  {{- if hasPrefix "!" (trim .) }}{{ $operator = "absent" }}{{ end -}}
  {{- $values := trimPrefix $sign $rest | trimAll "()" | splitList "," -}}
  {{- $requirements = append $requirements (dict "key" $name "operator" $operator "values" $values) -}}
{{- end -}}
{{- toJson $requirements -}}
{{- end }}

{{/* CEL for whether `labels` match one of `selectors`. With `orLacking`, a label that is missing counts as matching. */}}
{{- define "ebbtide.matches" -}}
{{- $any := list -}}
{{- range .selectors -}}
  {{- $all := list -}}
  {{- range . -}}
    {{- $has := printf "%s in %s" (toJson .key) $.labels -}}
    {{- $value := printf "%s[%s]" $.labels (toJson .key) -}}
    {{- $test := printf "%s in %s" $value (toJson .values) -}}
    {{- if eq .operator "notin" -}}
      {{- $test = printf "!(%s)" $test -}}
    {{- else if has .operator (list "exists" "absent") -}}
      {{- $test = toString (eq .operator "exists") -}}
    {{- else if ne .operator "in" -}}
      {{- $test = printf "%s.matches('^[0-9]{1,18}$') && int(%s) %s int('%s')" $value $value .operator (first .values) -}}
    {{- end -}}
    {{- $withoutIt := or $.orLacking (has .operator (list "notin" "absent")) -}}
    {{- $all = append $all (printf "(%s ? %s : %t)" $has $test $withoutIt) -}}
  {{- end -}}
  {{- $any = append $any (join " && " $all | default "true") -}}
{{- end -}}
{{- join " || " $any | default "false" -}}
{{- end }}
