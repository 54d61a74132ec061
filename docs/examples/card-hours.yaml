# Made-up card-hours for January 2027, in card-seconds, as gpuwarden stores them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuwarden-usage-09
  namespace: gpuwarden
  labels: {app.kubernetes.io/component: usage}
data:
  v2.20270101T000000Z: |
    {"start": 1798761600, "end": 1801440000, "used": {
      "vision": {"vision": {"NVIDIA-H100-80GB-HBM3": 21427200, "NVIDIA-L4": 1117800}},
      "speech": {"speech": {"NVIDIA-H100-80GB-HBM3": 14760000}}}}
