"""Reads the kinds of object whose compact record does not depend on the rest of the cluster."""

from collections.abc import Callable
from typing import Any

from webhook.model.budget import Pause
from webhook.model.decoding import Json, decode
from webhook.model.dra.claims import read_claim
from webhook.model.dra.devices import read_device_class, read_taint_rule
from webhook.model.kueue import read_kueue_workload
from webhook.model.namespaces import settings
from webhook.model.namespaces.labels import NODE_SELECTOR_ANNOTATIONS
from webhook.model.namespaces.resource_quotas import read_resource_quota
from webhook.model.nodes.node import read_node
from webhook.model.pods.disruption_budgets import read_disruption_budget
from webhook.model.pods.pod_groups import read_pod_group
from webhook.model.storage.index import STORAGE_READERS

_KEPT_ANNOTATIONS = ("gpuwarden.dev/", *NODE_SELECTOR_ANNOTATIONS)
_READERS: dict[str, Callable[[Json], Any]] = {
    **STORAGE_READERS,
    "Node": read_node,
    "PodGroup": read_pod_group,
    "PodDisruptionBudget": read_disruption_budget,
    "DeviceClass": read_device_class,
    "DeviceTaintRule": read_taint_rule,
    "LimitRange": settings.read_container_limits,
    "RuntimeClass": lambda obj: decode(obj, settings.RuntimeClass),
    "PriorityClass": lambda obj: decode(obj, settings.PriorityClass),
}


def read_object(kind: str, obj: Json, pause: Pause) -> Any:
    """Return the object's compact record."""
    match kind:
        case "ResourceClaim" | "ResourceClaimTemplate":
            return read_claim(kind, obj, pause=pause)
        case "ResourceQuota":
            return read_resource_quota(obj, pause)
        case "KueueWorkload":
            return read_kueue_workload(obj, pause)
    return _READERS[kind](obj)


def read_namespace(obj: Json) -> tuple[dict[str, str], dict[str, str]]:
    """Return a Namespace's labels, and those of its annotations that are gpuwarden's or give pods a nodeSelector."""
    meta = decode(obj, settings.Named).metadata
    annotations = {name: text for name, text in meta.annotations.items() if name.startswith(_KEPT_ANNOTATIONS)}
    return meta.labels | {"kubernetes.io/metadata.name": meta.name}, annotations
