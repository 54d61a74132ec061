{{/* Names are fixed, because a cluster has one gpuwarden. */}}

{{- define "gpuwarden.labels" -}}
app.kubernetes.io/name: gpuwarden
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuwarden.selector" -}}
app.kubernetes.io/name: gpuwarden
app.kubernetes.io/component: server
{{- end }}

{{- define "gpuwarden.host" -}}
gpuwarden.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "gpuwarden.secret" -}}
{{ ternary "gpuwarden-tls" "gpuwarden-certificate" .Values.certManager.enabled }}
{{- end }}

{{/* What the server's pods and the cleanup Job's have in common. */}}
{{- define "gpuwarden.pod" -}}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
nodeSelector: {{- toYaml (merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 2 }}
tolerations:
  # The first release set this taint. Only gpuwarden removes it, so it must never keep gpuwarden from starting.
  - {key: gpuwarden.dev/hold, operator: Exists}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "gpuwarden.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "gpuwarden.container" -}}
image: {{ include "gpuwarden.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
