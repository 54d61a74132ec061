"""`'%s has %d'.format([...])`, as version 2 of cel-go's string extension prints it."""

import math
import re
from typing import Any

from webhook.cel.errors import EvalError
from webhook.cel.library.conversions import bytes_to_string, double_to_string, to_bytes, to_string
from webhook.cel.library.strings import quote
from webhook.cel.library.time import duration_to_string, timestamp_to_string
from webhook.cel.overloads import Library
from webhook.cel.values import Duration, List, Timestamp, Type, UInt, keys, type_name
from webhook.model.budget import Budget

library = Library()

_CLAUSE = re.compile(r"%(?:\.([0-9]{1,3}))?(.?)", re.DOTALL)
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+")
_NOT_FINITE = {"NaN": "NaN", "Infinity": "∞", "-Infinity": "-∞", "+Inf": "∞", "-Inf": "-∞"}


@library.method("format")
def format_string(budget: Budget, template: str, arguments: List) -> str:
    remaining = iter(arguments)

    def expand(clause: re.Match[str]) -> str:
        budget.spend(3 + int(clause[1] or 0) // 8)
        if clause[0] == "%%":
            return "%"
        for value in remaining:
            return _clause(budget, clause[2], int(clause[1] or 6), value)
        raise EvalError("format has more clauses than arguments")

    return _CLAUSE.sub(expand, template)


def _clause(budget: Budget, verb: str, precision: int, value: Any) -> str:
    kind = type(value)
    if verb == "s":
        return _plain(budget, value)
    if (verb in ("d", "b", "o", "x", "X") and kind in (int, UInt)) or (verb == "b" and kind is bool):
        return format(int(value), verb)
    if verb in ("x", "X") and kind in (str, bytes):
        budget.spend(len(value) >> 2)
        digits = to_bytes(value).hex()
        return digits.upper() if verb == "X" else digits
    if verb in ("e", "f") and kind is str and value in ("NaN", "Infinity", "-Infinity"):
        return _NOT_FINITE[value]
    if verb in ("e", "f") and kind is float:
        if not math.isfinite(value):
            return _NOT_FINITE[double_to_string(value)]
        if verb == "f":
            return f"{value:,.{precision}f}"
        mantissa, exponent = f"{value:.6e}".split("e")
        return f"{mantissa}\u00d710{exponent.translate(_SUPERSCRIPT)}".rjust(precision)
    raise EvalError(f"cannot format a {type_name(kind)} with %{verb}")


def _plain(budget: Budget, value: Any) -> str:
    budget.spend(2 + (len(value) >> 3 if isinstance(value, str | bytes) else 0))
    match value:
        case None:
            return "null"
        case str() | int():
            return to_string(value)
        case float():
            return double_to_string(value)
        case bytes():
            return bytes_to_string(value)
        case Timestamp():
            return timestamp_to_string(value)
        case Duration():
            return duration_to_string(value)
        case Type():
            return value.name
        case list():
            return f"[{', '.join(_nested(budget, item) for item in value)}]"
        case dict():
            entries = zip(keys(value), value.values(), strict=True)
            pairs = sorted((_nested(budget, key), _nested(budget, item)) for key, item in entries)
            return f"{{{', '.join(map(':'.join, pairs))}}}"
    raise EvalError(f"cannot format a {type_name(type(value))} with %s")


def _nested(budget: Budget, value: Any) -> str:
    """Format an item of a list or map, where values look like CEL literals."""
    text = _plain(budget, value)
    match value:
        case str():
            return quote(text)
        case bytes():
            return f"b{quote(text)}"
        case float():
            return f"{value:.6f}" if math.isfinite(value) else quote(text)
        case Timestamp():
            return f"timestamp({quote(text)})"
        case Duration():
            return f"duration({quote(text)})"
    return text
