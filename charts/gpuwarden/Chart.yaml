apiVersion: v2
name: gpuwarden
description: A GPU admission webhook for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
keywords: [gpu, admission, dra, quota]
