"""Depth-first search for devices. It finds what the scheduler's own search finds first, but prunes."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from webhook.allocator.board import Board, Position
from webhook.allocator.problem import Option, Problem
from webhook.allocator.pruning import Need, Pruner
from webhook.model.bitsets import lowest, members
from webhook.model.budget import Budget
from webhook.model.claims import MOST_DEVICES_PER_CLAIM
from webhook.model.room import State

STEPS_PER_SEARCH = 150_000


class Pick(NamedTuple):
    step: int
    option: int
    device: int


class Abort(Exception):
    """The scheduler would give up on the pod altogether, not only on this node."""

    def __init__(self, cause: Literal["selector", "constraint", "size"], pick: Pick) -> None:
        self.cause = cause
        self.pick = pick


class Undecided(Exception):
    """The search ran out of steps."""


Outcome = tuple[Pick, ...] | Abort | Undecided | None


class Solver:
    """Solves one problem from any state of its hardware."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.board = Board(problem)
        self.pruner = Pruner(self.board)
        options = [option for step in problem.steps for option in step.options]
        # Pruning could skip the very device at which the scheduler aborts.
        self.literal = any(option.aborting or (option.count is None and option.ties) for option in options)
        self.needs = [[(option, self._least(option)) for option in step.options] for step in problem.steps]
        self.may_abort = self.literal or self._oversized() is not None
        self.hopeless = not self.may_abort and self.pruner.too_few(self.needs, self.board.start(State()))

    def solve(self, state: State, budget: Budget) -> Outcome:
        """Raises Exhausted if `budget` ends before the search's own limit does."""
        try:
            self._check_before_search()
            return _Search(self, state, budget).run()
        except Abort as abort:
            return abort.with_traceback(None)
        except (Undecided, RecursionError):
            return Undecided()

    def _least(self, option: Option) -> int:
        return option.count or max((option.suitable & ~self.board.shareable).bit_count(), 1)

    def _check_before_search(self) -> None:
        if not self.may_abort:
            return
        for index, step in enumerate(self.problem.steps):
            for choice, option in enumerate(step.options):
                if option.count is None and option.aborting:
                    raise Abort("selector", Pick(index, choice, lowest(option.aborting)))
        if (index_at_limit := self._oversized()) is not None:
            raise Abort("size", Pick(index_at_limit, 0, 0))

    def _oversized(self) -> int | None:
        sizes: dict[int, int] = {}
        for index, step in enumerate(self.problem.steps):
            least = min(option.count or option.suitable.bit_count() for option in step.options)
            sizes[step.claim] = sizes.get(step.claim, 0) + least
            if sizes[step.claim] > MOST_DEVICES_PER_CLAIM:
                return index
        return None


class _Search:
    def __init__(self, solver: Solver, state: State, budget: Budget) -> None:
        self.solver, self.board, self.pruner, self.steps = solver, solver.board, solver.pruner, solver.problem.steps
        self.start = self.board.start(state)
        self.budget = budget
        self.stop_at = budget.left - STEPS_PER_SEARCH
        self.dead_ends: set[Hashable] = set()

    def run(self) -> tuple[Pick, ...] | None:
        self._spend(10 + len(self.board.partitioned))
        return self._serve(0, self.start)

    def _serve(self, index: int, at: Position) -> tuple[Pick, ...] | None:
        if index == len(self.steps):
            return ()
        step = self.steps[index]
        if index and step.claim != self.steps[index - 1].claim:
            at = at._replace(in_claim=0, claim_size=0)
        for choice, option in enumerate(step.options):
            if option.count is None:
                picks = self._take_all(index, choice, at)
            elif at.claim_size + option.count <= MOST_DEVICES_PER_CLAIM:
                picks = self._take(index, choice, option.count, 0, at)
            else:
                continue
            if picks is not None:
                return picks
        return None

    def _take(self, index: int, choice: int, count: int, first: int, at: Position) -> tuple[Pick, ...] | None:
        """Take `count` more devices from `first` on: combinations, never permutations."""
        if not count:
            return self._serve(index + 1, at)
        option = self.steps[index].options[choice]
        ahead = [[(option, count)], *self.solver.needs[index + 1 :]]
        self._spend(8 + 4 * len(ahead))
        if self._pruned(ahead, at) or (self.dead_ends and self._key(index, choice, count, at) in self.dead_ends):
            return None
        aborting = option.aborting & ~self.board.unavailable(option, at)
        for device in members((self.board.candidates(option, at) | aborting) >> first << first):
            if aborting >> device & 1:
                raise Abort("selector", Pick(index, choice, device))
            again = self.board.shareable >> device & 1
            picks = self._take(index, choice, count - 1, device + 1 - again, self.board.take(option, at, device))
            if picks is not None:
                return (Pick(index, choice, device), *picks)
        # `first` need not be in the key: a solution with an earlier device would have been found by now.
        self.dead_ends.add(self._key(index, choice, count, at))
        return None

    def _take_all(self, index: int, choice: int, at: Position) -> tuple[Pick, ...] | None:
        option, board = self.steps[index].options[choice], self.board
        devices = [
            device
            for device in members(option.suitable)
            if not board.shareable >> device & 1 or board.more_shares(option, self.start, device)
        ]
        if not devices or at.claim_size + len(devices) > MOST_DEVICES_PER_CLAIM:
            return None
        for device in devices:
            self._spend(10)
            if not board.free(option, at) >> device & 1:
                return None
            if not board.candidates(option, at) >> device & 1:
                raise Abort("constraint", Pick(index, choice, device))
            at = board.take(option, at, device)
        picks = self._serve(index + 1, at)
        return None if picks is None else (*(Pick(index, choice, device) for device in devices), *picks)

    def _pruned(self, ahead: list[list[Need]], at: Position) -> bool:
        if self.solver.literal:
            return False
        if self.pruner.has_admin:
            # A later claim may take again, with admin access, what this one took.
            at = at._replace(in_claim=0)
        if self.pruner.too_few(ahead, at):
            return True
        if self.dead_ends:
            self._spend(6 * len(ahead) * len(self.board.cards))
            return self.pruner.too_little(ahead, at)
        return False

    def _key(self, index: int, choice: int, count: int, at: Position) -> Hashable:
        self._spend(4 * len(self.board.cards))
        return index, choice, count, self.pruner.shape(at)

    def _spend(self, steps: int) -> None:
        self.budget.spend(steps)
        if self.budget.left < self.stop_at:
            raise Undecided
