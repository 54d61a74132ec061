"""The exceptions to the rule that pods are released only onto free room.

They are for workloads that could never get their room by waiting in the queue.
"""

from webhook.model.bitsets import NodeSet
from webhook.placement.pins import hostnames
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.workloads.workload import PodSet, Workload

_NO_NODE = ("room", "never", "reserved")


def goes_without_room(state: CycleState, workload: Workload, reason: WaitReason) -> bool:
    """Return whether the workload may be released on quota alone, although it has no room for this reason."""
    if not belongs_at_scheduler(state, workload, reason):
        return False
    checker, exposure = state.checker, state.exposure
    for pod_set in workload.pod_sets:
        # Left to choose, the scheduler would give the pod room that is meant for others.
        taken = state.set_aside.nodes | state.relied_on | exposure.closed_to(pod_set)
        taken |= 0 if pod_set.has_other_gates else exposure.own_lower_nodes(pod_set)
        if reason.code != "unknown" and checker.could_use(pod_set, taken | exposure.exposed_to(pod_set)):
            return False
        if reason.code == "unknown" and exposure.exposed_to(pod_set) and not safe_hosts(state, pod_set):
            return False
    return True


def belongs_at_scheduler(state: CycleState, workload: Workload, reason: WaitReason) -> bool:
    """Return whether the workload should wait for its room at the scheduler, and not in the queue."""
    first, checker = workload.first, state.checker
    if is_only_passing_through(workload):
        waits_for_hold = bool(first.roles) and checker.waits_for_hold(first)
        return not (waits_for_hold or checker.is_wrong_model(first) or _would_use_total_in_vain(state, first, reason))
    if workload.needs_domain:
        return False
    if reason.code in ("unknown", "scale-up"):
        return True
    # Another gate's controller may be about to add a node, or a toleration.
    return reason.code in _NO_NODE and (workload.share.spec.when_no_room == "Release" or workload.has_other_gates)


def is_only_passing_through(workload: Workload) -> bool:
    """Return whether the workload waits only for a total or a hold, and never for room.

    That is so if it has no share, and no Placement places it as a group.
    """
    joins_a_domain = workload.needs_domain and bool(workload.peers or workload.group_size)
    is_placed_whole = workload.first.placement is not None and (workload.pod_count > 1 or joins_a_domain)
    return not (workload.share.name or is_placed_whole)


def safe_hosts(state: CycleState, pod_set: PodSet, first: NodeSet = 0) -> tuple[str, ...]:
    """Return the hostnames of `first`, then of nodes where the scheduler could preempt no other share's pod for it."""
    nodes = state.cluster.nodes
    usable = state.checker.large_enough_for(pod_set) or state.checker.allowed_nodes(pod_set)
    safe = usable & ~state.exposure.exposed_to(pod_set) & ~first
    return (*hostnames(first, first, nodes), *hostnames(safe, safe, nodes))


def _would_use_total_in_vain(state: CycleState, pod_set: PodSet, reason: WaitReason) -> bool:
    """Return whether a total would count the pod from its release, although no other pod's end would let it run."""
    if not pod_set.limit_charges or pod_set.has_other_gates or reason.code in ("unknown", "scale-up"):
        return False
    return reason.code == "volume" or not state.checker.fit(pod_set, state.cluster.availability_if_empty).node
