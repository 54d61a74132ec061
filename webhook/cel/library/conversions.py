"""Conversions between the basic types."""

import math
import re
from decimal import Decimal
from typing import Any

from webhook.cel.errors import EvalError, excerpt
from webhook.cel.overloads import Library
from webhook.cel.values import Type, UInt, checked_int, checked_uint, type_name

library = Library()
function = library.function

_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,20})")
_DOUBLE = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?", re.IGNORECASE)
_SPECIAL_DOUBLE = re.compile(r"[+-]?inf(?:inity)?|nan", re.IGNORECASE | re.ASCII)
_BOOLS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_BOOLS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)


def cannot_convert(text: str, target: str) -> EvalError:
    return EvalError(f'cannot convert "{excerpt(text)}" to {target}')


@function("dyn")
def to_dyn(value: Any) -> Any:
    return value


@function("type")
def type_of(value: Any) -> Type:
    return Type(type_name(type(value)))


@function("bool")
def to_bool(value: bool | str) -> bool:
    if isinstance(value, bool):
        return value
    if value not in _BOOLS:
        raise cannot_convert(value, "bool")
    return _BOOLS[value]


@function("int")
def to_int(value: int | UInt | float | str) -> int:
    if isinstance(value, str):
        if not (match := _INTEGER.fullmatch(value)):
            raise cannot_convert(value, "int")
        value = int(match[1] + match[2])
    elif isinstance(value, float) and not -(2.0**63) < value < 2.0**63:
        raise EvalError("integer overflow")
    return checked_int(int(value))


@function("uint")
def to_uint(value: int | UInt | float | str) -> UInt:
    if isinstance(value, str):
        if not (match := _INTEGER.fullmatch(value)) or match[1]:
            raise cannot_convert(value, "uint")
        value = int(match[2])
    elif isinstance(value, float) and not 0 <= value < 2.0**64:
        raise EvalError("unsigned integer overflow")
    return checked_uint(int(value))


@function("double")
def to_double(value: int | UInt | float | str) -> float:
    if isinstance(value, str):
        is_finite = _DOUBLE.fullmatch(value) and math.isfinite(float(value))
        if not is_finite and not _SPECIAL_DOUBLE.fullmatch(value):
            raise cannot_convert(value, "double")
    return float(value)


@function("bytes")
def to_bytes(value: bytes | str) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else value


@function("string")
def to_string(value: str | bool | int | UInt) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@function("string")
def bytes_to_string(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise EvalError("invalid UTF-8 in bytes, cannot convert to string") from None


@function("string")
def double_to_string(value: float) -> str:
    """Format a double as Go's %g does, with the shortest digits that identify the number."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    number = Decimal(repr(value)).normalize()
    exponent = number.adjusted()
    return f"{number:f}" if -4 <= exponent < 6 else f"{number.scaleb(-exponent):f}e{exponent:+03d}"
