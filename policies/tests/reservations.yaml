# At 01:30 UTC on the 15th, all three Reservations hold their nodes.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: whole-node, namespace: ml-prod}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}
---
apiVersion: v1
kind: Pod
metadata:
  name: nightly
  namespace: ml-prod
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: gpus}]}}
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: whole-node}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: whole-node, namespace: team-b}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}
---
# It is in a share, so it is only warned, and waits in the queue until the training is over.
apiVersion: v1
kind: Pod
metadata:
  name: long
  namespace: team-b
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: gpus}]}}
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: whole-node}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: whole-node, namespace: media}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}
---
# No queue takes this namespace's pods, so the same pod is refused here.
apiVersion: v1
kind: Pod
metadata:
  name: long
  namespace: media
  annotations: {gpuwarden.dev/expect: "denied: node-held"}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: gpus}]}}
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: whole-node}
---
# It ends before the training starts.
apiVersion: v1
kind: Pod
metadata:
  name: short
  namespace: team-b
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  activeDeadlineSeconds: 600
  containers:
  - {name: main, image: app, resources: {claims: [{name: gpus}]}}
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: whole-node}
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-test
  namespace: ci
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  nodeSelector: {kubernetes.io/hostname: l4-1}
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu.shared: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: intruder
  namespace: media
  annotations: {gpuwarden.dev/expect: "denied: node-held"}
spec:
  nodeSelector: {kubernetes.io/hostname: l4-1}
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu.shared: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: during-upgrade
  namespace: media
  annotations: {gpuwarden.dev/expect: "denied: node-held"}
spec:
  nodeSelector: {kubernetes.io/hostname: intel-2}
  containers:
  - {name: main, image: app, resources: {limits: {gpu.intel.com/i915: 1}}}
