"""Keeps withdrawn pods from costing other shares anything.

A withdrawn pod has no gate, so the scheduler would still preempt and allocate devices for it. Its devices are freed
again. A preemption cannot be undone, so a withdrawn pod for which the scheduler might preempt is marked as failed. That
pod has never run.
"""

import math

from webhook.queue.plan import Withdrawal
from webhook.queue.recovery.underway import UNSCHEDULABLE_TIMEOUT
from webhook.queue.state import CycleState
from webhook.workloads.workload import PodSet

_GOING_AHEAD = ("turn", "reclaim")
_THIRD_BACKOFF_SECONDS = 4 * UNSCHEDULABLE_TIMEOUT.total_seconds()


def protect_others_from_withdrawn(state: CycleState) -> None:
    """Keep lower priorities off the nodes that could take a withdrawn pod which outranks another share.

    Mark that pod as failed after its third release, or once it has been withdrawn for `groupTimeout`.
    """
    for pod_set in (pod_set for pod_set in _withdrawn(state) if _outranks_anyone(pod_set, state)):
        state.exposure.note_without_room(pod_set)
        if state.may_stop and _has_had_its_chances(pod_set, state):
            why = "it was released and could not be bound, and the scheduler would preempt other shares' pods for it"
            state.plan.failures.append(Withdrawal(pod_set, why))
            state.stopping[pod_set.id] = pod_set.pod


def free_devices_of_withdrawn(state: CycleState) -> None:
    """Free the devices that the scheduler has allocated for a withdrawn pod out of turn. Call this after the turns."""
    for pod_set in _withdrawn(state):
        workload = state.index.lines.of_pod.get(pod_set.pod.key)
        if workload and state.plan.reason_for(workload).code not in _GOING_AHEAD:
            keys = filter(state.index.unused_claims.is_unused, (claim.key for claim in pod_set.requirements.claims))
            state.plan.deallocations += (state.cluster.claims[key] for key in keys)


def _withdrawn(state: CycleState) -> list[PodSet]:
    members = map(state.index.members.get, list(state.index.withdrawn))
    return [pod_set for pod_set in members if pod_set and pod_set.waits]


def _outranks_anyone(pod_set: PodSet, state: CycleState) -> bool:
    """Return whether the pod's priority is above that of another share's pod, whether that runs or waits."""
    if not pod_set.share.name or state.exposure.outranks(pod_set):
        return bool(pod_set.share.name)
    other_shares_lines = (
        lines for share, lines in state.index.lines.by_share.items() if share.name and share is not pod_set.share
    )
    priorities = [line[0].first.pod.spec.priority for lines in other_shares_lines for line in lines.values()]
    state.pace.spend(len(priorities))
    return pod_set.preemption_priority > min(priorities, default=math.inf)


def _has_had_its_chances(pod_set: PodSet, state: CycleState) -> bool:
    backoff, since = state.history.backoffs.get(pod_set.source_id), pod_set.pod.withdrawn or state.now
    is_third_time = backoff is not None and backoff.seconds >= _THIRD_BACKOFF_SECONDS
    return is_third_time or state.now - since >= pod_set.group_timeout
