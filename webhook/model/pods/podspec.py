"""What a pod asks for. Pods of one workload share one record."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.model.affinity.peers import (
    NO_PEER_RULES,
    PeerRules,
    PreferredNodeTerm,
    RawPodAffinity,
    RawPort,
    RawSpreadConstraint,
    read_peer_rules,
)
from webhook.model.budget import Pause, paced
from webhook.model.decoding import Partial, QuantityText, Value
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM
from webhook.model.errors import FieldPath
from webhook.model.memo import MOST_BYTES, Memo, fingerprint, shared, weigh
from webhook.model.nodes.constraints import NodeConstraints, NodeSelector, Requirement, Toleration
from webhook.model.pods.effective_requests import NOTHING, effective_requests
from webhook.model.quantity import Amount
from webhook.model.resources import UNREAD, Resources, added, is_extended, read_amount, read_resources
from webhook.model.storage.volumes import RawVolume

# Past these a pod is counted, but not matched against nodes. See docs/reference/limits.md.
MOST_CLAIMS = 128
MOST_POD_SUBREQUESTS = 512
MOST_CONTAINERS = 1000
MOST_RESOURCES = 256
MOST_REQUIREMENTS = 4000
MOST_VALUES = 20_000


class ClaimUse(Value, frozen=True):
    """A container's reference to one of its pod's claims, or to one request in it."""

    name: str
    request: str = ""


class ClaimRef(Value, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Container(msgspec.Struct, gc=False):
    name: str
    path: FieldPath
    extended: Resources
    claims: tuple[ClaimUse, ...]
    keeps_running: bool


class _Requirements(Partial, omit_defaults=True):
    requests: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    limits: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    claims: tuple[ClaimUse, ...] = ()


class _Container(Partial, omit_defaults=True):
    name: str = ""
    restart_policy: str = ""
    ports: tuple[RawPort, ...] = ()
    resources: _Requirements = msgspec.field(default_factory=_Requirements)


class _NodeAffinity(Partial):
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodeTerm, ...] = ()
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class _Affinity(Partial):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: RawPodAffinity | None = None
    pod_anti_affinity: RawPodAffinity | None = None


class _Gate(Partial):
    name: str


class _SchedulingGroup(Partial):
    pod_group_name: str = ""


class RawPodSpec(Partial, omit_defaults=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Requirements | None = None
    overhead: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    resource_claims: tuple[ClaimRef, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[RawSpreadConstraint, ...] = ()
    volumes: tuple[RawVolume, ...] = ()
    """They go into the Pod, not the PodSpec, since the pods of one workload differ in them."""
    host_network: bool = False
    scheduling_gates: tuple[_Gate, ...] = ()
    scheduling_group: _SchedulingGroup | None = None
    scheduler_name: str = ""
    priority: int = 0
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


class PodSpec:
    """What a pod asks for, compared by identity. A cap needs only the devices, so the rest is read on first use."""

    __slots__ = (
        *(
            "__weakref__",
            "_node_constraints",
            "_peer_rules",
            "_raw",
            "_requests",
            "claims",
            "containers",
            "deadline_seconds",
        ),
        *("extended", "gates", "grace_seconds", "has_own_scheduler", "may_preempt", "priority", "wants_devices"),
    )

    def __init__(self, raw: RawPodSpec, pause: Pause = None) -> None:
        self._raw = raw
        self._requests: Resources | None = None
        self._node_constraints: NodeConstraints | None = None
        self._peer_rules: PeerRules | None = None
        containers, staying, size = [], [], len(raw.overhead)
        for path, member, stays in _members(raw, pause):
            asked = member.resources
            size += 1 + (names := len(asked.limits) + len(asked.requests))
            if (devices := _devices(asked, path, pause if names > MOST_RESOURCES else None)) or asked.claims:
                containers.append(Container(member.name, path, devices, asked.claims, stays))
                staying.append((devices, stays))
        self.containers = tuple(containers)
        """Those with an extended resource or a claim."""
        self.extended: Resources = effective_requests(staying, pause)
        if raw.overhead:
            overhead = read_resources(raw.overhead, ("spec", "overhead"), pause)
            self.extended = added(self.extended, {name: overhead[name] for name in overhead if is_extended(name)})
        self.claims = raw.resource_claims
        if len(self.claims) > MOST_CLAIMS:
            self._count_further_claims_unread(pause)
        self.wants_devices = bool(self.extended or self.claims)
        self.gates = tuple([gate.name for gate in raw.scheduling_gates]) if raw.scheduling_gates else ()
        self.priority, self.may_preempt = raw.priority, raw.preemption_policy != "Never"
        self.has_own_scheduler = raw.scheduler_name not in ("", "default-scheduler")
        self.deadline_seconds = raw.active_deadline_seconds
        self.grace_seconds = raw.termination_grace_period_seconds
        if size > MOST_RESOURCES or raw.resources:
            self._requests = self._read_requests(pause)  # Whoever asks later may not be able to pause.

    @property
    def requests(self) -> Resources:
        """Return what the scheduler reserves, the pod's own slot (`pods`) included."""
        if self._requests is None:
            self._requests = self._read_requests(None)
        return self._requests

    @property
    def node_constraints(self) -> NodeConstraints:
        if self._node_constraints is None:
            self._node_constraints = _read_constraints(self._raw)
        return self._node_constraints

    @property
    def peer_rules(self) -> PeerRules:
        if self._peer_rules is None:
            self._peer_rules = _read_peer_rules(self._raw)
        return self._peer_rules

    @property
    def has_many_resources(self) -> bool:
        return len(self.extended) > MOST_RESOURCES

    @property
    def oversize_reason(self) -> str:
        """Return why the pod is too large to be matched against nodes, or ""."""
        if UNREAD in self.extended:
            return f"the pod has over {MOST_CLAIMS} claims, or resources that cannot be read"
        if len(self.containers) > MOST_CONTAINERS:
            return f"the pod has over {MOST_CONTAINERS:,} containers with devices"
        if len(self.requests) > MOST_RESOURCES:
            return f"the pod asks for over {MOST_RESOURCES} different resources"
        if self.node_constraints is _TOO_MANY_CONSTRAINTS:
            return "the pod's node selector, affinity and tolerations are too large"
        return ""

    def reserved(self, amount_in: Callable[[Resources], Amount]) -> Amount:
        """Return the peak of an amount that follows from each container's extended resources, as those add up."""
        running: Amount = 0
        peak: Amount = 0
        for container in self.containers:
            peak = max(peak, with_it := running + amount_in(container.extended))
            running = with_it if container.keeps_running else running
        return peak

    def shrink(self, awaits_node: bool) -> tuple[tuple[object, ...], int] | None:
        """Drop what a stored pod has no use for. Return a key for alike specs and its bytes, or None if oversized."""
        requests, peers = self.requests, self.peer_rules
        constraints = self.node_constraints if awaits_node or self.wants_devices else _ANYWHERE
        rare: list[object] = []
        if constraints is not _ANYWHERE and constraints is not _TOO_MANY_CONSTRAINTS:
            rare.append(constraints := shared(constraints))
        if peers is not NO_PEER_RULES:
            rare.append(peers := shared(peers))
        if self.claims or self.gates:
            rare.append((self.claims, self.gates))
        self._node_constraints, self._peer_rules, self._raw = constraints, peers, _FORGOTTEN
        if self.oversize_reason:
            return None
        for member in self.containers:
            rare.append((member.name, member.path, member.claims, member.keeps_running, *member.extended.items()))
        limits = self.priority, self.may_preempt, self.deadline_seconds, self.grace_seconds, self.has_own_scheduler
        weight = _BYTES_PER_SPEC + _BYTES_PER_RESOURCE * len(requests) + sum(map(len, requests))
        if not rare:
            return (*requests, *requests.values(), *limits), weight
        shape = _shared_shape(tuple(rare), self)
        self.containers, self.claims = shape.containers, shape.claims
        return (*requests, *requests.values(), shape.key, *limits), weight + shape.weight

    def _read_requests(self, pause: Pause) -> Resources:
        raw = self._raw
        members = [(_asked(member.resources, path, pause), stays) for path, member, stays in _members(raw, pause)]
        requests = effective_requests(members, pause)
        if raw.resources:
            limits = read_resources(raw.resources.limits, ("spec", "resources", "limits"), pause)
            asked = read_resources(raw.resources.requests, ("spec", "resources", "requests"), pause)
            requests = limits | dict(requests) | asked
        if raw.overhead:
            requests = added(requests, read_resources(raw.overhead, ("spec", "overhead"), pause))
        total = {**requests, **self.extended, "pods": 1}
        return total if all(total.values()) else {name: amount for name, amount in total.items() if amount}

    def _count_further_claims_unread(self, pause: Pause) -> None:
        """Count each claim past the limit as the largest possible, for the pod and for the containers that use it."""
        self.claims, unread = self.claims[:MOST_CLAIMS], {ref.name for ref in self.claims[MOST_CLAIMS:]}
        self.extended = added(self.extended, {UNREAD: len(unread) * MOST_DEVICES_PER_CLAIM})
        for container in paced(self.containers, pause):
            if used := unread.intersection(use.name for use in container.claims):
                container.extended = added(container.extended, {UNREAD: len(used) * MOST_DEVICES_PER_CLAIM})
                container.claims = tuple(use for use in container.claims if use.name not in used)


