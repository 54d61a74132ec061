"""Finds the best node that the scheduler would accept for one pod, or the reason why there is none."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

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


class PodPlacement(NamedTuple):
    """The result of `place_pod`."""

    reason: WaitReason | None
    """Why the pod must wait, or None if it was placed."""
    detail: str = ""
    """The allocator's own first reason, if it gave one."""

    def __bool__(self) -> bool:
        return self.reason is None


_PLACED = PodPlacement(None)


def try_pod(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool = False) -> bool:
    """Count the pod on the best of these nodes, if one is certain to take it. Return whether it was placed."""
    fit = _best_fit(pod_set, snapshot, among & snapshot.checker.open_to(pod_set), packs)
    if fit.node:
        snapshot.place(pod_set, fit)
    return bool(fit.node)


def place_pod(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool = False) -> PodPlacement:
    """Count the pod on the best of these nodes, as `try_pod` does. If none takes it, the result says why."""
    open_nodes = snapshot.checker.open_to(pod_set)
    fit = _best_fit(pod_set, snapshot, among & open_nodes, packs)
    if fit.node:
        snapshot.place(pod_set, fit)
        return _PLACED
    detail = next(iter(fit.reasons(False)), "")
    return PodPlacement(_reason_for_no_fit(pod_set, fit, detail, snapshot, among, open_nodes), detail)


def _reason_for_no_fit(
    pod_set: PodSet, fit: Fit, detail: str, snapshot: Snapshot, among: NodeSet, open_nodes: NodeSet
) -> WaitReason:
    """Return why the pod must wait, given the `fit` that found it no node among the `open_nodes`."""
    checker = snapshot.checker
    if fit is POSTPONED:
        return TOO_COSTLY
    why = f": {detail}" if detail else ""
    if fit.cause == "volume":
        return WaitReason("volume", detail)
    if checker.awaits_autoscaler(pod_set):
        return SCALE_UP
    if fit.verdict == "unknown" or fit.cause == "invalid-selector":
        return WaitReason("unknown", f"it is not known where it could run{why}")
    if among & ~open_nodes:
        unreserved = checker.fit(pod_set, snapshot.availability, among).verdict
        if fit.verdict == "never" and unreserved in ("fits", "busy"):
            return RESERVED
        why = ", outside those that a Reservation holds" if unreserved == "fits" else why
    if fit.verdict == "busy" or fit.cause == "invalid-pool":
        return WaitReason("room", f"no node has room for it{why}")
    return WaitReason("never", f"it cannot be scheduled{why}")


def with_likely_tolerations(pod_set: PodSet, snapshot: Snapshot) -> PodSet:
    """Return a template's pod set with the tolerations that its pods will probably be given when they are created.

    The ExtendedResourceToleration plugin is common, so its tolerations are always assumed. Other taints are overlooked
    only if the pod fits no node otherwise. If the guess is wrong, the pods come back to the queue.
    """
    checker, written = snapshot.checker, pod_set.requirements.node_constraints

    def tolerating(*tolerations: Toleration) -> PodSet:
        constraints = msgspec.structs.replace(written, tolerations=written.tolerations + tolerations)
        return replace(pod_set, requirements=replace(pod_set.requirements, node_constraints=constraints))

    tainted = snapshot.availability.nodes.tainted
    keys = {taint.key for taint in tainted if taint.key in pod_set.pod.spec.extended}
    likely = tolerating(*(Toleration(key, "Exists", effect="NoSchedule") for key in sorted(keys))) if keys else pod_set
    if not tainted:
        return likely
    # A new node's taint may be one that stays, and an autoscaler would remove the node before that is known.
    fit = checker.fit(likely, checker.context.cluster.availability_if_empty, checker.open_to(likely))
    if fit.verdict != "never" and fit.cause != "new-node":
        return likely
    return tolerating(
        *(Toleration(taint.key, "Exists") for taint in tainted if not taint.key.startswith(TRANSIENT_TAINTS))
    )


def _best_fit(pod_set: PodSet, snapshot: Snapshot, among: NodeSet, packs: bool) -> Fit:
    """Return the pod's fit on the best of these nodes.

    The ordered sets only guide the search. If none takes the pod, a last question about all the nodes decides.
    """
    checker, availability = snapshot.checker, snapshot.availability
    among &= checker.nodes_of_model(pod_set) & availability.nodes.everyone
    for nodes in _in_order(pod_set, snapshot, among, packs) if among.bit_count() > 1 else ():
        if (fit := checker.fit(pod_set, availability, nodes)).node or fit is POSTPONED or fit.cause == "volume":
            return fit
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
    """Return the node that has all the other replicas of the pod's Deployment or StatefulSet, if one node does."""
    if not pod_set.is_replica:
        return 0
    nodes = set()
    for replica in snapshot.checker.replicas_of(pod_set):
        nodes.add(snapshot.node_of(replica.pod))
        if len(nodes - {""}) > 1:
            return 0
    return snapshot.availability.nodes.named(nodes)
