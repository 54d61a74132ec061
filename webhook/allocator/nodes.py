"""The scheduler's filters that come before devices, applied to all nodes at once."""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from functools import partial

from webhook.allocator.demand import Demand
from webhook.model.errors import did_you_mean
from webhook.model.nodes import CORDON, HOLD_KEY, NodeIndex
from webhook.model.placement import NodeSelector, Requirement, Taint, Term, tolerated
from webhook.model.resources import format_resource, is_extended
from webhook.model.room import Room

PASSING_TAINTS = (
    HOLD_KEY,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "node.cilium.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
"""Prefixes of taints that say what state a node is in, not whom it is for."""


class Distance(IntEnum):
    """How far some nodes are from taking the pod. Reasons are given nearest first."""

    NEAR = 0
    FILTERED = 1
    TOO_SMALL = 2
    UNEQUIPPED = 3
    UNWANTED = 4


class Sieve:
    """The nodes that are still in the running, and why the others are not."""

    def __init__(self, demand: Demand, room: Room, among: int) -> None:
        self.demand, self.room = demand, room
        self.nodes = among
        self.rejected: list[tuple[Distance, int, Callable[[], str]]] = []

    def keep(self, nodes: int, why_not: Callable[[], str], distance: Distance = Distance.FILTERED) -> None:
        if lost := self.nodes & ~nodes:
            self.rejected.append((distance, lost, why_not))
            self.nodes ^= lost

    def check_placement(self) -> None:
        demand, index = self.demand, self.room.nodes
        placement = demand.placement
        if demand.node:
            self.keep(
                index.named((demand.node,)), lambda: f'not the pod\'s nodeName "{demand.node}"', Distance.UNWANTED
            )
        for requirement in self._lasting(placement.node_selector):
            self.keep(index.meeting((requirement,)), partial(_unlabelled, requirement, index), Distance.UNWANTED)
        if placement.affinity:
            inside = index.selected_by(self._affinity(placement.affinity))
            self.keep(inside, lambda: "outside the required affinity", Distance.UNWANTED)

    def check_plugins(self, served_by_dra: Collection[str]) -> None:
        for resource in self.demand.requests:
            if is_extended(resource) and resource not in served_by_dra:
                column = self.room.free.get(resource)
                equipped = self.room.nodes.advertising.get(resource, 0) | (
                    column.at_least(1, self.nodes) if column else 0
                )
                self.keep(equipped, partial("no {}".format, resource), Distance.UNEQUIPPED)

    def check_taints(self) -> None:
        for taint, nodes in self.room.nodes.tainted.items():
            if nodes & self.nodes and self._repels(taint):
                self.keep(~nodes, partial(_tainted, taint))

    def check_resources(self, served_by_dra: Collection[str]) -> None:
        for resource, amount in self.demand.requests.items():
            column = self.room.free.get(resource)
            enough = column.at_least(amount, self.nodes) if column else 0
            # A node that advertises the resource, even as 0, never uses DRA for it. Hand-written nodes omit `pods`.
            if resource in served_by_dra or resource == "pods":
                enough |= ~self.room.nodes.advertising.get(resource, 0)
            self.keep(enough, partial(self._short_of, resource, self.nodes & ~enough))

    def _repels(self, taint: Taint) -> bool:
        if self.room.vacant and taint.key.startswith(PASSING_TAINTS):
            return False
        if self.demand.node and taint.effect != "NoExecute":
            return False
        return not tolerated(taint, self.demand.placement.tolerations)

    def _lasting(self, requirements: Iterable[Requirement]) -> Iterable[Requirement]:
        return [each for each in requirements if each.key != HOLD_KEY] if self.room.vacant else requirements

    def _affinity(self, affinity: NodeSelector) -> NodeSelector:
        if not self.room.vacant:
            return affinity
        any_node = Requirement("", "DoesNotExist")
        terms = (
            Term(
                tuple(any_node if each.key == HOLD_KEY else each for each in term.match_expressions), term.match_fields
            )
            for term in affinity.node_selector_terms
        )
        return NodeSelector(tuple(terms))

    def _short_of(self, resource: str, nodes: int) -> str:
        column = self.room.free.get(resource)
        most = format_resource(resource, column.most(nodes) if column else 0)
        wanted = format_resource(resource, self.demand.requests[resource])
        if resource == "pods":
            return "no room for another pod"
        if self.room.vacant:
            return f"the pod needs {wanted} {resource}, and the most that any offers is {most}"
        return f"the pod needs {wanted} {resource}, and the most that any has free is {most}"


def _tainted(taint: Taint) -> str:
    return "cordoned" if taint == CORDON else f"taint {taint} is not tolerated"


def _unlabelled(requirement: Requirement, index: NodeIndex) -> str:
    value, values = requirement.values[0], index.label_values(requirement.key)
    hint = did_you_mean(value, values) if value not in values and len(values) <= 100 else ""
    return f"nodeSelector {requirement.key}={value} does not match{hint}"
