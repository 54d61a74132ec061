apiVersion: v1
kind: Service
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpuwarden.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
