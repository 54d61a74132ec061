"""Replacements for the parts of a stored pod or claim that cannot be read, so that the object is still counted."""

from collections.abc import Callable
from typing import Any

from webhook.model.decoding import Json, section
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM, SPEC_PATHS
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import QUEUE_GATE
from webhook.model.quantity import LARGEST_AMOUNT
from webhook.model.resources import UNREAD, is_extended

_AMOUNTS = ("limits", "requests", "overhead")
_DEVICE_FIELDS = ("containers", "initContainers", "resourceClaims", "overhead")


def assume_worst(obj: Json, path: FieldPath, most_on_a_node: Callable[[str], int]) -> None:
    """Take the field at `path` out of `obj`. If it could have asked for devices, put their worst case in.

    With an empty path, only what it takes to find, release and evict the object stays.
    """
    if not path:
        _strip(obj)
        path = ("spec",) if obj["kind"] in SPEC_PATHS else ("spec", "containers")
    if obj["kind"] in SPEC_PATHS:
        if path[0] == "spec" and path[1:2] != ("metadata",):
            _replace_claim_spec(obj)
        else:
            _remove(obj, path[:2])
        return
    if len(path) > 2 and path[-2] in _AMOUNTS and isinstance(name := path[-1], str):
        _parent(obj, path)[name] = (most_on_a_node(name) or LARGEST_AMOUNT) if is_extended(name) else 0
        return
    _remove(obj, path)
    if path == ("spec",) or (path[0] == "spec" and path[1] in _DEVICE_FIELDS and path[3:4] != ("name",)):
        section(obj, "spec", "overhead")[UNREAD] = LARGEST_AMOUNT


def _strip(obj: Json) -> None:
    essential_fields = {
        "metadata": ("name", "namespace", "uid", "resourceVersion"),
        "spec": ("nodeName",),
        "status": ("phase",),
    }
    is_gated = {"name": QUEUE_GATE} in (section(obj, "spec").get("schedulingGates") or ())
    for part, names in essential_fields.items():
        obj[part] = {name: value for name in names if isinstance(value := section(obj, part).get(name), str)}
    obj["spec"] |= {"containers": [], "schedulingGates": [{"name": QUEUE_GATE}] if is_gated else []}


def _replace_claim_spec(obj: Json) -> None:
    request = {"name": "unread", "exactly": {"deviceClassName": UNREAD, "count": MOST_DEVICES_PER_CLAIM}}
    *outer, last = SPEC_PATHS[obj["kind"]]
    if not isinstance(obj.get("spec"), dict):
        obj["spec"] = {}
    section(obj, *outer)[last] = {"devices": {"requests": [request]}, UNREAD: True}
    allocation = (obj.get("status") or {}).get("allocation") or {}
    for result in (allocation.get("devices") or {}).get("results") or ():
        result["request"] = request["name"]


def _remove(obj: Json, path: FieldPath) -> None:
    """Remove the field at `path`, or if that field is missing, the nearest field above it that is there."""
    parent = _parent(obj, path)
    if isinstance(parent, list) or path[-1] in parent:
        del parent[path[-1]]  # type: ignore[arg-type]
    elif len(path) > 1:
        _remove(obj, path[:-1])


def _parent(obj: Json, path: FieldPath) -> Any:
    parent: Any = obj
    for step in path[:-1]:
        parent = parent[step]
    return parent
