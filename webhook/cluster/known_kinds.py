"""The kinds of object that gpuwarden reads, and its name for each."""

from unicodedata import normalize

from webhook.adapters.table import OPERATOR_GROUPS, WORKLOAD_KINDS
from webhook.cluster.listings import LISTING_GROUP, LISTING_KIND
from webhook.model.decoding import Json
from webhook.model.errors import FieldError
from webhook.model.kueue import KUEUE_GROUP, KUEUE_WORKLOAD

DRA_GROUP = "resource.k8s.io"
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
    DRA_GROUP: {"ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass", "DeviceTaintRule"},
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
