"""Tells whether the pods on their way may roam: all of them will find room, wherever the scheduler puts the others."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from operator import and_
from typing import NamedTuple

from webhook.allocator.node_filter import NodeFilter
from webhook.model.bitsets import NodeSet, union
from webhook.model.nodes.availability import Availability
from webhook.model.storage.volumes import NO_VOLUMES
from webhook.queue.recovery.underway import UNSCHEDULABLE_TIMEOUT
from webhook.queue.state import CycleState
from webhook.workloads.workload import PodSet

LONGEST_WRITE = timedelta(seconds=1)


class PodSize(NamedTuple):
    """Pods of one size could swap places."""

    requests: frozenset[tuple[str, int]]
    other_needs: Hashable


def size_of(pod_set: PodSet, state: CycleState) -> PodSize | None:
    """Return the pod's size, or None if it needs its particular node."""
    needs = pod_set.requirements
    has_own_place = pod_set.is_packed or pod_set.keep_together or pod_set.owns or pod_set.shared_claims
    if has_own_place or needs.has_peer_rules or needs.volumes is not NO_VOLUMES:
        return None
    if state.exposure.outranks(pod_set) or state.exposure.closed_to(pod_set):
        return None
    claims = tuple(claim.spec for claim in needs.claims)
    other_needs = claims, state.checker.allowed_nodes(pod_set), state.checker.repelled_by(pod_set)
    return PodSize(frozenset(needs.requests.items()), other_needs)


def can_be_nominated(pod_set: PodSet) -> bool:
    """Return whether the queue may nominate the pod: it uses the default scheduler, and has no other gate.

    The scheduler would keep the node for as long as another gate stays on the pod.
    """
    return not (pod_set.has_other_gates or pod_set.pod.spec.has_own_scheduler)


def fit_in_any_order(state: CycleState, sizes: Mapping[str, PodSize | None]) -> bool:
    """Return whether the pods on their way fit in whatever order they take their nodes. `sizes` has theirs, by key.

    They do if all are of one size, or if they differ only in requests and there is room for as many of the largest.
    """
    distinct = set(sizes.values())
    if len({size and size.other_needs for size in distinct}) != 1 or None in distinct:
        return False
    if len(distinct) == 1:
        return True
    # Room to spare can go to others before the pods are bound, which is too great a risk for a group.
    pod_sets = [pod_set for pod_set, _ in state.present.placed.values()]
    if state.relied_on or any(pod_set.placement for pod_set in pod_sets):
        return False
    return _fit_as_largest(pod_sets, state.cluster.availability, state)


def nodes_left_to_roamers(state: CycleState, sizes: Mapping[str, PodSize | None]) -> NodeSet:
    """Return the nodes on which nothing may be released until the roaming pods of different sizes are bound.

    There are none if those pods would still have room to spare beside everything that the cycle has placed.
    """
    placed = state.present.placed.items()
    roamers = [pod_set for key, (pod_set, _) in placed if sizes[key] and _is_about_to_be_bound(pod_set, state)]
    are_alike = len({sizes[pod_set.pod.key] for pod_set in roamers}) <= 1
    if are_alike or _fit_as_largest(roamers, state.present.availability, state):
        return 0
    return union(map(state.checker.allowed_nodes, roamers))


def _is_about_to_be_bound(pod_set: PodSet, state: CycleState) -> bool:
    """Return whether the pod roams and is likely to be bound soon. One that gets nowhere must not hold up others."""
    if pod_set.waits or pod_set.placement or pod_set.pod.unschedulable or state.nomination_of(pod_set):
        return False
    _, since = state.plan.observed.unbound_since[pod_set.id]
    is_in_time = abs(state.now - since) < (LONGEST_WRITE if pod_set.pod.is_queued else UNSCHEDULABLE_TIMEOUT)
    return is_in_time and can_be_nominated(pod_set) and pod_set.id not in state.history.unnominated


def _fit_as_largest(pod_sets: Sequence[PodSet], availability: Availability, state: CycleState) -> bool:
    """Return whether all these pods would fit if each asked for as much of every resource as any of them does."""
    state.pace.spend(len(pod_sets))
    requests = dict(sorted({request for pod_set in pod_sets for request in pod_set.requirements.requests.items()}))
    counted_on = Counter(state.present.node_of(pod_set.pod) for pod_set in pod_sets)
    nodes, left, times = reduce(and_, map(state.checker.allowed_nodes, pod_sets)), len(pod_sets), 0
    while nodes and left > 0:
        times += 1
        state.pace.spend(5)
        needs = replace(pod_sets[0].requirements, requests={name: times * most for name, most in requests.items()})
        with_room = NodeFilter(needs, availability, nodes)
        with_room.check_resources(served_by_dra=())
        nodes = with_room.nodes
        if needs.claims:  # A node is known to have devices only for the pods that are counted on it.
            nodes &= state.cluster.nodes.named(name for name, pods in counted_on.items() if pods >= times)
        left -= nodes.bit_count()
    return left <= 0
