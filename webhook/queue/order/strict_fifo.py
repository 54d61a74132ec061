"""Implements `queueingStrategy: StrictFIFO`, under which nothing in a share overtakes a workload that must wait."""

from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

BEHIND = WaitReason("behind", "a workload ahead of it must wait, and its share is StrictFIFO")
_OUT_OF_LINE = ("turn", "volume", "backoff")


class StrictOrder:
    """Tracks which StrictFIFO shares are blocked in one cycle. Ask it about each workload as its turn comes."""

    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._latest: dict[QuotaNode, Workload] = {}
        self._blocked: set[QuotaNode] = set()

    def reason_for(self, workload: Workload) -> WaitReason | None:
        """Return why the workload must wait behind an earlier one of its share, or None if it may have its turn."""
        share = workload.share
        if not share.is_strict:
            return None
        ahead = self._latest.get(share, workload)
        if ahead.id != workload.id and (share in self._blocked or self._blocks_others(ahead)):
            self._blocked.add(share)
            # These gated pods may use a ResourceQuota that the workload ahead lacks. Only their end or suspension frees
            # it.
            is_in_the_way = workload.stage == "gated" and workload.namespace == ahead.namespace
            return None if is_in_the_way and self._lacks_resource_quota(ahead, workload) else BEHIND
        self._latest[share] = workload
        return None

    def _lacks_resource_quota(self, ahead: Workload, gated: Workload) -> bool:
        state = self._state
        return state.plan.reason_for(ahead).code == "resource-quota" and not state.is_being_stopped(gated)

    def _blocks_others(self, workload: Workload) -> bool:
        """Return whether the workloads behind this one must wait for it.

        A workload that could not start even if all others ended must not block its whole team.
        """
        return self._state.plan.reason_for(workload).code not in _OUT_OF_LINE and self._state.could_ever_start(workload)
