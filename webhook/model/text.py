"""The few ways in which messages spell numbers, lists, times and users' text."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from webhook.model.quantity import Amount, format_amount


def plural(amount: Amount, noun: str) -> str:
    """Return an amount with its noun, such as `1 device` or `0.5 cards`."""
    return f"{format_amount(amount)} {noun}{'' if amount == 1 else 's'}"


def listed(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """Join up to `most` items, as in `a, b and 3 more`."""
    items = list(items)
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def spelled(length: timedelta) -> str:
    minutes, seconds = divmod(length.total_seconds(), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def with_note(text: str, note: str) -> str:
    return f"{text}. {note}" if note else text


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def printable(text: str) -> str:
    """Return users' text with control characters spelled out, so that it cannot forge a line or move a cursor."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
