"""Keeps withdrawn pods from costing other shares anything.

A withdrawn pod has no gate, so the scheduler would still preempt and allocate devices for it. Such a pod has never run,
and is marked as failed where nothing else will do.
"""

import math

from webhook.queue.plan import Withdrawal
from webhook.queue.recovery.underway import UNSCHEDULABLE_TIMEOUT
from webhook.queue.state import CycleState
from webhook.workloads.workload import PodSet

_PASSING = ("turn", "reclaim", "ahead", "stopping", "backoff")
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


def fail_withdrawn_with_devices(state: CycleState) -> None:
    """Mark as failed each withdrawn pod that the scheduler has allocated devices to while it is not its turn.

    Those devices are freed only when the pod ends. Call this after the turns.
    """
    for pod_set in _withdrawn(state) if state.may_stop else ():
        pod, workload = pod_set.pod, state.index.lines.of_pod.get(pod_set.pod.key)
        claims = (state.cluster.claims.get(claim.key) for claim in pod_set.requirements.claims)
        if workload and any(claim and claim.allocation and claim.owner_uid == pod.uid for claim in claims):
            code = state.plan.reason_for(workload).code
            if code not in _PASSING or (code == "backoff" and _has_had_its_chances(pod_set, state)):
                why = "it was released and could not be bound in time, and now holds devices while it is not its turn"
                state.plan.failures.append(Withdrawal(pod_set, why))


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
