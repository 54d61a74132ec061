# A made-up snapshot for the manual's examples, at 2027-01-15T09:00:00Z. Two teams own 16 of 32 GPUs each.
# `gpuwarden snapshot` prints the same for a real cluster.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: research}
spec: {reclaim: Evict}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: vision}
spec: {parent: research, match: {namespaces: [vision]}, quotas: [{name: gpu, nominal: 16}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: vision}}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata: {name: speech}
spec: {parent: research, match: {namespaces: [speech]}, quotas: [{name: gpu, nominal: 16}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: speech}}
---
apiVersion: gpuwarden.dev/v1
kind: Placement
metadata: {name: research}
spec: {groups: Auto}
---
apiVersion: gpuwarden.dev/v1
kind: Reservation
metadata: {name: driver-upgrade}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/hostname: gpu-4}}
  nodes: All
  start: "2027-01-16T04:00:00Z"
  leadTime: 2h
  duration: 2h
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
status:
  allocatable: {cpu: 96, memory: 900Gi, pods: 110, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2, labels: {kubernetes.io/hostname: gpu-2, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
status:
  allocatable: {cpu: 96, memory: 900Gi, pods: 110, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3, labels: {kubernetes.io/hostname: gpu-3, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
status:
  allocatable: {cpu: 96, memory: 900Gi, pods: 110, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: gpu-4, labels: {kubernetes.io/hostname: gpu-4, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
status:
  allocatable: {cpu: 96, memory: 900Gi, pods: 110, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  uid: pretrain
  creationTimestamp: "2027-01-15T03:00:00Z"
spec:
  suspend: false
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 43200
      containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-0
  namespace: vision
  uid: pretrain-0
  creationTimestamp: "2027-01-15T03:00:00Z"
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  nodeName: gpu-1
  activeDeadlineSeconds: 43200
  containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2027-01-15T03:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-1
  namespace: vision
  uid: pretrain-1
  creationTimestamp: "2027-01-15T03:00:00Z"
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  nodeName: gpu-2
  activeDeadlineSeconds: 43200
  containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2027-01-15T03:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: vision
  uid: finetune
  creationTimestamp: "2027-01-15T08:00:00Z"
spec:
  suspend: false
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 14400
      containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: finetune-0
  namespace: vision
  uid: finetune-0
  creationTimestamp: "2027-01-15T08:00:00Z"
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]
spec:
  nodeName: gpu-3
  activeDeadlineSeconds: 14400
  containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2027-01-15T08:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asr
  namespace: speech
  uid: asr
  creationTimestamp: "2027-01-15T06:00:00Z"
spec:
  suspend: false
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 43200
      containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: asr-0
  namespace: speech
  uid: asr-0
  creationTimestamp: "2027-01-15T06:00:00Z"
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: asr, uid: asr, controller: true}]
spec:
  nodeName: gpu-4
  activeDeadlineSeconds: 43200
  containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2027-01-15T06:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tts
  namespace: speech
  uid: tts
  creationTimestamp: "2027-01-15T08:30:00Z"
  annotations: {gpuwarden.dev/queued: "1"}
spec:
  suspend: true
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 28800
      containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: vision
  uid: ablation
  creationTimestamp: "2027-01-15T08:45:00Z"
  annotations: {gpuwarden.dev/queued: "1"}
spec:
  suspend: true
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 21600
      containers: [{name: train, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
