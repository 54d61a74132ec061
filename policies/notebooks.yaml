# Notebooks share two cards' worth of GPUs, end by themselves, and stay off the H100s.
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: notebooks
spec:
  match: {namespaces: [notebooks]}
  maxPerNamespace: 2
  defaultRuntime: 8h
  maxRuntime: 24h
---
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: notebooks-no-h100
spec:
  match: {namespaces: [notebooks]}
  devices:
    nodeSelector: {matchLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
  maxPerPod: 0
  message: "H100s are for training jobs. Ask in #gpu-help"
