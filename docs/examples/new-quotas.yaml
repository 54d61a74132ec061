# Moves 8 GPUs of quota from vision to speech in cluster.yaml.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: vision}
spec: {parent: research, match: {namespaces: [vision]}, quotas: [{name: gpu, nominal: 8}]}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: speech}
spec: {parent: research, match: {namespaces: [speech]}, quotas: [{name: gpu, nominal: 24}]}
