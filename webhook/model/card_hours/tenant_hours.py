"""A namespace's recent card-hours, as the leader publishes them there. See docs/design/tenant-view.md."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from webhook.model.card_hours.itemized_usage import HOUR, UsageAccount
from webhook.model.decoding import Json

REPORT_NAME, REPORT_KEY = "gpuwarden-card-hours", "v1"
CARD_HOURS_DAYS = 7


class HoursRow(Struct, frozen=True, rename="camel", gc=False):
    share: str
    """Empty for use outside the shares."""
    model: str
    card_hours: Annotated[float, Meta(ge=0, le=1e30)]


class HoursReport(Struct, frozen=True):
    time: Annotated[datetime, Meta(tz=True)]
    """When the rows last changed."""
    rows: list[HoursRow]


def rows_by_namespace(used: Mapping[UsageAccount, float]) -> dict[str, list[HoursRow]]:
    """Return each namespace's card-hours, largest first."""
    rows: dict[str, list[HoursRow]] = {}
    for account, card_seconds in used.items():
        if account.namespace:
            row = HoursRow(account.share, account.model, round(card_seconds / HOUR, 6))
            rows.setdefault(account.namespace, []).append(row)
    for of_namespace in rows.values():
        of_namespace.sort(key=lambda row: (-row.card_hours, row.share, row.model))
    return rows


def read_report(config_map: Json) -> HoursReport | None:
    """Return the report, or None if it is garbled or of another version. A tenant may have edited it."""
    try:
        return msgspec.json.decode((config_map.get("data") or {}).get(REPORT_KEY, ""), type=HoursReport)
    except (msgspec.DecodeError, RecursionError):
        return None
