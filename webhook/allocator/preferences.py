"""Which nodes a pod prefers by its own soft rules, scored as the scheduler scores them."""

import math
from collections.abc import Callable, Iterable, Mapping

from webhook.allocator.peer_filter import spread_counts
from webhook.allocator.requirements import PodRequirements
from webhook.cluster.state import ClusterState
from webhook.model.affinity.residents import SelectedBy
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Exhausted
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import NodeSelector, Requirement
from webhook.model.nodes.node import HOSTNAME_LABEL

_BEST = 100

_Scores = dict[int, NodeSet]
"""Nodes by their score. Each node is in one set."""


def preferred_nodes(
    requirements: PodRequirements,
    cluster: ClusterState,
    availability: Availability | None,
    among: NodeSet,
    budget: Budget,
) -> list[NodeSet]:
    """Return `among` split into sets of nodes that the pod likes equally, the best first.

    Node affinity, pod affinity and spread each score a node from 0 to 100, and weigh the same. The result is
    `[among]` for a pod without soft rules, and when the budget ends.
    """
    if not requirements.peer_rules.needs_scoring:
        return [among]
    availability = availability or cluster.availability
    if not (nodes := among & availability.nodes.everyone):
        return [among]
    total = {0: nodes}
    try:
        for score in (_node_affinity_scores, _pod_affinity_scores, _spread_scores):
            total = _added(total, score(requirements, availability, nodes, budget).items(), budget)
    except Exhausted:
        return [among]
    return [total[score] for score in sorted(total, reverse=True)]


def _node_affinity_scores(
    requirements: PodRequirements, availability: Availability, nodes: NodeSet, budget: Budget
) -> _Scores:
    scores = {0: nodes}
    for term in requirements.peer_rules.preferred_nodes:
        scores = _added(
            scores, [(term.weight, availability.nodes.selected_by(NodeSelector((term.preference,))))], budget
        )
    highest = max(*scores, 1)
    return _rescaled(scores, lambda score: _BEST * score // highest)


def _pod_affinity_scores(
    requirements: PodRequirements, availability: Availability, nodes: NodeSet, budget: Budget
) -> _Scores:
    scores = {0: nodes}
    for weighted in requirements.peer_rules.preferred_pods:
        counts = availability.residents.count(SelectedBy((weighted.term,)), weighted.term.topology_key, budget)
        scores = _added(scores, [(weighted.weight * pods, where) for pods, where in counts.by_count.items()], budget)
    lowest, highest = min(scores), max(scores)
    return _rescaled(scores, lambda score: _BEST * (score - lowest) // max(highest - lowest, 1))


def _spread_scores(
    requirements: PodRequirements, availability: Availability, nodes: NodeSet, budget: Budget
) -> _Scores:
    """Return higher scores for nodes with fewer matching pods, and none for a node that lacks a topology label."""
    constraints, index = requirements.peer_rules.preferred_spread, availability.nodes
    nodes &= index.meeting(Requirement(constraint.term.topology_key, "Exists") for constraint in constraints)
    if not (constraints and nodes):
        return {}
    crowding = {sum(constraint.max_skew - 1 for constraint in constraints): nodes}
    for constraint in constraints:
        key = constraint.term.topology_key
        domains = nodes.bit_count() if key == HOSTNAME_LABEL else _domains_among(nodes, index.by_label(key), budget)
        counts = spread_counts(constraint, constraints, requirements, availability, budget)
        # The more domains there are, the more one pod weighs.
        weighed = [(round(pods * math.log(domains + 2)), where) for pods, where in counts.by_count.items()]
        crowding = _added(crowding, weighed, budget)
    least, most = min(crowding), max(crowding)
    return _rescaled(crowding, lambda score: _BEST * (most + least - score) // most if most else _BEST)


def _domains_among(nodes: NodeSet, by_value: Mapping[str, NodeSet], budget: Budget) -> int:
    domains = sum(1 for domain in by_value.values() if domain & nodes)
    budget.spend(len(by_value) // 8)
    return domains


def _added(scores: _Scores, bonuses: Iterable[tuple[int, NodeSet]], budget: Budget) -> _Scores:
    """Return the scores with each bonus added for its nodes. No node may be in two bonuses."""
    total: _Scores = {}
    bonuses = list(bonuses)
    for score, rest in scores.items():
        budget.spend(1 + len(bonuses))
        for bonus, where in (*bonuses, (0, -1)):
            if part := rest & where:
                total[score + bonus] = total.get(score + bonus, 0) | part
                rest ^= part
    return total


def _rescaled(scores: _Scores, scale: Callable[[int], int]) -> _Scores:
    rescaled: _Scores = {}
    for score, nodes in scores.items():
        rescaled[scale(score)] = rescaled.get(scale(score), 0) | nodes
    return rescaled
