apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuwarden.selector" . | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
# Not system-cluster-critical, which some providers refuse outside kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuwarden
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
value: 1000000000
description: For gpuwarden alone. No GPU workload is admitted while it is down.
{{- end }}
{{- range .Files.Get "files/priority-classes.yaml" | fromYamlArray }}
  {{- $_ := set .metadata "labels" (include "gpuwarden.labels" $ | fromYaml) }}
---
{{ toYaml . }}
{{- end }}
