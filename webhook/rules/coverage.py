"""Whether the pods that a policy is about reach the webhook at all."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from webhook.model.cluster import Cluster
from webhook.policy.common import Spec
from webhook.rules.vendors import GPU_CLASSES


def unmatched_resources(spec: Spec, cluster: Cluster, prefixes: Iterable[str]) -> list[str]:
    """The resources that the policy counts, by name or through a class, and that start with none of `prefixes`."""
    devices = spec.devices
    patterns = devices.device_classes if devices.names_any else GPU_CLASSES
    classes = (each for each in cluster.classes.values() if any(fnmatchcase(each.name, name) for name in patterns))
    resources = {*devices.resources, *(each.extended_resource for each in classes if each.extended_resource)}
    return sorted(resource for resource in resources if not resource.startswith(tuple(prefixes)))
