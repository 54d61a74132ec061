"""Why an attempt failed, in words that a person can act on."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from webhook.allocator.attempt import EXTENDED_RESOURCES, Attempt, NodeGroupAttempt
from webhook.allocator.hints import describe_absence, describe_failure, describe_no_match, names_of
from webhook.allocator.node_filter import Distance
from webhook.allocator.problem import CompiledRequest, CompiledSubRequest, Problem, SelectorResult
from webhook.allocator.search import Abort, Solver
from webhook.model.bitsets import DeviceSet, NodeSet, lowest, members, union
from webhook.model.budget import Budget, Exhausted, OutOfTime
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM, SubRequest
from webhook.model.dra.devices import DeviceClass
from webhook.model.memo import Memo
from webhook.model.nodes.availability import AllocatedState
from webhook.model.quantity import format_quantity
from webhook.model.text import plural

_STEPS = 300_000


class Miss(NamedTuple):
    """Nodes with the same `text` are counted together, and the best `most` among them is appended to it."""

    text: str
    most: int | None = None


_misses: Memo[object, tuple[Miss, ...]] = Memo(1024)


def explain(attempt: Attempt, detailed: bool) -> list[str]:
    """Return one line for each cause of the failure, nearest misses first.

    With `detailed`, busy devices are described, which costs time for each node in use.
    """
    by_cause: dict[tuple[Distance, tuple[str, ...]], tuple[int, tuple[Miss, ...]]] = {}
    explainer = _Explainer(attempt, Budget(_STEPS, attempt.budget.pause))
    for group in attempt.failed:
        distance = _distance(group, attempt)
        for nodes, misses in explainer.misses(group, detailed):
            cause = distance, tuple(miss.text for miss in misses)
            count, best = by_cause.get(cause, (0, misses))
            by_cause[cause] = count + nodes.bit_count(), tuple(map(_better, best, misses))
    ranked = sorted(by_cause.items(), key=lambda entry: -entry[1][0])
    lines = [(distance, count, "; ".join(map(_spelled, misses))) for (distance, _), (count, misses) in ranked]
    lines += [(distance, nodes.bit_count(), why()) for distance, nodes, why in reversed(attempt.node_filter.rejected)]
    lines.sort(key=lambda line: line[0])
    return [f"{plural(count, 'node')}: {text}" for _, count, text in lines]


def _distance(group: NodeGroupAttempt, attempt: Attempt) -> Distance:
    for request in group.compiled.problem.requests:
        if not any(subrequest.matches or subrequest.aborting for subrequest in request.subrequests):
            return Distance.UNEQUIPPED
    return Distance.TOO_SMALL if group.cache.hopeless and not attempt.availability.as_if_empty else Distance.NEAR


def explain_abort(group: NodeGroupAttempt, abort: Abort) -> str:
    index, choice, device = abort.pick
    claim, subrequests = group.requests()[index]
    if abort.cause == "size":
        return f'claim "{claim}" asks for more than {MOST_DEVICES_PER_CLAIM} devices, the most that one claim can hold'
    subject, compiled = _subject(claim, subrequests[choice]), group.compiled
    if abort.cause == "constraint":
        broken = compiled.problem.requests[index].subrequests[choice].constraints
        return f"{subject} asks for all devices, which break {names_of(str(compiled.constraints[i]) for i in broken)}"
    failures = compiled.selector_results[index][choice].selection.failures
    return f"{subject}: {next(describe_failure(why) for devices, why in failures if devices >> device & 1)}"


class _Explainer:
    def __init__(self, attempt: Attempt, budget: Budget) -> None:
        self.attempt, self.budget = attempt, budget
        pools = (pool for group in attempt.failed for pool in group.compiled.problem.hardware.pool_views)
        self.layouts = list(dict.fromkeys(pool.layout for pool in pools))
        self.no_match: dict[SubRequest, str] = {}

    def misses(self, group: NodeGroupAttempt, detailed: bool) -> Iterator[tuple[NodeSet, tuple[Miss, ...]]]:
        availability, hardware = self.attempt.availability, group.compiled.problem.hardware
        remaining = group.nodes
        try:
            if availability.as_if_empty or group.cache.hopeless:
                claims = tuple((claim.name, claim.spec) for claim in group.claims)
                problems = group.compiled.problem, group.cache.solver.problem
                key = (claims, problems, self.attempt.cluster.class_revision, *self.layouts)
                yield remaining, _misses.get(key) or _misses.put(key, self._diagnose(group, AllocatedState()))
                return
            shared = availability.shared_state(hardware)
            for state, nodes in list(availability.states.get(hardware, {}).items()) if detailed else ():
                if nodes & remaining:
                    yield nodes & remaining, self._diagnose(group, state.merged(shared))
                    remaining &= ~nodes
        except (Exhausted, OutOfTime):
            pass
        if remaining:
            text = "the devices do not suit it" if availability.as_if_empty else "the devices it needs are in use"
            yield remaining, (Miss(text),)

    def _diagnose(self, group: NodeGroupAttempt, state: AllocatedState) -> tuple[Miss, ...]:
        """Return a miss for each subrequest of the first request that fails alone, or else why the requests clash."""
        problem, written = group.cache.solver.problem, group.requests()
        for index, (claim, subrequests) in enumerate(written):
            alone = Problem(problem.hardware, (problem.requests[index],), problem.constraints)
            if not self._solvable(alone, state):
                parts = zip(alone.subrequests, group.compiled.selector_results[index], subrequests, strict=True)
                return tuple(self._miss(group, state, claim, *part) for part in parts)
        names = names_of(_short_subject(claim, subrequests[0]) for claim, subrequests in written)
        return (Miss(f"requests {names} fit one by one but not together: {self._clash_reason(group, problem, state)}"),)

    def _miss(
        self,
        group: NodeGroupAttempt,
        state: AllocatedState,
        claim: str,
        subrequest: CompiledSubRequest,
        result: SelectorResult,
        written: SubRequest,
    ) -> Miss:
        subject, problem = _subject(claim, written), group.cache.solver.problem
        space = group.cache.solver.space
        count = max(subrequest.size, 1)
        needs = f"{subject} needs {plural(subrequest.count, 'device') if subrequest.count else 'all devices'}"

        def too_few(devices: DeviceSet) -> bool:
            return devices.bit_count() < count and not (subrequest.count and devices & space.shareable)

        if result.selection.failures and too_few(subrequest.matches):
            return Miss(f"{subject}: {describe_failure(result.selection.failures[0][1])}")
        if not subrequest.matches:
            return Miss(f"{subject}: {self._no_match_reason(written)}")
        if too_few(subrequest.suitable) and subrequest.suitable != subrequest.matches:
            return Miss(f"{subject}: {_capacity_problem(problem, subrequest)}")
        if too_few(subrequest.suitable):
            return Miss(f"{needs}, and the most that any offers is", subrequest.suitable.bit_count())
        if too_few(subrequest.usable):
            return Miss(f"{needs}, but does not tolerate device taint {names_of(map(str, result.tainted))}")
        free = subrequest.usable if subrequest.admin_access else subrequest.usable & ~state.taken
        if too_few(free):
            return Miss(f"{needs}, and the most that any has free is", free.bit_count())
        if count > MOST_DEVICES_PER_CLAIM:
            return Miss(f"{needs}, and one claim can hold {MOST_DEVICES_PER_CLAIM}")
        alone = Problem(problem.hardware, (CompiledRequest(0, (subrequest,)),), problem.constraints)
        return Miss(f"{needs}, but {self._clash_reason(group, alone, state)}")

    def _clash_reason(self, group: NodeGroupAttempt, problem: Problem, state: AllocatedState) -> str:
        """Return the constraint, counter or capacity that stands in the way although there are enough devices."""
        constraints = sorted({index for subrequest in problem.subrequests for index in subrequest.constraints})
        unconstrained = _without(problem, constraints)
        if constraints and self._solvable(unconstrained, state):
            alone = [index for index in constraints if self._solvable(_without(problem, [index]), state)]
            culprits = alone or constraints
            names = names_of(str(group.compiled.constraints[index]) for index in culprits)
            return f"{names} cannot hold{_limit_of(culprits[0], group, problem, state) if len(culprits) == 1 else ''}"
        space = group.cache.solver.space
        reached = space.start(state)
        for subrequest in (request.subrequests[0] for request in unconstrained.requests):
            for _ in range(min(subrequest.size, MOST_DEVICES_PER_CLAIM)):
                if free := space.free(subrequest, reached):
                    reached = space.take(subrequest, reached, lowest(free))
                    continue
                for device in members(subrequest.usable & ~space.unavailable(subrequest, reached)):
                    if device in reached.shares:
                        return f"shared capacity runs out ({names_of(space.devices[device].properties.capacity)})"
                    card = space.card_of[device]
                    if counter := space.partitioned[card].lacking_counter(reached.counters[card], device):
                        return f'counter "{counter.name}" of "{counter.card_name}" runs out'
        needed = sum(min(subrequest.size for subrequest in request.subrequests) for request in problem.requests)
        offered = union(space.free(subrequest, space.start(state)) for subrequest in problem.subrequests)
        if needed > offered.bit_count() and not offered & space.shareable:
            which = "match and are free" if any(state) else "match"
            return f"they need {needed} devices, of {offered.bit_count()} that {which}"
        return "they compete for the same devices"

    def _solvable(self, problem: Problem, state: AllocatedState) -> bool:
        self.budget.spend(50)
        return isinstance(Solver(problem).solve(state, self.budget), tuple)

    def _no_match_reason(self, written: SubRequest) -> str:
        if written not in self.no_match:
            of_class = self.attempt.cluster.classes.get(written.device_class) or DeviceClass(written.device_class)
            self.no_match[written] = describe_no_match(written, of_class, self.layouts, self.budget)
        return self.no_match[written]


def _limit_of(index: int, group: NodeGroupAttempt, problem: Problem, state: AllocatedState) -> str:
    """Describe what the devices offer for a constraint if that alone is too little. Otherwise return ""."""
    space, constraint = group.cache.solver.space, group.compiled.constraints[index]
    values = problem.constraints[index].values
    covered = [subrequest for subrequest in problem.subrequests if index in subrequest.constraints]
    for subrequest in covered:
        if subrequest.matches and not subrequest.matches & union(values):
            devices = (space.devices[position].properties for position in members(subrequest.matches))
            return f": {describe_absence(constraint.attribute, devices)}"
    free = union(space.free(subrequest, space.start(state)) for subrequest in covered)
    sizes = [size for devices in values if (size := (devices & free).bit_count())]
    most = len(sizes) if constraint.distinct else max(sizes, default=0)
    choices = (request.subrequests for request in problem.requests)
    needed = sum(
        min(option.size if index in option.constraints else 0 for option in subrequests) for subrequests in choices
    )
    if most >= needed:
        return ""
    which = "free devices" if any(state) else "devices"
    if constraint.distinct:
        return f": the {which} have {plural(most, 'different value')}"
    return f": the most {which} with one value is {most}"


def _capacity_problem(problem: Problem, subrequest: CompiledSubRequest) -> str:
    properties = problem.hardware.devices[lowest(subrequest.matches & ~subrequest.suitable)].properties
    for name, amount in subrequest.capacity:
        if name not in properties.capacity:
            return f'its devices have no capacity "{name}", only {names_of(properties.capacity) or "none"}'
        if properties.share_for(((name, amount),)) is None:
            limit = properties.capacity[name]
            bound = "the request policy allows for" if amount <= limit.amount else f"the {limit.text} of"
            return f"{format_quantity(amount)} of {name} is more than {bound} a device"
    return "its capacity requests cannot be met"


def _without(problem: Problem, constraints: list[int]) -> Problem:
    def loosened(subrequest: CompiledSubRequest) -> CompiledSubRequest:
        remaining = tuple(index for index in subrequest.constraints if index not in constraints)
        return msgspec.structs.replace(subrequest, constraints=remaining)

    return problem.with_subrequests(loosened)


def _subject(claim: str, subrequest: SubRequest) -> str:
    return subrequest.name if claim == EXTENDED_RESOURCES else f'claim "{claim}", request "{subrequest.name}"'


def _short_subject(claim: str, subrequest: SubRequest) -> str:
    return subrequest.name if claim == EXTENDED_RESOURCES else f'"{claim}/{subrequest.name.partition("/")[0]}"'


def _better(first: Miss, second: Miss) -> Miss:
    return second if (second.most or 0) > (first.most or 0) else first


def _spelled(miss: Miss) -> str:
    return miss.text if miss.most is None else f"{miss.text} {miss.most}"
