"""The state of every Reservation, for `status`, the leader's conditions and the metrics."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Literal, NamedTuple, get_args

from webhook.conflicts.reservation_limits import limits_in_the_way
from webhook.model.budget import Budget, Pause
from webhook.model.text import listed, spelled
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.backfill import gone_by
from webhook.rules.reservation.bound_pods import BoundOwnerPods
from webhook.rules.reservation.guard_priority import why_guards_are_preemptible
from webhook.rules.reservation.guards import MOVE_GRACE
from webhook.rules.reservation.holds import HoldIndex, Phase
from webhook.rules.reservation.node_selection import NodeSelection, describe_shortfall
from webhook.rules.reservation.role import non_owners_on, role_of

RiskReason = Literal[
    "NotEnoughNodes",
    "NodeUnavailable",
    "OutsidersRemain",
    "NoRoom",
    "OverLimit",
    "OwnerPending",
    "GuardPreemptible",
    "CannotHold",
]
"""Only a running server reports `CannotHold`, since a snapshot may be of a cluster that has no guard pods yet."""
REASONS: tuple[RiskReason, ...] = get_args(RiskReason)

LOOKAHEAD = timedelta(days=7)
MOST_UPCOMING = 14
PENDING_TOO_LONG = timedelta(seconds=30)


class Risk(NamedTuple):
    reason: RiskReason
    message: str
    """Tenants may read the message, so it names no pod."""
    pods: str = ""

    @property
    def detail(self) -> str:
        return f"{self.message}: {self.pods}" if self.pods else self.message


class ReservationReport(NamedTuple):
    """The state of one Reservation.

    The times are in UTC, and are those of the current window or else the next. They are None once a Reservation's only
    window has passed.
    """

    policy: Policy[Reservation]
    phase: Phase
    hold_start: datetime | None
    start: datetime | None
    end: datetime | None
    nodes: tuple[str, ...]
    """The nodes that are held now or, under `Warn` and `Audit`, those that would be."""
    bound: int
    """How many of the owner's pods count towards this window."""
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
        return tuple(risk.detail for risk in self.risks)


def reservation_reports(context: PolicyContext, now: datetime, pause: Pause = None) -> list[ReservationReport]:
    if not context.policies.of(Reservation):
        return []
    hold_index, pace = context.index(HoldIndex, now), Budget.unlimited(pause)
    selections = hold_index.selections(now, pause)
    windows, bound_by_hold = hold_index.windows, hold_index.bound_by_hold
    phases = {policy.name: hold_index.phase(policy.name, now) for policy in context.policies.of(Reservation)}
    reports = []
    for policy in context.policies.of(Reservation):
        phase, window, selection = phases[policy.name], windows.get(policy.name), selections.get(policy.name)
        nodes = selection.nodes if selection and phase in ("Holding", "Open") else ()
        risks: list[Risk] = []
        if window and selection:
            bound_pods = bound_by_hold.get(policy.name) if nodes else None
            risks += _node_risks(policy, window, selection, nodes, context, now, pace)
            risks += (Risk("OverLimit", text) for text in limits_in_the_way(policy, bound_pods, context, now, pace))
            if bound_pods is not None:
                risks += _pending_owners(bound_pods, context, now, pace)
            if policy.is_enforced and (problem := why_guards_are_preemptible(policy.name, nodes, context)):
                risks.append(Risk("GuardPreemptible", problem))
        upcoming, bound = upcoming_windows(policy.spec, now), len(bound_by_hold.get(policy.name, ()))
        hold_start, start, end = window or (None, None, None)
        reports.append(ReservationReport(policy, phase, hold_start, start, end, nodes, bound, upcoming, tuple(risks)))
        pace.spend(200)
    return reports


def upcoming_windows(spec: Reservation, now: datetime) -> tuple[Window, ...]:
    return tuple(islice(takewhile(lambda window: window.start <= now + LOOKAHEAD, spec.windows(now)), MOST_UPCOMING))


def _node_risks(
    policy: Policy[Reservation],
    window: Window,
    selection: NodeSelection,
    held_nodes: tuple[str, ...],
    context: PolicyContext,
    now: datetime,
    pace: Budget,
) -> Iterator[Risk]:
    if selection.falls_short:
        yield Risk("NotEnoughNodes", describe_shortfall(policy.spec, selection))
    if unavailable := sorted(candidate.node for candidate in selection.candidates if not candidate.is_available):
        moves = f"the hold moves once that has lasted {spelled(MOVE_GRACE)}"
        yield Risk("NodeUnavailable", f"{listed(unavailable)} cannot take the owner's pods at the moment; {moves}")
    is_open, non_owners = now >= window.start, non_owners_on(held_nodes, policy, context, now, pace)
    remaining = [pod for pod in non_owners if is_open or gone_by(pod, now) > window.start]
    if remaining:
        names = listed(sorted(f"{pod.key} on {pod.node}" for pod in remaining))
        when = "are still running" if is_open else "may still be running at the start"
        yield Risk("OutsidersRemain", f"non-owner pods {when}", names)
    explained_nodes = {pod.node for pod in remaining}
    late_nodes = (candidate.node for candidate in selection.candidates if candidate.free_at > max(window.start, now))
    if held_nodes and (crowded_nodes := sorted(set(late_nodes) - explained_nodes)):
        yield Risk("NoRoom", f"pods that the hold is not against leave too little room on {listed(crowded_nodes)}")


def _pending_owners(bound_pods: BoundOwnerPods, context: PolicyContext, now: datetime, pace: Budget) -> Iterator[Risk]:
    """Yield a risk if the owner's pods still have no node well into the window.

    This catches causes that have no risk of their own, such as a taint on the held nodes or a group that lacks pods.
    """
    overdue = now - PENDING_TOO_LONG
    if bound_pods.window.start > overdue or bound_pods.lacking <= 0:
        return
    # `nodes: All` names no number of pods, so some may well wait for others of the owner's to end.
    if bound_pods.policy.spec.nodes and bound_pods.running:
        return
    pending = []
    for pod in list(context.cluster.unbound_device_pods.values()):
        pace.spend(10)
        if (pod.created or now) <= overdue and role_of(pod, bound_pods.policy, context, now) == "owner":
            pending.append(pod.key)
    if pending:
        yield Risk("OwnerPending", "the owner's pods have no node, and their Events say why", listed(sorted(pending)))
