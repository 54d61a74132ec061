"""Warnings for a Reservation that cannot be met, when it, a limit or a Placement is applied."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from webhook.conflicts.reservation_limits import against_limit, limits_in_the_way
from webhook.model.budget import Budget, Pause
from webhook.model.moments import NEVER
from webhook.model.text import listed, timestamp
from webhook.policy.common import Policy
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.queue.reports.shares import CANNOT_EVICT
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.node_selection import HoldRequest, NodeSelection, describe_shortfall
from webhook.rules.reservation.overlapping_holds import select_nodes

MOST_WINDOWS_COMPARED = 100


def review_reservation(policy: Policy[Any], context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Finding]:
    """Yield a warning for each reason why the Reservation that is being applied cannot be met."""
    spec, pace = policy.spec, Budget.unlimited(pause)
    if (window := next(spec.windows(now), None)) is None:
        yield Finding(policy, "window-passed", "its window has already ended", "check `start` and `timeZone`")
        return
    if (spec.at_start, spec.mode) == ("Evict", "Enforce") and "Pod" in context.cluster.forbidden:
        yield Finding(policy, "eviction-forbidden", CANNOT_EVICT)
    for problem in limits_in_the_way(policy, None, context, now, pace):
        yield Finding(policy, "over-limit", problem, "raise that limit, or exclude the owner from it")
    if not context.cluster.nodes.everyone:
        return
    selection = select_nodes([HoldRequest(policy, window)], context, NEVER, pause)[policy.name]
    if selection.falls_short:
        remedy = "check `nodeSelector` and `perPod`"
        if selection.levels.required:
            remedy += ", or set `keepTogether: []` if the pods need not run together"
        yield Finding(policy, "not-enough-nodes", describe_shortfall(spec, selection), remedy)
    elif spec.mode == "Enforce":
        yield from islice(_double_bookings(policy, context, now, pace), 1)


def review_limit(policy: Policy[Any], context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Finding]:
    """Yield a warning for each Reservation that the DeviceLimit being applied would keep from being met."""
    for reservation in context.policies.of(Reservation):
        if next(reservation.spec.windows(now), None):
            for problem in against_limit(policy, reservation.spec, None, context, now, Budget.unlimited(pause)):
                yield Finding(policy, "over-limit", f'Reservation "{reservation.name}" cannot be met: {problem}')


def review_placement(policy: Policy[Any], context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Finding]:
    """Warn of each Reservation that has enough nodes now, and would not with the Placement that is being applied."""
    other_placements = (placement for placement in context.policies.of(Placement) if placement.name != policy.name)
    placements = sorted((*other_placements, policy), key=lambda placement: placement.name)
    for reservation in context.policies.of(Reservation):
        if window := next(reservation.spec.windows(now), None):
            requests = [HoldRequest(reservation, window)]
            selection = select_nodes(requests, context, NEVER, pause, placements)[reservation.name]
            if (
                selection.falls_short
                and not select_nodes(requests, context, NEVER, pause)[reservation.name].falls_short
            ):
                shortfall = describe_shortfall(reservation.spec, selection)
                problem = f'Reservation "{reservation.name}" cannot be met: {shortfall}'
                yield Finding(policy, "not-enough-nodes", problem, "give that Reservation its own `keepTogether`")


def _double_bookings(
    policy: Policy[Reservation], context: PolicyContext, now: datetime, pace: Budget
) -> Iterator[Finding]:
    """Yield a warning for each window that overlaps other Reservations when there are too few nodes for all."""
    reservations = [other for other in context.policies.of(Reservation) if other.name != policy.name]
    reservations = [other for other in reservations if other.spec.mode == "Enforce"]
    for window in sorted(
        {window for other in reservations if (window := _first_overlap(policy.spec, other.spec, now, pace))}
    ):
        rivals = []
        for other in reservations:
            other_window = next(other.spec.windows(max(window.hold_start, now)), None)
            if other_window and other_window.hold_start < window.end:
                rivals.append(HoldRequest(other, other_window))
        before = select_nodes(rivals, context, NEVER, pace.pause)
        after = select_nodes([*rivals, HoldRequest(policy, window)], context, NEVER, pace.pause)
        if _pods_without_room(after) > _pods_without_room(before):
            names = listed(f'"{rival.policy.name}"' for rival in rivals)
            problem = (
                f"its window at {timestamp(window.start)} overlaps {names}, and there are not enough nodes for all"
            )
            yield Finding(policy, "double-booked", problem, "move it, or select other nodes")


def _pods_without_room(selections: Mapping[str, NodeSelection]) -> int:
    return sum(max(selection.wanted - selection.pods, 0) for selection in selections.values())


def _first_overlap(spec: Reservation, other_spec: Reservation, now: datetime, pace: Budget) -> Window | None:
    """Return the first window of `spec` whose hold overlaps a hold of `other_spec`, or None.

    Each round skips the window that ends first, by moving on to the start of the later hold.
    """
    for _ in range(MOST_WINDOWS_COMPARED):
        pace.spend(200)
        window, other_window = next(spec.windows(now), None), next(other_spec.windows(now), None)
        if window is None or other_window is None:
            return None
        if (now := max(window.hold_start, other_window.hold_start, now)) < min(window.end, other_window.end):
            return window
    return None
