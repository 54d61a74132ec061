"""`gpuwarden status`."""

import re
from datetime import timedelta
from typing import Any

import click

from webhook.cli import options
from webhook.cli.printing import print_json
from webhook.cli.sources import Inputs, ListForbidden, visit_usage, visit_with_policies
from webhook.cli.status.as_json import as_json
from webhook.cli.status.overview import Overview, overview_of, recent_use_in
from webhook.cli.status.page import as_html
from webhook.cli.status.tables import print_tables
from webhook.cli.status.tenant import narrowed
from webhook.cluster.state import KINDS, QUEUE_RECORD, ClusterState
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.model.tenant_hours import CARD_HOURS_DAYS, HoursReport, rows_by_namespace
from webhook.model.usage_format import CURRENT_NAME, is_usage_record, month_name
from webhook.rules.context import PolicyContext


def _namespace_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not the name of a namespace")
    return text


@click.command()
@click.option(
    "-n",
    "--for-namespace",
    "tenant",
    type=_namespace_name,
    metavar="NAME",
    help="A tenant's view, which needs only `view` there and the role for reading policies.",
)
@options.inputs
@options.output("text", "json", "html")
def status(tenant: str | None, output: str, **flags: Any) -> None:
    """Show free GPUs, limits, reservations, shares and the queue."""
    inputs = Inputs(**flags)
    try:
        overview = _worked_out(inputs, tenant, with_card_hours=output != "json" or bool(tenant))
    except ListForbidden as error:
        if tenant is None:
            raise InputError(f"{error}\nto see one namespace with a tenant's rights, add -n NAMESPACE") from None
        if inputs.policies:
            raise
        from webhook.cli.status.published import published_overview

        overview = published_overview(inputs, tenant)
    if output == "json":
        print_json(as_json(overview))
    elif output == "html":
        click.echo(as_html(overview).encode())
    else:
        print_tables(overview)


def _worked_out(inputs: Inputs, tenant: str | None, with_card_hours: bool) -> Overview:
    """From the whole cluster, as the leader does it."""
    state, records = ClusterState(), list[Json]()
    moments = (inputs.now - timedelta(days=CARD_HOURS_DAYS, hours=1), inputs.now)
    months = sorted({month_name(int(moment.timestamp())) for moment in moments}) if with_card_hours else ()
    names = (CURRENT_NAME, *months)

    def visit(obj: Json) -> None:
        state.apply(obj)
        if is_usage_record(obj, names) and obj["metadata"].get("namespace", inputs.namespace) == inputs.namespace:
            records.append(obj)

    in_force, may_read_hours = visit_with_policies(inputs, KINDS, visit), True
    if not inputs.cluster and (
        with_card_hours or any(policy.kind in ("FairShare", "Placement") for policy in in_force)
    ):
        may_read_hours = visit_usage(
            (), inputs.kubeconfig, inputs.namespace, (*names, QUEUE_RECORD), visit, required=False
        )
    context = PolicyContext(in_force, state, inputs.namespace, inputs.exempt)
    overview = overview_of(context, inputs.now)
    recent_use = recent_use_in(records, inputs.now) if with_card_hours else {}
    if not tenant:
        return overview._replace(recent_use=recent_use)
    hours = HoursReport(inputs.now, rows_by_namespace(recent_use).get(tenant, [])) if may_read_hours else None
    return narrowed(overview._replace(tenant_hours=hours), context, tenant)
