apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwarden
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
rules:
  # The cache. `get` finds an object that is too new to be in it.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, deviceclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses, podgroups]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Where volumes let a pod run.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # The workloads that the queue follows, suspends and resumes.
  {{- .Files.Get "files/workload-rules.yaml" | fromYamlArray | toYaml | nindent 2 }}
  # Which pods Kueue has admitted.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # Whether Cluster Autoscaler runs, for whenNoRoom: Auto.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get]
  # Each namespace's card-hours, for its tenants. It is created by an apply, which RBAC can limit to a name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuwarden-card-hours]
    verbs: [list, create, patch, delete]
  # Policies, and what it reports about them.
  {{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
  {{- $plural := base $path | trimSuffix ".yaml" }}
  - {apiGroups: [gpuwarden.dev], resources: [{{ $plural }}], verbs: [list, watch]}
  - {apiGroups: [gpuwarden.dev], resources: [{{ $plural }}/status], verbs: [update]}
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Labelling and releasing pods, and telling the scheduler their node. A node's labels are touched when a hold ends.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [gpuwarden.dev]
    resources: [fairshares]
    verbs: [release]
  # Freeing the devices of a claim whose pod's binding was refused. Newer clusters ask for `binding` too.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  # The record of reservations that are fulfilled.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [patch]
  # caBundle, and the rules that guard held nodes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpuwarden]
    verbs: [get, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzzzzzzz-gpuwarden]
    verbs: [get, patch]
  {{- if .Values.eviction }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # A victim whose disruption budget refuses the eviction is deleted, as the scheduler would.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuwarden
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuwarden}
subjects:
  - {kind: ServiceAccount, name: gpuwarden, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuwarden]
    verbs: [get, update]
  # The guard pods that hold nodes, and the stand-in pods that ask an autoscaler for some.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create]
  # The ledger of admissions in flight, and the queue's history.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuwarden-ledger]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuwarden-preemptions]
    verbs: [get, list, watch, update]
  # Card-hours: the current record, and one for each month.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuwarden-usage]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range until 15 }}
      - {{ printf "gpuwarden-usage-%02d" . }}
      {{- end }}
    verbs: [get, update]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "gpuwarden.secret" . }}]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuwarden}
subjects:
  - {kind: ServiceAccount, name: gpuwarden, namespace: {{ .Release.Namespace | quote }}}
