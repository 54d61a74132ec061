# Language owns 72 H100s, and may borrow all but the 16 that inference keeps: 176 in all.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: language
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  completionMode: Indexed
  completions: 22
  parallelism: 22
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {pool: h100}
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 8, cpu: 64}}}
---
# One more node is too many.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain-larger
  namespace: language
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  completionMode: Indexed
  completions: 23
  parallelism: 23
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {pool: h100}
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 8, cpu: 64}}}
---
# Students own 8 H100s and may borrow 8.
apiVersion: batch/v1
kind: Job
metadata:
  name: thesis
  namespace: students
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  completionMode: Indexed
  completions: 9
  parallelism: 9
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {pool: h100}
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 2}}}
---
# The same Job is welcome if it can also run on A100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: thesis-any-model
  namespace: students
  annotations: {gpuwarden.dev/expect: allowed}
spec:
  completionMode: Indexed
  completions: 9
  parallelism: 9
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 2}}}
---
# Builds may borrow GPUs, but no CPUs beyond their 288.
apiVersion: batch/v1
kind: Job
metadata:
  name: test-matrix
  namespace: builds
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  completionMode: Indexed
  completions: 7
  parallelism: 7
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {pool: a100}
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 4, cpu: 48}}}
---
# Inference is protected, so it may not borrow: 40 H100s are more than it owns.
apiVersion: batch/v1
kind: Job
metadata:
  name: big-model
  namespace: inference
  annotations: {gpuwarden.dev/expect: "denied: share-too-small"}
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 5
  template:
    metadata:
      labels: {gpuwarden.dev/group: big-model}
      annotations: {gpuwarden.dev/group-size: "5"}
    spec:
      restartPolicy: Never
      nodeSelector: {pool: h100}
      containers:
      - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 8}}}
