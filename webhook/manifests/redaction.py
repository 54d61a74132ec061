"""Objects with only what verdicts depend on, so that a snapshot is safe to commit or to attach to a report."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from webhook.adapters.table import adapter_of, pod_templates
from webhook.cluster.versions import kind_of, may_hold_pods
from webhook.model.claims import SPEC_PATHS
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldError, FieldPath
from webhook.model.nodes import HAMI_ANNOTATION
from webhook.model.pods import MIRROR_ANNOTATION, REPLICA_SIZE_ANNOTATION, WITHDRAWN
from webhook.model.settings import Named
from webhook.quota import last_valid
from webhook.rules.device_limit.visible_devices import HARMLESS, VARIABLE, exposures

_ANNOTATIONS = (
    "gpuwarden.dev/",
    "resource.kubernetes.io/",
    "kueue.x-k8s.io/",
    HAMI_ANNOTATION,
    MIRROR_ANNOTATION,
    REPLICA_SIZE_ANNOTATION,
)
_TIMESTAMPS = ("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_METADATA = ("name", "generateName", "namespace", "uid", "generation", "labels", "ownerReferences", *_TIMESTAMPS)
_POD_SPEC = (
    *("nodeName", "nodeSelector", "affinity", "tolerations", "schedulingGates", "schedulerName", "resourceClaims"),
    *("resources", "overhead", "runtimeClassName", "priority", "priorityClassName", "preemptionPolicy"),
    "serviceAccountName",
    *("restartPolicy", "activeDeadlineSeconds", "terminationGracePeriodSeconds", "schedulingGroup"),
    *("hostNetwork", "topologySpreadConstraints"),
)
_CONTAINER = ("name", "image", "resources", "restartPolicy", "ports")
_STATUS = {
    "Pod": ("phase", "startTime", "nominatedNodeName", "resourceClaimStatuses", "extendedResourceClaimStatus"),
    "Node": ("allocatable", "capacity"),
    "ResourceClaim": ("allocation", "reservedFor"),
    "ResourceQuota": ("used",),
    "PodDisruptionBudget": ("disruptionsAllowed",),
    "FairShare": (last_valid.FIELD,),
}
_CONDITIONS = {"Pod": ("PodScheduled", WITHDRAWN), "Node": ("Ready",)}


def redacted(obj: Json) -> Json:
    """Fields are kept by name, not dropped by name: a secret in a field that comes later stays out too."""
    if "apiVersion" in obj and may_hold_pods(obj):
        return _workload(kind_of(obj), obj)
    kind, status = obj["kind"], obj.get("status") or {}
    kept = {key: value for key, value in obj.items() if key != "status"} | {"metadata": _metadata(obj)}
    if kind == "Pod":
        kept |= _pod(obj)
    elif kind in SPEC_PATHS or kind == "DeviceClass":
        kept["spec"] = _without_config(obj.get("spec") or {})
        if kind == "ResourceClaimTemplate":
            kept["spec"]["metadata"] = _metadata(obj["spec"])
    if kind in _STATUS:
        kept["status"] = _without_config(_picked(status, _STATUS[kind]))
    if kind == "Node" and status.get("nodeInfo"):
        kept["status"]["nodeInfo"] = _picked(status["nodeInfo"], ("kubeletVersion",))
    wanted = _CONDITIONS.get(kind, ())
    if conditions := [condition for condition in status.get("conditions") or () if condition.get("type") in wanted]:
        fields = ("type", "status", "reason", "lastTransitionTime")
        kept["status"]["conditions"] = [_picked(condition, fields) for condition in conditions]
    return kept


def _pod(pod: Json) -> Json:
    spec = _picked(pod["spec"], _POD_SPEC)
    for group in ("initContainers", "containers"):
        if pod["spec"].get(group):
            spec[group] = [_container(container) for container in pod["spec"][group]]
    return {"metadata": _metadata(pod), "spec": spec}


def _container(container: Json) -> Json:
    """Other variables leave a placeholder, since a finding names the position of the one that exposes devices."""
    exposing, other = {"name": VARIABLE, "value": "redacted"}, {"name": "redacted"}
    env = [exposing if _exposes(variable) else other for variable in container.get("env") or ()]
    return _picked(container, _CONTAINER) | ({"env": env} if any(map(_exposes, env)) else {})


def _exposes(variable: Json) -> bool:
    is_set = bool(variable.get("valueFrom")) or variable.get("value") not in (None, *HARMLESS)
    return is_set and variable.get("name") == VARIABLE


def _workload(kind: str, workload: Json) -> Json:
    """The numbers of pods, and each template that can be read, with every field where it stood."""
    kept: Json = {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "metadata": {}}
    with suppress(FieldError):
        kept |= msgspec.json.decode(msgspec.json.encode(adapter_of(kind, workload)))
    metadata = _metadata(workload)
    if annotations := metadata.get("annotations", {}) | kept["metadata"].get("annotations", {}):
        metadata["annotations"] = annotations
    kept["metadata"] = metadata
    for template in pod_templates(kind, workload, []).values():
        pod = {"metadata": template.metadata, "spec": template.spec}
        with suppress(FieldError):
            _ = decode(pod, Named), list(exposures(pod))  # After these, the shapes can be relied on.
            for field, value in _fields(_pod(pod)):
                _put(kept, workload, template.source_of(field), value)
    return kept


def _fields(pod: Json) -> Iterator[tuple[FieldPath, Any]]:
    for part in ("metadata", "spec"):
        for name, value in pod[part].items():
            if name in ("initContainers", "containers"):
                for index, container in enumerate(value):
                    yield from (((part, name, index, field), given) for field, given in container.items())
            else:
                yield (part, name), value


def _put(into: Any, original: Any, path: FieldPath, value: Any) -> None:
    """Set a field, below lists and objects of the same shape as the original's."""
    step, *rest = path
    if isinstance(original, list):
        into.extend([] if isinstance(item, list) else {} for item in original[len(into) : int(step) + 1])
        original = original[int(step)]
    elif rest:
        original = original.get(step) if isinstance(original, dict) else None
        into.setdefault(step, [] if isinstance(original, list) else {})
    if rest:
        _put(into[step], original, tuple(rest), value)
    else:
        into[step] = value


def _metadata(obj: Json) -> Json:
    metadata = obj.get("metadata") or {}
    given = metadata.get("annotations") or {}
    annotations = {key: text for key, text in given.items() if key.startswith(_ANNOTATIONS)}
    return _picked(metadata, _METADATA) | ({"annotations": annotations} if annotations else {})


def _without_config(value: Any) -> Any:
    """Drivers' opaque parameters may hold anything."""
    if not isinstance(value, dict):
        return value
    return {key: _without_config(item) for key, item in value.items() if not (key == "config" and type(item) is list)}


def _picked(obj: Json, names: Iterable[str]) -> Json:
    return {name: obj[name] for name in names if obj.get(name) is not None}
