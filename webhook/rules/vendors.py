"""What the GPU vendors call their devices."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from webhook.model.dra.devices import DeviceProperties
from webhook.model.nodes.shared_units import HAMI_AMOUNTS, NVIDIA_GPU
from webhook.model.resources import Resources

GPU_RESOURCES = (
    "gpu.intel.com/*",
    "intel.com/gpu",  # What Intel's DRA driver gives its class as `extendedResourceName`.
    "nvidia.com/gpu",
    "nvidia.com/gpu.*",
    "nvidia.com/pgpu",
    "nvidia.com/mig-*",
    "nvidia.com/[A-Z]*",  # Named after the product, as for vGPU and passthrough.
    "amd.com/gpu",
    "amd.com/gpu_[pv]f",  # Passed through to a virtual machine: the whole card, or a virtual function.
    "amd.com/?px_nps*",
)
GPU_DRIVERS = ("gpu.intel.com", "gpu.nvidia.com", "gpu.amd.com")
GPU_CLASSES = (*GPU_DRIVERS, "mig.nvidia.com")
NEVER_COUNTED = ("gpu.intel.com/millicores", "gpu.intel.com/memory.max", "gpu.intel.com/tiles")
MODEL_ATTRIBUTES = ("productName", "model")
LONGEST_MODEL = 100
_MODEL_LABELS = {
    "nvidia.com": ("nvidia.com/gpu.product",),
    "amd.com": ("amd.com/gpu.product-name",),
    "intel.com": ("gpu.intel.com/product", "gpu.intel.com/family"),
}
_CLOUD_MODEL_LABELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)

_VENDORS = ("intel.com", "nvidia.com", "amd.com")
_QUALIFIER = re.compile(r"(mem|memory|cores?|percentage|[-._]ratio|priority)([-._](max|\d*[kmg]i?b?))?$", re.IGNORECASE)
_CORES_THAT_ARE_DEVICES = ("aws.amazon.com/neuroncore",)


def is_gpu_resource(resource: str) -> bool:
    return any(fnmatchcase(resource, pattern) for pattern in GPU_RESOURCES)


def vendor_of(name: str) -> str:
    """Return the vendor's domain for a resource or node label, or "" if it is not Intel's, NVIDIA's or AMD's."""
    domain = name.partition("/")[0]
    return next((vendor for vendor in _VENDORS if domain == vendor or domain.endswith(f".{vendor}")), "")


def model_by_attributes(device: DeviceProperties) -> str:
    """Return what a DRA device calls its model; empty if nothing."""
    names = (name for bare in MODEL_ATTRIBUTES for name in (bare, device.qualify(bare)))
    return next((str(device.attributes[name].value) for name in names if name in device.attributes), "")


def model_by_labels(labels: Mapping[str, str], source: str) -> str:
    """Return what a node's labels call the devices of a resource or driver; empty if nothing."""
    vendor = vendor_of(source)
    keys = (f"{source.removesuffix('.shared')}.product", *_MODEL_LABELS.get(vendor, ()))
    return next((labels[key] for key in (*keys, *(_CLOUD_MODEL_LABELS if vendor else ())) if labels.get(key)), "")


def is_discovered(label: str) -> bool:
    """Return whether a node has the label only while feature discovery, or a vendor's labeller, is running."""
    return bool(vendor_of(label)) or label.partition("/")[0].endswith("feature.node.kubernetes.io")


def is_qualifier(resource: str) -> bool:
    """Return whether the resource says how much of a device a pod gets, and not how many devices.

    HAMi has `gpumem`, `gpumem-percentage`, `gpucores` and `priority` for NVIDIA, and `dcumem`, `vmemory`, `vcore` and
    the like for other makes. Volcano, Koordinator and the clouds' sharing plugins end their names in the same ways.
    """
    return resource not in _CORES_THAT_ARE_DEVICES and bool(_QUALIFIER.search(resource.rpartition("/")[2]))


def amount_of(resource: str, asked: Resources) -> int:
    """Return what a container takes of an extended resource. HAMi's amounts are for each of its cards."""
    return asked.get(resource, 0) * (asked.get(NVIDIA_GPU, 1) if resource in HAMI_AMOUNTS else 1)


def is_monitoring(resource: str) -> bool:
    """Return whether this is a resource by which Intel's device plugin gives access to all of a node's GPUs."""
    return resource.startswith("gpu.intel.com/") and resource.endswith("monitoring")


def monitored_by(resource: str) -> tuple[str, ...]:
    """Return the resources whose devices a monitoring resource opens."""
    if resource == "gpu.intel.com/monitoring":
        return ("gpu.intel.com/i915", "gpu.intel.com/xe")
    return (resource.removesuffix("_monitoring"),) if is_monitoring(resource) else ()
