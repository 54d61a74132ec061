"""Tells whether the pods on their way may roam: all of them will find room, wherever the scheduler puts the others."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from webhook.allocator.node_filter import NodeFilter
from webhook.model.bitsets import NodeSet, union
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


def fit_in_any_order(state: CycleState, sizes: Iterable[PodSize | None]) -> bool:
    """Return whether the pods on their way, which have these sizes, fit in whatever order they take their nodes.

    They do if all are of one size, or if they differ only in requests and there is room for as many of the largest.
    """
    distinct = set(sizes)
    if len({size and size.other_needs for size in distinct}) != 1 or None in distinct:
        return False
    if len(distinct) == 1:
        return True
    largest = dict(sorted(request for size in distinct if size for request in size.requests))
    return _has_room_for_all(largest, state)


def nodes_left_to_roamers(state: CycleState, sizes: Mapping[str, PodSize | None]) -> NodeSet:
    """Return the nodes on which nothing may be released until the roaming pods of different sizes are bound.

    They were let roam for the room that there was to spare, which a pod that is nominated now could use up.
    """
    roamers = [pod_set for pod_set, _ in state.present.placed.values() if _is_awaited(pod_set, state)]
    roamers = [pod_set for pod_set in roamers if sizes[pod_set.pod.key]]
    are_alike = len({sizes[pod_set.pod.key] for pod_set in roamers}) <= 1
    return 0 if are_alike else union(map(state.checker.allowed_nodes, roamers))


def _is_awaited(pod_set: PodSet, state: CycleState) -> bool:
    """Return whether the pod roams and is about to be bound. One that gets nowhere must not hold up all the others."""
    if pod_set.waits or pod_set.placement or pod_set.pod.unschedulable or state.nomination_of(pod_set):
        return False
    _, since = state.plan.observed.unbound_since[pod_set.id]
    is_in_time = state.now - since < (LONGEST_WRITE if pod_set.pod.is_queued else UNSCHEDULABLE_TIMEOUT)
    return is_in_time and can_be_nominated(pod_set) and pod_set.id not in state.history.unnominated


def _has_room_for_all(requests: Mapping[str, int], state: CycleState) -> bool:
    """Return whether all the pods on their way would fit if each had these requests."""
    placed = state.present.placed.values()
    sample, _ = next(iter(placed))
    counted_on = Counter(fit.node for _, fit in placed)
    nodes, left, times = state.checker.allowed_nodes(sample), len(placed), 0
    while nodes and left > 0:
        times += 1
        state.pace.spend(5)
        needs = replace(sample.requirements, requests={name: times * amount for name, amount in requests.items()})
        with_room = NodeFilter(needs, state.cluster.availability, nodes)
        with_room.check_resources(served_by_dra=())
        nodes = with_room.nodes
        if needs.claims:  # A node is known to have devices only for the pods that are counted on it.
            nodes &= state.cluster.nodes.named(name for name, pods in counted_on.items() if pods >= times)
        left -= nodes.bit_count()
    return left <= 0
