"""`status` as one page with no scripts and nothing to fetch."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from importlib.resources import files
from itertools import islice, takewhile
from xml.etree.ElementTree import Element, tostring

from webhook.cli.status.html import Child, legend, tag
from webhook.cli.status.overview import Overview
from webhook.cli.status.sections import Bar, Cell, Nested, Section, sections_of, window_text
from webhook.cli.status.timeline import timeline_of
from webhook.cli.status.timeline_chart import timeline_section
from webhook.conflicts.reservation_risks import ReservationReport
from webhook.policy.windows import Window

MOST_WINDOWS = 400
DAYS = 7
_LEGENDS = {
    "Reservations": (("lead", "lead time"), ("window", "window"), ("now", "now; days are in UTC")),
    "Shares": (("own", "within its quota"), ("borrowed", "borrowed")),
}


def as_html(overview: Overview) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    viewport = tag("meta", name="viewport", content="width=device-width, initial-scale=1")
    head = tag("head", tag("meta", charset="utf-8"), viewport, tag("title", "gpuwarden status"), style)
    title = f"gpuwarden: {overview.namespace}" if overview.namespace else "gpuwarden"
    header = tag("header", tag("h1", title), tag("span", f"{overview.now:%a %d %b %Y, %H:%M} UTC", class_="quiet"))
    sections = [_section(section, overview.now) for section in sections_of(overview)]
    if timeline := timeline_of(overview):
        after_shares = 1 + [section.get("id") for section in sections].index("shares")
        sections.insert(after_shares, timeline_section(timeline))
    body = tag("body", header, *sections)
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")


def _section(section: Section, now: datetime) -> Element:
    headers = tag("tr", *(tag("th", _days(now) if header == "Windows" else header) for header in section.headers))
    rows = [tag("tr", *(tag("td", _cell(cell, now)) for cell in row)) for row in section.rows]
    return tag(
        "section",
        tag("h2", section.title, legend(*_LEGENDS.get(section.title, ()) if rows else ())),
        tag("table", headers, *rows) if rows else tag("p", section.when_empty, class_="quiet"),
        *(tag("p", note, class_="quiet") for note in section.notes),
        *(tag("p", problem, class_="problem") for problem in section.problems),
        id=section.title.split()[0].lower(),
    )


def _cell(cell: Cell, now: datetime) -> Child:
    if isinstance(cell, Bar):
        unborrowed = min(cell.ratio if cell.unborrowed is None else cell.unborrowed, 1)
        parts = (("own", unborrowed), ("borrowed", min(cell.ratio, 1) - unborrowed))
        bar = tag("div", *(tag("i", class_=kind, style=f"width:{part:.1%}") for kind, part in parts), class_="bar")
        return tag("div", bar, tag("span", cell.label), class_="gauge")
    if isinstance(cell, Nested):
        return tag("div", cell.name, class_="child" if cell.depth else "", style=f"margin-left:{cell.depth * 1.2}em")
    if isinstance(cell, ReservationReport):
        when = window_text(cell.start, cell.end, cell.time_zone) if cell.start and cell.end else "has passed"
        return tag("div", _timeline(cell, now), tag("div", when, class_="quiet"))
    return cell


def _days(now: datetime) -> Element:
    days = (_midnight(now) + timedelta(days=day) for day in range(DAYS))
    return tag("div", *(tag("span", f"{day:%a %d}") for day in days), class_="days")


def _timeline(report: ReservationReport, now: datetime) -> Element:
    """Return a chart of the Reservation's windows over seven days in UTC, from today on."""
    first, week = _midnight(now), timedelta(days=DAYS)

    def span(start: datetime, end: datetime, kind: str, title: str) -> Element:
        left, right = (min(max((moment - first) / week, 0), 1) for moment in (start, end))
        return tag("i", class_=kind, title=title, style=f"left:{left:.3%};width:{right - left:.3%}")

    spans = []
    windows: Iterable[Window] = report.policy.spec.windows(now)
    for window in islice(takewhile(lambda window: window.hold_start < first + week, windows), MOST_WINDOWS):
        spans.append(span(window.hold_start, window.start, "lead", "lead time"))
        spans.append(span(window.start, window.end, "window", window_text(window.start, window.end, report.time_zone)))
    return tag("div", *spans, span(now, now, "now", "now"), class_="timeline")


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)
