"""`status` for a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from webhook.admission.decision import printable
from webhook.cli.status.overview import Overview, share_text, window_text
from webhook.model.quantity import format_quantity

MOST_ROWS = 40
WINDOWS_SHOWN = 3
BAR_WIDTH = 16
WIDTH_WHEN_PIPED = 160

Row = tuple[str | Text, ...]


def print_tables(overview: Overview) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = WIDTH_WHEN_PIPED
    sections = (
        ("Pools", ("SOURCE", "POOL", "IN USE", "CARDS", "AUTOSCALER"), _pools, "no GPUs are published"),
        ("Reservations", ("NAME", "PHASE", "WINDOW", "IN UTC", "HELD NODES"), _reservations, "none"),
        ("Shares", ("NAME", "WEIGHT", "QUOTA", "USED OF REACH", "NOMINAL", "SHARE", "WAITING"), _shares, "none"),
        ("Queue", ("#", "POD", "SHARE", "WHY IT WAITS"), _queue, "nobody is waiting"),
    )
    for index, (title, headers, rows, when_empty) in enumerate(sections):
        table = Table(box=None, header_style="dim", padding=(0, 1))
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows(overview):
            # As Text, a user's brackets are never read as markup.
            table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
        console.print(
            Text("\n" * bool(index) + title, "bold"),
            table if table.row_count else Text(f" {when_empty}", "dim"),
            sep="\n",
        )
    for name, problem in _problems(overview):
        console.print(Text.assemble(("\nwarning: ", "yellow"), printable(f"{name}: {problem}")))


def _pools(overview: Overview) -> Iterator[Row]:
    for each in overview.gauges(MOST_ROWS):
        cards = f"{format_quantity(each.used)} of {format_quantity(each.total)}"
        autoscaler = "" if each.autoscaler is None else f"{float(each.autoscaler):.0%}"
        yield each.source, each.name, _bar(each.ratio, f"{each.ratio:4.0%}"), cards, autoscaler


def _reservations(overview: Overview) -> Iterator[Row]:
    for each in overview.reservations:
        windows = [(window.start, window.end) for window in each.upcoming[:WINDOWS_SHOWN]]
        if not windows and each.start and each.end:
            windows = [(each.start, each.end)]
        times = [(window_text(*window, each.time_zone), window_text(*window, "UTC")) for window in windows]
        phase = Text(each.phase, "dim" if each.phase == "Idle" else "cyan")
        yield each.name, phase, *(times[0] if times else ("has passed", "")), ", ".join(each.nodes)
        yield from (("", "", *later, "") for later in times[1:])


def _shares(overview: Overview) -> Iterator[Row]:
    for each in overview.shares:
        name, weight = "  " * each.depth + each.name, format_quantity(each.weight)
        figures = share_text(each), str(each.waiting)
        if not each.quotas:
            yield name, weight, "", "", "", *figures
        for quota_name, quota in each.quotas.items():
            used = f"{format_quantity(quota.usage)} of {format_quantity(quota.reach)}"
            bar = _bar(float(quota.usage / quota.reach) if quota.reach else 0, used)
            yield name, weight, quota_name, bar, format_quantity(quota.nominal), *figures
            name, weight, figures = "", "", ("", "")


def _queue(overview: Overview) -> Iterator[Row]:
    for position, each in enumerate(overview.queue[:MOST_ROWS], 1):
        yield str(position), f"{each.namespace}/{each.name}", each.share, each.reason
    if len(overview.queue) > MOST_ROWS:
        yield "", f"and {len(overview.queue) - MOST_ROWS:,} more", "", "see -o json"


def _problems(overview: Overview) -> Iterator[tuple[str, str]]:
    yield from ((each.name, problem) for each in overview.reservations for problem in each.problems)
    yield from ((each.name, each.problem.message) for each in overview.shares if each.problem)


def _bar(ratio: float, label: str) -> Text:
    filled = min(max(round(ratio * BAR_WIDTH), ratio > 0), BAR_WIDTH)
    return Text.assemble(("█" * filled, "green"), ("░" * (BAR_WIDTH - filled), "dim"), " ", label)
