# At most one Intel GPU for each pod, in every namespace, whether asked for by device plugin or by claim.
apiVersion: gpuwarden.dev/v1
kind: DeviceLimit
metadata:
  name: one-intel-gpu
spec:
  devices:
    resources: [gpu.intel.com/i915, gpu.intel.com/xe]
    selector: device.driver == "gpu.intel.com"
  maxPerPod: 1