class _Shape(NamedTuple):
    """The larger parts of a spec. Pods that differ only in CPU or memory share them."""

    key: tuple[object, ...]
    containers: tuple[Container, ...]
    claims: tuple[ClaimRef, ...]
    weight: int


_TOO_MANY_CONSTRAINTS = NodeConstraints(tolerations=(Toleration(operator="Exists"),))
"""Stands in for them, and is compared by identity. Such a pod may land anywhere, for all that is known."""
_ANYWHERE = NodeConstraints()
_FORGOTTEN = RawPodSpec()
_NO_AFFINITY, _NO_POD_AFFINITY = _Affinity(), RawPodAffinity()
_BYTES_PER_SPEC, _BYTES_PER_RESOURCE = 600, 120
_as_written: Memo[bytes, PodSpec] = Memo(16384, 4 * MOST_BYTES)
_alike: Memo[object, PodSpec] = Memo(16384, 4 * MOST_BYTES)
_shapes: Memo[object, _Shape] = Memo(1024)


def stored_spec(raw: RawPodSpec, awaits_node: bool, pause: Pause = None) -> PodSpec:
    """Return a spec to be kept by the hundred thousand. Siblings are read once, and alike pods get one record."""
    written = fingerprint((replace(raw, node_name="", volumes=()), awaits_node))
    if cached := _as_written.get(written):
        return cached
    spec = PodSpec(raw, pause)
    if (shrunk := spec.shrink(awaits_node)) is None:
        return spec
    key, weight = shrunk
    spec = _alike.get(key) or _alike.put_weighed(key, spec, weight)
    return _as_written.put_weighed(written, spec, weight)


