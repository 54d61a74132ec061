"""ResourceClaims and their templates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from sys import intern
from typing import Any

import msgspec

from webhook.model.budget import Pause, paced
from webhook.model.decoding import Complete, Json, Metadata, Owner, Partial, QuantityText, Value, decode, quantity
from webhook.model.errors import FieldError, FieldPath
from webhook.model.memo import MOST_BYTES, Memo, fingerprint, shared, shared_text
from webhook.model.nodes.constraints import NodeSelector, Toleration
from webhook.model.quantity import LARGEST_AMOUNT, Amount

MOST_DEVICES_PER_CLAIM = 32
MOST_REQUESTS = 32
MOST_SUBREQUESTS = 8
_MOST_CAPACITIES = 64
"""A device has at most 32, so a request for more matches none, whichever are left out."""
SPEC_PATHS: dict[str, tuple[str, ...]] = {"ResourceClaim": ("spec",), "ResourceClaimTemplate": ("spec", "spec")}
POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
_NO_LABELS: Mapping[str, str] = {}
_NO_OWNER = Owner()

Capacities = tuple[tuple[str, Amount], ...]
PoolId = tuple[str, str]
"""Driver and pool name."""


class SubRequest(Value, frozen=True):
    """One way to serve a request: its `exactly`, or one entry of its `firstAvailable`."""

    name: str
    """As allocation results spell it: `gpu` or `gpu/subrequest`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None stands for `All`."""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: Capacities = ()

    @property
    def most_devices(self) -> int:
        return self.count or MOST_DEVICES_PER_CLAIM


class Request(Value, frozen=True):
    name: str
    subrequests: tuple[SubRequest, ...]


class Constraint(Value, frozen=True):
    attribute: str
    distinct: bool
    requests: tuple[str, ...] = ()

    def covers(self, subrequest: str) -> bool:
        return not self.requests or subrequest in self.requests or subrequest.partition("/")[0] in self.requests

    def __str__(self) -> str:
        return f"{'distinctAttribute' if self.distinct else 'matchAttribute'} {self.attribute}"


class ClaimSpec(Value, frozen=True):
    requests: tuple[Request, ...]
    constraints: tuple[Constraint, ...] = ()
    unknown_fields: tuple[str, ...] = ()

    @property
    def subrequests(self) -> list[SubRequest]:
        return [subrequest for request in self.requests for subrequest in request.subrequests]


class AllocatedDevice(Value, frozen=True):
    """One allocated device."""

    request: str
    pool: PoolId
    device: str
    admin_access: bool = False
    share: Capacities | None = None
    """What it consumes of a device that others may use too; None when the device is taken whole."""


class Allocation(Value, frozen=True):
    allocated_devices: tuple[AllocatedDevice, ...]
    nodes: NodeSelector | None = None


@dataclass(slots=True, eq=False)
class Claim:
    """A ResourceClaim, or a ResourceClaimTemplate with the labels that its claims will get."""

    kind: str
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    spec: ClaimSpec
    allocation: Allocation | None = None
    owner_pod: str = ""
    owner_uid: str = ""
    """The pod that controls it. Kubernetes goes by the uid alone, so the name may be false."""
    pod_claim_name: str = ""
    """Kubernetes gives the claim to its owner under this name, in place of one from a template, whoever made it."""
    marked_extended: bool = False
    """It has the annotation of the scheduler's claims for extended resources, which anyone can write."""
    owner_group: str = ""
    owner_group_uid: str = ""
    """The PodGroup that controls it."""

    @property
    def offer(self) -> tuple[str, str] | None:
        """Return the uid of the pod or PodGroup that may adopt the claim and its name for the claim, or None."""
        uid = self.owner_uid or self.owner_group_uid
        return (uid, self.pod_claim_name) if uid and self.pod_claim_name else None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Cel(Complete):
    expression: str


class RawSelector(Complete):
    cel: _Cel | None = None


