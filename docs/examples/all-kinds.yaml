# One policy of each kind, for the cluster in policies/demo/cluster.yaml. train.yaml is a Job that meets them all.
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata: {name: limits}
spec: {maxPerPod: 8, defaultRuntime: 12h}
---
apiVersion: gpuwarden.dev/v1
kind: CapacityCheck
metadata: {name: capacity}
spec: {}
---
apiVersion: gpuwarden.dev/v1
kind: ClaimDefaults
metadata: {name: prefer-h100}
spec:
  requests: {deviceClassName: gpu.nvidia.com}
  prefer:
  - name: h100
    selectors: [{cel: {expression: 'device.attributes["gpu.nvidia.com"].productName.contains("H100")'}}]
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: research}
spec: {reclaim: Evict}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: team-a}
spec: {parent: research, match: {namespaces: [team-a]}, quotas: [{name: gpu, nominal: 12}]}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: team-b}
spec: {parent: research, match: {namespaces: [team-b]}, quotas: [{name: gpu, nominal: 12}]}
---
apiVersion: gpuwarden.dev/v1
kind: Placement
metadata: {name: training}
spec: {groups: Auto}
---
apiVersion: gpuwarden.dev/v1
kind: Reservation
metadata: {name: nightly}
spec:
  nodeSelector: {matchLabels: {pool: training}}
  schedule: "0 3 * * *"
  leadTime: 2h
  duration: 1h
  pods: 2
  perPod: {devices: 8}
  for: {namespaces: [ml-prod]}
