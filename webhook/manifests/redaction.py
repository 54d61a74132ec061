"""Objects with only what verdicts depend on, so that a snapshot is safe to commit or to attach to a report."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from typing import Any

import msgspec

from webhook.adapters.table import adapter_of, pod_templates
from webhook.cluster.known_kinds import kind_of, may_create_pods
from webhook.kinds.table import POLICY_KINDS
from webhook.model.decoding import Json, Partial, decode, section
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldError, FieldPath
from webhook.model.kueue import KUEUE_WORKLOAD
from webhook.model.namespaces.labels import NODE_SELECTOR_ANNOTATIONS
from webhook.model.namespaces.settings import Named
from webhook.model.nodes.node import HAMI_ANNOTATION
from webhook.model.pods.pod import MIRROR_ANNOTATION, REPLICA_SIZE_ANNOTATION, WITHDRAWN
from webhook.model.storage.objects import DEFAULT_CLASS_ANNOTATIONS, IN_TREE_PLUGINS
from webhook.model.storage.volumes import BETA_STORAGE_CLASS, BIND_COMPLETED, SELECTED_NODE, RawVolume
from webhook.quota import last_valid
from webhook.rules.device_limit.visible_devices import CONTAINER_LISTS, HARMLESS, VARIABLE, exposures

_ANNOTATIONS = (
    "gpuwarden.dev/",
    "resource.kubernetes.io/",
    "kueue.x-k8s.io/",
    *NODE_SELECTOR_ANNOTATIONS,
    HAMI_ANNOTATION,
    MIRROR_ANNOTATION,
    REPLICA_SIZE_ANNOTATION,
    *(BETA_STORAGE_CLASS, BIND_COMPLETED, SELECTED_NODE, *DEFAULT_CLASS_ANNOTATIONS),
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
    **dict.fromkeys(POLICY_KINDS, (last_valid.FIELD,)),
}
_CONDITIONS = {"Pod": ("PodScheduled", WITHDRAWN), "Node": ("Ready",)}

_VOLUME_MODES = ("storageClassName", "accessModes", "volumeMode", "volumeAttributesClassName")
_CLAIM_SPEC = (*_VOLUME_MODES, "resources", "selector", "volumeName")
_VOLUME_SOURCES = ("persistentVolumeClaim", "gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd")
_VOLUME_SOURCE = ("claimName", "pdName", "volumeID", "iqn", "monitors", "pool", "image", "readOnly")
_STORAGE_FIELDS: dict[str, list[tuple[str, ...]]] = {
    "PersistentVolumeClaim": [*(("spec", name) for name in _CLAIM_SPEC), ("status", "phase")],
    "PersistentVolume": [
        *(("spec", name) for name in (*_VOLUME_MODES, "capacity", "nodeAffinity")),
        *(("spec", "claimRef", name) for name in ("namespace", "name", "uid")),
        *(("spec", source, plugin.id_field) for source, plugin in IN_TREE_PLUGINS.items()),
        *(("spec", "csi", "driver"), ("spec", "csi", "volumeHandle"), ("status", "phase")),
    ],
    "StorageClass": [("provisioner",), ("volumeBindingMode",), ("allowedTopologies",)],
    "CSIDriver": [("spec", "storageCapacity")],
    "CSINode": [("spec", "drivers")],
    "CSIStorageCapacity": [("storageClassName",), ("nodeTopology",), ("capacity",), ("maximumVolumeSize",)],
    "VolumeAttachment": [("spec", "attacher"), ("spec", "nodeName"), ("spec", "source", "persistentVolumeName")],
}


class _WithVolumes(Partial):
    volumes: tuple[RawVolume, ...] = ()


def redacted(obj: Json) -> Json:
    """Return the object with only the fields that verdicts depend on.

    Fields are kept by name, not dropped by name, so a secret in a field that Kubernetes adds later stays out too.
    """
    if "apiVersion" in obj and may_create_pods(obj):
        return _workload(kind_of(obj), obj)
    kind, status = obj["kind"], obj.get("status") or {}
    if kind in _STORAGE_FIELDS:
        return _storage_object(obj)
    if "apiVersion" in obj and kind_of(obj) == KUEUE_WORKLOAD:
        return _kueue_workload(obj)
    result = {key: value for key, value in obj.items() if key != "status"} | {"metadata": _metadata(obj)}
    if kind == "Pod":
        result |= _pod(obj)
    elif kind in SPEC_PATHS or kind == "DeviceClass":
        result["spec"] = _without_config(obj.get("spec") or {})
        if kind == "ResourceClaimTemplate":
            result["spec"]["metadata"] = _metadata(obj["spec"])
    if kind in _STATUS:
        result["status"] = _without_config(_picked(status, _STATUS[kind]))
    if kind == "Node" and status.get("nodeInfo"):
        result["status"]["nodeInfo"] = _picked(status["nodeInfo"], ("kubeletVersion",))
    wanted = _CONDITIONS.get(kind, ())
    if conditions := [condition for condition in status.get("conditions") or () if condition.get("type") in wanted]:
        fields = ("type", "status", "reason", "lastTransitionTime")
        result["status"]["conditions"] = [_picked(condition, fields) for condition in conditions]
    return result


def _pod(pod: Json) -> Json:
    spec = _picked(pod["spec"], _POD_SPEC)
    for group in CONTAINER_LISTS:
        if pod["spec"].get(group):
            spec[group] = [_container(container) for container in pod["spec"][group]]
    if volumes := [sources for volume in pod["spec"].get("volumes") or () if (sources := _volume(volume))]:
        spec["volumes"] = volumes
    return {"metadata": _metadata(pod), "spec": spec}


def _kueue_workload(obj: Json) -> Json:
    """Return a Kueue Workload with only its owners, and how many pods of which size are admitted."""
    status = obj.get("status") or {}
    pod_sets = [
        _picked(pod_set, ("name", "count")) | {"template": _pod({"spec": {}} | (pod_set.get("template") or {}))}
        for pod_set in (obj.get("spec") or {}).get("podSets") or ()
    ]
    redacted_status: Json = {
        "conditions": [_picked(item, ("type", "status")) for item in status.get("conditions") or ()]
    }
    if admission := status.get("admission"):
        assignments = admission.get("podSetAssignments") or ()
        redacted_status["admission"] = {"podSetAssignments": [_picked(item, ("name", "count")) for item in assignments]}
        redacted_status["reclaimablePods"] = [
            _picked(item, ("name", "count")) for item in status.get("reclaimablePods") or ()
        ]
    parts = {"metadata": _metadata(obj), "spec": {"podSets": pod_sets}, "status": redacted_status}
    return _picked(obj, ("apiVersion", "kind")) | parts


def _volume(volume: Json) -> Json | None:
    """Return what the scheduler reads of a pod's volume, or None if it reads nothing."""
    sources = {source: _picked(volume[source], _VOLUME_SOURCE) for source in _VOLUME_SOURCES if volume.get(source)}
    if template := (volume.get("ephemeral") or {}).get("volumeClaimTemplate"):
        claim = {"metadata": _metadata(template), "spec": _picked(template.get("spec") or {}, _CLAIM_SPEC)}
        sources["ephemeral"] = {"volumeClaimTemplate": claim}
    return _picked(volume, ("name",)) | sources if sources else None


