"""The nodes of a `devices.nodeSelector`, and whether a pod is on one or could land on one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, union
from webhook.model.dra.pools import Layout
from webhook.model.memo import Memo
from webhook.model.nodes.constraints import LabelRequirements, NodeConstraints, Requirement, Term, all_accept, opposite
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import Pod
from webhook.rules.vendors import GPU_DRIVERS, is_gpu_resource, vendor_of

_MACHINE_LABEL = re.compile(
    r"/(instance-type|nodegroup|nodegroup-name|gke-nodepool|gke-accelerator|agentpool|instance-gpu-name|sku-gpu-name)$"
    r"|^agentpool$|[/.]product(-name)?$"
)
"""Nodes with one value of these have one sort of hardware, whenever they are added."""
_UNTELLING_LABEL = re.compile(
    r"(^|\.)(kubernetes\.io|k8s\.io|karpenter\.sh)/"
    r"|topology|zone|region|spot|preemptible|capacity-?type|priority|lifecycle|provisioning",
    re.IGNORECASE,
)
"""An autoscaler may add any hardware under any value of these."""


class Hardware(NamedTuple):
    """What the selected nodes offer, and what only other nodes do."""

    resources: frozenset[str]
    resources_elsewhere: frozenset[str]
    layouts: frozenset[Layout]
    layouts_elsewhere: frozenset[Layout]
    is_known: bool
    """Some nodes are selected, and all of them show their GPUs."""


class NodeScope:
    """The nodes that a selector selects.

    In doubt a pod counts, since tenants write its constraints and an autoscaler may add a node to suit them.
    """

    def __init__(self, requirements: LabelRequirements, cluster: ClusterState, spares: Sequence[ClusterState]) -> None:
        """Create the scope. Each of `spares` is a cluster of one node that an autoscaler can add."""
        self.requirements, self._cluster, self._clusters = requirements, cluster, (cluster, *spares)
        self._is_about_hardware = not any(_is_untelling(requirement.key) for requirement in requirements)
        self._vendors = {
            vendor_of(requirement.key) for requirement in requirements if requirement.operator in ("In", "Exists")
        } - {""}
        self._selected: tuple[int, list[NodeSet]] = -1, []
        self._hardware: tuple[tuple[int, int], Hardware] | None = None
        self._answers: Memo[NodeConstraints, bool] = Memo(2048)

    @property
    def nodes(self) -> NodeSet:
        return self._selected_in_each()[0]

    def nodes_in(self, cluster: ClusterState) -> NodeSet:
        """Return the selected nodes of `cluster`, which is the real cluster or one of the spares."""
        return self._selected_in_each()[self._clusters.index(cluster)]

    @property
    def hardware(self) -> Hardware:
        revision = self._cluster.known_labels.revision, self._cluster.hardware_revision
        if self._hardware is None or self._hardware[0] != revision:
            self._hardware = revision, self._survey()
        return self._hardware[1]

    def includes(self, pod: Pod) -> bool:
        if pod.model and (is_inside := pod.model.is_inside(self.requirements)) is not None:
            return is_inside
        constraints = pod.spec.node_constraints
        if pod.node and (labels := self._cluster.known_labels.of(pod.node)) is not None:
            return self._accepts(labels, constraints)
        self._selected_in_each()
        if (answer := self._answers.get(constraints)) is None:
            answer = self._answers.put(constraints, self._could_meet(constraints))
        return answer

    def includes_node(self, name: str) -> bool:
        labels = self._cluster.known_labels.of(name)
        return labels is None or all_accept(self.requirements, labels)

    def is_open_for(self, pod: Pod) -> bool:
        """Return whether the pod could land both on a selected node and on another."""
        if pod.node or pod.model or not self.includes(pod):
            return False
        constraints = pod.spec.node_constraints
        terms = (
            [term.match_expressions for term in constraints.affinity.node_selector_terms]
            if constraints.affinity
            else [()]
        )
        return any(
            not (contradict(negated, constraints.node_selector) or all(contradict(negated, term) for term in terms))
            for negated in ([opposite(requirement)] for requirement in self.requirements)
        )

    def may_offer(self, resource: str) -> bool:
        """Return whether the selected nodes may offer a device plugin's resource."""
        hardware = self.hardware
        if resource in hardware.resources:
            return True
        if self._vendors and vendor_of(resource) not in ("", *self._vendors):
            return False
        return not (hardware.is_known and resource in hardware.resources_elsewhere)

    def _accepts(self, labels: Mapping[str, str], constraints: NodeConstraints) -> bool:
        """Return whether a bound pod's node is selected.

        Where the node lacks a label, it is taken to have had the value that the pod requires.
        """
        if any(requirement.key not in labels for requirement in self.requirements):
            terms = constraints.affinity.node_selector_terms if constraints.affinity else ()
            asked = (*constraints.node_selector, *(terms[0].match_expressions if len(terms) == 1 else ()))
            implied = {
                demand.key: demand.values[0] for demand in asked if demand.operator == "In" and len(demand.values) == 1
            }
            labels = implied | dict(labels)
        return all_accept(self.requirements, labels)

    def _could_meet(self, constraints: NodeConstraints) -> bool:
        if (affinity := constraints.affinity) is None:
            return self._could_meet_all(constraints.node_selector)
        return self._could_meet_all(constraints.node_selector) and any(
            map(self._could_meet_term, affinity.node_selector_terms)
        )

    def _could_meet_term(self, term: Term) -> bool:
        for field in term.match_fields:
            if field.operator == "In" and not any(map(self.includes_node, field.values)):
                return False
        return bool(term.match_expressions or term.match_fields) and self._could_meet_all(term.match_expressions)

    def _could_meet_all(self, asked: LabelRequirements) -> bool:
        if self._cluster.nodes.meeting(asked) & self.nodes:
            return True
        return not (contradict(self.requirements, asked) or any(map(self._names_other_hardware, asked)))

    def _names_other_hardware(self, asked: Requirement) -> bool:
        """Return whether the existing nodes show that every value of the requirement means unselected nodes."""
        if asked.operator != "In":
            return False
        selected = self._selected_in_each()
        if asked.key != HOSTNAME_LABEL:
            is_telling = _MACHINE_LABEL.search(asked.key) or (any(selected) and not _is_untelling(asked.key))
            if not (is_telling and self._is_about_hardware):
                return False
        by_value = [cluster.nodes.by_label(asked.key) for cluster in self._clusters]
        for value in asked.values:
            having = [nodes.get(value, 0) for nodes in by_value]
            if any(nodes & selected_nodes for nodes, selected_nodes in zip(having, selected, strict=True)):
                return False
            if not any(having) and (asked.key != HOSTNAME_LABEL or self.includes_node(value)):
                return False
        return True

    def _selected_in_each(self) -> list[NodeSet]:
        if self._selected[0] != (revision := self._cluster.known_labels.revision):
            self._selected = revision, [cluster.known_labels.meeting(self.requirements) for cluster in self._clusters]
            self._answers.clear()
        return self._selected[1]

    def _survey(self) -> Hardware:
        resources: dict[bool, set[str]] = {True: set(), False: set()}
        layouts: dict[bool, set[Layout]] = {True: set(), False: set()}
        is_known = self._is_about_hardware and any(self._selected_in_each())
        for cluster, selected in zip(self._clusters, self._selected_in_each(), strict=True):
            advertising = cluster.nodes.advertising
            equipped = union(nodes for name, nodes in advertising.items() if is_gpu_resource(name))
            for name, nodes in advertising.items():
                resources[bool(nodes & selected)].add(name)
            for availability in (cluster.availability_if_empty, cluster.absent.restored):
                for profile, nodes in availability.equipped.items():
                    node_layouts = [view.layout for view in profile.pool_views]
                    for is_selected in {bool(nodes & selected), not nodes & ~selected}:
                        layouts[is_selected].update(node_layouts)
                    equipped |= nodes if any(layout.driver in GPU_DRIVERS for layout in node_layouts) else 0
            is_known &= not selected & ~equipped
        here, elsewhere = frozenset(resources[True]), frozenset(resources[False])
        return Hardware(here, elsewhere - here, frozenset(layouts[True]), frozenset(layouts[False]), is_known)


