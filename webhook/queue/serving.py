"""Gives turns to waiting workloads. Each function serves one kind of them, and `run_cycle` says in which order."""

from collections.abc import Hashable, Iterable

from webhook.model.budget import paced
from webhook.queue.order.early_end import EarlyEnd
from webhook.queue.order.model_choice import best_option, borrows
from webhook.queue.order.passing_over import BlockedWorkloads
from webhook.queue.order.reservation_owners import OwnerAllowances
from webhook.queue.order.stop_policy import stop_policy_reason
from webhook.queue.order.strict_fifo import StrictOrder
from webhook.queue.order.tournament import Tournament
from webhook.queue.plan import AHEAD
from webhook.queue.state import CycleState
from webhook.queue.turns import Turns
from webhook.quota.past_use import PastUse
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload


def finish_what_is_underway(state: CycleState, turns: Turns, workloads: Iterable[Workload]) -> None:
    """Give a turn to each workload that completes a begun group, or is the pods of a resumed object.

    The rest of a group is booked even while it waits for quota or room, for its pods to be created or for a back-off.
    """
    for workload in workloads:
        if reason := stop_policy_reason(workload, is_underway=True) or turns.reason_to_skip(workload):
            state.plan.outcomes[workload.id] = reason
            if workload.peers and reason.code == "backoff":
                state.set_aside.book_for_later(workload)
        elif workload.peers and workload.stage == "expected":
            state.set_aside.book_for_later(workload)
        elif not turns.take_as_owner(workload) and (reason := turns.take(workload).reason):
            state.plan.reasons[workload.shape] = reason
            if workload.peers:
                state.plan.outcomes[workload.id] = reason
                state.set_aside.book_for_later(workload)


def serve_owners(state: CycleState, turns: Turns, owners: OwnerAllowances) -> None:
    """Start the workloads that an open Reservation pays for. Any that do not fit still get a turn in fair order."""
    failed_shapes: set[Hashable] = set()
    for workload in owners.waiting():
        state.pace.spend(5)
        if workload.id in state.plan.outcomes or workload.shape in failed_shapes or turns.reason_to_skip(workload):
            continue
        if not any(map(turns.take_as_owner, _options_in_open_shares(workload))):
            failed_shapes.add(workload.shape)


def serve_preemptors(state: CycleState, turns: Turns) -> None:
    """Give a turn to each workload for which an earlier cycle has stopped pods.

    They go before their victims' replacements, which could otherwise take the room back.
    """
    preemptors = (
        state.index.lines.workloads.get(id) for id, standing in state.history.standings.items() if standing.nominated
    )
    for workload in filter(None, preemptors):
        if workload.id not in state.plan.outcomes and not turns.reason_to_skip(workload):
            options = _options_in_open_shares(workload)
            # Try each step on every GPU model before the next step. A preemptor whose victims are already stopping must
            # not find others on another model.
            _ = (
                any(turns.start(option).fits for option in options)
                or any(map(turns.promise, options))
                or any(map(turns.preempt, options))
            )


def serve_in_fair_order(
    state: CycleState, turns: Turns, early_end: EarlyEnd, most_starts: int | None, may_borrow: bool, most_explained: int
) -> None:
    """Give the remaining workloads their turns in fair order. `run_cycle` describes the last three arguments.

    Workloads of one shape stand in one line and fit or fail alike, so the rest of a line is skipped once one fails.
    """
    plan, served_first = state.plan, len(turns.admitted)
    shares = paced(state.index.lines.by_share, state.pace.pause)
    lines = {share: state.index.lines.sorted_in(share).in_order for share in shares}
    past_use = PastUse(state.cluster.past_usage, state.now)
    blocked = BlockedWorkloads(state)
    order = Tournament(
        lines, state.set_aside.usage, state.pace, past_use, turns.starvation.is_starving, blocked.pass_over
    )
    yielded_shapes, strict_order = set[Hashable](), StrictOrder(state)
    put_off_shares: set[QuotaNode] = set()
    """The shares whose first workload fits, but may not borrow until a later cycle. Those behind it wait too."""
    skip_line = False
    while workload := order.next(skip_line):
        starts = len(turns.admitted) - served_first + len(plan.preemptions)
        if most_starts is not None and starts >= most_starts:
            plan.is_complete = False
            break
        if early_end.is_reached(starts, order.has_turns_left):
            plan.is_complete, plan.has_ended_early = False, True
            turns.starvation.note_left_out(plan)
            break
        state.pace.spend(60 + workload.pod_count)
        early_end.turns += 1
        skip_line = False
        if reason := stop_policy_reason(workload) or strict_order.reason_for(workload):
            plan.reasons.setdefault(workload.shape, reason)
            skip_line = True
        elif workload.id in plan.outcomes:
            pass
        elif reason := turns.reason_to_skip(workload):
            plan.outcomes[workload.id] = reason
        elif (best := best_option(state, workload)) is not workload and best.shape not in yielded_shapes:
            # A workload stands in one line for each GPU model that it can use, and it prefers another model to this
            # line's. So it gives up this turn, and waits for its turn in the other line.
            yielded_shapes.add(workload.shape)
            skip_line = best.share is not workload.share
        elif best.share in put_off_shares or (
            not may_borrow
            and best.share.parent
            and borrows(state, best)
            and not (state.nomination_of(best.first) or turns.starvation.is_starving(best))
        ):
            if turns.put_off(best):
                put_off_shares.add(best.share)
            plan.reasons[best.shape], skip_line = AHEAD, True
        elif reason := turns.take(best, order.overtaken).reason:
            # Other pods' anti-affinity may keep out this workload, but not every workload of its shape.
            repelled_by = state.checker.repelled_by(best.first) if reason.code in ("room", "never") else None
            plan.reasons[best.shape], skip_line = reason, not repelled_by
            if repelled_by:
                order.skip_while(lambda other: state.checker.repelled_by(other.first) == repelled_by)  # noqa: B023
            else:
                blocked.note(best, reason)
    turns.starvation.note_passed_over(blocked.passed_over, plan.passed_over)
    for workload in () if plan.has_ended_early else blocked.passed_over[:most_explained]:
        plan.reasons[workload.shape] = turns.reason_without_turn(workload)


def _options_in_open_shares(workload: Workload) -> list[Workload]:
    """Return the workload on each GPU model whose share is not held by a `stopPolicy`."""
    return [option for option in workload.options or (workload,) if not option.share.is_held]
