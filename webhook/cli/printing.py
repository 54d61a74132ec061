"""Output that several commands share."""

from typing import Any

import click
import msgspec

from webhook.model.text import printable

_COLORS = {"allowed": "green", "fits": "green", "passed": "green", "starts": "green", "audit": "cyan"}
_COLORS |= dict.fromkeys(("busy", "unknown", "warning", "not checked", "borrows", "unshared"), "yellow")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def warn(text: str) -> None:
    click.echo(f"warning: {printable(text)}", err=True)


def print_heading(verdict: str, text: str) -> None:
    click.echo(f"{click.style(f'{verdict:<8}', fg=_COLORS.get(verdict, 'red'), bold=True)} {printable(text)}")


def print_detail(text: str, label: str = "") -> None:
    prefix = click.style(f"{label}: ", fg=_COLORS.get(label)) if label else ""
    click.echo(f"{'':<8} {prefix}{printable(text)}")
