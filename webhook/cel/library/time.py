"""Timestamps and durations, in nanoseconds as in Go."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from webhook.cel.errors import EvalError, excerpt
from webhook.cel.library.conversions import cannot_convert
from webhook.cel.library.operators import quotient
from webhook.cel.overloads import Library
from webhook.cel.values import Duration, Timestamp, checked_int
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799
_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": _SECOND}
_UNITS |= {"m": 60 * _SECOND, "h": 3600 * _SECOND}
_TERM = re.compile(rf"(?=\.?[0-9])([0-9]{{0,30}})(?:\.([0-9]*))?({'|'.join(_UNITS)})")
_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)", re.ASCII)
_OFFSET = re.compile(r"([+-]?)([0-9]{1,2}):([0-9]{1,2})")


def _checked(nanos: int, offset: int = 0) -> Timestamp:
    if not _FIRST_SECOND <= nanos // _SECOND <= _LAST_SECOND:
        raise EvalError("timestamp overflow")
    return Timestamp(nanos, offset)


def _local(moment: Timestamp, zone: tzinfo) -> datetime:
    try:
        return (_EPOCH + timedelta(microseconds=moment.nanos // 1000)).astimezone(zone)
    except OverflowError:
        raise EvalError("timestamp overflow") from None


def _zone(name: str) -> tzinfo:
    try:
        if offset := _OFFSET.fullmatch(name):
            east = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            return timezone(-east if offset[1] == "-" else east)
        return UTC if name in ("", "UTC") else ZoneInfo(name)
    except (ValueError, KeyError, OSError, ImportError, TypeError):
        raise EvalError(f'unknown time zone "{excerpt(name)}"') from None


def _fraction(nanos: int) -> str:
    return f".{nanos % _SECOND:09d}".rstrip("0").rstrip(".")


@function("timestamp")
def to_timestamp(budget: Budget, value: Timestamp | str | int) -> Timestamp:
    budget.spend(5)
    if not isinstance(value, str):
        return value if isinstance(value, Timestamp) else _checked(value * _SECOND)
    if not (match := _RFC3339.fullmatch(value)):
        raise cannot_convert(value, "timestamp")
    try:
        moment = datetime.fromisoformat(match[1] + match[3])
    except ValueError:
        raise cannot_convert(value, "timestamp") from None
    nanos = (moment - _EPOCH) // timedelta(seconds=1) * _SECOND + int((match[2] or "")[:9].ljust(9, "0"))
    return _checked(nanos, int((moment.utcoffset() or timedelta()).total_seconds()))


@function("duration")
def to_duration(budget: Budget, value: Duration | str) -> Duration:
    if isinstance(value, Duration):
        return value
    budget.spend(2 + len(value))
    position, nanos = int(value[:1] in ("+", "-")), 0
    if value[position:] == "0":
        return Duration(0)
    while term := _TERM.match(value, position):
        fraction = (term[2] or "")[:18]
        nanos += int(f"0{term[1]}{fraction}") * _UNITS[term[3]] // 10 ** len(fraction)
        position = term.end()
        if position == len(value):
            return Duration(checked_int(-nanos if value[0] == "-" else nanos))
    raise cannot_convert(value, "duration")


@function("int")
def timestamp_to_int(moment: Timestamp) -> int:
    return moment.nanos // _SECOND


@function("int")
def duration_to_int(span: Duration) -> int:
    return span.nanos


@function("string")
def timestamp_to_string(moment: Timestamp) -> str:
    text = _local(moment, timezone(timedelta(seconds=moment.offset))).isoformat(timespec="seconds")
    return text[:19] + _fraction(moment.nanos) + (text[19:] if moment.offset else "Z")


@function("string")
def duration_to_string(span: Duration) -> str:
    return f"{'-' if span.nanos < 0 else ''}{abs(span.nanos) // _SECOND}{_fraction(abs(span.nanos))}s"


@function("+")
def add_durations(left: Duration, right: Duration) -> Duration:
    return Duration(checked_int(left.nanos + right.nanos))


@function("+")
def later(moment: Timestamp, span: Duration) -> Timestamp:
    return _checked(moment.nanos + span.nanos, moment.offset)


@function("+")
def later_reversed(span: Duration, moment: Timestamp) -> Timestamp:
    return later(moment, span)


@function("-")
def earlier(moment: Timestamp, span: Duration) -> Timestamp:
    return _checked(moment.nanos - span.nanos, moment.offset)


@function("-")
def between(left: Timestamp, right: Timestamp) -> Duration:
    return Duration(checked_int(left.nanos - right.nanos))


@function("-")
def subtract_durations(left: Duration, right: Duration) -> Duration:
    return Duration(checked_int(left.nanos - right.nanos))


def _getter(name: str, read: Callable[[datetime], int], unit: str | None = None) -> None:
    @method(name)
    def of_timestamp(budget: Budget, moment: Timestamp, zone: str = "") -> int:
        budget.spend(200 if zone else 3)  # a zone may have to be read from disk
        return read(_local(moment, _zone(zone)))

    if unit:

        @method(name)
        def of_duration(span: Duration) -> int:
            return quotient(span.nanos, _UNITS[unit])


_getter("getFullYear", lambda moment: moment.year)
_getter("getMonth", lambda moment: moment.month - 1)
_getter("getDayOfYear", lambda moment: moment.timetuple().tm_yday - 1)
_getter("getDayOfMonth", lambda moment: moment.day - 1)
_getter("getDate", lambda moment: moment.day)
_getter("getDayOfWeek", lambda moment: moment.isoweekday() % 7)
_getter("getHours", lambda moment: moment.hour, "h")
_getter("getMinutes", lambda moment: moment.minute, "m")
_getter("getSeconds", lambda moment: moment.second, "s")
_getter("getMilliseconds", lambda moment: moment.microsecond // 1000, "ms")
