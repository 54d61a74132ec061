"""Lets a cycle end once nothing more can start, so that its cost does not follow the length of the queue.

The turns that are left out would mostly find reasons to wait. Leaving them out lets nobody overtake, so a wrong guess
here only delays a workload until the next cycle that gives every turn.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from webhook.queue.state import CycleState
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

LEAST_FAILED_TURNS = 50
"""A cycle goes on until this many turns have started nothing. Those who may reclaim come first, and so get theirs."""
GAP_PER_TURN, LONGEST_GAP = timedelta(milliseconds=5), timedelta(seconds=5)
"""How long cycles may end early after a complete one."""


class EarlyEnd:
    """Tells whether one cycle's fair order may end. Ask it before each turn."""

    def __init__(self, state: CycleState, is_allowed: bool) -> None:
        self._state, self._turns = state, 0
        # A pod without a turn would lose its nomination.
        self._is_allowed = is_allowed and state.now < state.history.observed.complete_due and not state.index.nominated
        self._undecided = list(state.index.lines.by_share)
        """The shares that might still start something. A cycle only uses up room and quota, so none comes back."""

    def is_reached(self, starts: int, has_turns_left: Callable[[QuotaNode], bool]) -> bool:
        self._turns += 1
        if not self._is_allowed or self._turns - starts <= LEAST_FAILED_TURNS:
            return False
        while self._undecided:
            share, lines = self._undecided[-1], self._state.index.lines
            if has_turns_left(share) and any(map(self._might_start, lines.sorted_in(share).smallest)):
                return False
            self._undecided.pop()
        return True

    def next_complete_cycle(self) -> datetime:
        """Return when a cycle must give every turn again, if this one has. The more turns it took, the later."""
        return self._state.now + min(self._turns * GAP_PER_TURN, LONGEST_GAP)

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
