{{- $labels := include "gpuwarden.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuwarden}
  endpoints:
    - port: https
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      tlsConfig:
        serverName: {{ include "gpuwarden.host" . }}
        ca:
          secret: {name: {{ include "gpuwarden.secret" . }}, key: ca.crt}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.alerts.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuwarden-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  gpuwarden.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
