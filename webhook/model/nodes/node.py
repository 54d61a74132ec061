"""Nodes, indexed so that selectors and taints are answered for all of them at once."""

import copy
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from operator import or_
from sys import intern

import msgspec

from webhook.model.bitsets import NodeSet, members, toggle, union
from webhook.model.decoding import Json, Metadata, Partial, QuantityText, decode, read_time
from webhook.model.memo import shared
from webhook.model.nodes.constraints import NodeConstraints, NodeSelector, Requirement, Taint, Term, as_integer
from webhook.model.resources import Resources, is_extended, read_resources

HOLD_KEY = "gpuwarden.dev/hold"
"""The label, and the taint, by which the first version marked a held node. The label must never be set again."""
HOSTNAME_LABEL = "kubernetes.io/hostname"
HAMI_ANNOTATION = "hami.io/node-nvidia-register"
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Only gpuwarden's own."""
    taints: frozenset[Taint]
    """A cordon is one of them."""
    ready: bool
    allocatable: Resources
    installed: Resources
    """`allocatable`, but with the devices that are unhealthy at the moment."""
    past_1_34: bool = False
    """Its kubelet is newer than 1.34, and so the control plane is too."""
    hami_memory: int = 0
    """The MiB of its smallest card, as HAMi has registered them."""
    created: datetime | None = None


class _Condition(Partial):
    type: str = ""
    status: str = ""


class _Spec(Partial):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _SystemInfo(Partial):
    kubelet_version: str = ""


class _Status(Partial):
    allocatable: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    capacity: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    conditions: tuple[_Condition, ...] = ()
    node_info: _SystemInfo = msgspec.field(default_factory=_SystemInfo)


class _Node(Partial):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_node(raw: Json) -> Node:
    node = decode(raw, _Node)
    capacity = read_resources(node.status.capacity, ("status", "capacity"))
    allocatable = read_resources(node.status.allocatable, ("status", "allocatable")) or capacity
    extended = ((name, count) for name, count in capacity.items() if is_extended(name))
    unhealthy = {name: count for name, count in extended if count > allocatable.get(name, 0)}
    version = re.match(r"v1\.(\d{1,4})\b", node.status.node_info.kubelet_version)
    return Node(
        intern(node.metadata.name),
        {intern(key): intern(value) for key, value in node.metadata.labels.items()},
        {key: value for key, value in node.metadata.annotations.items() if key.startswith("gpuwarden.dev/")},
        shared(frozenset((*node.spec.taints, CORDON) if node.spec.unschedulable else node.spec.taints)),
        all(condition.status == "True" for condition in node.status.conditions if condition.type == "Ready"),
        allocatable,
        allocatable | unhealthy if unhealthy else allocatable,
        bool(version and int(version[1]) > 34),
        _hami_memory(node.metadata.annotations.get(HAMI_ANNOTATION, "")),
        read_time(node.metadata.creation_timestamp, ("metadata", "creationTimestamp")),
    )


def _hami_memory(registered: str) -> int:
    """Return the MiB of a node's smallest card, from HAMi's annotation.

    HAMi writes JSON. Its older versions write `ID,COUNT,MEMORY,...:` for each card.
    """
    pattern = r'"devmem":\s*(\d{1,9})' if registered.startswith("[") else r"(?:^|:)[^,:]*,\d+,(\d{1,9}),"
    return min(map(int, re.findall(pattern, registered)), default=0)


