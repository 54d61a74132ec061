"""`assign`, which books quota and nodes for all of a workload's pods, or books nothing and says why."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.model.bitsets import NodeSet, union
from webhook.placement.nodes import place_pod, with_likely_tolerations
from webhook.placement.snapshot import Snapshot
from webhook.placement.topology import Topology
from webhook.quota.charged import WaitCode, WaitReason
from webhook.workloads.workload import PodSet, Workload


class Assignment(NamedTuple):
    """The result of `assign`: the workload's nodes if it `fits`, and otherwise the `reason` why it must wait."""

    reason: WaitReason | None = None
    nodes: NodeSet = 0
    """The nodes that the pods were placed on. Empty if the workload may start on quota alone."""
    placed: int = 0
    """If the workload does not fit, how many of its pods did."""
    detail: str = ""
    """If a pod found no node, the allocator's own first reason for that."""

    @property
    def fits(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.fits


def assign(workload: Workload, snapshot: Snapshot, among: NodeSet = -1, reserved_pods: int = 0) -> Assignment:
    """Book the workload in the snapshot if it fits, and otherwise leave the snapshot as it was.

    Only the nodes in `among` are used. That is a bit set, so -1 means all nodes. A Reservation pays the share for
    `reserved_pods` of the workload's pods.
    """
    if reason := snapshot.quotas.shortage(workload.pod_sets, reserved_pods):
        return Assignment(reason)
    assignment = assign_nodes(workload, snapshot, among)
    if assignment.reason and not reserved_pods and snapshot.goes_without_room(workload, assignment.reason):
        assignment = Assignment()
    if assignment.fits:
        snapshot.book(workload.pod_sets)
    return assignment


def would_assign(workload: Workload, snapshot: Snapshot, among: NodeSet = -1, reserved_pods: int = 0) -> Assignment:
    """Return what `assign` would return, without booking anything."""
    with snapshot.transaction():
        return assign(workload, snapshot, among, reserved_pods)


def reason_against(workload: Workload, snapshot: Snapshot, among: NodeSet = -1) -> WaitReason | None:
    """Return the reason that `assign` would give, or None if the workload fits.

    This is cheaper than `would_assign`, since it does not look for a lone pod's best node.
    """
    if reason := snapshot.quotas.shortage(workload.pod_sets):
        return reason
    first, checker = workload.first, snapshot.checker
    is_lone = workload.pod_count == 1 and not first.keep_together
    if is_lone and checker.fit(first, snapshot.availability, among & checker.open_to(first)).node:
        return None
    return would_assign(workload, snapshot, among).reason


def assign_nodes(workload: Workload, snapshot: Snapshot, among: NodeSet = -1) -> Assignment:
    """Place all of the workload's pods on nodes in the snapshot, or none of them. Quota is not checked or booked."""
    pods = pods_to_place(workload, snapshot)
    among &= union(map(snapshot.checker.nodes_of_model, workload.pod_sets)) & snapshot.availability.nodes.everyone
    topology = Topology(snapshot, workload, pods)
    if topology.levels and topology.place_together(among):
        return Assignment(None, snapshot.nodes_of(pods))
    # Spread out, large pods would leave gaps that the small ones cannot use.
    packs = pods[0].devices.cards != pods[-1].devices.cards
    with snapshot.transaction() as transaction:
        for placed_count, pod_set in enumerate(pods):
            reason, detail = place_pod(pod_set, snapshot, among, packs)
            if reason:
                fitting = f"only {placed_count} of its group's {len(pods)} pods fit: " if placed_count else ""
                return Assignment(WaitReason(reason.code, fitting + reason.text), placed=placed_count, detail=detail)
        if topology.required:
            code: WaitCode = "never" if snapshot.availability.as_if_empty else "room"
            reason = WaitReason(code, f"no one value of {topology.required[0]} has room for {workload.subject}")
            return Assignment(reason, placed=len(pods))
        transaction.commit()
    return Assignment(None, snapshot.nodes_of(pods))


def pods_to_place(workload: Workload, snapshot: Snapshot) -> Sequence[PodSet]:
    """Return one pod set for each pod, the largest first. Pods from a template get their likely tolerations."""
    if not workload.first.is_guess:
        return workload.pods
    likely = tuple(with_likely_tolerations(pod_set, snapshot) for pod_set in workload.pod_sets)
    return workload.pods if likely == workload.pod_sets else Workload.of(*likely).pods
