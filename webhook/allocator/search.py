"""Depth-first search for devices on one node.

Requests, subrequests and devices are visited in the scheduler's order, so the first solution is the one that it
finds. Most pods get by with the first free devices. Only when that fails does the search pay for the strong
pruning, which cuts off no solution and so changes the cost alone.
"""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from webhook.allocator.problem import CompiledSubRequest, Problem
from webhook.allocator.pruning import Need, Pruner
from webhook.allocator.search_state import DeviceSpace, SearchState
from webhook.model.bitsets import lowest, members, union
from webhook.model.budget import Budget
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM
from webhook.model.nodes.availability import AllocatedState

STEPS_PER_SEARCH = 150_000


class Pick(NamedTuple):
    request: int
    subrequest: int
    device: int


class Abort(Exception):
    """The scheduler would give up on the pod altogether, not only on this node."""

    def __init__(self, cause: Literal["selector", "constraint", "size"], pick: Pick) -> None:
        self.cause = cause
        self.pick = pick


class Undecided(Exception):
    """The search ran out of steps."""


class _MustBacktrack(Exception):
    """Taking the first free devices has failed."""


Outcome = tuple[Pick, ...] | Abort | Undecided | None


class Solver:
    """Solves one problem from any state of its hardware."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.space = DeviceSpace(problem)
        self.pruner = Pruner(self.space)
        subrequests = problem.subrequests
        self.ordered = any(subrequest.count is None and subrequest.constraints for subrequest in subrequests)
        """`All` under a constraint fails or aborts by which bad device comes first, so alike cards cannot swap."""
        self.aborting = [subrequest for subrequest in subrequests if subrequest.aborting]
        self.needs = [list(map(self._need, request.subrequests)) for request in problem.requests]
        self.later_in_claim = [0] * len(problem.requests)
        """For each request, the fewest devices that those after it add to its claim."""
        for index in range(len(problem.requests) - 1, 0, -1):
            if problem.requests[index].claim == problem.requests[index - 1].claim:
                least = min(count for _, count in self.needs[index])
                self.later_in_claim[index - 1] = least + self.later_in_claim[index]
        self.may_abort = self.ordered or bool(self.aborting) or self._oversized() is not None
        self.hopeless = not self.may_abort and self.pruner.lacks_devices(self.needs, self.space.start(AllocatedState()))
        for_all = union(subrequest.suitable for subrequest in subrequests if subrequest.count is None)
        self.all_shared = self.space.shareable & for_all
        """`All` leaves out those of these devices that are full, so it can fit a busy node and not an empty one."""

    def solve(self, allocated: AllocatedState, budget: Budget) -> Outcome:
        """Return the devices picked, None if there is no solution, or an `Abort` or `Undecided`.

        It raises Exhausted if `budget` ends before the search's own limit does.
        """
        try:
            self._check_before_search()
            return _Search(self, allocated, budget).run()
        except Abort as abort:
            return abort.with_traceback(None)
        except (Undecided, RecursionError):
            return Undecided()

    def _need(self, subrequest: CompiledSubRequest) -> Need:
        return subrequest, subrequest.count or max((subrequest.suitable & ~self.space.shareable).bit_count(), 1)

    def _check_before_search(self) -> None:
        if not self.may_abort:
            return
        for index, request in enumerate(self.problem.requests):
            for choice, subrequest in enumerate(request.subrequests):
                if subrequest.count is None and subrequest.aborting:
                    raise Abort("selector", Pick(index, choice, lowest(subrequest.aborting)))
        if (index_at_limit := self._oversized()) is not None:
            raise Abort("size", Pick(index_at_limit, 0, 0))

    def _oversized(self) -> int | None:
        sizes: dict[int, int] = {}
        for index, request in enumerate(self.problem.requests):
            least = min(subrequest.size for subrequest in request.subrequests)
            sizes[request.claim] = sizes.get(request.claim, 0) + least
            if sizes[request.claim] > MOST_DEVICES_PER_CLAIM:
                return index
        return None


class _Search:
    def __init__(self, solver: Solver, allocated: AllocatedState, budget: Budget) -> None:
        self.solver, self.space, self.pruner = solver, solver.space, solver.pruner
        self.requests = solver.problem.requests
        self.start = self.space.start(allocated)
        self.budget = budget
        self.stop_at = budget.left - STEPS_PER_SEARCH
        self.dead_ends: set[Hashable] = set()
        self.thorough = False
        # Pruning could skip the very device at which the scheduler aborts.
        aborting = (option.aborting & ~self.space.unavailable(option, self.start) for option in solver.aborting)
        self.unpruned = solver.ordered or any(aborting)
        self.full = {
            subrequest: sum(
                1 << device
                for device in members(subrequest.suitable & solver.all_shared)
                if not self.space.more_shares(replace(subrequest, overfills=False), self.start, device)
            )
            for subrequest in (solver.problem.subrequests if solver.all_shared else ())
            if subrequest.count is None
        }

    def run(self) -> tuple[Pick, ...] | None:
        self._spend(10 + len(self.space.partitioned))
        # 1. Take the first free devices, and give up at the first that has to be put back.
        try:
            return self._allocate(0, self.start)
        except _MustBacktrack:
            self.thorough = True
        # 2. A claim that fails even with the node to itself would fail after every choice of those before it.
        for index in range(len(self.requests) - 1, 0, -1):
            starts_claim = self.requests[index].claim != self.requests[index - 1].claim
            if starts_claim and self._allocate(index, self.start) is None:
                return None
        # 3. Backtrack through every combination that pruning and the known dead ends leave.
        return self._allocate(0, self.start)

    def _allocate(self, index: int, state: SearchState) -> tuple[Pick, ...] | None:
        if index == len(self.requests):
            return ()
        request = self.requests[index]
        if index and request.claim != self.requests[index - 1].claim:
            state = state._replace(in_claim=0, claim_size=0)
        limit = MOST_DEVICES_PER_CLAIM - (0 if self.unpruned else self.solver.later_in_claim[index])
        for choice, subrequest in enumerate(request.subrequests):
            if subrequest.count is None:
                picks = self._take_all(index, choice, state)
            elif state.claim_size + subrequest.count <= limit:
                picks = self._take(index, choice, subrequest.count, 0, state)
            else:
                continue
            if picks is not None:
                return picks
        return None

    def _take(self, index: int, choice: int, count: int, first: int, state: SearchState) -> tuple[Pick, ...] | None:
        """Take `count` more devices from `first` on: combinations, never permutations."""
        if not count:
            return self._allocate(index + 1, state)
        subrequest = self.requests[index].subrequests[choice]
        ahead = [[(subrequest, count)], *self.solver.needs[index + 1 :]]
        self._spend(8 + 4 * len(ahead))
        if self._pruned(ahead, state) or (self.dead_ends and self._key(index, choice, count, state) in self.dead_ends):
            return None
        aborting = subrequest.aborting & ~self.space.unavailable(subrequest, state)
        for device in members((self.space.candidates(subrequest, state) | aborting) >> first << first):
            if aborting >> device & 1:
                raise Abort("selector", Pick(index, choice, device))
            again = self.space.shareable >> device & 1
            after = self.space.take(subrequest, state, device)
            if (picks := self._take(index, choice, count - 1, device + 1 - again, after)) is not None:
                return (Pick(index, choice, device), *picks)
            if not (self.thorough or self.unpruned):
                raise _MustBacktrack
        # `first` need not be in the key: a solution with an earlier device would have been found by now.
        self.dead_ends.add(self._key(index, choice, count, state))
        return None

    def _take_all(self, index: int, choice: int, state: SearchState) -> tuple[Pick, ...] | None:
        subrequest, space = self.requests[index].subrequests[choice], self.space
        devices = list(members(subrequest.suitable & ~self.full.get(subrequest, 0)))
        if not devices or state.claim_size + len(devices) > MOST_DEVICES_PER_CLAIM:
            return None
        for device in devices:
            self._spend(10)
            if not space.free(subrequest, state) >> device & 1:
                return None
            if not space.candidates(subrequest, state) >> device & 1:
                raise Abort("constraint", Pick(index, choice, device))
            state = space.take(subrequest, state, device)
        picks = self._allocate(index + 1, state)
        return None if picks is None else (*(Pick(index, choice, device) for device in devices), *picks)

    def _pruned(self, ahead: list[list[Need]], state: SearchState) -> bool:
        if self.unpruned:
            return False
        if self.pruner.has_admin:
            # A later claim may take again, with admin access, what this one took.
            state = state._replace(in_claim=0)
        if self.pruner.lacks_devices(ahead, state):
            return True
        return self.thorough and self.pruner.lacks_capacity(ahead, state, self._spend)

    def _key(self, index: int, choice: int, count: int, state: SearchState) -> Hashable:
        self._spend(4 * len(self.space.cards))
        symmetry_key = repr(state) if self.solver.ordered else self.pruner.symmetry_key(state, self.full.values())
        return index, choice, count, symmetry_key

    def _spend(self, steps: int) -> None:
        self.budget.spend(steps)
        if self.budget.left < self.stop_at:
            raise Undecided
