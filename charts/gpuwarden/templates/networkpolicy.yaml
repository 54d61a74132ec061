{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuwarden.selector" . | nindent 6 }}
  # Egress is left alone: the API server's address and port differ from cluster to cluster.
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: {{ .Values.port }}, protocol: TCP}
      {{- with .Values.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
