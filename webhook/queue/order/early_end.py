"""Lets a cycle end once nothing more can start, so that its cost does not follow the length of the queue.

The turns that are left out would mostly find reasons to wait. Leaving them out lets nobody overtake, so a wrong guess
here only delays a workload until the next cycle that gives every turn.
"""

from collections.abc import Callable
from datetime import timedelta

from webhook.queue.plan import AHEAD
from webhook.queue.preemption.search import could_preempt
from webhook.queue.state import CycleState
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

LEAST_FAILED_TURNS = 50
"""A cycle goes on until this many turns have started nothing, so a short queue always gets every turn."""
GAP_PER_TURN, LONGEST_GAP = timedelta(milliseconds=5), timedelta(seconds=5)
"""How long cycles may end early after a complete one."""


class EarlyEnd:
    """Tells whether one cycle's fair order may end."""

    def __init__(self, state: CycleState, is_allowed: bool) -> None:
        self._state, self._before = state, state.history.observed
        # The upper bound is for a clock that has been set back.
        is_in_gap = timedelta() < self._before.complete_due - state.now <= LONGEST_GAP
        # A pod without a turn would lose its nomination.
        self._is_allowed = is_allowed and is_in_gap and not state.index.nominated
        self.turns = 0
        """How many turns the fair order has given."""
        self._undecided = list(state.index.lines.by_share)
        """The shares that might still start something. A cycle only uses up room and quota, so none comes back."""

    def is_reached(self, starts: int, has_turns_left: Callable[[QuotaNode], bool]) -> bool:
        if not self._is_allowed or self.turns - starts < LEAST_FAILED_TURNS:
            return False
        while self._undecided:
            share = self._undecided[-1]
            smallest = self._state.index.lines.sorted_in(share).smallest if has_turns_left(share) else ()
            if any(self._might_start(workload) or self._might_preempt(workload) for workload in smallest):
                return False
            self._undecided.pop()
        return True

    def report(self, may_borrow: bool) -> None:
        """Leave for the next cycle which shapes have been tried, and when a cycle must give every turn again."""
        plan, before = self._state.plan, self._before
        if plan.has_ended_early or (plan.is_complete and not may_borrow):
            # While a burst is gathered, a borrower's turn comes to nothing, so that cycle does not count as complete.
            plan.observed.complete_due = before.complete_due
        elif plan.is_complete:
            plan.observed.complete_due = self._state.now + min(self.turns * GAP_PER_TURN, LONGEST_GAP)
        tried = (shape for shape, reason in plan.reasons.items() if reason is not AHEAD)
        earlier = before.tried_shapes if plan.has_ended_early else set()
        plan.observed.tried_shapes = earlier.union(tried, plan.passed_over)

    def _might_preempt(self, workload: Workload) -> bool:
        """Return whether the workload may preempt, and none of its shape has tried lately."""
        state, plan = self._state, self._state.plan
        has_tried = workload.shape in self._before.tried_shapes or plan.has_had_turn(workload)
        return not has_tried and could_preempt(workload, state.index, state.may_stop)

    def _might_start(self, workload: Workload) -> bool:
        """Return whether the workload has quota, and either needs no room or finds enough free devices for one pod."""
        state = self._state
        state.pace.spend(10)
        if workload.share.is_held or (nodes := state.set_aside.nodes_left_for(workload)) is None:
            return False
        if not workload.share.name or workload.share.spec.when_no_room == "Release":
            return True
        nodes &= state.checker.allowed_nodes(workload.first)
        return bool(state.present.packer.with_devices_for(workload.first, nodes))
