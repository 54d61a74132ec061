# No namespace holds more than 24 cards (GPU equivalents) of any make. Only monitoring may use admin access.
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: gpu-totals
spec:
  exclude:
  - namespaces: [gpu-operator, monitoring]
  maxPerNamespace: 24    # a MIG partition or a time-sliced replica counts as its part of a card
  adminAccess: Deny
