# Two whole 8-GPU nodes for ml-prod at 03:00 every night. Other teams use them by day.
apiVersion: gpuwarden.dev/v1
kind: Reservation
metadata:
  name: nightly-training
spec:
  nodeSelector: {matchLabels: {pool: training}}
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  duration: 1h
  # From 01:00, others start on the held nodes only if their activeDeadlineSeconds ends before 03:00.
  leadTime: 2h
  pods: 2
  perPod: {devices: 8, cpu: 32, memory: 64Gi}
  for: {namespaces: [ml-prod]}