class NodeIndex:
    """Gives each node a slot. Every set of nodes here is an integer with the bits of their slots."""

    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.slots: dict[str, int] = {}
        self.everyone: NodeSet = 0
        self.ready: NodeSet = 0
        self.past_1_34: NodeSet = 0
        self.revision = 0
        self.tainted: dict[Taint, NodeSet] = {}
        self.advertising: dict[str, NodeSet] = {}
        """The nodes that list each resource, even at 0."""
        self._at_zero: dict[str, NodeSet] = {}
        self._by_slot: dict[int, Node] = {}
        self._with_key: dict[str, NodeSet] = {}
        self._with_label: dict[str, dict[str, NodeSet]] = {}
        self._ranked: dict[str, tuple[list[int], list[NodeSet]]] = {}
        """For a label, its whole-number values in order, and the nodes below each."""

    def copy(self) -> "NodeIndex":
        twin = copy.copy(self)
        twin.by_name, twin.slots, twin._by_slot = self.by_name.copy(), self.slots.copy(), self._by_slot.copy()
        twin.tainted, twin.advertising = self.tainted.copy(), self.advertising.copy()
        twin._with_key, twin._ranked = self._with_key.copy(), self._ranked.copy()
        twin._at_zero = self._at_zero.copy()
        twin._with_label = {key: by_value.copy() for key, by_value in self._with_label.items()}
        return twin

    def put(self, node: Node) -> None:
        slot = self.slots.get(node.name)
        if slot is None:
            slot = self.slots[node.name] = (~self.everyone & (self.everyone + 1)).bit_length() - 1
        else:
            self._toggle(self._by_slot[slot], 1 << slot)
        self.by_name[node.name] = self._by_slot[slot] = node
        self._toggle(node, 1 << slot)

    def remove(self, name: str) -> None:
        slot = self.slots.pop(name)
        self._toggle(self.by_name.pop(name), 1 << slot)
        del self._by_slot[slot]

    def named(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.slots[name] for name in set(names) if name in self.slots)

    def nodes_in(self, nodes: NodeSet) -> Iterator[Node]:
        return (self._by_slot[slot] for slot in members(nodes) if slot in self._by_slot)

    def label_keys(self) -> Collection[str]:
        return self._with_key.keys()

    def label_values(self, key: str) -> Collection[str]:
        return self._with_label.get(key, {}).keys()

    def by_label(self, key: str) -> Mapping[str, NodeSet]:
        return self._with_label.get(key, {})

    def offering(self, resource: str) -> NodeSet:
        return self.advertising.get(resource, 0) & ~self._at_zero.get(resource, 0)

    def marked(self, prefixes: tuple[str, ...]) -> NodeSet:
        """Return the nodes with a taint, or a label other than "false", whose key starts with one of these."""
        keys = (key for key in self._with_key if key.startswith(prefixes))
        labelled = union(self._with_key[key] & ~self._with_label[key].get("false", 0) for key in keys)
        return labelled | union(nodes for taint, nodes in self.tainted.items() if taint.key.startswith(prefixes))

    def meeting(self, requirements: Iterable[Requirement]) -> NodeSet:
        nodes = self.everyone
        for requirement in requirements:
            nodes &= self._meeting(requirement)
        return nodes

    def allowed_by(self, constraints: NodeConstraints) -> NodeSet:
        """Return the nodes that a pod's node selector and affinity allow. Taints are not considered."""
        return self.meeting(constraints.node_selector) & (
            self.selected_by(constraints.affinity) if constraints.affinity else -1
        )

    def selected_by(self, selector: NodeSelector) -> NodeSet:
        return union(map(self._in_term, selector.node_selector_terms))

    def _in_term(self, term: Term) -> NodeSet:
        if not term.match_expressions and not term.match_fields:
            return 0
        nodes = self.meeting(term.match_expressions)
        for field in term.match_fields:
            nodes &= self.named(field.values) if field.operator == "In" else ~self.named(field.values)
        return nodes

    def _meeting(self, requirement: Requirement) -> NodeSet:
        if requirement.operator in ("Exists", "DoesNotExist"):
            nodes = self._with_key.get(requirement.key, 0)
        elif requirement.operator in ("In", "NotIn"):
            by_value = self._with_label.get(requirement.key, {})
            nodes = union(by_value[value] for value in requirement.values if value in by_value)
        else:
            nodes = self._comparing(requirement)
        return self.everyone ^ nodes if requirement.operator in ("NotIn", "DoesNotExist") else nodes

    def _comparing(self, requirement: Requirement) -> NodeSet:
        """Return the nodes that meet a `Gt` or `Lt` requirement.

        This uses bisection, because a pod can have thousands, on a label that differs on every node.
        """
        key, bound = requirement.key, as_integer(requirement.values[0]) if len(requirement.values) == 1 else None
        if bound is None or key not in self._with_label or requirement.operator not in ("Gt", "Lt"):
            return 0
        if key not in self._ranked:
            numbered = ((as_integer(value), nodes) for value, nodes in self._with_label[key].items())
            ranked = sorted((number, nodes) for number, nodes in numbered if number is not None)
            self._ranked[key] = [number for number, _ in ranked], [0, *accumulate((nodes for _, nodes in ranked), or_)]
        numbers, below = self._ranked[key]
        if requirement.operator == "Lt":
            return below[bisect_left(numbers, bound)]
        return below[-1] ^ below[bisect_right(numbers, bound)]

    def _toggle(self, node: Node, bit: int) -> None:
        self.revision += 1
        self.everyone ^= bit
        if node.ready:
            self.ready ^= bit
        if node.past_1_34:
            self.past_1_34 ^= bit
        for taint in node.taints:
            toggle(self.tainted, taint, bit)
        for resource, amount in node.allocatable.items():
            toggle(self.advertising, resource, bit)
            if not amount:
                toggle(self._at_zero, resource, bit)
        for key, value in node.labels.items():
            self._ranked.pop(key, None)
            toggle(self._with_key, key, bit)
            toggle(self._with_label.setdefault(key, {}), value, bit)
            if key not in self._with_key:
                del self._with_label[key]
