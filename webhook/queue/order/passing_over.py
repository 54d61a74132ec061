"""Lets a cycle pass over a workload once an earlier one of its share, which asks for no more, has had to wait.

So a share takes few turns, however long and varied its lines are.
"""

from collections.abc import Hashable
from datetime import datetime
from typing import NamedTuple

from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.workloads.demand import Demand
from webhook.workloads.workload import Workload

_NO_ROOM = WaitReason("room", "no node has room for it")
_NO_QUOTA = WaitReason("quota", "a workload ahead of it asks for no more, and lacks quota")
_SHORT_OF_QUOTA = ("quota", "protected", "namespace-total", "cluster-total")


class _Blocked(NamedTuple):
    demand: Demand
    reason: WaitReason
    """The reason to give the workloads behind this one, so it leaves out this one's figures."""
    gone_by: datetime | None
    """When it would have left, if it lacks only what is set aside. A workload that leaves sooner may still backfill."""


class BlockedWorkloads:
    """The workloads that have had to wait in one cycle, and those that were passed over behind them."""

    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._by_family: dict[Hashable, list[_Blocked]] = {}
        self.passed_over: list[Workload] = []

    def note(self, workload: Workload, reason: WaitReason) -> None:
        """Remember a workload that could not start on its turn, if a larger one could not have started either."""
        if (demand := workload.demand) is None or workload.id in self._state.history.standings:
            return
        if reason.code in _SHORT_OF_QUOTA:
            blocked = _Blocked(demand, _NO_QUOTA._replace(code=reason.code), None)
        elif reason.code == "kept":
            blocked = _Blocked(demand, reason, workload.gone_by(self._state.now))
        elif reason.code == "room" and workload.share.spec.when_no_room != "Release":
            blocked = _Blocked(demand, _NO_ROOM, None)
        else:
            return
        self._by_family.setdefault(demand.family, []).append(blocked)

    def pass_over(self, workload: Workload) -> bool:
        """Pass the workload over if it asks for no less than a blocked one, and return whether it was passed over.

        It then gets the reason of the workload that it waits behind.
        """
        if (demand := workload.demand) is None:
            return False
        for earlier, reason, gone_by in self._by_family.get(demand.family, ()):
            if demand.is_at_least(earlier) and (gone_by is None or workload.gone_by(self._state.now) >= gone_by):
                self._state.plan.passed_over[workload.shape] = reason
                self.passed_over.append(workload)
                return True
        return False
