"""When a Reservation's windows open. Every moment that leaves this module is in UTC."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Overlaps are sought in fixed years, so that a policy is valid or not whenever it is read.
_SAMPLE_START = datetime(2026, 1, 1, tzinfo=UTC)
_SAMPLE_WEEKS = 12 * 52
_SAMPLE_DAYS = 400
_SECOND, _MINUTE, _DAY, _WEEK = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1), timedelta(weeks=1)


class Window(NamedTuple):
    hold_start: datetime
    start: datetime
    end: datetime


def cron_line(text: str) -> str:
    """Return the five fields that `text` stands for. Raise ValueError if it is no valid schedule."""
    # A CronJob's schedule may have ? for *.
    line = _SHORTHANDS.get(text.strip(), text.replace("?", "*"))
    if len(line.split()) != 5:
        raise ValueError(f'"{text}" must have five fields: minute, hour, day of month, month and day of week')
    try:
        next(CronSim(line, _SAMPLE_START))
    except CronSimError as error:
        raise ValueError(f'"{text}" is not a cron line: {str(error).lower()}') from None
    except StopIteration:
        raise ValueError(f'"{text}" names a day that never comes') from None
    return line


def moment_of(wall_time: datetime, zone: ZoneInfo) -> datetime:
    """Convert a local time to UTC: a repeated time is its first occurrence, and a skipped one the end of the gap."""
    while _wall(moment := wall_time.replace(tzinfo=zone, fold=0).astimezone(UTC), zone) != wall_time:
        wall_time = wall_time.replace(second=0, microsecond=0) + _MINUTE
    return moment


def starts_after(line: str, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    for wall_time in CronSim(line, _wall(after, zone)):
        if (start := moment_of(wall_time, zone)) > after:
            yield (after := start)


def starts_closer_than(length: timedelta, line: str, zone: ZoneInfo) -> tuple[timedelta, str] | None:
    """Return a gap between two starts that is shorter than `length`, and when it occurs if not always, or None."""
    if (gap := _shortest_wall_gap(line)) < length:
        return gap, ""
    for change in _clocks_going_forward(zone):
        for first, second in pairwise(islice(starts_after(line, zone, change - length), 4)):
            if second - first < length:
                return second - first, " when the clocks go forward"
    return None


def _wall(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=None, fold=0)


def _shortest_wall_gap(line: str) -> timedelta:
    fields, before = line.split(), _SAMPLE_START - _SECOND
    daily = CronSim(" ".join((*fields[:2], "* * *")), before)
    times = list(takewhile(lambda time: time < _SAMPLE_START + _DAY, daily))
    dates = CronSim(" ".join(("0 0", *fields[2:])), before)
    days = islice(takewhile(lambda day: day.year < _SAMPLE_START.year + 60, dates), _SAMPLE_DAYS)
    overnight = (second - first - (times[-1] - times[0]) for first, second in pairwise(days))
    return min((*(second - first for first, second in pairwise(times)), *overnight), default=timedelta.max)


def _clocks_going_forward(zone: ZoneInfo) -> Iterator[datetime]:
    def offset(moment: datetime) -> timedelta:
        return moment.astimezone(zone).utcoffset() or timedelta()

    for before, after in pairwise(_SAMPLE_START + week * _WEEK for week in range(_SAMPLE_WEEKS)):
        if offset(after) > offset(before):
            while after - before > _SECOND:
                middle = before + (after - before) / 2
                before, after = (middle, after) if offset(middle) == offset(before) else (before, middle)
            yield before
