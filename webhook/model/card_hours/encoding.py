"""The values in the ConfigMaps of card-hours as text, and what they lose where they would be too long."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from typing import TypeVar

import msgspec

from webhook.model.card_hours.itemized_usage import OTHER, UNKNOWN, ItemizedPeriod, ModelTotals, UsageAccount
from webhook.model.card_hours.past_usage import HALF_LIVES, CardSeconds, PastUsage, RunningTotal, UnixTime, UsagePeriod

_LONGEST_PLAIN, _LONGEST_UNPACKED = 4096, 32 << 20
_TOTAL_NAMESPACE_BYTES, _TOTAL_SHARE_BYTES, _FADED_BYTES = 230_000, 35_000, 340_000
_MODEL_TOTAL_BYTES, _NODE_MODEL_BYTES = 60_000, 40_000

V = TypeVar("V")
NodeModels = Mapping[tuple[str, str], str]
"""The model that pods have got, by their node and the resource or DeviceClass that they asked for."""


class _StoredPeriod(msgspec.Struct):
    start: UnixTime
    end: UnixTime
    used: dict[str, dict[str, dict[str, CardSeconds]]]
    """By share, namespace and model."""


def encode_period(period: ItemizedPeriod, room: int) -> str:
    """Return at most `room` bytes. To fit, the smallest accounts lose their model, and yet smaller ones their names."""
    text, exact_count = _period_text(period), len(period.used)
    ranked = sorted(period.used, key=period.used.__getitem__, reverse=True) if len(text) > room else []
    while len(text) > room and exact_count:
        exact_count, used = min(exact_count * 3 // 4, exact_count * room // len(text)), dict[UsageAccount, float]()
        for rank, account in enumerate(ranked):
            vaguer = account if rank < exact_count else _coarser_account(account, rank, exact_count)
            used[vaguer] = used.get(vaguer, 0) + period.used[account]
        text = _period_text(period._replace(used=used))
    return text


def decode_period(text: str, version: int) -> ItemizedPeriod:
    if version == 1:
        return ItemizedPeriod.of_version_1(msgspec.json.decode(text, type=UsagePeriod))
    stored = _unpacked(text, _StoredPeriod)
    used = {
        UsageAccount(namespace, share, model): card_seconds
        for share, namespaces in stored.used.items()
        for namespace, models in namespaces.items()
        for model, card_seconds in models.items()
    }
    return ItemizedPeriod(stored.start, stored.end, used)


def encode_totals(totals: PastUsage) -> str:
    def shortened(sums: Sequence[float]) -> tuple[float, ...]:
        return tuple([float(f"{value:.10g}") for value in sums])

    # By the middle half-life, of some hours, so that a share that is new displaces one that has long been idle.
    ranked = sorted(totals.faded.items(), key=lambda item: item[1][len(HALF_LIVES) // 2], reverse=True)
    faded = _fitting({share: shortened(sums) for share, sums in ranked}, _FADED_BYTES)
    namespaces = _fitting(_latest_first(totals.namespaces), _TOTAL_NAMESPACE_BYTES)
    shares = _fitting(_latest_first(totals.shares), _TOTAL_SHARE_BYTES)
    return msgspec.json.encode(PastUsage(totals.through, namespaces, shares, faded)).decode()


def encode_model_totals(totals: ModelTotals) -> str:
    shares = [("share", *names, total) for names, total in _latest_first(totals.shares).items()]
    namespaces = [("namespace", *names, total) for names, total in _latest_first(totals.namespaces).items()]
    return _first_rows(shares + namespaces, _MODEL_TOTAL_BYTES)


def decode_model_totals(text: str) -> ModelTotals:
    namespaces, shares = dict[tuple[str, ...], RunningTotal](), dict[tuple[str, ...], RunningTotal]()
    for subject, name, model, total in _unpacked(text, list[tuple[str, str, str, RunningTotal]]):
        (shares if subject == "share" else namespaces)[name, model] = total
    return ModelTotals(namespaces, shares)


def encode_node_models(models: NodeModels) -> str:
    return _first_rows([(*place, model) for place, model in sorted(models.items())], _NODE_MODEL_BYTES)


def decode_node_models(text: str) -> NodeModels:
    return {(node, asked): model for node, asked, model in _unpacked(text, list[tuple[str, str, str]])}


def _period_text(period: ItemizedPeriod) -> str:
    if period.version == 1:
        sums = period.without_models()
        rounded = (
            {name: round(amount, 3) for name, amount in by_name.items()} for by_name in (sums.namespaces, sums.shares)
        )
        return msgspec.json.encode(UsagePeriod(period.start, period.end, *rounded)).decode()
    used: dict[str, dict[str, dict[str, float]]] = {}
    for account, card_seconds in period.used.items():
        used.setdefault(account.share, {}).setdefault(account.namespace, {})[account.model] = round(card_seconds, 3)
    return _packed(_StoredPeriod(period.start, period.end, used))


def _coarser_account(account: UsageAccount, rank: int, exact_count: int) -> UsageAccount:
    """Return the account into which a small account is merged to save space.

    The further its `rank` is beyond `exact_count`, the more it loses: its model, then its namespace, then its share.
    """
    if rank < 4 * exact_count:
        return UsageAccount(account.namespace, account.share, OTHER)
    share = account.share if rank < 16 * exact_count or account.share in ("", UNKNOWN) else OTHER
    return UsageAccount(account.namespace and OTHER, share, OTHER)


def _packed(value: object) -> str:
    """Return JSON or, if that is long, the base64 of its zlib stream."""
    plain = msgspec.json.encode(value)
    is_plain = len(plain) <= _LONGEST_PLAIN and plain.isascii()
    return (plain if is_plain else base64.b64encode(zlib.compress(plain))).decode()


def _unpacked(text: str, shape: type[V]) -> V:
    if text[:1] in ("{", "["):
        return msgspec.json.decode(text, type=shape)
    stream = zlib.decompressobj()
    plain = stream.decompress(base64.b64decode(text), _LONGEST_UNPACKED)
    if not stream.eof:
        raise ValueError("cut short, or too long")
    return msgspec.json.decode(plain, type=shape)


def _first_rows(rows: Sequence[object], room: int) -> str:
    """Return as many of the first rows as can be packed in `room` bytes."""
    while len(text := _packed(rows)) > room:
        rows = rows[: len(rows) * room // len(text) * 19 // 20]
    return text


def _latest_first(totals: Mapping[V, RunningTotal]) -> dict[V, RunningTotal]:
    ranked = sorted(totals.items(), key=lambda item: (item[1].last_used, item[1].card_seconds), reverse=True)
    return {name: RunningTotal(round(total.card_seconds, 3), total.last_used) for name, total in ranked}


def _fitting(entries: dict[str, V], room: int) -> dict[str, V]:
    """Return the first entries that fit in `room` bytes of JSON."""
    if len(msgspec.json.encode(entries)) <= room:
        return entries
    sizes = accumulate(len(msgspec.json.encode(entry)) - 1 for entry in entries.items())
    return dict(islice(entries.items(), sum(size <= room for size in sizes)))
