"""`gpuwarden plan`."""

import sys
from typing import Any

import click

from webhook.cli import options
from webhook.cli.printing import print_detail, print_heading, print_json, warn
from webhook.cli.sources import Inputs, ListForbidden, given_policies, load_context
from webhook.forecast.preview import Change, preview
from webhook.forecast.refusals import refusals
from webhook.kinds.reading import after_edits
from webhook.manifests.loading import load_policies
from webhook.model.errors import InputError
from webhook.model.text import plural
from webhook.queue.record import stored_history
from webhook.quota.membership import QuotaTrees

MOST_SHOWN = 40
"""The most entries of each list that the text output shows."""


@click.command()
@click.option("-p", "--policies", multiple=True, required=True, metavar="PATH", help="The new policies; repeatable.")
@click.option("--prune", is_flag=True, help="Also delete the policies that are not among the new ones.")
@options.cluster
@options.kubeconfig
@options.now
@options.namespace
@options.exempt
@options.output("text", "json")
def plan(policies: options.Values, prune: bool, output: str, **flags: Any) -> None:
    """Say what would start, stop or be refused if these policies were applied now. It changes nothing.

    They replace those of the same kind and name. The exit status is 1 if anything would stop.
    """
    inputs, new_policies = Inputs((), **flags), load_policies(policies, warn) if prune else given_policies(policies)
    try:
        old = load_context(inputs)
    except ListForbidden as error:
        raise InputError(f"{error}\nplan reads the whole cluster: ask an administrator, or use a snapshot") from None
    new = old.with_policies(after_edits(old.policies, new_policies, deleted=old.policies if prune else ()))
    problems = (share.problem for share in new.index(QuotaTrees, inputs.now).shares if share.problem)
    for problem in dict.fromkeys(map(str, problems)):
        warn(f"[share-broken] {problem}")
    refused = refusals(new, old, inputs.now)
    before = old.policies
    old.close()
    starts, stops = preview(new, before, stored_history(new.cluster), inputs.now)
    if output == "json":
        lists = {"starts": starts, "stops": stops, "refused": refused}
        print_json({name: [change._asdict() for change in changes] for name, changes in lists.items()})
    else:
        for verdict, changes in (("stops", stops), ("starts", starts), ("refused", refused)):
            _print(verdict, changes)
        click.echo(f"{plural(len(stops), 'workload')} would stop, {len(starts):,} start, {len(refused):,} be refused")
    sys.exit(1 if stops else 0)


def _print(verdict: str, changes: list[Change]) -> None:
    for change in changes[:MOST_SHOWN]:
        print_heading(verdict, f"{change.kind} {change.namespace}/{change.name}")
        print_detail(change.reason)
    if changes[MOST_SHOWN:]:
        print_heading(verdict, f"and {len(changes) - MOST_SHOWN:,} more: see -o json")
