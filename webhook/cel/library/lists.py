"""Lists and sets."""

from itertools import pairwise
from operator import itemgetter
from typing import Any

from webhook.cel import values
from webhook.cel.errors import EvalError
from webhook.cel.overloads import Library
from webhook.cel.values import NONE, NUMBERS, ORDERED, Duration, List, OptionalValue, UInt, no_overload
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_LONGEST_RANGE = 1_000_000


def _weigh(budget: Budget, items: List, passes: int = 1) -> None:
    budget.spend(len(items) * passes)
    budget.spend(sum(len(item) for item in items if type(item) in (str, bytes)) * passes >> 8)


@method("isSorted")
def is_sorted(budget: Budget, items: List) -> bool:
    _weigh(budget, items)
    return all(values.compare(left, right) <= 0 for left, right in pairwise(items))


def _extreme(budget: Budget, items: List, name: str, direction: int) -> Any:
    _weigh(budget, items)
    if not items:
        raise EvalError(f"{name} called on empty list")
    best = items[0]
    for item in items:
        if values.compare(item, best) == direction:
            best = item
    return best


@method("min")
def minimum(budget: Budget, items: List) -> Any:
    return _extreme(budget, items, "min", -1)


@method("max")
def maximum(budget: Budget, items: List) -> Any:
    return _extreme(budget, items, "max", 1)


@method("sum")
def total(budget: Budget, items: List) -> Any:
    budget.spend(len(items))
    kind = type(items[0]) if items else int
    if (kind not in NUMBERS and kind is not Duration) or any(type(item) is not kind for item in items):
        raise no_overload("sum", items)
    result: Any = 0
    for item in items:
        result += item.nanos if kind is Duration else item
        if kind is not float:
            result = values.checked_uint(result) if kind is UInt else values.checked_int(result)
    return Duration(result) if kind is Duration else result


@method("indexOf")
def index_of(budget: Budget, items: List, wanted: Any) -> int:
    budget.spend(len(items))
    return next((position for position, item in enumerate(items) if values.equal(item, wanted, budget)), -1)


@method("lastIndexOf")
def last_index_of(budget: Budget, items: List, wanted: Any) -> int:
    from_end = index_of(budget, items[::-1], wanted)
    return -1 if from_end < 0 else len(items) - 1 - from_end


@method("includes")
def includes(budget: Budget, attribute: Any, wanted: Any) -> bool:
    """Return whether the attribute has the value. A single value is treated as a list of one."""
    return values.contains(attribute if type(attribute) is list else [attribute], wanted, budget)


@method("first")
def first(items: List) -> OptionalValue:
    return OptionalValue(items[0]) if items else NONE


@method("last")
def last(items: List) -> OptionalValue:
    return OptionalValue(items[-1]) if items else NONE


@function("lists.range")
def count_to(budget: Budget, end: int) -> List:
    if end > _LONGEST_RANGE:
        raise EvalError(f"lists.range is limited to {_LONGEST_RANGE} items")
    budget.spend(max(end, 0))
    return list(range(end))


@method("slice")
def part(budget: Budget, items: List, start: int, end: int) -> List:
    if not 0 <= start <= end <= len(items):
        raise EvalError(f"cannot slice({start}, {end}) a list of length {len(items)}")
    budget.spend((end - start) >> 1)
    return items[start:end]


@method("reverse")
def reverse(budget: Budget, items: List) -> List:
    budget.spend(len(items) >> 1)
    return items[::-1]


@method("flatten")
def flatten(budget: Budget, items: List, depth: int = 1) -> List:
    if depth < 0:
        raise EvalError("level must be non-negative")
    budget.spend(1 + len(items))
    flat: List = []
    for item in items:
        flat += flatten(budget, item, depth - 1) if depth and type(item) is list else [item]
    return flat


@method("distinct")
def distinct(budget: Budget, items: List) -> List:
    unique: List = []
    for item in items:
        if not values.contains(unique, item, budget):
            unique.append(item)
    return unique


@method("sort")
def sort(budget: Budget, items: List) -> List:
    return sort_by(budget, list(zip(items, items, strict=True)))


def sort_by(budget: Budget, keyed: list[tuple[Any, Any]]) -> List:
    keys = [key for key, _ in keyed]
    _weigh(budget, keys, passes=1 + len(keys).bit_length() // 2)
    kinds = set(map(type, keys))
    if len(kinds) > 1 or not kinds <= {*NUMBERS, *ORDERED}:
        raise EvalError("list elements must be comparable and of one type")
    return [item for _, item in sorted(keyed, key=itemgetter(0))]


@function("sets.contains")
def contains_all(budget: Budget, items: List, wanted: List) -> bool:
    return all(values.contains(items, item, budget) for item in wanted)


@function("sets.equivalent")
def equivalent(budget: Budget, left: List, right: List) -> bool:
    return contains_all(budget, left, right) and contains_all(budget, right, left)


@function("sets.intersects")
def intersects(budget: Budget, left: List, right: List) -> bool:
    return bool(right) and any(values.contains(right, item, budget) for item in left)
