"""Raw Kubernetes objects read as typed structs, with errors that name the field."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from webhook.model.errors import FieldError, FieldPath, dotted
from webhook.model.quantity import Amount, parse_quantity

Json = dict[str, Any]
QuantityText = str | int | float
T = TypeVar("T")

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)
_recent_time = lru_cache(maxsize=256)(datetime.fromisoformat)
"""A pod's times, and its siblings', are often of the same second, and then share one object."""
_LONGEST_TIME = 40
_YEAR = re.compile(r"-?[0-9]{4,12}(?=-)")
_EARLIEST, _LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class Partial(msgspec.Struct, rename="camel", gc=False):
    """Names only the fields that matter here, and skips the rest."""


class Complete(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """Names every field, because one that is not known could change a verdict."""


class Value(msgspec.Struct, rename="camel", frozen=True, cache_hash=True, gc=False):
    """Immutable and hashable, so that it can key an index."""


class Owner(Partial):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Partial):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class Reference(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def section(obj: Json, *path: str) -> Json:
    """Return the object at `path` for editing. Where it is absent or null, an empty one is put in its place."""
    for name in path:
        obj[name] = obj.get(name) or {}
        obj = obj[name]
    return obj


def decode(raw: object, struct: type[T], path: FieldPath = (), unknown: list[str] | None = None) -> T:
    """Read `raw` as `struct`. Fields that a `Complete` struct lacks are listed in `unknown`."""
    try:
        return msgspec.convert(raw, struct, strict=False)
    except msgspec.ValidationError:
        tidied = _tidy(raw, _type_info(struct), path, [] if unknown is None else unknown)
    try:
        return msgspec.convert(tidied, struct, strict=False)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$")
        steps = (int(index) if index else name for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", location))
        raise FieldError((*path, *steps), problem[0].lower() + problem[1:].replace("`", "")) from None


def quantity(value: QuantityText, path: FieldPath) -> Amount:
    try:
        return parse_quantity(value)
    except ValueError as error:
        raise FieldError(path, str(error)) from None


def read_time(text: str | None, path: FieldPath) -> datetime | None:
    """Parse a Kubernetes timestamp, or raise FieldError.

    Go writes years that Python lacks, such as 0000. Those far from now are moved in, so that sums stay in range.
    """
    if text is None:
        return None
    try:
        moment = _recent_time(text) if len(text) <= _LONGEST_TIME else datetime.fromisoformat(text)
        if _EARLIEST.year < moment.year < _LATEST.year:
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        pass
    if (year := _YEAR.match(text)) and not _EARLIEST.year < int(year[0]) < _LATEST.year:
        return _EARLIEST if int(year[0]) <= _EARLIEST.year else _LATEST
    raise FieldError(path, "is not a time such as 2027-01-31T03:00:00Z")


def _tidy(raw: Any, expected: inspect.Type, path: FieldPath, unknown: list[str]) -> Any:
    """Drop nulls and unknown fields, and quote whole numbers that should be text."""
    match expected, raw:
        case inspect.UnionType(types=(inner, inspect.NoneType())), _:
            return _tidy(raw, inner, path, unknown)
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in expected.fields}
            given = {name: value for name, value in raw.items() if value is not None}
            if expected.forbid_unknown_fields:
                unknown.extend(dotted((*path, name)) for name in given if name not in fields)
            return {name: _tidy(given[name], fields[name], (*path, name), unknown) for name in given if name in fields}
        case inspect.DictType(value_type=inspect.StructType(cls=struct)), dict():
            # msgspec's errors leave out a map's key, so each value is decoded where its key is known.
            present = ((name, value) for name, value in raw.items() if value is not None)
            return {name: decode(value, struct, (*path, name), unknown) for name, value in present}
        case inspect.DictType(), dict():
            present = ((name, value) for name, value in raw.items() if value is not None)
            return {name: _tidy(value, expected.value_type, (*path, name), unknown) for name, value in present}
        case inspect.VarTupleType() | inspect.ListType(), list():
            return [_tidy(item, expected.item_type, (*path, index), unknown) for index, item in enumerate(raw)]
        case inspect.StrType(), int() if not isinstance(raw, bool):
            return str(raw)
    return raw
