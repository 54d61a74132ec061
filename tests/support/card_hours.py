"""Pods' times as a kubelet reports them, and stored card-hours."""

from datetime import UTC, datetime
from pathlib import Path

from tests.support.api import config_map
from webhook.model.card_hours.itemized_usage import ItemizedPeriod, UsageAccount
from webhook.model.card_hours.stored_format import UsageRecord, as_data
from webhook.model.text import timestamp

VERSION_1 = Path(__file__).parents[1] / "data" / "card-hours-1.json"


def at(seconds):
    return timestamp(datetime.fromtimestamp(seconds, UTC))


def ran(start, end=None):
    """The status of a pod."""
    state = {"terminated": {"exitCode": 0, "finishedAt": at(end)}} if end else {"running": {}}
    main = {"name": "main", "image": "app", "state": state}
    return {"phase": "Succeeded" if end else "Running", "startTime": at(start), "containerStatuses": [main]}


def period(start, end, hours):
    """`hours` has card-hours by namespace, share and model."""
    return ItemizedPeriod(start, end, {UsageAccount(*names): 3600 * amount for names, amount in hours.items()})


def stored(name, *periods, totals=None, namespace="gpuwarden", **data):
    return config_map(namespace, name, **as_data(UsageRecord(periods, totals)), **data)
