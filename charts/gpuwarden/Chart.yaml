apiVersion: v2
name: gpuwarden
description: A GPU admission webhook for Kubernetes
type: application
# `make generate` copies both from webhook/__init__.py.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.34.0-0"
keywords: [gpu, admission, dra, quota]
