"""Operators, size and optionals."""

import math
import operator
from collections.abc import Callable
from typing import Any

from webhook.cel import values
from webhook.cel.errors import EvalError
from webhook.cel.overloads import Library
from webhook.cel.values import INT_MIN, NONE, Duration, List, Map, OptionalValue, Timestamp, UInt, no_overload
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method
_Ordered = bool | str | bytes | Timestamp | Duration


@function("==")
def equals(budget: Budget, left: Any, right: Any) -> bool:
    result = values.equal(left, right, budget)
    if result is None:
        raise no_overload("==", left, right)
    return result


@function("!=")
def differs(budget: Budget, left: Any, right: Any) -> bool:
    return not values.equal(left, right, budget)


@function("in")
def is_in(budget: Budget, item: Any, container: List | Map) -> bool:
    return values.has_key(container, item) if isinstance(container, dict) else values.contains(container, item, budget)


@function("!")
def invert(value: bool) -> bool:
    return not value


def _ordering(symbol: str, test: Callable[[int, int], bool]) -> None:
    @function(symbol)
    def numbers(left: int | UInt | float, right: int | UInt | float) -> bool:
        return test(values.compare(left, right), 0)

    @function(symbol)
    def same_types(left: _Ordered, right: _Ordered) -> bool:
        return test(values.compare(left, right), 0)


def _arithmetic(symbol: str, whole: Callable[[int, int], int], real: Callable[[float, float], float] | None) -> None:
    @function(symbol)
    def ints(left: int, right: int) -> int:
        return values.checked_int(whole(left, right))

    @function(symbol)
    def uints(left: UInt, right: UInt) -> UInt:
        return values.checked_uint(whole(left, right))

    if real:

        @function(symbol)
        def doubles(left: float, right: float) -> float:
            return real(left, right)


def quotient(left: int, right: int) -> int:
    """Divide two integers, rounding towards zero."""
    if not right:
        raise EvalError("division by zero")
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    if not right:
        raise EvalError("modulus by zero")
    if (left, right) == (INT_MIN, -1):
        raise EvalError("integer overflow")
    return left - right * quotient(left, right)


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


_ordering("<", operator.lt)
_ordering("<=", operator.le)
_ordering(">", operator.gt)
_ordering(">=", operator.ge)
_arithmetic("+", operator.add, operator.add)
_arithmetic("-", operator.sub, operator.sub)
_arithmetic("*", operator.mul, operator.mul)
_arithmetic("/", quotient, _divide)
_arithmetic("%", _remainder, None)


@function("-")
def negate_int(number: int) -> int:
    return values.checked_int(-number)


@function("-")
def negate_double(number: float) -> float:
    return -number


@function("+")
def join_strings(left: str, right: str) -> str:
    return left + right


@function("+")
def join_bytes(left: bytes, right: bytes) -> bytes:
    return left + right


@function("+")
def join_lists(budget: Budget, left: List, right: List) -> List:
    budget.spend((len(left) + len(right)) >> 1)
    return left + right


@function("size")
@method("size")
def size(value: str | bytes | List | Map) -> int:
    return len(value)


@function("optional.of")
def optional_of(value: Any) -> OptionalValue:
    return OptionalValue(value)


@function("optional.ofNonZeroValue")
def optional_of_non_zero(value: Any) -> OptionalValue:
    is_zero = not (value.nanos if isinstance(value, Duration) else value)
    return NONE if is_zero else OptionalValue(value)


@function("optional.none")
def optional_none() -> OptionalValue:
    return NONE


@method("hasValue")
def has_value(option: OptionalValue) -> bool:
    return option is not NONE


@method("value")
def value_of(option: OptionalValue) -> Any:
    if option is NONE:
        raise EvalError("optional.none() dereference")
    return option.value


@method("or")
def or_option(option: OptionalValue, fallback: OptionalValue) -> OptionalValue:
    return fallback if option is NONE else option


@method("orValue")
def or_value(option: OptionalValue, fallback: Any) -> Any:
    return fallback if option is NONE else option.value


@function("optional.unwrap")
@method("unwrapOpt")
def unwrap(budget: Budget, options: List) -> List:
    budget.spend(len(options))
    if any(type(option) is not OptionalValue for option in options):
        raise no_overload("optional.unwrap", options)
    return [option.value for option in options if option is not NONE]
