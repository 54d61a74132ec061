"""The scheduler's filters that come before devices, applied to all nodes at once."""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from functools import partial

from webhook.allocator.requirements import PodRequirements
from webhook.model.bitsets import NodeSet
from webhook.model.errors import did_you_mean
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import NodeSelector, Requirement, Taint, Term, tolerated_by
from webhook.model.nodes.node import CORDON, HOLD_KEY, NodeIndex
from webhook.model.nodes.replaced_resources import offered_instead
from webhook.model.resources import format_resource, is_extended

TRANSIENT_TAINTS = (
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


class NodeFilter:
    """The nodes that are still in the running, and why the others are not."""

    def __init__(
        self, requirements: PodRequirements, availability: Availability, among: NodeSet, as_1_34: bool = False
    ) -> None:
        self.requirements, self.availability, self.as_1_34 = requirements, availability, as_1_34
        self.nodes = among
        self.rejected: list[tuple[Distance, NodeSet, Callable[[], str]]] = []

    def keep(self, nodes: NodeSet, why_not: Callable[[], str], distance: Distance = Distance.FILTERED) -> None:
        if lost := self.nodes & ~nodes:
            self.rejected.append((distance, lost, why_not))
            self.nodes ^= lost

    def check_placement(self) -> None:
        requirements, index = self.requirements, self.availability.nodes
        node_constraints = requirements.node_constraints
        if requirements.node:
            named = index.named((requirements.node,))
            self.keep(named, lambda: f'not the pod\'s nodeName "{requirements.node}"', Distance.UNWANTED)
        for requirement in self._lasting(node_constraints.node_selector):
            self.keep(index.meeting((requirement,)), partial(_unlabelled, requirement, index), Distance.UNWANTED)
        if node_constraints.affinity:
            inside = index.selected_by(self._affinity(node_constraints.affinity))
            self.keep(inside, lambda: "outside the required affinity", Distance.UNWANTED)

    def check_plugins(self, served_by_dra: Collection[str]) -> None:
        for resource in self.requirements.requests:
            if is_extended(resource) and resource not in served_by_dra:
                column = self.availability.free.get(resource)
                equipped = column.at_least(1, self.nodes) if column else 0
                equipped |= self.availability.nodes.advertising.get(resource, 0)
                self.keep(
                    equipped,
                    partial(_lacking, resource, self.availability.nodes, self.nodes & ~equipped),
                    Distance.UNEQUIPPED,
                )

    def check_taints(self) -> None:
        is_tolerated = tolerated_by(self.requirements.node_constraints.tolerations)
        for taint, nodes in self.availability.nodes.tainted.items():
            if nodes & self.nodes and self._applies(taint) and not is_tolerated(taint):
                self.keep(~nodes, partial(_tainted, taint))

    def check_resources(self, served_by_dra: Collection[str]) -> None:
        for resource, amount in self.requirements.requests.items():
            column = self.availability.free.get(resource)
            enough = column.at_least(amount, self.nodes) if column else 0
            if resource in served_by_dra:
                enough |= ~self.nodes_with_plugin(resource)
            elif resource == "pods":  # Hand-written nodes omit it.
                enough |= ~self.availability.nodes.advertising.get(resource, 0)
            self.keep(enough, partial(_short_of, resource, amount, self.availability, self.nodes & ~enough))

    def nodes_with_plugin(self, resource: str) -> NodeSet:
        """Return the nodes on which DRA does not serve the resource. Kubernetes 1.34 takes a 0 for a plugin too."""
        if self.as_1_34:
            return self.availability.nodes.advertising.get(resource, 0)
        column = self.availability.free.get(resource)
        once_healthy = column.at_least(self.requirements.requests[resource], self.nodes) if column else 0
        return self.availability.nodes.offering(resource) | once_healthy

    def _applies(self, taint: Taint) -> bool:
        if self.availability.as_if_empty and taint.key.startswith(TRANSIENT_TAINTS):
            return False
        return not self.requirements.node or taint.effect == "NoExecute"

    def _lasting(self, requirements: Iterable[Requirement]) -> Iterable[Requirement]:
        if not self.availability.as_if_empty:
            return requirements
        return [requirement for requirement in requirements if requirement.key != HOLD_KEY]

    def _affinity(self, affinity: NodeSelector) -> NodeSelector:
        if not self.availability.as_if_empty:
            return affinity
        any_node = Requirement("", "DoesNotExist")
        terms = (
            Term(
                tuple(any_node if expression.key == HOLD_KEY else expression for expression in term.match_expressions),
                term.match_fields,
            )
            for term in affinity.node_selector_terms
        )
        return NodeSelector(tuple(terms))


def _short_of(resource: str, amount: int, availability: Availability, nodes: NodeSet) -> str:
    if resource == "pods":
        return "no room for another pod"
    column, index = availability.free.get(resource), availability.nodes
    needed, most = format_resource(resource, amount), format_resource(resource, column.most(nodes) if column else 0)
    has = "offers" if availability.as_if_empty else "has free"
    instead = offered_instead(resource, index, nodes & ~index.offering(resource))
    return f"the pod needs {needed} {resource}, and the most that any {has} is {most}{instead}"


def _lacking(resource: str, index: NodeIndex, nodes: NodeSet) -> str:
    return f"no {resource}{offered_instead(resource, index, nodes)}"


def _tainted(taint: Taint) -> str:
    return "cordoned" if taint == CORDON else f"taint {taint} is not tolerated"


def _unlabelled(requirement: Requirement, index: NodeIndex) -> str:
    value, values = requirement.values[0], index.label_values(requirement.key)
    hint = did_you_mean(value, values) if value not in values and len(values) <= 100 else ""
    return f"nodeSelector {requirement.key}={value} does not match{hint}"
