"""Card-hours as they are stored in ConfigMaps. See docs/design/card-hours.md."""

import math
import re
import zlib
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from types import MappingProxyType
from typing import NamedTuple, TypeVar

import msgspec

from webhook.model.card_hours.encoding import (
    NodeModels,
    decode_model_totals,
    decode_node_models,
    decode_period,
    encode_model_totals,
    encode_node_models,
    encode_period,
    encode_totals,
)
from webhook.model.card_hours.itemized_usage import DAY, HOUR, ItemizedPeriod, ModelTotals, in_order, merged
from webhook.model.card_hours.past_usage import PastUsage
from webhook.model.decoding import Json

CURRENT_NAME = "gpuwarden-usage"
MONTH_NAMES = tuple(f"{CURRENT_NAME}-{slot:02}" for slot in range(15))
"""Reused in turn, so the last 14 whole months are always there."""

_TOTALS_KEY, _MODEL_TOTALS_KEY, _NODE_MODELS_KEY = "v1.totals", "v2.models", "v2.nodes"
_OTHER_VERSION = re.compile(r"v(?![12]\.)\d+\.")
_RECORD_BYTES = 1_000_000
_VERSION_1_BYTES = 200_000
"""What version 2 leaves free in a month, so that the previous version of gpuwarden can record after a rollback."""

V = TypeVar("V")


class UsageRecord(NamedTuple):
    """One ConfigMap. Each period is under a key of its own, so a garbled one costs no other."""

    periods: tuple[ItemizedPeriod, ...] = ()
    totals: PastUsage | None = None
    """Only in the current one, like the next two."""
    model_totals: ModelTotals | None = None
    node_models: NodeModels = MappingProxyType({})
    garbled: tuple[str, ...] = ()
    other_versions: Mapping[str, str] = {}
    """What a later version of gpuwarden has written. It is kept for that version."""


def month_name(moment: int) -> str:
    return MONTH_NAMES[month_of(moment) % len(MONTH_NAMES)]


def month_of(moment: int) -> int:
    date = datetime.fromtimestamp(moment, UTC)
    return 12 * date.year + date.month - 1


def is_usage_record(obj: Json, names: Container[str]) -> bool:
    meta = obj.get("metadata")
    return obj.get("kind") == "ConfigMap" and isinstance(meta, dict) and meta.get("name") in names


def read_record(config_map: Json | None, now: float = math.inf) -> UsageRecord:
    """Return the record in a ConfigMap, with the keys that cannot be read listed as garbled.

    It never fails. A time more than a day after `now` is garbled too: it would stall the count until then.
    """
    data = (config_map or {}).get("data")
    record, periods, garbled, other_versions = UsageRecord(), [], [], {}
    for key, text in data.items() if isinstance(data, dict) else ():
        try:
            if _OTHER_VERSION.match(key):
                other_versions[key] = text
            elif key == _TOTALS_KEY:
                totals = msgspec.json.decode(text, type=PastUsage)
                record = record._replace(totals=_checked(totals, 0 < totals.through <= now + DAY))
            elif key == _MODEL_TOTALS_KEY:
                record = record._replace(model_totals=decode_model_totals(text))
            elif key == _NODE_MODELS_KEY:
                record = record._replace(node_models=decode_node_models(text))
            else:
                period = decode_period(text, 1 if key.startswith("v1.") else 2)
                periods.append(_checked(period, key == _key_of(period) and period.start < period.end <= now + DAY))
        except (msgspec.DecodeError, zlib.error, ValueError, TypeError, KeyError, RecursionError):
            garbled.append(str(key))
    return record._replace(periods=in_order(periods), garbled=tuple(garbled), other_versions=other_versions)


def read_totals(config_map: Json, now: float = math.inf) -> UsageRecord:
    """Return a record with only the totals, which is much quicker to read."""
    data = config_map.get("data")
    keys = (_TOTALS_KEY, _MODEL_TOTALS_KEY) if isinstance(data, dict) else ()
    return read_record({"data": {key: config_map["data"].get(key) for key in keys}}, now)


def as_data(record: UsageRecord) -> dict[str, str]:
    """Return the `data` of a ConfigMap. A month that is too large loses detail in time first, and names only later."""
    data = dict(record.other_versions)
    if record.totals:
        data[_TOTALS_KEY] = encode_totals(record.totals)
    if record.model_totals:
        data[_MODEL_TOTALS_KEY] = encode_model_totals(record.model_totals)
    if record.node_models:
        data[_NODE_MODELS_KEY] = encode_node_models(record.node_models)
    room = _RECORD_BYTES - _size(data.values())
    if record.totals:
        # The current record has the open hour, and for a moment the one before. They may be of different months.
        room //= max(len(record.periods), 2)
        return data | {_key_of(period): encode_period(period, room) for period in record.periods}
    old, new = ([period for period in record.periods if period.version == version] for version in (1, 2))
    left_for_old = min(max(_size(encode_period(period, room) for period in old), _VERSION_1_BYTES), room // 2)
    texts = _merged_to_fit(new, room - left_for_old)
    return data | texts | _merged_to_fit(old, room - _size(texts.values()))


def with_period(periods: Sequence[ItemizedPeriod], new: ItemizedPeriod) -> tuple[ItemizedPeriod, ...]:
    """Return the periods and a later one, which joins the last if that is of the same hour and version."""
    if periods and (periods[-1].version, periods[-1].start // HOUR) == (new.version, new.start // HOUR):
        return (*periods[:-1], merged(periods[-1], new))
    return (*periods, new)


def _merged_to_fit(periods: list[ItemizedPeriod], room: int) -> dict[str, str]:
    """Return the entries for a month's periods of one version, with neighbours merged until they fit in `room`."""
    texts = [encode_period(period, room) for period in periods]
    while len(periods) > 1 and _size(texts) > room:
        position = min(
            range(len(periods) - 1),
            key=lambda position: _loss(periods[position], periods[position + 1], periods[-1].end),
        )
        periods[position : position + 2] = [merged(periods[position], periods[position + 1])]
        texts[position : position + 2] = [encode_period(periods[position], room)]
    return dict(zip(map(_key_of, periods), texts, strict=True))


def _loss(first: ItemizedPeriod, second: ItemizedPeriod, latest: int) -> tuple[int, int]:
    """Rank a merge. Hours become days first, last of all those in which a month starts or ends in some time zone."""
    if first.start // DAY != (second.end - 1) // DAY:
        return 2, second.end - first.start
    is_at_edge = month_of(max(first.start - DAY, 0)) != month_of(first.start) or latest - second.end < DAY
    return is_at_edge, first.start


def _size(texts: Iterable[str]) -> int:
    return sum(map(len, texts))


def _key_of(period: ItemizedPeriod) -> str:
    return f"v{period.version}.{datetime.fromtimestamp(period.start, UTC):%Y%m%dT%H%M%SZ}"


def _checked(value: V, is_sound: bool) -> V:
    if not is_sound:
        raise ValueError
    return value
