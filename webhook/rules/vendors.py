"""What the GPU vendors call their devices."""

GPU_RESOURCES = (
    "gpu.intel.com/*",
    "nvidia.com/gpu",
    "nvidia.com/gpu.*",
    "nvidia.com/pgpu",
    "nvidia.com/mig-*",
    "nvidia.com/[A-Z]*",  # Named after the product, as for vGPU and passthrough.
    "amd.com/gpu",
    "amd.com/?px_nps*",
)
GPU_DRIVERS = ("gpu.intel.com", "gpu.nvidia.com", "gpu.amd.com")
GPU_CLASSES = (*GPU_DRIVERS, "mig.nvidia.com")
NOT_DEVICES = ("gpu.intel.com/millicores", "gpu.intel.com/memory.max", "gpu.intel.com/tiles")


def is_monitoring(resource: str) -> bool:
    """Intel's device plugin gives access to all of a node's GPUs through these."""
    return resource.startswith("gpu.intel.com/") and resource.endswith("monitoring")


def monitored_by(resource: str) -> tuple[str, ...]:
    """The resources whose devices a monitoring resource opens."""
    if resource == "gpu.intel.com/monitoring":
        return ("gpu.intel.com/i915", "gpu.intel.com/xe")
    return (resource.removesuffix("_monitoring"),) if is_monitoring(resource) else ()
