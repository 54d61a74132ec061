{{- /*
Runs after the release is deleted. By then no webhook can gate another pod, and a replica that is still
stopping has lost its permissions, so nothing is put back. The Job therefore brings permissions of its own.
*/}}
{{- define "gpuwarden.cleanup" -}}
name: gpuwarden-cleanup
labels: {{- include "gpuwarden.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.cleanup.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- .Files.Get "files/workload-rules.yaml" | fromYamlArray | toYaml | nindent 2 }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [gpuwarden]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuwarden]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuwarden-cleanup}
subjects:
  - {kind: ServiceAccount, name: gpuwarden-cleanup, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuwarden-cleanup}
subjects:
  - {kind: ServiceAccount, name: gpuwarden-cleanup, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwarden.cleanup" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- $labels := merge (dict "app.kubernetes.io/component" "cleanup") (include "gpuwarden.labels" . | fromYaml) .Values.podLabels }}
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: gpuwarden-cleanup
      restartPolicy: Never
      {{- include "gpuwarden.pod" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "gpuwarden.container" . | nindent 10 }}
          args: [cleanup, --namespace={{ .Release.Namespace }}]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
{{- end }}
