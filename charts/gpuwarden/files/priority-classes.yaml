# Written by `make generate`. Do not edit.
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: gpuwarden-guard
  value: 1000000000
  preemptionPolicy: Never
  description: For the pods that hold nodes for gpuwarden's Reservations, which others must not preempt.
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: gpuwarden-stand-in
  value: -10
  preemptionPolicy: Never
  description: For the pods with which gpuwarden asks an autoscaler for nodes. Anything may take their place.
