"""One cycle of the queue: who starts, who is stopped, and why the others wait. See docs/design/queue.md.

A cycle is a pure function. It books each decision in a snapshot, so that the next one sees it, and returns a plan.
"""

from collections.abc import Hashable
from datetime import datetime
from functools import partial

from webhook.model.budget import Pause
from webhook.queue.history import History
from webhook.queue.model_choice import best_option, borrows
from webhook.queue.owners import OwnerAllowances
from webhook.queue.plan import AHEAD, Plan
from webhook.queue.recovery import Recovery
from webhook.queue.stand_ins import plan_stand_ins
from webhook.queue.state import CycleState
from webhook.queue.steering import Steering
from webhook.queue.stop_policy import drain_shares, reason_to_hold
from webhook.queue.strict_order import StrictOrder
from webhook.queue.tournament import Tournament
from webhook.queue.turns import Turns
from webhook.queue.underway import count_released_pods, underway_workloads
from webhook.queue.without_room import goes_without_room
from webhook.quota.past_use import PastUse
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import Workload


def run_cycle(
    index: WorkloadIndex,
    history: History,
    now: datetime,
    pause: Pause = None,
    *,
    most: int | None = None,
    may_borrow: bool = True,
) -> Plan:
    """Call straight after `index.refresh`. The cycle ends early once `most` workloads have gone ahead."""
    if index.is_idle:
        return Plan()
    state = CycleState(index, history, now, pause)
    state.present.goes_without_room = partial(goes_without_room, state)

    # 1. Released pods keep their room, and stopping pods will give theirs back.
    overdue = count_released_pods(state)
    state.set_aside.expect_departures(state.leaving(), index.unused_claims.about_to_be_freed(now))
    owners = OwnerAllowances(index, state.present, history.observed)
    state.spared |= owners.protected()

    # 2. What has had its time is taken back.
    recovery, turns = Recovery(state), Turns(state, owners)
    drain_shares(state)
    recovery.undo_releases(overdue)
    recovery.stop_broken_groups()

    # 3. What is under way goes first, then Reservations' owners, then earlier preemptors, then all in fair order.
    _finish_what_is_underway(state, turns)
    _serve_owners(state, turns, owners)
    _serve_preemptors(state, turns)
    _serve_in_fair_order(state, turns, most, may_borrow)

    # 4. The decisions become writes.
    Steering(state).release(turns.admitted, turns.promised)
    if state.plan.is_complete:
        recovery.suspend_idle_objects()
        plan_stand_ins(state)
    unsized = (one.owner for one in index.objects.unsized.values() if not one.obstacle)
    state.plan.unsized = [owner for owner in unsized if not history.backoff_of(owner.uid, now)]

    # 5. The next cycle is told who was overtaken, and what is set aside.
    turns.starvation.report(state.plan.observed)
    state.plan.observed.ahead_of_quota = owners.ahead_of_quota
    state.plan.kept_for, state.plan.placed = state.set_aside.kept_for, state.present.placed
    state.plan.steps = state.pace.spent
    return state.plan


def _finish_what_is_underway(state: CycleState, turns: Turns) -> None:
    for workload in underway_workloads(state):
        if reason := reason_to_hold(workload, is_underway=True) or turns.own_reason(workload):
            state.plan.outcomes[workload.id] = reason
            if workload.peers and reason.code == "backoff":
                state.set_aside.hold(workload)
        elif workload.peers and workload.stage == "expected":
            state.set_aside.hold(workload)
        elif not turns.take_as_owner(workload) and (reason := turns.take(workload)):
            state.plan.reasons[workload.shape] = reason
            if workload.peers:
                state.plan.outcomes[workload.id] = reason
                state.set_aside.hold(workload)
    state.granted_nodes.clear()  # A grant is for the pods that start first. A sweep's others choose for themselves.


def _serve_owners(state: CycleState, turns: Turns, owners: OwnerAllowances) -> None:
    failed: set[Hashable] = set()
    for workload in owners.waiting():
        state.pace.spend(5)
        if workload.id in state.plan.outcomes or workload.shape in failed or turns.own_reason(workload):
            continue
        if not any(map(turns.take_as_owner, _unheld_options(workload))):
            failed.add(workload.shape)


def _serve_preemptors(state: CycleState, turns: Turns) -> None:
    """They go before their victims' replacements, which could otherwise take the room back."""
    preemptors = (state.index.lines.workloads.get(id) for id, one in state.history.standings.items() if one.nominated)
    for workload in filter(None, preemptors):
        if workload.id not in state.plan.outcomes and not turns.own_reason(workload):
            options = _unheld_options(workload)
            # Where its victims are already stopping, it must not find others on another GPU model.
            _ = (
                not all(map(turns.start, options))
                or any(map(turns.promise, options))
                or any(map(turns.preempt, options))
            )


def _serve_in_fair_order(state: CycleState, turns: Turns, most: int | None, may_borrow: bool) -> None:
    plan, served_first = state.plan, len(turns.admitted)
    lines = {share: own.values() for share, own in state.index.lines.by_share.items()}
    past_use = PastUse(state.cluster.past_usage, state.now)
    order = Tournament(lines, state.set_aside.usage, state.pace, past_use, turns.starvation.is_starving)
    passed, strict_order = set[Hashable](), StrictOrder(state)
    skip_line = False
    while workload := order.next(skip_line):
        if most is not None and len(turns.admitted) - served_first + len(plan.preemptions) >= most:
            plan.is_complete = False
            break
        state.pace.spend(60 + workload.pod_count)
        skip_line = False
        if reason := reason_to_hold(workload) or strict_order.reason_for(workload):
            plan.reasons.setdefault(workload.shape, reason)
            skip_line = True
        elif workload.id in plan.outcomes:
            pass
        elif reason := turns.own_reason(workload):
            plan.outcomes[workload.id] = reason
        elif (best := best_option(state, workload)) is not workload and best.shape not in passed:
            # It takes that GPU model on its turn there, or on a later one here if this one is the best by then.
            passed.add(workload.shape)
            skip_line = best.share is not workload.share
        elif (
            not may_borrow
            and best.share.parent
            and borrows(state, best)
            and not (state.nomination_of(best.first) or best.is_bumped)
        ):
            plan.reasons[best.shape], skip_line = AHEAD, True
        elif reason := turns.take(best, order.overtaken):
            # Other pods' anti-affinity may keep out this one, and not all of its shape.
            repelled_by = state.checker.repelled_by(best.first) if reason.code in ("room", "never") else None
            plan.reasons[best.shape], skip_line = reason, not repelled_by
            if repelled_by:
                order.skip_while(lambda other: state.checker.repelled_by(other.first) == repelled_by)  # noqa: B023


def _unheld_options(workload: Workload) -> list[Workload]:
    return [option for option in workload.options or (workload,) if not option.share.is_held]
