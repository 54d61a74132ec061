"""The tables of `status`, as the terminal and the page both show them. None grows with the cluster."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import compress, groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

from webhook.cli.status.overview import Overview
from webhook.conflicts.reservation_risks import ReservationReport
from webhook.kinds.columns import devices_text, owner_text
from webhook.model.card_hours.itemized_usage import HOUR, UNKNOWN, summed_by
from webhook.model.card_hours.tenant_hours import CARD_HOURS_DAYS
from webhook.model.quantity import Amount, format_amount
from webhook.model.text import listed, shortened, spelled, timestamp
from webhook.policy.device_limit import DeviceLimit
from webhook.queue.reports.shares import CANNOT_EVICT, ShareReport
from webhook.queue.reports.waiting import QueueEntry
from webhook.rules.device_limit.report import LimitReport

MOST_ROWS = 30
MOST_POOLS = 12
MOST_CONSUMERS = 8
MOST_REASONS = 6
MOST_WARNINGS = 10
_LONGEST_REASON = 400
_CARD_HOURS_TITLE = f"Card-hours in the last {CARD_HOURS_DAYS} days"


class Bar(NamedTuple):
    ratio: float
    label: str
    unborrowed: float | None = None
    """The part that is not borrowed."""


class Nested(NamedTuple):
    name: str
    depth: int


Cell = str | Bar | Nested | ReservationReport
"""One cell of a table. A ReservationReport stands for its windows."""
Row = Sequence[Cell]


class Section(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: list[Row]
    when_empty: str = ""
    """The text to show if there are no rows. Without it, an empty section is left out."""
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()


def sections_of(overview: Overview) -> list[Section]:
    makers = (_models, _pools, _limits, _reservations, _shares, _unshared, _reasons, _queue, _card_hours, _tenant_hours)
    sections = (make(overview) for make in makers)
    return [_without_empty_columns(section) for section in sections if section.rows or section.when_empty]


def window_text(start: datetime, end: datetime, zone: str) -> str:
    start, end = start.astimezone(ZoneInfo(zone)), end.astimezone(ZoneInfo(zone))
    clock = "%H:%M:%S" if start.second or end.second else "%H:%M"
    until = end.strftime(clock if end.date() == start.date() else f"%a {clock}")
    return f"{start.strftime(f'%a %d %b {clock}')} to {until} {end:%Z}"


def _without_empty_columns(section: Section) -> Section:
    filled = [any(column) for column in zip(*section.rows, strict=True)]
    rows: list[Row] = [[*compress(row, filled)] for row in section.rows]
    return section._replace(headers=[*compress(section.headers, filled)], rows=rows)


def _models(overview: Overview) -> Section:
    models = sorted(overview.models, key=lambda use: -use.total)
    rows: list[Row] = [
        (
            use.model or "unnamed",
            use.source,
            _use(use.used, use.total),
            _figure(use.free) + (f" ({_figure(use.held)} held)" if use.held else ""),
            f"{use.whole_nodes_free:,} of {use.nodes:,}" if use.nodes else "",
        )
        for use in models[:MOST_ROWS]
    ]
    headers = ("Model", "Driver or resource", "In use", "Free", "Whole nodes free")
    notes = [*_more(len(models), "models"), *([str(overview.nodes)] if overview.nodes.total else [])]
    return Section("GPUs", headers, rows, "No GPUs are published." if overview.is_complete else "Unknown.", notes)


def _pools(overview: Overview) -> Section:
    """Return a row for each pool or, where there are too many to read, for each driver."""
    rows: list[Row] = []
    for driver, driver_pools in groupby(overview.pools.items(), key=lambda pair: pair[0][0]):
        pools = {name: use for (_, name), use in driver_pools}
        if len(overview.pools) > MOST_POOLS and len(pools) > 1:
            used, total = sum(use.cards_in_use for use in pools.values()), sum(use.cards for use in pools.values())
            rows.append((f"{len(pools):,} pools", driver, _use(used, total), ""))
            continue
        for name, use in pools.items():
            for_autoscaler = "" if use.autoscaler is None else f"{float(use.autoscaler):.0%}"
            rows.append((name, driver, _use(use.cards_in_use, use.cards), for_autoscaler))
    headers = ("Pool", "Driver", "In use", "Autoscaler")
    return Section("Pools", headers, rows[:MOST_ROWS], notes=_more(len(rows), "drivers"))


def _limits(overview: Overview) -> Section:
    specs = ((limit, limit.policy.spec) for limit in overview.limits)
    shown = (limit for limit, spec in specs if spec.has_caps or spec.max_per_device or _time_limit(spec))
    limits = sorted(shown, key=_fullest_first)
    rows: list[Row] = []
    for limit in limits[:MOST_ROWS]:
        spec = limit.policy.spec
        caps = {"per container": spec.max_per_container, "per pod": spec.max_per_pod}
        most = [f"{cap} {unit}" for unit, cap in caps.items() if cap is not None]
        most += (f"{_figure(amount)} {resource} per device" for resource, amount in spec.max_per_device.items())
        name, used = max(limit.by_namespace.items(), key=lambda pair: pair[1] or 0, default=("", 0))
        rows.append(
            (
                limit.policy.name + ("" if limit.policy.is_enforced else f" ({spec.mode})"),
                devices_text(spec.devices),
                ", ".join(most),
                _time_limit(spec),
                _use(used, spec.max_per_namespace, f"in {name}" if name and not overview.namespace else ""),
                _use(limit.used, spec.max_total),
            )
        )
    one_namespace = "This namespace" if overview.namespace else "Busiest namespace"
    headers = ("Name", "Counts", "At most", "Time limit", one_namespace, "All namespaces")
    return Section("Limits", headers, rows, notes=_more(len(limits), "limits"))


def _time_limit(spec: DeviceLimit) -> str:
    runtimes = {"by default": spec.default_runtime, "at most": spec.max_runtime}
    return ", ".join(f"{spelled(runtime)} {when}" for when, runtime in runtimes.items() if runtime)


def _fullest_first(limit: LimitReport) -> float:
    spec, busiest = limit.policy.spec, max((used or 0 for used in limit.by_namespace.values()), default=0)
    return -max(_ratio(limit.used or 0, spec.max_total or 0), _ratio(busiest, spec.max_per_namespace or 0))


def _reservations(overview: Overview) -> Section:
    soonest = sorted(overview.reservations, key=lambda report: report.start.timestamp() if report.start else math.inf)
    rows: list[Row] = [
        (report.name, owner_text(report.policy.spec), report.phase, report, listed(report.nodes, 3))
        for report in soonest[:MOST_ROWS]
    ]
    problems = _warnings(f"{report.name}: {problem}" for report in soonest for problem in report.problems)
    headers = ("Name", "For", "Phase", "Windows", "Held nodes")
    return Section("Reservations", headers, rows, "There are none.", _more(len(soonest), "reservations"), problems)


def _shares(overview: Overview) -> Section:
    hours, rows = _hours_by_share(overview), list[Row]()
    for share in _busiest_shares(overview.shares):
        weighted = "infinite" if share.share == math.inf else f"{float(share.share):,.0f}"
        marks = [
            mark for mark in (share.stop_policy, share.queueing_strategy) if mark not in ("None", "BestEffortFIFO")
        ]
        name: Cell = Nested(share.name + (f" ({', '.join(marks)})" if marks else ""), share.depth)
        figures = [format_amount(share.weight), weighted, f"{share.waiting:,}"]
        figures += [f"{hours[share.name]:,.0f}"] if overview.recent_use else []
        for label, quota in share.quotas.items():
            bar = _use(quota.usage if overview.is_complete else None, quota.max_usable, label, quota.quota)
            rows.append((name, bar, _figure(quota.nominal), *figures))
            name, figures = "", [""] * len(figures)
        if not share.quotas:
            rows.append((name, "", "", *figures))
    headers = ["Name", "Used of maximum", "Nominal", "Weight", "Weighted share", "Waiting"]
    headers += ["Card-hours"] if overview.recent_use else []
    problems = _warnings(f"{share.name}: {share.problem.message}" for share in overview.shares if share.problem)
    problems += () if overview.can_evict else _warnings([CANNOT_EVICT])
    notes = _more(len(overview.shares), "shares")
    notes += [f"Card-hours are of the last {CARD_HOURS_DAYS} days."] if overview.recent_use and rows else []
    return Section("Shares", headers, rows, "There are none.", notes, problems)


def _unshared(overview: Overview) -> Section:
    rows: list[Row] = [(use.namespace, f"{use.pods:,}", _figure(use.cards)) for use in overview.unshared[:MOST_ROWS]]
    problem = "no share matches these pods, so they hold GPUs that the shares hand out; give their namespaces a share"
    notes = _more(len(overview.unshared), "namespaces")
    return Section("Outside the shares", ("Namespace", "Pods", "Cards"), rows, notes=notes, problems=[problem])


def _busiest_shares(shares: list[ShareReport]) -> list[ShareReport]:
    """Return the shares with the most waiting workloads, in tree order.

    No share has more waiting than its parent, so the parent is included too.
    """
    busiest = {share.name for share in sorted(shares, key=lambda share: (-share.waiting, share.depth))[:MOST_ROWS]}
    return [share for share in shares if share.name in busiest]


def _hours_by_share(overview: Overview) -> dict[str, float]:
    used = summed_by(overview.recent_use, ("share",))
    hours = {share.name: used.get((share.name,), 0.0) / HOUR for share in overview.shares}
    for share in reversed(overview.shares):
        if share.depth and share.parent:
            hours[share.parent] += hours[share.name]
    return hours


def _reasons(overview: Overview) -> Section:
    """Summarize a queue too long to list. Reasons that differ only in names and figures are counted together."""
    alike: dict[str, list[QueueEntry]] = {}
    for pod in overview.queue if len(_units(overview.queue)) > MOST_ROWS else ():
        alike.setdefault(re.sub(r'"[^"]*"|(?<![\w-])\d[\d.,]*', "", pod.reason), []).append(pod)
    common = sorted(alike.values(), key=len, reverse=True)
    rows: list[Row] = [
        (Bar(len(pods) / len(overview.queue), f"{len(pods):,}"), shortened(pods[0].reason, _LONGEST_REASON))
        for pods in common[:MOST_REASONS]
    ]
    return Section("Why pods wait", ("Pods", "For example"), rows, notes=_more(len(common), "reasons", MOST_REASONS))


def _queue(overview: Overview) -> Section:
    units = _units(overview.queue)
    # The head of each share comes before the second of any, or one backlog would fill the table.
    seen, ranks = Counter[str](), []
    for pods in units:
        seen[pods[0].share] += 1
        ranks.append(seen[pods[0].share])
    shown = sorted(sorted(range(len(units)), key=ranks.__getitem__)[:MOST_ROWS])
    rows = [_queue_row(units[at], overview.namespace) for at in shown]
    left = len(overview.queue) - sum(len(units[at]) for at in shown)
    problems = _warnings(
        f"{group.namespace}/{group.name}: only {group.bound} of the group's {group.size} pods are bound"
        for group in overview.partly_bound
    )
    headers = ("Position", "Workload", "Pods", "FairShare", "Priority", "Starts by", "Why it waits")
    notes = [f"and {left:,} more: see -o json"] if left else []
    return Section("Queue", headers, rows, "Nobody is waiting.", notes, problems)


def _units(queue: list[QueueEntry]) -> list[list[QueueEntry]]:
    """Return the entries by row. A group is one row, where its first pod stands, and so are the gated pods of a Job."""
    units: dict[object, list[QueueEntry]] = {}
    for pod in queue:
        units.setdefault(pod.group or (pod.share, pod.job_id or pod), []).append(pod)
    return list(units.values())


def _queue_row(pods: list[QueueEntry], tenant: str) -> Row:
    first, group = pods[0], pods[0].group
    title = f"{first.name} ({first.kind})" if first.kind != "Pod" else f"{group.name} (group)" if group else first.name
    name, waiting = title if tenant else f"{first.namespace}/{title}", sum(entry.pods for entry in pods)
    count = f"{waiting:,}" + (f" of {group.size:,}" if group and waiting < group.size else "")
    position = f"{first.position:,}" if first.position else "?"
    start = f"{first.estimated_start:%a %H:%M} UTC" if first.estimated_start else ""
    return (
        position,
        name + ", bumped" * first.is_bumped,
        count,
        first.share,
        str(first.priority or ""),
        start,
        shortened(first.reason, _LONGEST_REASON),
    )


def _card_hours(overview: Overview) -> Section:
    used = sorted(summed_by(overview.recent_use, ("namespace",)).items(), key=lambda pair: -pair[1])
    models: dict[str, list[str]] = {}
    by_model = summed_by(overview.recent_use, ("namespace", "model"))
    for (name, model), seconds in sorted(by_model.items(), key=lambda pair: -pair[1]):
        models.setdefault(name, []).extend([f"{model} {seconds / HOUR:,.1f}"] if model != UNKNOWN else [])
    rows: list[Row] = [
        (name, listed(models[name], 3), Bar(_ratio(seconds, used[0][1]), f"{seconds / HOUR:,.1f}"))
        for (name,), seconds in used[:MOST_CONSUMERS]
    ]
    notes = [f"and {left:,} more: see gpuwarden usage"] if (left := len(used) - len(rows)) else []
    return Section(_CARD_HOURS_TITLE, ("Namespace", "Models", "Card-hours"), rows, notes=notes)


def _tenant_hours(overview: Overview) -> Section:
    if (report := overview.tenant_hours) is None:
        return Section(_CARD_HOURS_TITLE, (), [], "Unknown." if overview.namespace else "")
    total = sum(row.card_hours for row in report.rows)
    rows: list[Row] = [
        (row.model, row.share, Bar(_ratio(row.card_hours, total), f"{row.card_hours:,.2f}"))
        for row in report.rows[:MOST_ROWS]
    ]
    notes = [*_more(len(report.rows), "rows"), f"{total:,.2f} in all, as of {timestamp(report.time)}"] if rows else []
    return Section(_CARD_HOURS_TITLE, ("Model", "FairShare", "Card-hours"), rows, "None are recorded.", notes)


def _use(
    used: Amount | float | None, total: Amount | float | None, suffix: str = "", own_quota: Amount | None = None
) -> Cell:
    if total is None:
        return ""
    label = f"{'?' if used is None else _figure(used)} of {_figure(total)} {suffix}".rstrip()
    return Bar(_ratio(used or 0, total), label, None if own_quota is None else _ratio(min(used or 0, own_quota), total))


def _ratio(used: Amount | float, total: Amount | float) -> float:
    return float(used / total) if total else 0.0


def _figure(amount: Amount | float) -> str:
    """Return an amount as text. From 2**20 on, an amount can only be bytes."""
    for suffix, bits in (("Ti", 40), ("Gi", 30), ("Mi", 20)):
        if amount >= 2**bits:
            return _figure(amount / 2**bits) + suffix if amount < 2**60 else f"{float(amount):.3g}"
    return f"{float(amount):,.{2 if amount < 100 else 0}f}".removesuffix(".00")


def _more(count: int, noun: str, most: int = MOST_ROWS) -> list[str]:
    return [f"and {count - most:,} more {noun}: see -o json"] if count > most else []


def _warnings(problems: Iterable[str]) -> list[str]:
    warnings = list(problems)
    return warnings[:MOST_WARNINGS] + _more(len(warnings), "warnings", MOST_WARNINGS)
