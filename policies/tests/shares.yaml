# Three L4s are more than vision owns, but speech lends its two.
apiVersion: v1
kind: Pod
metadata:
  name: borrower
  namespace: vision
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu.shared: 12}}}
---
# A protected pod may not borrow.
apiVersion: v1
kind: Pod
metadata:
  name: server
  namespace: vision
  labels: {tier: serving}
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu.shared: 12}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: three-h100s, namespace: vision}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 3}}
---
# Spare L4 quota buys no H100.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  namespace: vision
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  activeDeadlineSeconds: 600
  containers:
  - {name: main, image: app, resources: {claims: [{name: gpus}]}}
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: three-h100s}
---
# Blue and green own two GPUs between them, which is eight of these time slices.
apiVersion: v1
kind: Pod
metadata:
  name: nine-slices
  namespace: blue
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu.shared: 9}}}