def _shared_shape(key: tuple[object, ...], spec: PodSpec) -> _Shape:
    if (shape := _shapes.get(key)) is None:
        shape = _Shape(key, spec.containers, spec.claims, weigh(key))
        _shapes.put_weighed(key, shape, 2 * shape.weight)
    return shape


def _members(raw: RawPodSpec, pause: Pause) -> Iterator[tuple[FieldPath, _Container, bool]]:
    """Yield each container in the order of starting, and whether it keeps running."""
    if raw.init_containers:
        for index, member in enumerate(paced(raw.init_containers, pause)):
            yield ("spec", "initContainers", index), member, member.restart_policy == "Always"
    for index, member in enumerate(paced(raw.containers, pause)):
        yield ("spec", "containers", index), member, True


def _asked(raw: _Requirements, path: FieldPath, pause: Pause) -> Resources:
    """Return a container's requests. A limit stands in for a request that is left out."""
    asked = {}
    for section, amounts in (("limits", raw.limits), ("requests", raw.requests)):
        where = (*path, "resources", section)
        for name in paced(amounts, pause) if pause else amounts:
            asked[name] = read_amount(name, amounts[name], where)
    return asked


def _devices(raw: _Requirements, path: FieldPath, pause: Pause) -> Resources:
    """Return a container's extended resources, each as the larger of request and limit.

    A device class resource may request less than its limit.
    """
    devices: dict[str, int] = {}
    for section, amounts in (("limits", raw.limits), ("requests", raw.requests)):
        for name in paced(amounts, pause) if pause else amounts:
            if is_extended(name) and (amount := read_amount(name, amounts[name], (*path, "resources", section))):
                devices[name] = max(amount, devices.get(name, 0))
    return devices or NOTHING


def _read_constraints(raw: RawPodSpec) -> NodeConstraints:
    affinity = raw.affinity.node_affinity if raw.affinity else None
    required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    terms = required.node_selector_terms if required else ()
    if (left := MOST_REQUIREMENTS - len(raw.node_selector) - len(raw.tolerations) - len(terms)) < 0:
        return _TOO_MANY_CONSTRAINTS
    requirements = [*chain.from_iterable(term.match_expressions + term.match_fields for term in terms)]
    if len(requirements) > left or sum([len(requirement.values) for requirement in requirements]) > MOST_VALUES:
        return _TOO_MANY_CONSTRAINTS
    selector = tuple([Requirement(key, "In", (value,)) for key, value in raw.node_selector.items()])
    return NodeConstraints(selector, required, raw.tolerations)


def _read_peer_rules(raw: RawPodSpec) -> PeerRules:
    lasting = raw.containers
    if raw.init_containers:
        lasting += tuple(member for member in raw.init_containers if member.restart_policy == "Always")
    ports = [port for member in lasting for port in member.ports if port.host_port or raw.host_network]
    if not (ports or raw.affinity or raw.topology_spread_constraints):
        return NO_PEER_RULES
    affinity = raw.affinity or _NO_AFFINITY
    return read_peer_rules(
        ports,
        raw.host_network,
        affinity.pod_affinity or _NO_POD_AFFINITY,
        affinity.pod_anti_affinity or _NO_POD_AFFINITY,
        raw.topology_spread_constraints,
        affinity.node_affinity.preferred_during_scheduling_ignored_during_execution if affinity.node_affinity else (),
    )
