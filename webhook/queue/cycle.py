"""One cycle of the queue, which decides who starts, who is stopped, and why the others wait.

A cycle is a pure function. It books each decision in a snapshot, so that the next decision sees it, and returns a plan
for the leader to carry out. See docs/design/queue.md.
"""

from datetime import datetime
from functools import partial
from itertools import chain
from weakref import proxy

from webhook.model.budget import Pause
from webhook.queue.autoscaling.stand_ins import plan_stand_ins
from webhook.queue.autoscaling.without_room import goes_without_room
from webhook.queue.history import History
from webhook.queue.order.early_end import EarlyEnd
from webhook.queue.order.reservation_owners import OwnerAllowances
from webhook.queue.order.stop_policy import drain_shares
from webhook.queue.plan import Plan
from webhook.queue.recovery.idle_objects import IdleObjects
from webhook.queue.recovery.recovery import Recovery
from webhook.queue.recovery.underway import book_missing_pods, count_released_pods, pods_of_resumed, rest_of_groups
from webhook.queue.recovery.withdrawn import free_devices_of_withdrawn, protect_others_from_withdrawn
from webhook.queue.serving import finish_what_is_underway, serve_in_fair_order, serve_owners, serve_preemptors
from webhook.queue.state import CycleState
from webhook.queue.steering import Steering
from webhook.queue.turns import Turns
from webhook.queue.unsized import unsized_to_resume
from webhook.workloads.index import WorkloadIndex

MOST_EXPLAINED = 32


def run_cycle(
    index: WorkloadIndex,
    history: History,
    now: datetime,
    pause: Pause = None,
    *,
    most_starts: int | None = None,
    may_end_early: bool = False,
    may_borrow: bool = True,
    most_explained: int = MOST_EXPLAINED,
) -> Plan:
    """Run one cycle and return its plan. Call this straight after `index.refresh`.

    The cycle stops once `most_starts` workloads have started or preempted in fair order. With `may_end_early`, it also
    stops once nothing more can start, unless a complete cycle is due. Without `may_borrow`, workloads that would borrow
    are left for a later cycle. Of the workloads that are passed over, the first `most_explained` get a reason in full,
    and the others a short one.
    """
    # A group in a crash loop looks healthy between crashes, so its timer needs a cycle even when nothing waits.
    if index.is_idle and not history.observed.relapses:
        return Plan()
    state = CycleState(index, history, now, pause)
    state.plan.quotas = state.present.quotas
    # `assign` asks this whether a workload without room may start on quota alone. The proxy avoids a reference cycle.
    state.present.goes_without_room = partial(goes_without_room, proxy(state))

    # 1. Count the pods that are released or about to be created, and note the room that stopping pods will give back.
    overdue = count_released_pods(state)
    book_missing_pods(state)
    state.set_aside.expect_departures(state.leaving(), index.unused_claims.about_to_be_freed(now))
    owners = OwnerAllowances(index, state.present, history.observed)
    state.spared.staying |= owners.pods_on_reservations()

    # 2. Take back what has not worked out in time, and stop the pods of drained shares.
    recovery, turns = Recovery(state), Turns(state, owners)
    drain_shares(state)
    recovery.undo_releases(overdue)
    recovery.stop_broken_groups()
    protect_others_from_withdrawn(state)

    # 3. Give turns. Work that was already given room goes first, and everyone without an earlier claim goes last.
    finish_what_is_underway(state, turns, chain(rest_of_groups(state), pods_of_resumed(state, had_room=True)))
    serve_owners(state, turns, owners)
    serve_preemptors(state, turns)
    finish_what_is_underway(state, turns, pods_of_resumed(state, had_room=False))
    # The nodes that were chosen at a resume are for the object's first pods. Its later pods are placed afresh.
    state.granted_nodes.clear()
    early_end = EarlyEnd(state, may_end_early)
    serve_in_fair_order(state, turns, early_end, most_starts, may_borrow, most_explained)

    # 4. Turn the decisions into the writes that the leader will make.
    IdleObjects(state).suspend()
    Steering(state).release(turns.admitted, turns.promised)
    if state.plan.is_complete:
        free_devices_of_withdrawn(state)
        plan_stand_ins(state)
    state.plan.unsized = unsized_to_resume(state)

    # 5. Record for the next cycle who was overtaken, and what is set aside.
    turns.starvation.report(state.plan)
    early_end.report(may_borrow)
    state.plan.observed.ahead_of_quota = owners.ahead_of_quota
    state.plan.kept_for, state.plan.placed = state.set_aside.kept_for, state.present.placed
    state.plan.steps = state.pace.spent
    return state.plan
