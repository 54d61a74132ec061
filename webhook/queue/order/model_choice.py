"""Chooses a workload's best GPU model for now: first one with free room, and then one on which it does not borrow."""

from typing import NamedTuple

from webhook.queue.state import CycleState
from webhook.workloads.workload import Workload


class _Prospect(NamedTuple):
    """How a workload would fare on one GPU model. The best prospect sorts first."""

    is_blocked: bool = False
    lacks_node: bool = False
    borrows: bool = False


def best_option(state: CycleState, workload: Workload) -> Workload:
    """Return the workload, or its option on another GPU model if that has a better prospect.

    The workload should wait for that option's turn, rather than borrow, evict or have room set aside on this model.
    """

    def prospect(option: Workload) -> _Prospect:
        if option.share.is_held:
            return _Prospect(is_blocked=True)
        assignment = state.set_aside.would_assign(option)
        return _Prospect(False, not assignment.nodes, borrows(state, option)) if assignment.fits else _Prospect(True)

    untried = (option for option in workload.options if option.shape not in state.plan.reasons)
    other_options = [
        option for option in untried if option is not workload and option.shape not in state.plan.passed_over
    ]
    if not other_options or (this_prospect := prospect(workload)) == _Prospect():
        return workload
    return next((option for option in other_options if prospect(option) < this_prospect), workload)


def borrows(state: CycleState, workload: Workload) -> bool:
    usage, leaf = state.present.quotas.usage, workload.share
    return usage.dominant_share_with(leaf, leaf, usage.cost(leaf, workload.charges))[0]
