"""CEL values are plain Python values, plus the few types here. Types are told apart exactly: a bool is no int."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar

from webhook.cel.errors import CelError, EvalError, Unsupported, excerpt
from webhook.model.budget import Budget

INT_MIN, INT_MAX, UINT_MAX = -(2**63), 2**63 - 1, 2**64 - 1
ABSENT: Any = object()

List = list[Any]
Map = dict[Any, Any]


class UInt(int):
    __slots__ = ()


class Domains(Map):
    """`device.attributes` or `device.capacity`: looking up an unknown domain finds an empty map."""

    __slots__ = ()


class Opaque:
    """A value of a Kubernetes library. Asking whether it equals a value of another type is an error."""

    __slots__ = ()
    type_name: ClassVar[str]


class Unreadable(Opaque):
    """A device's value that is malformed, or of a type or size that we cannot read. Using it gives no verdict."""

    type_name = "unreadable value"


@dataclass(slots=True, eq=False)
class OptionalValue:
    type_name: ClassVar[str] = "optional_type"
    value: Any


@dataclass(frozen=True, slots=True)
class Type:
    type_name: ClassVar[str] = "type"
    name: str


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    type_name: ClassVar[str] = "google.protobuf.Timestamp"
    nanos: int
    offset: int = field(default=0, compare=False)  # seconds east of UTC, kept for printing


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    type_name: ClassVar[str] = "google.protobuf.Duration"
    nanos: int


class _BoolKey(Enum):
    """Stands for a bool among the keys of a map, where Python would take True for 1."""

    FALSE = False
    TRUE = True


NONE = OptionalValue(ABSENT)
NUMBERS = frozenset({int, UInt, float})
ORDERED = (bool, str, bytes, Timestamp, Duration)
_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Domains: "map",
    type(None): "null_type",
}
TYPES = {name: Type(name) for name in (*_NAMES.values(), "type", "optional_type")}


def type_name(kind: type) -> str:
    return _NAMES.get(kind) or getattr(kind, "type_name", "dyn")


def no_overload(name: str, *arguments: object) -> CelError:
    if any(type(value) is Unreadable for value in arguments):
        return Unsupported(f"{name} is applied to a value of the device that cannot be read")
    return EvalError(f"no such overload: {name}({', '.join(type_name(type(value)) for value in arguments)})")


def checked_int(number: int) -> int:
    if INT_MIN <= number <= INT_MAX:
        return number
    raise EvalError("integer overflow")


def checked_uint(number: int) -> UInt:
    if 0 <= number <= UINT_MAX:
        return UInt(number)
    raise EvalError("unsigned integer overflow")


def to_key(value: Any) -> Any:
    kind = type(value)
    if kind is str or kind in NUMBERS:
        return value
    if kind is bool:
        return _BoolKey(value)
    raise EvalError(f"a {type_name(kind)} cannot be the key of a map")


def keys(mapping: Map) -> Iterable[Any]:
    return (key.value if type(key) is _BoolKey else key for key in mapping)


def has_key(mapping: Map, key: Any) -> bool:
    return (type(key) in (str, bool) or type(key) in NUMBERS) and to_key(key) in mapping


def equal(left: Any, right: Any, budget: Budget) -> bool | None:
    """Return whether two values are equal, or None if comparing them is an error.

    Each caller treats that error in its own way, as in cel-go.
    """
    kind = type(left)
    if kind is Unreadable or type(right) is Unreadable:
        raise no_overload("==", left, right)
    if kind is not type(right):
        if kind in NUMBERS and type(right) in NUMBERS:
            return float(left) == float(right) if float in (kind, type(right)) else bool(left == right)
        if not (isinstance(left, dict) and isinstance(right, dict)):
            return None if isinstance(left, Opaque) and right is not None else False
    if kind is str or kind is bytes:
        if len(left) > 256:
            budget.spend(len(left) >> 8)
    elif kind is list:
        return len(left) == len(right) and _all_equal(zip(left, right, strict=True), budget)
    elif isinstance(left, dict):
        pairs = ((value, right.get(key, ABSENT)) for key, value in left.items())
        return len(left) == len(right) and _all_equal(pairs, budget)
    elif kind is OptionalValue:
        return left is right if NONE in (left, right) else equal(left.value, right.value, budget)
    return bool(left == right)


def _all_equal(pairs: Iterable[tuple[Any, Any]], budget: Budget) -> bool:
    for left, right in pairs:
        budget.spend()
        if right is ABSENT or equal(left, right, budget) is False:
            return False
    return True


def contains(items: List, wanted: Any, budget: Budget) -> bool:
    for item in items:
        budget.spend()
        if equal(wanted, item, budget):
            return True
    return False


def compare(left: Any, right: Any) -> int:
    kinds = type(left), type(right)
    if kinds[0] in NUMBERS and kinds[1] in NUMBERS:
        if left != left or right != right:
            raise EvalError("NaN values cannot be ordered")
        if float in kinds:
            left, right = float(left), float(right)
    elif kinds[0] is not kinds[1] or kinds[0] not in ORDERED:
        raise no_overload("compare", left, right)
    return int(left > right) - int(left < right)


def find(container: Any, key: Any) -> Any:
    """Return the entry of a map or list, or ABSENT. Other values have no entries."""
    if isinstance(container, dict):
        entry = container.get(key if type(key) is str else to_key(key), ABSENT)
        return {} if entry is ABSENT and type(container) is Domains else entry
    if type(container) is list:
        if type(key) not in NUMBERS or key % 1 != 0:
            raise EvalError(f"unsupported index type '{type_name(type(key))}' in list")
        return container[int(key)] if 0 <= key < len(container) else ABSENT
    return ABSENT


def look_up(container: Any, key: Any, optional: bool) -> Any:
    """Evaluate `container[key]`, or `container[?key]`. Every step after an optional one is optional too."""
    if type(container) is OptionalValue:
        container, optional = container.value, True
    entry = find(container, key)
    if optional:
        return NONE if entry is ABSENT else OptionalValue(entry)
    if entry is not ABSENT:
        return entry
    if type(container) is list:
        raise EvalError(f"index out of bounds: {key}")
    raise EvalError(f"no such key: {excerpt(key)}", missing_key=excerpt(key))