class _Toleration(Complete):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class _Capacity(Complete):
    requests: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _SubRequest(Complete):
    device_class_name: str
    name: str = ""
    selectors: tuple[RawSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[_Toleration, ...] = ()
    capacity: _Capacity | None = None


class _Request(Complete):
    name: str
    exactly: _SubRequest | None = None
    first_available: tuple[_SubRequest, ...] = ()


class _Constraint(Complete):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Devices(Complete):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()
    config: Any = None


class _Spec(Complete):
    devices: _Devices = msgspec.field(default_factory=_Devices)


class _Result(Partial):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _Results(Partial):
    results: tuple[_Result, ...] = ()


class _Allocation(Partial):
    devices: _Results = msgspec.field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _Status(Partial):
    allocation: _Allocation | None = None


class _Claim(Partial):
    spec: dict[str, Any]
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    status: _Status = msgspec.field(default_factory=_Status)


_specs: Memo[bytes, ClaimSpec] = Memo(8192, 2 * MOST_BYTES)


def read_claim(kind: str, raw: Json, namespace: str = "default", pause: Pause = None) -> Claim:
    outer = decode(raw, _Claim)
    inner = decode(outer.spec, _Claim, ("spec",)) if kind == "ResourceClaimTemplate" else outer
    meta = outer.metadata
    claim_meta = meta if kind == "ResourceClaim" else Metadata()
    controllers = {owner.kind: owner for owner in claim_meta.owner_references if owner.controller}
    owner, group = controllers.get("Pod", _NO_OWNER), controllers.get("PodGroup", _NO_OWNER)
    allocation = outer.status.allocation
    allocated = tuple(map(_allocated_device, allocation.devices.results)) if allocation else ()
    return Claim(
        shared_text(kind),
        shared_text(meta.namespace or namespace),
        meta.name or meta.generate_name,
        meta.uid,
        inner.metadata.labels or _NO_LABELS,
        read_claim_spec(inner.spec, SPEC_PATHS[kind], pause),
        Allocation(allocated, allocation.node_selector and shared(allocation.node_selector)) if allocation else None,
        owner.name,
        owner.uid,
        shared_text(claim_meta.annotations.get(POD_CLAIM_ANNOTATION, "")),
        EXTENDED_RESOURCE_ANNOTATION in claim_meta.annotations,
        owner_group=group.name,
        owner_group_uid=group.uid,
    )


def read_claim_spec(raw: Json, path: FieldPath = ("spec",), pause: Pause = None) -> ClaimSpec:
    unknown: list[str] = []
    devices = decode(raw, _Spec, path, unknown).devices
    # Every claim that is made from a template has the template's spec.
    written = fingerprint((devices.requests, devices.constraints, unknown))
    return _specs.get(written) or _specs.put(written, _claim_spec(devices, path, unknown, pause))


def _claim_spec(devices: _Devices, path: FieldPath, unknown: list[str], pause: Pause) -> ClaimSpec:
    where = (*path, "devices", "requests")
    numbered = enumerate(paced(devices.requests, pause))
    requests = tuple(_request(request, (*where, index), unknown, pause) for index, request in numbered)
    constraints = tuple(
        Constraint(shared_text(attribute), not constraint.match_attribute, constraint.requests)
        for constraint in paced(devices.constraints, pause)
        if (attribute := constraint.match_attribute or constraint.distinct_attribute)
    )
    if len(constraints) < len(devices.constraints):
        unknown.append("constraints[]: {}")
    return ClaimSpec(requests, constraints, tuple(unknown))


def read_subrequest(request: str, raw: Json) -> SubRequest:
    return _subrequest(f"{request}/{raw['name']}", decode(raw, _SubRequest), (), [])


def as_exactly(subrequest: SubRequest) -> Json:
    """Return the subrequest as a request's `exactly`, less what plays no part in allocation."""
    return {
        "deviceClassName": subrequest.device_class,
        "selectors": [{"cel": {"expression": text}} for text in subrequest.selectors],
        "allocationMode": "ExactCount" if subrequest.count else "All",
        "count": subrequest.count or 0,
        "tolerations": msgspec.to_builtins(subrequest.tolerations),
        "capacity": {"requests": {name: f"{math.ceil(amount * 10**9)}n" for name, amount in subrequest.capacity}},
    }


def expressions(selectors: tuple[RawSelector, ...]) -> tuple[str, ...]:
    return tuple(shared_text(selector.cel.expression) for selector in selectors if selector.cel)


def _request(raw: _Request, path: FieldPath, unknown: list[str], pause: Pause) -> Request:
    if raw.exactly and not raw.first_available:
        return Request(raw.name, (_subrequest(raw.name, raw.exactly, (*path, "exactly"), unknown),))
    if raw.exactly or not raw.first_available:
        raise FieldError(path, "needs exactly one of `exactly` and `firstAvailable`")
    subrequests = (
        _subrequest(f"{raw.name}/{entry.name}", entry, (*path, "firstAvailable", index), unknown)
        for index, entry in enumerate(paced(raw.first_available, pause))
    )
    return Request(raw.name, tuple(subrequests))


def _subrequest(name: str, raw: _SubRequest, path: FieldPath, unknown: list[str]) -> SubRequest:
    if raw.count < 0:
        raise FieldError((*path, "count"), "must be greater than zero")
    if raw.allocation_mode not in ("", "ExactCount", "All"):
        unknown.append(f"allocationMode: {raw.allocation_mode}")
    if not all(selector.cel for selector in raw.selectors):
        unknown.append("selectors[]: {}")
    return SubRequest(
        name,
        shared_text(raw.device_class_name),
        expressions(raw.selectors),
        min(raw.count or 1, LARGEST_AMOUNT) if raw.allocation_mode in ("", "ExactCount") else None,
        raw.admin_access,
        tuple(Toleration(given.key, given.operator, given.value, given.effect) for given in raw.tolerations),
        _capacities(raw.capacity.requests, (*path, "capacity", "requests")) if raw.capacity else (),
    )


def _allocated_device(raw: _Result) -> AllocatedDevice:
    share = _capacities(raw.consumed_capacity, ("status", "allocation")) if raw.share_id else None
    pool = (intern(raw.driver), intern(raw.pool))
    return AllocatedDevice(shared_text(raw.request), pool, intern(raw.device), raw.admin_access, share)


def _capacities(raw: dict[str, QuantityText], path: FieldPath) -> Capacities:
    return tuple(sorted((name, quantity(text, (*path, name))) for name, text in islice(raw.items(), _MOST_CAPACITIES)))
