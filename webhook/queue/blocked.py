"""A workload needs no turn once an earlier one of its share, which asks for no more, has had to wait.

So a cycle's cost follows the number of shares, however long and varied their lines are.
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
    """For those behind it, and so without its own figures."""
    gone_by: datetime | None
    """If it lacks only what is set aside: one that would leave sooner than this may still backfill."""


class BlockedWorkloads:
    """For one cycle."""

    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._by_family: dict[Hashable, list[_Blocked]] = {}
        self.passed_over: list[Workload] = []

    def note(self, workload: Workload, reason: WaitReason) -> None:
        """Remember a workload that has had its turn in vain, if a larger one would have fared no better."""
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
        """Return whether it needs no turn. It then has the reason of the workload that it waits behind."""
        if (demand := workload.demand) is None:
            return False
        for earlier, reason, gone_by in self._by_family.get(demand.family, ()):
            if demand.is_at_least(earlier) and (gone_by is None or workload.gone_by(self._state.now) >= gone_by):
                self._state.plan.passed_over[workload.shape] = reason
                self.passed_over.append(workload)
                return True
        return False
