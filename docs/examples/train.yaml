# Two pods of four GPUs each, by DRA.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus, namespace: team-a}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: team-a}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
      containers:
      - {name: train, image: trainer, resources: {claims: [{name: gpus}]}}
