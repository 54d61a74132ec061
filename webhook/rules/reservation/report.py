"""The state of every Reservation, for `status`, the leader's conditions and the metrics."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Literal, NamedTuple, get_args

from webhook.model.budget import Budget
from webhook.model.pods import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import Context, Pause
from webhook.rules.reservation.choice import Choice
from webhook.rules.reservation.holds import Calendar, Phase
from webhook.rules.reservation.standing import gone_by, standing_of, stays

Reason = Literal["NotEnoughNodes", "OutsidersRemain", "NoRoom"]
REASONS: tuple[Reason, ...] = get_args(Reason)

LOOKAHEAD = timedelta(days=7)
MOST_UPCOMING = 14
_MOST_NAMED = 5


class Risk(NamedTuple):
    reason: Reason
    message: str


class ReservationReport(NamedTuple):
    """Times are in UTC, for the current window or else the next; None once a single window has passed."""

    policy: Policy[Reservation]
    phase: Phase
    hold_start: datetime | None
    start: datetime | None
    end: datetime | None
    nodes: tuple[str, ...]
    """Held now. Under `Warn` and `Audit`, those that would be."""
    bound: int
    """The owner's pods that count towards this window."""
    upcoming: tuple[Window, ...]
    """The windows of the next seven days, the current one first; at most MOST_UPCOMING."""
    risks: tuple[Risk, ...]

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def time_zone(self) -> str:
        return self.policy.spec.time_zone

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(risk.message for risk in self.risks)


def reservation_reports(context: Context, now: datetime, pause: Pause = None) -> list[ReservationReport]:
    if not context.policies.reservations:
        return []
    calendar, pace = context.index(Calendar, now), Budget.unlimited(pause)
    choices = calendar.choices(now, pause)
    windows, tallies = calendar.windows, calendar.tallies
    phases = {policy.name: calendar.phase(policy.name, now) for policy in context.policies.reservations}
    reports = []
    for policy in context.policies.reservations:
        phase, window, choice = phases[policy.name], windows.get(policy.name), choices.get(policy.name)
        nodes = choice.nodes if choice and phase in ("Holding", "Open") else ()
        risks = _risks(policy, window, choice, nodes, context, now, pace) if window and choice else ()
        soon = takewhile(lambda each: each.start <= now + LOOKAHEAD, policy.spec.windows(now))
        upcoming, bound = tuple(islice(soon, MOST_UPCOMING)), len(tallies.get(policy.name, ()))
        hold_start, start, end = window or (None, None, None)
        reports.append(ReservationReport(policy, phase, hold_start, start, end, nodes, bound, upcoming, tuple(risks)))
        pace.spend(200)
    return reports


def outsiders_on(
    nodes: Iterable[str], policy: Policy[Reservation], context: Context, now: datetime, pace: Budget
) -> Iterator[Pod]:
    """Those that should leave: outsiders beyond doubt, since they may be evicted for it, and not part of their node."""
    for node in nodes:
        for pod in list(context.cluster.pods_on.get(node, {}).values()):
            pace.spend(10)
            if not stays(pod, context) and standing_of(pod, policy, context, now, in_doubt=False) == "outsider":
                yield pod


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _risks(
    policy: Policy[Reservation],
    window: Window,
    choice: Choice,
    held: tuple[str, ...],
    context: Context,
    now: datetime,
    pace: Budget,
) -> Iterator[Risk]:
    if choice.pods < policy.spec.pods:
        nodes = "ready, matching nodes that no other reservation needs"
        yield Risk("NotEnoughNodes", f"{nodes} have room for {choice.pods} of {policy.spec.pods} pods")
    is_open = now >= window.start
    outsiders = outsiders_on(held, policy, context, now, pace)
    remaining = [pod for pod in outsiders if is_open or gone_by(pod, now) > window.start]
    if remaining:
        names = some_of(sorted(f"{pod.key} on {pod.node}" for pod in remaining))
        when = "are still running" if is_open else "may still be running at the start"
        yield Risk("OutsidersRemain", f"outsiders {when}: {names}")
    explained = {pod.node for pod in remaining}
    late = (offer.node for offer in choice.offers if held and offer.free_at > max(window.start, now))
    if crowded := sorted(set(late) - explained):
        yield Risk("NoRoom", f"pods that the hold is not against leave too little room on {some_of(crowded)}")
