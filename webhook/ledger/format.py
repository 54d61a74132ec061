"""The ledger as it is stored in a ConfigMap."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple, cast

import msgspec

from webhook.model.decoding import Json
from webhook.model.quantity import Amount
from webhook.rules.device_limit.late_claims import CappedSum, ClaimSize
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge

NAME = "gpuwarden-ledger"
_KEY = "ledger.json"
_RELEASE, _PREBOOKING = "release/", "prebooking/"
"""Version 1 stores the type of a pod's entry before its uid. A create or an edit has neither."""

_LARGEST = 10**30
_FINEST = 10**18

EntryKind = Literal["Pod", "ResourceClaim", "ResourceClaimTemplate"]
_Cards = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,400}(/[1-9][0-9]{0,400})?$")]


class UnreadableLedger(Exception):
    """The ConfigMap does not hold a ledger of version 1."""


class PrebookedEntry(LedgerEntry):
    """An entry that books cards for pods that its replica has yet to be asked about."""

    __slots__ = ()


class Failures(NamedTuple):
    """A namespace's creates that were booked and never stored."""

    rounds: int
    """How often that happened. Creates that were in flight together count once."""
    latest: float


class Contents(NamedTuple):
    entries: tuple[LedgerEntry, ...] = ()
    seen: Mapping[str, int] = {}
    """For each kind, the resourceVersion that a cache must have reached before it may judge by these entries."""
    written: float = 0
    failures: Mapping[str, Failures] = {}
    contended: float = 0
    """When a create or a release last had to wait for prebooked cards."""


class _Entry(msgspec.Struct, omit_defaults=True):
    kind: EntryKind
    namespace: str
    name: str
    uid: str
    controller: str
    booked: float
    charges: list[tuple[str, str, _Cards, str]]
    sums: list[CappedSum] = []
    sizes: list[ClaimSize] = []
    edits: int = 0


class _Ledger(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    written: float
    seen: dict[EntryKind, int]
    entries: list[_Entry]
    failures: dict[str, Failures] = {}
    contended: float = 0


def read_contents(config_map: Json) -> Contents:
    try:
        ledger = msgspec.json.decode((config_map.get("data") or {}).get(_KEY, ""), type=_Ledger)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableLedger(str(error)[:200]) from None
    entries = tuple(map(_decoded, ledger.entries))
    return Contents(entries, dict(ledger.seen.items()), ledger.written, ledger.failures, ledger.contended)


def as_config_map(contents: Contents, namespace: str, resource_version: str) -> Json:
    entries = [_encoded(entry) for entry in contents.entries]
    seen = cast(dict[EntryKind, int], contents.seen)
    ledger = _Ledger(1, contents.written, seen, entries, dict(contents.failures), contents.contended)
    metadata = {"name": NAME, "namespace": namespace, "resourceVersion": resource_version}
    data = {_KEY: msgspec.json.encode(ledger).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def size_of(entry: LedgerEntry) -> int:
    return len(msgspec.json.encode(_encoded(entry)))


def _decoded(entry: _Entry) -> LedgerEntry:
    charges = tuple(LimitCharge(policy, key, _amount(cards), source) for policy, key, cards, source in entry.charges)
    sums, sizes = tuple(map(_bounded_sum, entry.sums)), tuple(map(_bounded_size, entry.sizes))
    prefix = next(filter(entry.uid.startswith, (_RELEASE, _PREBOOKING)), "") if entry.kind == "Pod" else ""
    leading_fields = (
        entry.kind,
        entry.namespace,
        entry.name,
        entry.uid.removeprefix(prefix),
        entry.controller,
        entry.booked,
    )
    entry_class = PrebookedEntry if prefix == _PREBOOKING else LedgerEntry
    return entry_class(*leading_fields, charges, sums, sizes, entry.edits, is_release=prefix == _RELEASE)


def _encoded(entry: LedgerEntry) -> _Entry:
    charges = [(policy, key, str(_bounded(cards)), template) for policy, key, cards, template in entry.charges]
    prefix = _PREBOOKING if isinstance(entry, PrebookedEntry) else _RELEASE if entry.is_release else ""
    leading_fields = (
        cast(EntryKind, entry.kind),
        entry.namespace,
        entry.name,
        prefix + entry.uid,
        entry.controller,
        entry.booked,
    )
    return _Entry(
        *leading_fields,
        charges,
        list(map(_bounded_sum, entry.sums)),
        list(map(_bounded_size, entry.sizes)),
        entry.replaced_version,
    )


def _amount(text: str) -> Amount:
    return _bounded(Fraction(text) if "/" in text else int(text))


def _bounded(cards: Amount) -> Amount:
    """Return the amount cut to a size that every reader accepts and that sums cheaply. Only absurd amounts change."""
    cards = min(max(cards, 0), _LARGEST)
    return cards if cards.denominator <= _FINEST else Fraction(math.ceil(cards * _FINEST), _FINEST)


def _bounded_sum(capped: CappedSum) -> CappedSum:
    return capped._replace(extended=int(_bounded(capped.extended)))


def _bounded_size(size: ClaimSize) -> ClaimSize:
    return size._replace(requests=tuple((name, int(_bounded(devices))) for name, devices in size.requests))
