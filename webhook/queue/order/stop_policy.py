"""Implements `stopPolicy`: under `Hold` a share starts nothing, and under `HoldAndDrain` its pods are stopped too."""

from webhook.queue.preemption.victims import Victim, victim_of, whole_object
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

MOST_STOPS_PER_CYCLE = 256


def stop_policy_reason(workload: Workload, is_underway: bool = False) -> WaitReason | None:
    """Return why the share's `stopPolicy` keeps the workload waiting, or None if it does not.

    Under `Hold`, what `is_underway` goes on: a running group gets its replacements, and a resumed Job its pods.
    """
    share = workload.share
    if not share.is_held or (is_underway and not share.is_drained):
        return None
    return WaitReason("held", f'share "{share.name}" has stopPolicy {share.spec.stop_policy}')


def drain_shares(state: CycleState) -> None:
    """Stop all but the protected pods of each drained share. A Job is suspended whole, even a sweep."""
    for share in (share for share in state.index.draining if state.may_stop):
        for member in list(state.index.running[share].values()):
            state.pace.spend(5)
            if len(state.plan.requeues) >= MOST_STOPS_PER_CYCLE:
                return
            if member.is_protected or member.pod.deleting or member.id in state.spared:
                continue
            victim = victim_of(member.pod, state.index, state.spared)
            owner = state.cluster.workloads.owner_of(member.pod)
            if owner and state.may_suspend(owner):
                whole = whole_object(owner, state.index, state.stopping)
                if not any(peer.is_protected or peer.id in state.spared for peer in whole.members.values()):
                    victim = whole
            state.requeue(victim, "Drained", _message(share, victim), member.source_id)


def _message(share: QuotaNode, victim: Victim) -> str:
    outcome = "evicted, and nothing will create it again" if victim.is_lost else "stopped and requeued"
    return f'{outcome}, since share "{share.name}" has stopPolicy HoldAndDrain'
