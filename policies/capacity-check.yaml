# Refuse at apply what could never be scheduled, and warn of what has to wait.
# If an autoscaler scales GPU nodes to zero, describe them under `scaledToZero`.
apiVersion: gpuwarden.dev/v1
kind: CapacityCheck
metadata:
  name: capacity
spec:
  whenNever: Deny
  whenSelectorFails: Deny
  whenBusy: Warn
