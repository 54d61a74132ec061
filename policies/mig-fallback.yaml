# A claim for a 2g.10gb MIG partition takes the next size up rather than wait.
apiVersion: gpuwarden.dev/v1
kind: ClaimDefaults
metadata:
  name: mig-fallback
spec:
  requests:
    deviceClassName: mig.nvidia.com
    selecting: device.attributes["gpu.nvidia.com"].profile == "2g.10gb"
  fallback:
  - name: 3g-20gb
    selectors:
    - cel:
        expression: device.attributes["gpu.nvidia.com"].profile == "3g.20gb"