def _storage_object(obj: Json) -> Json:
    """Return the fields that the scheduler reads. A volume's handle is only ever compared, so a digest will do."""
    result = _picked(obj, ("apiVersion", "kind")) | {"metadata": _metadata(obj)}
    for *parents, name in _STORAGE_FIELDS[obj["kind"]]:
        holder = reduce(lambda outer, parent: outer.get(parent) or {}, parents, obj)
        if (value := holder.get(name)) is not None:
            is_handle = name == "volumeHandle" or (len(parents) == 2 and parents[1] in IN_TREE_PLUGINS)
            section(result, *parents)[name] = sha256(str(value).encode()).hexdigest()[:32] if is_handle else value
    if obj["kind"] == "CSINode":
        drivers = section(result, "spec").get("drivers", ())
        result["spec"]["drivers"] = [_picked(driver, ("name", "topologyKeys", "allocatable")) for driver in drivers]
    return result


def _container(container: Json) -> Json:
    """Return a container without its environment values.

    Other variables leave a placeholder, since a finding names the position of the one that exposes devices.
    """
    exposing, other = {"name": VARIABLE, "value": "redacted"}, {"name": "redacted"}
    env = [exposing if _exposes(variable) else other for variable in container.get("env") or ()]
    if not any(map(_exposes, env)):
        return _picked(container, _CONTAINER)
    privileged = _picked(container.get("securityContext") or {}, ("privileged",))
    return _picked(container, _CONTAINER) | {"env": env} | ({"securityContext": privileged} if privileged else {})


def _exposes(variable: Json) -> bool:
    is_set = bool(variable.get("valueFrom")) or variable.get("value") not in (None, *HARMLESS)
    return is_set and variable.get("name") == VARIABLE


def _workload(kind: str, workload: Json) -> Json:
    """Return a workload with only its numbers of pods and its readable templates, each field where it stood."""
    result: Json = {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "metadata": {}}
    with suppress(FieldError):
        result |= msgspec.json.decode(msgspec.json.encode(adapter_of(kind, workload)))
    metadata = _metadata(workload)
    if annotations := metadata.get("annotations", {}) | result["metadata"].get("annotations", {}):
        metadata["annotations"] = annotations
    result["metadata"] = metadata
    for template in pod_templates(kind, workload, []).values():
        pod = {"metadata": template.metadata, "spec": template.spec}
        with suppress(FieldError):
            # After these, the shapes can be relied on.
            _ = decode(pod, Named), list(exposures(pod)), decode(template.spec, _WithVolumes)
            for field, value in _fields(_pod(pod)):
                _put(result, workload, template.source_of(field), value)
    return result


def _fields(pod: Json) -> Iterator[tuple[FieldPath, Any]]:
    for part in ("metadata", "spec"):
        for name, value in pod[part].items():
            if name in CONTAINER_LISTS:
                for index, container in enumerate(value):
                    yield from (((part, name, index, field), field_value) for field, field_value in container.items())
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
    all_annotations = metadata.get("annotations") or {}
    annotations = {key: text for key, text in all_annotations.items() if key.startswith(_ANNOTATIONS)}
    return _picked(metadata, _METADATA) | ({"annotations": annotations} if annotations else {})


def _without_config(value: Any) -> Any:
    """Return the value without drivers' opaque parameters, which may contain anything."""
    if not isinstance(value, dict):
        return value
    return {key: _without_config(item) for key, item in value.items() if not (key == "config" and type(item) is list)}


def _picked(obj: Json, names: Iterable[str]) -> Json:
    return {name: obj[name] for name in names if obj.get(name) is not None}
