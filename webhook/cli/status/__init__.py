"""`gpuwarden status`."""

import re
from datetime import timedelta
from typing import Any

import click

from webhook.cli import options
from webhook.cli.printing import print_json
from webhook.cli.sources import Inputs, ListForbidden, load_context
from webhook.cli.status.as_json import as_json
from webhook.cli.status.overview import Overview, overview_of, recent_use_in, with_forecast
from webhook.cli.status.page import as_html
from webhook.cli.status.tables import print_tables
from webhook.cli.status.tenant import narrowed
from webhook.model.card_hours.stored_format import CURRENT_NAME, is_usage_record, month_name
from webhook.model.card_hours.tenant_hours import CARD_HOURS_DAYS, HoursReport, rows_by_namespace
from webhook.model.decoding import Json
from webhook.model.errors import InputError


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
        overview = _overview_from_cluster(
            inputs, tenant, with_card_hours=output != "json" or bool(tenant), with_timeline=output == "html"
        )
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


def _overview_from_cluster(inputs: Inputs, tenant: str | None, with_card_hours: bool, with_timeline: bool) -> Overview:
    """Work out the overview from the whole cluster, as the leader does."""
    records = list[Json]()
    moments = (inputs.now - timedelta(days=CARD_HOURS_DAYS, hours=1), inputs.now)
    months = sorted({month_name(int(moment.timestamp())) for moment in moments}) if with_card_hours else ()
    names = (CURRENT_NAME, *months)

    def keep_record(obj: Json) -> None:
        if is_usage_record(obj, names) and obj["metadata"].get("namespace", inputs.namespace) == inputs.namespace:
            records.append(obj)

    context = load_context(inputs, months, keep_record)
    overview = overview_of(context, inputs.now)
    if tenant:
        overview = narrowed(overview._replace(tenant_hours=_hours_of(tenant, records, inputs)), context, tenant)
    elif with_card_hours:
        overview = overview._replace(recent_use=recent_use_in(records, inputs.now))
    return with_forecast(overview, context, for_timeline=with_timeline)


def _hours_of(tenant: str, records: list[Json], inputs: Inputs) -> HoursReport | None:
    """Return a namespace's hours from the record or, for a role that may not read that, as they are published."""
    if records or inputs.cluster:
        return HoursReport(inputs.now, rows_by_namespace(recent_use_in(records, inputs.now)).get(tenant, []))
    from webhook.cli.status.published import published_hours

    return published_hours(inputs, tenant)
