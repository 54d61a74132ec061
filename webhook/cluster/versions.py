"""Which objects gpuwarden reads, and older resource.k8s.io versions as v1."""

from typing import Any
from unicodedata import normalize

from webhook.adapters.table import OPERATOR_GROUPS, WORKLOAD_KINDS
from webhook.cluster.listings import LISTING_GROUP, LISTING_KIND
from webhook.model.decoding import Json
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldError
from webhook.model.kueue import KUEUE_GROUP, KUEUE_WORKLOAD

_DRA = "resource.k8s.io"
_KINDS_BY_GROUP = {
    "": {
        "Pod",
        "Binding",
        "Node",
        "Namespace",
        "ResourceQuota",
        "LimitRange",
        "PersistentVolumeClaim",
        "PersistentVolume",
    },
    "storage.k8s.io": {"StorageClass", "CSIDriver", "CSINode", "CSIStorageCapacity", "VolumeAttachment"},
    "policy": {"PodDisruptionBudget"},
    "node.k8s.io": {"RuntimeClass"},
    "scheduling.k8s.io": {"PriorityClass", "PodGroup"},
    _DRA: {"ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass", "DeviceTaintRule"},
}
_RENAMED = {(row.group, row.kind): kind for kind, row in WORKLOAD_KINDS.items() if row.kind}
for _kind, _row in WORKLOAD_KINDS.items():
    _KINDS_BY_GROUP.setdefault(_row.group, set()).add(_row.kind or _kind)
_BY_LOWERCASE = {kind.lower(): (group, kind) for group, kinds in reversed(_KINDS_BY_GROUP.items()) for kind in kinds}


def known_kind(group: str, kind: str) -> str:
    """Return gpuwarden's name for a kind, such as "VolcanoJob" for Volcano's Job, or "" if it does not read it."""
    if (group, kind) == (KUEUE_GROUP, "Workload"):
        return KUEUE_WORKLOAD
    return _RENAMED.get((group, kind), kind) if kind in _KINDS_BY_GROUP.get(group, ()) else ""


def kind_of(obj: Json) -> str:
    for field in ("apiVersion", "kind"):
        if not isinstance(obj.get(field), str):
            raise FieldError((field,), "is required, and must be text")
    group, written = obj["apiVersion"].rpartition("/")[0], obj["kind"]
    if (group, written) == (LISTING_GROUP, LISTING_KIND):
        return LISTING_KIND
    if (kind := known_kind(group, written)) or group not in _KINDS_BY_GROUP:
        return kind
    # Unknown kinds pass unchecked, which one that is only miswritten must not.
    plain = normalize("NFKC", written).lower().strip(" .")
    meant = next(((group, kind) for kind in _KINDS_BY_GROUP[group] if kind.lower() == plain), None)
    # An operator may add a kind of any name.
    if meant := meant or (None if group in OPERATOR_GROUPS else _BY_LOWERCASE.get(plain)):
        row = WORKLOAD_KINDS.get(known_kind(*meant))
        api_version = row.api_version if row else f"{meant[0]}/v1".lstrip("/")
        problem = f'there is no {obj["apiVersion"]} "{written}"; did you mean {api_version} {meant[1]}?'
        raise FieldError(("kind",), problem)
    return ""


def may_create_pods(obj: Json) -> bool:
    """Return whether the object is a workload, or of a kind that gpuwarden does not know."""
    kind = kind_of(obj)
    return kind in WORKLOAD_KINDS or not (kind or obj["apiVersion"].startswith("gpuwarden.dev/"))


def as_v1(obj: Json) -> Json:
    """Return the object as the API server would hand it to a v1 client."""
    kind = kind_of(obj)
    group, _, version = obj["apiVersion"].rpartition("/")
    if group != _DRA or version == "v1" or kind in ("", "DeviceTaintRule"):
        return obj
    if version not in ("v1beta1", "v1beta2"):
        raise FieldError(("apiVersion",), f"{_DRA}/{version} is not supported; use v1, v1beta2 or v1beta1")
    if version == "v1beta1" and kind == "ResourceSlice":
        obj = _with_each(obj, ("spec", "devices"), _without_basic)
    elif version == "v1beta1" and kind in SPEC_PATHS:
        obj = _with_each(obj, (*SPEC_PATHS[kind], "devices", "requests"), _with_exactly)
    return obj | {"apiVersion": f"{_DRA}/v1"}


def _with_each(value: Any, path: tuple[str, ...], convert: Any) -> Any:
    """Return a copy with each object in the list at `path` converted. Malformed parts are left for the reader."""
    if not path:
        return [convert(item) if isinstance(item, dict) else item for item in value] if type(value) is list else value
    if isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _with_each(value[path[0]], path[1:], convert)}
    return value


def _without_basic(device: Json) -> Json:
    basic = device.get("basic")
    return {key: value for key, value in device.items() if key != "basic"} | basic if type(basic) is dict else device


def _with_exactly(request: Json) -> Json:
    v1_fields = {key: request[key] for key in ("name", "firstAvailable", "exactly") if request.get(key)}
    if "firstAvailable" in v1_fields or "exactly" in v1_fields:
        return v1_fields
    return v1_fields | {
        "exactly": {key: value for key, value in request.items() if key not in ("name", "firstAvailable")}
    }
