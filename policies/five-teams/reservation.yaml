# Robotics gets four whole H100 nodes on Monday mornings. For a day before, they take only pods that will end in time.
apiVersion: gpuwarden.dev/v1
kind: Reservation
metadata:
  name: weekly-benchmark
spec:
  nodeSelector: {matchLabels: {pool: h100}}
  schedule: "0 8 * * MON"
  timeZone: Europe/Berlin
  duration: 6h
  leadTime: 24h
  pods: 4
  perPod: {devices: 8}
  for:
    namespaces: [robotics]
    selector: {matchLabels: {run: benchmark}}
