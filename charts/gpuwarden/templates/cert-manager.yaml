{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  secretName: {{ include "gpuwarden.secret" . }}
  commonName: gpuwarden
  dnsNames: [{{ include "gpuwarden.host" . }}]
  duration: 2160h
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{- .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "gpuwarden") | toYaml | nindent 4 }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  ca: {secretName: gpuwarden-ca}
---
# A lasting CA, so that renewing the serving certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpuwarden-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: gpuwarden CA
  secretName: gpuwarden-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpuwarden-bootstrap}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpuwarden-bootstrap
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
