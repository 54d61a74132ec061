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
for _kind, _row in WORKLOAD_KINDS.items():
    _KINDS_BY_GROUP.setdefault(_row.group, set()).add(_row.kind or _kind)
_NAMES = {
    **{(group, kind): kind for group, kinds in _KINDS_BY_GROUP.items() for kind in kinds},
    **{(row.group, row.kind): kind for kind, row in WORKLOAD_KINDS.items() if row.kind},
    (KUEUE_GROUP, "Workload"): KUEUE_WORKLOAD,
}
_BY_LOWERCASE = {kind.lower(): (group, kind) for group, kinds in reversed(_KINDS_BY_GROUP.items()) for kind in kinds}


def known_kind(group: str, kind: str) -> str:
    """Return gpuwarden's name for a kind, such as "VolcanoJob" for Volcano's Job, or "" if it does not read it."""
    return _NAMES.get((group, kind), "")


def kind_of(obj: Json) -> str:
    api_version, written = obj.get("apiVersion"), obj.get("kind")
    if not (isinstance(api_version, str) and isinstance(written, str)):
        raise FieldError(("kind" if isinstance(api_version, str) else "apiVersion",), "is required, and must be text")
    if kind := known_kind(group := api_version.rpartition("/")[0], written):
        return kind
    if (group, written) == (LISTING_GROUP, LISTING_KIND):
        return LISTING_KIND
    if group not in _KINDS_BY_GROUP:
        return ""
    # Unknown kinds pass unchecked, which one that is only miswritten must not.
    plain = normalize("NFKC", written).lower().strip(" .")
    meant = next(((group, kind) for kind in _KINDS_BY_GROUP[group] if kind.lower() == plain), None)
    # An operator may add a kind of any name.
    if meant := meant or (None if group in OPERATOR_GROUPS else _BY_LOWERCASE.get(plain)):
        row = WORKLOAD_KINDS.get(known_kind(*meant))
        meant_version = row.api_version if row else f"{meant[0]}/v1".lstrip("/")
        problem = f'there is no {api_version} "{written}"; did you mean {meant_version} {meant[1]}?'
        raise FieldError(("kind",), problem)
    return ""


def may_create_pods(obj: Json) -> bool:
    """Return whether the object is a workload, or of a kind that gpuwarden does not know."""
    kind = kind_of(obj)
    return kind in WORKLOAD_KINDS or not (kind or obj["apiVersion"].startswith("gpuwarden.dev/"))
