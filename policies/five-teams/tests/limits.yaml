# It needs no toleration for the tainted pool, since its quota gives it one.
apiVersion: v1
kind: Pod
metadata:
  name: whole-node
  namespace: language
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  nodeSelector: {pool: h100}
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 8, cpu: 96, memory: 960Gi}}}
---
# One GPU with 60 CPUs would leave four GPUs of its node without any.
apiVersion: v1
kind: Pod
metadata:
  name: cpu-hog
  namespace: language
  annotations: {gpuwarden.dev/expect: "denied: per-device-cap"}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 1, cpu: 60}}}
---
# No node has 16 GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: sixteen-gpus
  namespace: robotics
  annotations: {gpuwarden.dev/expect: "denied: never-fits"}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 16}}}
---
# Research runs for a week at most.
apiVersion: v1
kind: Pod
metadata:
  name: two-weeks
  namespace: robotics
  annotations: {gpuwarden.dev/expect: "denied: runtime-cap"}
spec:
  activeDeadlineSeconds: 1209600
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}
---
# A student's pod may have two GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: four-gpus
  namespace: students
  annotations: {gpuwarden.dev/expect: "denied: pod-cap"}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 4}}}
---
# A build may run for two hours.
apiVersion: v1
kind: Pod
metadata:
  name: slow-build
  namespace: builds
  annotations: {gpuwarden.dev/expect: "denied: runtime-cap"}
spec:
  activeDeadlineSeconds: 10800
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}
