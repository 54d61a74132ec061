# One pod, which needs the GPU that green owns under ../reclaim.yaml.
apiVersion: batch/v1
kind: Job
metadata: {name: owner, namespace: green}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: work
        image: busybox
        command: [sleep, "30"]
        resources:
          limits: {nvidia.com/gpu: 1}
