"""Estimates when each waiting workload will start, if every pod runs to its known end and nothing new arrives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from webhook.cluster.state import ClusterState
from webhook.forecast.clock import advance, cards_by_share, next_moment
from webhook.forecast.rehearsal import Rehearsal
from webhook.model.budget import Budget, Pause
from webhook.model.moments import FOREVER
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.policy.fair_share import FairShare
from webhook.policy.reservation import Reservation
from webhook.queue.history import History
from webhook.queue.preemption.victims import STUCK_TERMINATING
from webhook.rules.context import PolicyContext
from webhook.workloads.time_limits import expected_runtime, grace_of, start_of, time_limit_of

HORIZON = timedelta(days=30)
DAY = timedelta(days=1)
LONGEST_STRIDE = timedelta(minutes=30)
STEPS = 1_200_000
_STEPS_PER_START = 2500
_MOST_CYCLES_AT_ONCE = 20


@dataclass(slots=True)
class Forecast:
    start: datetime
    reach: datetime = FOREVER
    """Nothing is known of the time after this. It is `FOREVER` if the forecast ran out of known ends, not of steps."""
    exact_until: datetime = FOREVER
    """Estimates after this are rough, since the forecast then took several ends in one stride."""
    starts: dict[str, datetime] = field(default_factory=dict)
    """When each waiting workload starts, by `Workload.id`."""
    cards: dict[str, list[tuple[datetime, Amount]]] = field(default_factory=dict)
    """For each leaf share, the cards that it uses from each moment on."""


def forecast(
    context: PolicyContext,
    history: History,
    now: datetime,
    steps: int = STEPS,
    pause: Pause = None,
    is_enough: Callable[[Forecast], bool] = lambda result: False,
) -> Forecast:
    """Run the queue forward, and return when each workload starts.

    This changes the context's cluster and the history. It ends within one cycle of having spent its `steps`, or once
    `is_enough` is true of the result.
    """
    pace, result = Budget.unlimited(pause), Forecast(now)
    rehearsal = Rehearsal(context, history, now, partial(known_end, context.cluster), pace)
    at_first, strides = pace.spent, 0
    while True:
        for _ in range(_MOST_CYCLES_AT_ONCE):
            most = max((steps - pace.spent + at_first) // _STEPS_PER_START, 1)
            if not rehearsal.cycle(most) or pace.spent - at_first > steps:
                break
        _note(rehearsal, result)
        spent, strides = pace.spent - at_first, strides + 1
        if (moment := next_moment(rehearsal) if rehearsal.plan.is_complete else rehearsal.now) == FOREVER:
            return result
        if spent > steps or moment > now + HORIZON or is_enough(result):
            result.reach = moment
            return result
        # Once half the steps are spent, the rest are spread over a day.
        stride = min(DAY * (spent / strides) / max(steps - spent, 1), LONGEST_STRIDE)
        if spent > steps / 2 and moment < rehearsal.now + stride:
            result.exact_until, moment = min(result.exact_until, moment), rehearsal.now + stride
        advance(rehearsal, moment)


def has_known_times(context: PolicyContext, history: History, now: datetime, pace: Budget) -> bool:
    """Return whether any future moment is known, so that a forecast could tell more than the present cycle has."""
    has_min_runtime = any(policy.spec.min_runtime for policy in context.policies.of(FairShare))
    if history.backoffs or history.stops or has_min_runtime or context.policies.of(Reservation):
        return True
    for pod in list(context.cluster.device_pods.values()):
        pace.spend(5)
        if pod.node and (pod.deleting or known_end(context.cluster, pod, now) < FOREVER):
            return True
    return False


def known_end(cluster: ClusterState, pod: Pod, now: datetime) -> datetime:
    """Return when a bound pod will have left, by its time limit or its `expected-runtime`, or else `FOREVER`."""
    workloads, start = cluster.workloads, start_of(pod, now)
    controller = workloads.controller_of(pod)
    owner = workloads.topmost(controller)
    limit, expected = time_limit_of(pod, (owner, controller)).end(start), expected_runtime(pod, owner)
    if expected and now < start + expected < limit:
        return start + expected
    end = limit + grace_of(pod) if limit < FOREVER else FOREVER
    return end if end > now - STUCK_TERMINATING else FOREVER


def _note(rehearsal: Rehearsal, result: Forecast) -> None:
    for moment, subject, workload in rehearsal.started:
        ids = (workload.id, workload.job_id) if workload else (subject.uid or subject.key,)
        result.starts.update((id, moment) for id in ids if id not in result.starts)
    rehearsal.started.clear()
    for share, cards in cards_by_share(rehearsal.index).items():
        series = result.cards.setdefault(share, [])
        if not series or series[-1][1] != cards:
            series.append((rehearsal.now, cards))
