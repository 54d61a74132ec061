# Two product teams, with a quota for each GPU model. The queue chooses a model for a pod that names none.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: products
spec:
  quotas:
  - name: l4
    devices:
      nodeSelector: {matchLabels: {nvidia.com/gpu.product: NVIDIA-L4}}
  - name: h100
    devices:
      nodeSelector: {matchLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
  # The teams inherit the rest.
  usageHalfLife: 168h           # whoever has used less lately borrows first
  preempt: LowerPriority        # urgent pods take quota from their own team's other pods,
  minRuntime: 10m               # but not from those that have just started,
  protected:                    # and never from these, which in return may not borrow
    selector: {matchLabels: {tier: serving}}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: vision
spec:
  parent: products
  match: {namespaces: [vision]}
  quotas:
  - {name: l4, nominal: 2}
  - {name: h100, nominal: 2}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: speech
spec:
  parent: products
  match: {namespaces: [speech]}
  quotas:
  - {name: l4, nominal: 2}
  whenNoRoom: Release           # its nodes come from an autoscaler that the default, Auto, does not detect
