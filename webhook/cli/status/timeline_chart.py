"""Draws the timeline on the status page."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element

from webhook.cli.status.html import legend, tag
from webhook.cli.status.timeline import Lane, Timeline
from webhook.model.text import listed
from webhook.queue.reports.waiting import QueueEntry

WIDTH, HEIGHT = 1000, 100
"""The size of a lane in its own coordinates. The page stretches it."""
MARKS_PER_LANE = 96
HOURS_PER_TICK = 3
_LEGEND = (("own", "within its quota"), ("borrowed", "borrowed"), ("start", "estimated start"))


def timeline_section(timeline: Timeline) -> Element:
    rows = [_row("", tag("div", *_ticks(timeline), class_="hours"), "GPUs now / at most")]
    rows += (_lane(lane, timeline) for lane in ([timeline.total] if timeline.lanes[1:] else []) + timeline.lanes)
    for name, windows in timeline.windows.items():
        spans = []
        for window in windows:
            title = f"{window.start:%a %H:%M} to {window.end:%a %H:%M} UTC"
            spans += _span(timeline, window.hold_start, window.start, "lead", "lead time")
            spans += _span(timeline, window.start, window.end, "window", title)
        rows.append(_row(name, tag("div", *spans, class_="lane reserved"), "Reservation"))
    notes = "Pods run to their time limit or their expected runtime, and stay if they have neither. Times are in UTC."
    notes += " Each lane has its own scale."
    if timeline.windows:
        notes += " The pale part of a Reservation is its lead time."
    if timeline.known_until < timeline.end:
        notes += f" The queue is too long to forecast beyond {timeline.known_until:%H:%M}."
    heading = tag("h2", "The next 24 hours", legend(*_LEGEND))
    return tag("section", heading, tag("table", *rows), tag("p", notes, class_="quiet"), id="day")


def _row(name: str, chart: Element, figures: str) -> Element:
    return tag("tr", tag("td", name), tag("td", chart), tag("td", figures, class_="quiet"))


def _ticks(timeline: Timeline) -> Iterator[Element]:
    hour = timeline.start.replace(minute=0, second=0, microsecond=0)
    for moment in (hour + timedelta(hours=hours) for hours in range(1, 24)):
        if not moment.hour % HOURS_PER_TICK:
            text = f"{moment:%H:%M}" if moment.hour else f"{moment:%a}"
            yield tag("span", text, style=f"left:{_part(timeline, moment):.2%}")


def _lane(lane: Lane, timeline: Timeline) -> Element:
    """Return a lane's row. Each lane has its own scale, up to its peak."""
    areas = (_area(lane, timeline, ceiling, kind) for ceiling, kind in ((lane.peak, "borrowed"), (lane.nominal, "own")))
    chart = tag("svg", *areas, viewBox=f"0 0 {WIDTH} {HEIGHT}", preserveAspectRatio="none")
    unknown = _span(timeline, timeline.known_until, timeline.end, "unknown", "beyond the forecast")
    figures = f"{lane.stretches[0].cards:,g} / {lane.peak:,g}"
    return _row(lane.name, tag("div", chart, *unknown, *_marks(lane, timeline), class_="lane"), figures)


def _area(lane: Lane, timeline: Timeline, ceiling: float, kind: str) -> Element:
    steps = [f"M0 {HEIGHT}"]
    for stretch in lane.stretches:
        top = HEIGHT * (1 - min(stretch.cards, ceiling) / (lane.peak or 1))
        steps.append(f"V{top:.1f}H{WIDTH * _part(timeline, stretch.end):.1f}")
    return tag("path", d="".join((*steps, f"V{HEIGHT}Z")), class_=kind)


def _marks(lane: Lane, timeline: Timeline) -> Iterator[Element]:
    """Yield the marks for estimated starts. Starts that are too close to tell apart have one mark."""
    by_slot = defaultdict[int, list[QueueEntry]](list)
    for entry in sorted(lane.starts, key=lambda entry: entry.estimated_start or timeline.start):
        by_slot[int(MARKS_PER_LANE * _part(timeline, entry.estimated_start or timeline.start))].append(entry)
    for entries in by_slot.values():
        title = listed(f"{entry.estimated_start:%H:%M} {entry.namespace}/{entry.name}" for entry in entries)
        left = _part(timeline, entries[0].estimated_start or timeline.start)
        yield tag("i", class_="start", title=title, style=f"left:{left:.2%}")


def _span(timeline: Timeline, start: datetime, end: datetime, kind: str, title: str) -> list[Element]:
    left, right = _part(timeline, start), _part(timeline, end)
    return [tag("i", class_=kind, title=title, style=f"left:{left:.2%};width:{right - left:.2%}")] * (left < right)


def _part(timeline: Timeline, moment: datetime) -> float:
    return min(max((moment - timeline.start) / (timeline.end - timeline.start), 0), 1)
