# Written by `make generate`. Do not edit.
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  - mpijobs
  - tfjobs
  - xgboostjobs
  - paddlejobs
  - jaxjobs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
