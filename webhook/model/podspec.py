"""What a pod asks for. Pods of one workload share one record."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import msgspec

from webhook.model.decoding import Partial, QuantityText, Value
from webhook.model.errors import FieldPath
from webhook.model.placement import NodeSelector, Placement, Requirement, Toleration
from webhook.model.resources import Resources, added, is_extended, largest, read_resources

_LARGEST_SHARED = 8192


class ClaimUse(Value, frozen=True):
    """A container's reference to one of its pod's claims, or to one request in it."""

    name: str
    request: str = ""


class ClaimRef(Value, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Container(NamedTuple):
    name: str
    path: FieldPath
    extended: Resources
    claims: tuple[ClaimUse, ...]


@dataclass(frozen=True, slots=True, eq=False)
class PodSpec:
    requests: Resources
    """What the scheduler reserves, the pod's own slot (`pods`) included."""
    extended: Resources = field(default_factory=dict)
    containers: tuple[Container, ...] = ()
    claims: tuple[ClaimRef, ...] = ()
    placement: Placement = field(default_factory=Placement)
    gates: tuple[str, ...] = ()
    priority: int = 0
    deadline_seconds: int | None = None
    grace_seconds: int = 30

    @property
    def wants_devices(self) -> bool:
        return bool(self.extended or self.claims)


class _Requirements(Partial):
    requests: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    limits: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    claims: tuple[ClaimUse, ...] = ()


class _Container(Partial):
    name: str = ""
    restart_policy: str = ""
    resources: _Requirements = msgspec.field(default_factory=_Requirements)


class _NodeAffinity(Partial):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class _Affinity(Partial):
    node_affinity: _NodeAffinity | None = None


class _Gate(Partial):
    name: str


class RawPodSpec(Partial):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Requirements | None = None
    overhead: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    resource_claims: tuple[ClaimRef, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()
    priority: int = 0
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


def read_pod_spec(raw: RawPodSpec) -> PodSpec:
    text = msgspec.json.encode(msgspec.structs.replace(raw, node_name=""))
    return _shared(text) if len(text) <= _LARGEST_SHARED else _build(raw)


@lru_cache(maxsize=4096)
def running_footprint(spec: PodSpec) -> PodSpec:
    """All that is worth keeping of a bound pod without devices."""
    return replace(spec, containers=(), placement=Placement())


@lru_cache(maxsize=4096)
def _shared(text: bytes) -> PodSpec:
    return _build(msgspec.json.decode(text, type=RawPodSpec))


def _build(raw: RawPodSpec) -> PodSpec:
    containers = []
    running: Resources = {}
    peak: Resources = {}
    for group, members in (("initContainers", raw.init_containers), ("containers", raw.containers)):
        for index, member in enumerate(members):
            path = ("spec", group, index)
            asked = _asked(member.resources, (*path, "resources"))
            containers.append(Container(member.name, path, _extended(asked), member.resources.claims))
            if group == "containers" or member.restart_policy == "Always":
                running = added(running, asked)
            else:
                peak = largest(peak, added(running, asked))
    requests = largest(running, peak)
    if raw.resources:
        limits = read_resources(raw.resources.limits, ("spec", "resources", "limits"))
        requests = limits | requests | read_resources(raw.resources.requests, ("spec", "resources", "requests"))
    requests = added(requests, read_resources(raw.overhead, ("spec", "overhead")))
    node_affinity = raw.affinity.node_affinity if raw.affinity else None
    return PodSpec(
        requests={name: amount for name, amount in requests.items() if amount} | {"pods": 1},
        extended=_extended(requests),
        containers=tuple(containers),
        claims=raw.resource_claims,
        placement=Placement(
            tuple(Requirement(key, "In", (value,)) for key, value in raw.node_selector.items()),
            node_affinity.required_during_scheduling_ignored_during_execution if node_affinity else None,
            raw.tolerations,
        ),
        gates=tuple(gate.name for gate in raw.scheduling_gates),
        priority=raw.priority,
        deadline_seconds=raw.active_deadline_seconds,
        grace_seconds=raw.termination_grace_period_seconds,
    )


def _asked(raw: _Requirements, path: FieldPath) -> Resources:
    limits = read_resources(raw.limits, (*path, "limits"))
    # A device class resource may request less than its limit; the limit is the worst case.
    return largest(limits | read_resources(raw.requests, (*path, "requests")), _extended(limits))


def _extended(resources: Resources) -> Resources:
    return {name: amount for name, amount in resources.items() if amount and is_extended(name)}
