"""`gpuwarden usage`."""

import csv
import math
import re
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import cast, get_args

import click

from webhook.cli import options
from webhook.cli.printing import print_json
from webhook.cli.sources import visit_usage
from webhook.model.card_hours.itemized_usage import (
    HOUR,
    ItemizedPeriod,
    UsageKey,
    in_order,
    periods_between,
    summed,
    summed_by,
)
from webhook.model.card_hours.stored_format import CURRENT_NAME, MONTH_NAMES, read_record
from webhook.model.decoding import Json
from webhook.model.text import listed, printable, timestamp
from webhook.policy.fields import parse_duration, parse_moment


def _keys(text: str) -> tuple[UsageKey, ...]:
    keys = tuple(key.strip() for key in text.split(","))
    for key in keys:
        if key not in get_args(UsageKey):
            raise ValueError(f"{key!r} is not namespace, share or model")
        if keys.count(key) > 1:
            raise ValueError(f"{key} is given twice")
    return cast(tuple[UsageKey, ...], keys)


@click.command()
@click.option("--since", required=True, metavar="TIME", help="A time in RFC 3339, or an age such as 30d.")
@click.option("--until", metavar="TIME", help="Likewise. Default: all that is recorded.")
@click.option(
    "--by",
    type=_keys,
    default="namespace",
    metavar="KEYS",
    help="What to sum by: any of namespace, share and model, with commas between them.",
)
@options.cluster
@options.kubeconfig
@options.now
@options.namespace
@options.output("text", "csv", "json")
def usage(
    since: str,
    until: str | None,
    by: tuple[UsageKey, ...],
    cluster: options.Values,
    kubeconfig: str | None,
    now: datetime,
    namespace: str,
    output: str,
) -> None:
    """Print the card-hours by namespace, share or GPU model, largest first."""
    start, end = _moment("--since", since, now), _moment("--until", until, now) if until else math.inf
    if end <= start:
        raise click.BadParameter("must be after --since", param_hint="--until")
    in_range = partial(periods_between, since=start, until=end, now=now.timestamp())
    recorded = _recorded(cluster, kubeconfig, namespace, in_range)
    periods = in_range(recorded)
    used = summed_by(summed(period.used for period in periods), by)
    rows = [(names, round(used[names] / HOUR, 6)) for names in sorted(used, key=lambda names: (-used[names], names))]
    fields = ("name", *by[1:], "cardHours")
    if output == "json":
        print_json([dict(zip(fields, (*names, hours), strict=True)) for names, hours in rows])
    elif output == "csv":
        cells = [(*map(_as_text_cell, names), f"{hours:f}") for names, hours in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows([fields, *cells])
    else:
        _print_table(by, rows, periods)
    if not recorded:
        click.echo(f"warning: no use is recorded in namespace {printable(namespace)}; see --namespace", err=True)


def _as_text_cell(name: str) -> str:
    """Return a name as a CSV cell that no spreadsheet runs.

    A spreadsheet would run a cell that starts like a formula, also after a semicolon where that separates cells.
    """
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", printable(name))


def _moment(flag: str, text: str, now: datetime) -> float:
    try:
        return (parse_moment(text) if "-" in text else now - parse_duration(text)).timestamp()
    except ValueError as error:
        raise click.BadParameter(printable(str(error)), param_hint=flag) from None


def _recorded(
    snapshots: options.Values,
    kubeconfig: str | None,
    namespace: str,
    in_range: Callable[[Iterable[ItemizedPeriod]], list[ItemizedPeriod]],
) -> tuple[ItemizedPeriod, ...]:
    """Return all periods. Those outside the range are emptied, to save memory."""
    periods: list[ItemizedPeriod] = []

    def read(config_map: Json) -> None:
        record = read_record(config_map)
        periods.extend(period if in_range((period,)) else period._replace(used={}) for period in record.periods)
        for keys, why in ((record.garbled, "garbled"), (record.other_versions, "from a later release")):
            if keys:
                name = config_map["metadata"]["name"]
                click.echo(printable(f"warning: left out of ConfigMap {name}, as {why}: {listed(keys)}"), err=True)

    # The current one first: an hour that is filed meanwhile is then seen twice, and not missed.
    visit_usage(snapshots, kubeconfig, namespace, (CURRENT_NAME, *MONTH_NAMES), read)
    return in_order(periods)


def _print_table(
    by: tuple[UsageKey, ...], rows: list[tuple[tuple[str, ...], float]], periods: list[ItemizedPeriod]
) -> None:
    lines = [([key.upper() for key in by], "CARD-HOURS")]
    lines += (([printable(name) or "(none)" for name in names], f"{hours:,.2f}") for names, hours in rows)
    widths = [max(len(names[column]) for names, _ in lines) for column in range(len(by))]
    for names, hours in lines:
        click.echo("  ".join((*map(str.ljust, names, widths), hours.rjust(12))))
    if periods:
        covered = min(period.start for period in periods), periods[-1].end
        first, last = (timestamp(datetime.fromtimestamp(at, UTC)) for at in covered)
        click.echo(f"\nfrom {first} to {last}")
