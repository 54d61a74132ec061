"""Topology domains: the sets of nodes, such as racks, of which a hold with a required level must keep to one."""

from webhook.model.bitsets import NodeSet, lowest
from webhook.model.budget import Budget
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import Node, NodeIndex
from webhook.rules.reservation.keep_together import KeepTogether

TopologyDomain = tuple[tuple[str, str | None], ...]
"""The labels that its nodes share, sorted by key. None stands for a label that they lack and need not have."""

WHOLE_CLUSTER: TopologyDomain = ()
"""The only domain where no level is required."""


def domain_of(node: Node, levels: KeepTogether) -> TopologyDomain | None:
    """Return the node's domain, or None if it lacks a required label."""
    if any(key not in node.labels for key in levels.required):
        return None
    return tuple((key, node.labels.get(key)) for key in levels.domain_keys)


def nodes_in_domain(domain: TopologyDomain, index: NodeIndex) -> NodeSet:
    return index.meeting(
        Requirement(key, "DoesNotExist") if value is None else Requirement(key, "In", (value,)) for key, value in domain
    )


def split_by_domain(
    nodes: NodeSet, levels: KeepTogether, index: NodeIndex, pace: Budget
) -> dict[TopologyDomain, NodeSet]:
    """Group nodes by their domain, reading one node of each. Nodes that lack a required label are left out."""
    domains: dict[TopologyDomain, NodeSet] = {}
    nodes &= index.meeting(Requirement(key, "Exists") for key in levels.required)
    while nodes:
        first = 1 << lowest(nodes)
        # In a pause, the node may have gone or lost its label.
        if (node := next(index.nodes_in(first), None)) and (domain := domain_of(node, levels)) is not None:
            domains[domain] = domains.get(domain, 0) | (nodes & nodes_in_domain(domain, index))
            nodes &= ~domains[domain]
        nodes &= ~first
        pace.spend(10)
    return domains


def describe_domain(domain: TopologyDomain) -> str:
    """Return the domain as a selector for `kubectl get nodes -l`."""
    return ",".join(f"!{key}" if value is None else f"{key}={value}" for key, value in domain)
