{{- /*
Fills the values into files/webhooks.yaml. Left out, so that an upgrade never resets them, are every caBundle
and the rules and conditions of the binding entries: the server writes those.
*/}}
{{- $generated := .Files.Get "files/webhooks.yaml" | fromYaml }}
{{- $prefixes := "" }}
{{- range uniq .Values.resourcePrefixes }}
  {{- if not (has . $generated.builtInPrefixes) }}
    {{- $prefixes = printf "%s || k.startsWith('%s')" $prefixes . }}
  {{- end }}
{{- end }}
{{- range $configuration := $generated.configurations }}
  {{- $_ := set .metadata "labels" (include "gpuwarden.labels" $ | fromYaml) }}
  {{- if $.Values.certManager.enabled }}
    {{- $_ := set .metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/gpuwarden" $.Release.Namespace)) }}
  {{- end }}
  {{- range .webhooks }}
    {{- $_ := set .clientConfig.service "namespace" $.Release.Namespace }}
    {{- $exempt := first .namespaceSelector.matchExpressions }}
    {{- $_ := set $exempt "values" (concat $exempt.values $.Values.exemptNamespaces (list $.Release.Namespace) | uniq | sortAlpha) }}
    {{- range .matchConditions }}
      {{- $_ := set . "expression" (replace " || k.startsWith('MORE')" $prefixes .expression) }}
    {{- end }}
    {{- if $.Values.failOpen }}
      {{- $_ := set . "failurePolicy" "Ignore" }}
    {{- end }}
  {{- end }}
---
{{ toYaml $configuration }}
{{- end }}
