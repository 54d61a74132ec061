{{- /* Fills the values into files/admission-policies.yaml. */}}
{{- $labels := .Values.exemptNamespaceLabels | default list | uniq | sortAlpha }}
{{- $classes := .Values.bypassDeviceClasses | default list | uniq | sortAlpha }}
{{- $generated := .Files.Get "files/admission-policies.yaml" | fromYaml }}
{{- range concat $generated.queueMarks (and $labels $generated.exemptLabels) (and $classes $generated.reservedNames) }}
  {{- $_ := set .metadata "labels" (include "gpuwarden.labels" $ | fromYaml) }}
  {{- range $rule := concat (.spec.matchConditions | default list) (.spec.validations | default list) }}
    {{- range $field, $text := $rule }}
      {{- $_ := set $rule $field ($text | replace "NAMESPACE" $.Release.Namespace | replace `["CLASSES"]` (toJson $classes) | replace `["LABELS"]` (toJson $labels)) }}
    {{- end }}
  {{- end }}
---
{{ toYaml . }}
{{- end }}
