# Two pods of one GPU each. Under ../reclaim.yaml, blue owns one of those GPUs and borrows the other.
apiVersion: batch/v1
kind: Job
metadata: {name: borrower, namespace: blue}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0    # one failed pod would fail the Job, but a preempted pod does not count
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: work
        image: busybox
        command: [sleep, "60"]
        resources:
          limits: {nvidia.com/gpu: 1}
