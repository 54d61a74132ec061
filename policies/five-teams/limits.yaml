# A node has 12 CPUs and 120Gi for each GPU. A pod that takes more leaves GPUs that nobody can use.
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: no-stranded-gpus
spec:
  match: {namespaces: [language, robotics, inference, students, builds]}
  maxPerDevice: {cpu: 12, memory: 120Gi}
---
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: research-runs
spec:
  match: {namespaces: [language, robotics]}
  maxRuntime: 7d
---
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: student-runs
spec:
  match: {namespaces: [students]}
  maxPerPod: 2
  defaultRuntime: 8h
  maxRuntime: 24h
---
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: build-runs
spec:
  match: {namespaces: [builds]}
  maxPerPod: 4
  maxRuntime: 2h
---
# Refuse at once what no node could ever run.
apiVersion: gpuwarden.dev/v1
kind: CapacityCheck
metadata:
  name: five-teams
spec:
  match: {namespaces: [language, robotics, inference, students, builds]}
