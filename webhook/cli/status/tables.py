"""`status` for a terminal."""

from textwrap import fill

from rich.console import Console
from rich.table import Table
from rich.text import Text

from webhook.cli.status.overview import Overview
from webhook.cli.status.sections import Bar, Cell, Nested, sections_of, window_text
from webhook.conflicts.reservation_risks import ReservationReport
from webhook.model.text import printable

WINDOWS_SHOWN = 3
COLUMNS_PER_BLOCK = 10
WIDTH_WHEN_PIPED = 160
WIDTH_FOR_BARS = 110
"""In a narrower terminal, bars would make names and figures wrap."""
NARROW_HEADER = 10


def print_tables(overview: Overview) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = WIDTH_WHEN_PIPED
    blocks = min(console.width, WIDTH_WHEN_PIPED) // COLUMNS_PER_BLOCK if console.width >= WIDTH_FOR_BARS else 0
    for index, section in enumerate(sections_of(overview)):
        table = Table(box=None, header_style="dim", padding=(0, 1))
        for header in section.headers:
            table.add_column(header.upper() if blocks else fill(header.upper(), NARROW_HEADER), overflow="fold")
        for row in section.rows:
            table.add_row(*(_text(cell, blocks) for cell in row))
        body = table if section.rows else Text(f" {section.when_empty}", "dim")
        console.print(Text("\n" * bool(index) + section.title, "bold"), body, sep="\n")
        for note in section.notes:
            console.print(Text(f" {note}"))
        for problem in section.problems:
            console.print(Text.assemble((" warning: ", "yellow"), printable(problem)))


def _text(cell: Cell, blocks: int) -> Text:
    """Return a cell as Text, so that a user's brackets are never read as markup."""
    if isinstance(cell, Bar):
        filled = min(max(round(cell.ratio * blocks), cell.ratio > 0), blocks)
        bar = (("█" * filled, "green"), ("░" * (blocks - filled), "dim"), " ") if blocks else ()
        return Text.assemble(*bar, printable(cell.label))
    if isinstance(cell, ReservationReport):
        return Text("\n".join(_windows(cell)) or "has passed")
    return Text(printable("  " * cell.depth + cell.name if isinstance(cell, Nested) else cell))


def _windows(reservation: ReservationReport) -> list[str]:
    windows = [(window.start, window.end) for window in reservation.upcoming[:WINDOWS_SHOWN]]
    if not windows and reservation.start and reservation.end:
        windows = [(reservation.start, reservation.end)]
    zones = dict.fromkeys((reservation.time_zone, "UTC"))
    return [" = ".join(window_text(*window, zone) for zone in zones) for window in windows]
