"""Finds one pod its node: the best that the scheduler would accept, or the reason why there is none."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import msgspec

from webhook.allocator.fit import Fit
from webhook.allocator.node_filter import TRANSIENT_TAINTS
from webhook.model.bitsets import NodeSet
from webhook.model.nodes.constraints import Toleration
from webhook.placement.checker import POSTPONED
from webhook.placement.snapshot import Snapshot
from webhook.quota.charged import WaitReason
from webhook.workloads.workload import TOO_COSTLY, PodSet

MOST_SETS_TRIED = 40
RESERVED = WaitReason("reserved", "the nodes that could take it are held by a Reservation")
SCALE_UP = WaitReason("scale-up", "it waits for an autoscaler to add a node")


def try_pod(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool = False) -> bool:
    """Count the pod on the best of these nodes. Whether one is certain to take it."""
    found = _best_fit(pod_set, snapshot, among & snapshot.checker.open_to(pod_set), packs)
    if found.node:
        snapshot.place(pod_set, found)
    return bool(found.node)


def place_pod(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool = False) -> WaitReason | None:
    """Like `try_pod`, but return why the pod must wait, or None if it was placed."""
    checker = snapshot.checker
    open_nodes = checker.open_to(pod_set)
    found = _best_fit(pod_set, snapshot, among & open_nodes, packs)
    if found.node:
        snapshot.place(pod_set, found)
        return None
    if found is POSTPONED:
        return TOO_COSTLY
    why = "".join(f": {text}" for text in found.reasons(False)[:1])
    if found.cause == "volume":
        return WaitReason("volume", why.removeprefix(": "))
    if checker.awaits_autoscaler(pod_set):
        return SCALE_UP
    if found.verdict == "unknown" or found.cause == "invalid-selector":
        return WaitReason("unknown", f"it is not known where it could run{why}")
    if among & ~open_nodes:
        unreserved = checker.fit(pod_set, snapshot.availability, among).verdict
        if found.verdict == "never" and unreserved in ("fits", "busy"):
            return RESERVED
        why = ", outside those that a Reservation holds" if unreserved == "fits" else why
    if found.verdict == "busy" or found.cause == "invalid-pool":
        return WaitReason("room", f"no node has room for it{why}")
    return WaitReason("never", f"it cannot be scheduled{why}")


def with_likely_tolerations(pod_set: PodSet, snapshot: Snapshot) -> PodSet:
    """A template's pods may be given tolerations when they are created. If they are not, they come back to the queue.

    The ExtendedResourceToleration plugin is common. Any other taint is overlooked only if no node is without one.
    """
    checker, own = snapshot.checker, pod_set.requirements.node_constraints

    def tolerating(*tolerations: Toleration) -> PodSet:
        constraints = msgspec.structs.replace(own, tolerations=own.tolerations + tolerations)
        return replace(pod_set, requirements=replace(pod_set.requirements, node_constraints=constraints))

    tainted = snapshot.availability.nodes.tainted
    keys = {taint.key for taint in tainted if taint.key in pod_set.pod.spec.extended}
    likely = tolerating(*(Toleration(key, "Exists", effect="NoSchedule") for key in sorted(keys))) if keys else pod_set
    if not tainted:
        return likely
    # A new node's taint may be one that stays, and an autoscaler would remove the node before that is known.
    found = checker.fit(likely, checker.context.cluster.availability_if_empty, checker.open_to(likely))
    if found.verdict != "never" and found.cause != "new-node":
        return likely
    return tolerating(
        *(Toleration(taint.key, "Exists") for taint in tainted if not taint.key.startswith(TRANSIENT_TAINTS))
    )


def _best_fit(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool) -> Fit:
    """The ordered sets only guide the search. The last question, about all the nodes, has the last word."""
    checker, availability = snapshot.checker, snapshot.availability
    among &= checker.nodes_of_model(pod_set) & availability.nodes.everyone
    for nodes in _in_order(pod_set, snapshot, among, packs) if among.bit_count() > 1 else ():
        if (found := checker.fit(pod_set, availability, nodes)).node or found is POSTPONED or found.cause == "volume":
            return found
    return checker.fit(pod_set, availability, among)


def _in_order(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool) -> Iterator[NodeSet]:
    checker, packer = snapshot.checker, snapshot.packer
    if earlier := among & checker.earlier_node(pod_set):
        yield earlier
    tiers = [among]
    for preferred in (checker.preferred_by(pod_set), ~_only_node_of_service(pod_set, snapshot)):
        tiers = [part for tier in tiers for part in (tier & preferred, tier & ~preferred) if part]
    order = packer.fullest_first if packs or pod_set.is_packed else packer.emptiest_with_room
    for tier in tiers:
        liked = checker.by_own_preferences(pod_set, snapshot.availability, tier)
        yield from islice((nodes for part in liked for nodes in order(pod_set, part)), MOST_SETS_TRIED)


def _only_node_of_service(pod_set: PodSet, snapshot: Snapshot) -> NodeSet:
    """The node that has all the other replicas of the pod's Deployment or StatefulSet, if one does."""
    if not pod_set.is_replica:
        return 0
    nodes = set()
    for replica in snapshot.checker.replicas_of(pod_set):
        nodes.add(snapshot.node_of(replica.pod))
        if len(nodes - {""}) > 1:
            return 0
    return snapshot.availability.nodes.named(nodes)
