"""Problems restated so that they allow what kube-scheduler 1.34 allows against the API's documentation.

Each restatement allows at least as much as 1.34.3 does. Its solutions only ever turn a refusal into a warning.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.allocator.problem import CompiledConstraint, CompiledRequest, CompiledSubRequest, Problem
from webhook.model.bitsets import lowest, members, union
from webhook.model.nodes.availability import AllocatedState


def lenient(problem: Problem) -> Problem:
    requests = (
        CompiledRequest(request.claim, tuple(_lenient_all(*entry) for entry in enumerate(request.subrequests)))
        for request in problem.requests
    )
    constraints = (_lenient_distinct(problem, index) for index in range(len(problem.constraints)))
    return Problem(problem.hardware, tuple(requests), tuple(constraints))


def in_luckiest_order(problem: Problem, allocated: AllocatedState) -> Problem:
    """Return the problem as 1.34 sees it in its most favourable order of slices.

    That version shuffles slices at every try, so sooner or later it finds its devices before one that fails a selector.
    """

    def reachable(request: CompiledRequest) -> Iterator[CompiledSubRequest]:
        for subrequest in request.subrequests:
            failing = subrequest.aborting & ~(0 if subrequest.admin_access else allocated.taken)
            slices = (devices for devices in problem.hardware.slices if devices & failing)
            behind = union(devices & -1 << lowest(devices & failing) for devices in slices)
            yield (
                replace(subrequest, usable=subrequest.usable & ~behind, aborting=0) if subrequest.count else subrequest
            )
            if failing:
                # The next subrequest is tried only after every device has been.
                return

    requests = (CompiledRequest(request.claim, tuple(reachable(request))) for request in problem.requests)
    return Problem(problem.hardware, tuple(requests), problem.constraints)


def _lenient_all(choice: int, subrequest: CompiledSubRequest) -> CompiledSubRequest:
    """Restate `All` as 1.34 runs it.

    That version checks the capacity of the wrong device, and in a later subrequest may stop after one device.
    """
    if subrequest.count:
        return subrequest
    return replace(subrequest, count=1 if choice else None, overfills=True)


def _lenient_distinct(problem: Problem, index: int) -> CompiledConstraint:
    """Restate `distinctAttribute` as 1.34 runs it.

    That version compares devices, not their values, and remembers only the last device of each request.
    """
    constraint = problem.constraints[index]
    if not constraint.distinct:
        return constraint
    devices = union(constraint.values)
    if all(subrequest.count == 1 for subrequest in problem.subrequests if index in subrequest.constraints):
        return CompiledConstraint(True, tuple(1 << position for position in members(devices)))
    return CompiledConstraint(False, (devices,))
