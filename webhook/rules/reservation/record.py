"""Which of the owner's pods each hold has seen bound, kept on gpuwarden's own Namespace.

Policies from files have no status, and the pods may be long gone when a replica starts.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

import msgspec

from webhook.rules.context import PolicyContext

RECORD_KEY = "gpuwarden.dev/holds"

_VERSION = 1


class HoldRecord(msgspec.Struct, frozen=True):
    start: datetime
    """The start of the window."""
    bound: tuple[str, ...]
    """The last characters of the pods' uids."""


class _Record(msgspec.Struct):
    version: int
    reservations: dict[str, HoldRecord]


def stored_record(context: PolicyContext) -> Mapping[str, HoldRecord]:
    return _read(context.cluster.namespace_annotations.get(context.own_namespace, {}).get(RECORD_KEY, ""))


def record_text(entries: Mapping[str, HoldRecord]) -> str | None:
    return msgspec.json.encode(_Record(_VERSION, dict(entries))).decode() if entries else None


@lru_cache(maxsize=4)
def _read(text: str) -> Mapping[str, HoldRecord]:
    try:
        record = msgspec.json.decode(text, type=_Record)
    except msgspec.DecodeError:
        return {}
    return record.reservations if record.version == _VERSION else {}
