"""The next day, as the forecast has it: the cards of each share, the Reservations' windows and the estimated starts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from webhook.cli.status.overview import Overview
from webhook.forecast.forecast import DAY
from webhook.policy.windows import Window
from webhook.queue.reports.waiting import QueueEntry

MOST_LANES = 15
MOST_WINDOWS = 100


class Stretch(NamedTuple):
    start: datetime
    end: datetime
    cards: float


class Lane(NamedTuple):
    name: str
    stretches: list[Stretch]
    nominal: float
    starts: list[QueueEntry]

    @property
    def peak(self) -> float:
        return max(stretch.cards for stretch in self.stretches)


class Timeline(NamedTuple):
    start: datetime
    end: datetime
    known_until: datetime
    total: Lane
    lanes: list[Lane]
    windows: dict[str, list[Window]]
    """The windows of each Reservation, by its name."""


def timeline_of(overview: Overview) -> Timeline | None:
    """Return the timeline, or None without shares. The busiest shares have a lane each, and the rest share one."""
    leaves = [share for share in overview.shares if overview.forecast and share.name in overview.forecast.cards]
    if not (leaves and overview.forecast):
        return None
    start, end = overview.now, overview.now + DAY
    known_until, starts = min(overview.forecast.reach, end), defaultdict[str, list[QueueEntry]](list)
    for entry in {entry.id: entry for entry in overview.queue}.values():
        if entry.estimated_start and entry.estimated_start < end:
            starts[entry.share].append(entry)
    lanes = []
    for share in leaves:
        points = [(moment, float(cards)) for moment, cards in overview.forecast.cards[share.name]]
        nominal = sum(quota.nominal for quota in share.quotas.values() if not quota.resource)
        lanes.append(Lane(share.name, _stretches(points, known_until), float(nominal), starts[share.name]))
    by_use = sorted(lanes, key=lambda lane: -lane.peak)
    minor_lanes = by_use[MOST_LANES - 1 :] if by_use[MOST_LANES:] else []
    shown = [lane for lane in lanes if lane not in minor_lanes]
    shown += [_together(f"{len(minor_lanes):,} other shares", minor_lanes, known_until)] if minor_lanes else []
    total = _together("All shares", lanes, known_until)._replace(starts=[], nominal=float("inf"))
    windows = {
        report.name: list(_windows_until(report.policy.spec.windows(start), end)) for report in overview.reservations
    }
    return Timeline(start, end, known_until, total, shown, {name: spans for name, spans in windows.items() if spans})


def _windows_until(windows: Iterator[Window], end: datetime) -> Iterator[Window]:
    return islice(takewhile(lambda window: window.hold_start < end, windows), MOST_WINDOWS)


def _stretches(points: Sequence[tuple[datetime, float]], end: datetime) -> list[Stretch]:
    within = [points[0], *(point for point in points[1:] if point[0] < end), (end, 0.0)]
    return [Stretch(start, stop, cards) for (start, cards), (stop, _) in pairwise(within)]


def _together(name: str, lanes: Sequence[Lane], end: datetime) -> Lane:
    changes = defaultdict[datetime, float](float)
    for stretch in (stretch for lane in lanes for stretch in lane.stretches):
        changes[stretch.start] += stretch.cards
        changes[stretch.end] -= stretch.cards
    points, cards = [], 0.0
    for moment in sorted(changes):
        cards = max(round(cards + changes[moment], 6), 0)
        points.append((moment, cards))
    starts = [entry for lane in lanes for entry in lane.starts]
    return Lane(name, _stretches(points, end), sum(lane.nominal for lane in lanes), starts)