def nodes_equipped_for(pod: Pod, cluster: ClusterState) -> NodeSet:
    """Return a cheap superset of the nodes where the pod could run, by its constraints and their resource names."""
    index = cluster.nodes
    nodes = index.allowed_by(pod.spec.node_constraints)
    with_slices = nodes_with_slices(cluster)
    for resource in () if pod.spec.has_many_resources else pod.spec.extended:
        if (listing := index.advertising.get(resource, 0)) or is_gpu_resource(resource):
            nodes &= listing | with_slices if cluster.class_for_resource(resource) or not listing else listing
    return nodes & with_slices if pod.spec.claims else nodes


def nodes_with_slices(cluster: ClusterState) -> NodeSet:
    profiles = (*cluster.availability_if_empty.equipped.items(), *cluster.absent.restored.equipped.items())
    return union(nodes for profile, nodes in profiles if profile.pool_views)


def _is_untelling(key: str) -> bool:
    return bool(_UNTELLING_LABEL.search(key)) and not _MACHINE_LABEL.search(key)


def contradict(required: Sequence[Requirement], asked: Iterable[Requirement]) -> bool:
    """Return whether no node could meet both lists. The time is linear in `asked`, which a tenant can make long."""
    by_key: dict[str, list[Requirement]] = {requirement.key: [] for requirement in required}
    for requirement in (*required, *asked):
        if requirement.key in by_key:
            by_key[requirement.key].append(requirement)
    return not all(map(_has_value_for, by_key.values()))


def _has_value_for(requirements: list[Requirement]) -> bool:
    """Return whether some value of one label, or its absence, meets all the requirements on that label."""
    operators = {requirement.operator for requirement in requirements}
    if "DoesNotExist" in operators:
        return operators <= {"DoesNotExist", "NotIn"}
    if not (lists := [set(requirement.values) for requirement in requirements if requirement.operator == "In"]):
        return True
    left = set.intersection(*lists).difference(
        *(requirement.values for requirement in requirements if requirement.operator == "NotIn")
    )
    bounds = [requirement for requirement in requirements if requirement.operator in ("Gt", "Lt")][:2]
    return any(all(bound.accepts(value) for bound in bounds) for value in left)
