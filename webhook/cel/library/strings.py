"""Strings. Positions count code points. Every call has already paid for one pass over its arguments."""

from string import ascii_lowercase, ascii_uppercase

from webhook.cel.errors import EvalError
from webhook.cel.overloads import Library
from webhook.cel.values import List, no_overload
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_UPPER = str.maketrans(ascii_lowercase, ascii_uppercase)
_QUOTED = str.maketrans({char: f"\\{letter}" for char, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
# Go's idea of white space: Python's also has the four separators from 0x1c.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _position(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvalError(f"index out of range: {index}")
    return index


@method("contains")
def contains(text: str, part: str) -> bool:
    return part in text


@method("startsWith")
def starts_with(text: str, prefix: str) -> bool:
    return text.startswith(prefix)


@method("endsWith")
def ends_with(text: str, suffix: str) -> bool:
    return text.endswith(suffix)


@method("charAt")
def char_at(text: str, index: int) -> str:
    return text[_position(text, index) : index + 1]


@method("indexOf")
def index_of(text: str, part: str, start: int = 0) -> int:
    if start < 0:
        raise EvalError(f"index out of range: {start}")
    return text.find(part, start) if part else start


@method("lastIndexOf")
def last_index_of(budget: Budget, text: str, part: str, start: int | None = None) -> int:
    budget.spend(len(text) * len(part) >> 10)  # searching backwards is quadratic at worst
    if start is None:
        return text.rfind(part)
    if start < 0:
        raise EvalError(f"index out of range: {start}")
    if not part:
        return start
    return text.rfind(part, 0, start + len(part)) if start < len(text) else -1


@method("lowerAscii")
def lower_ascii(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_LOWER)


@method("upperAscii")
def upper_ascii(text: str) -> str:
    return text.upper() if text.isascii() else text.translate(_UPPER)


@method("trim")
def trim(text: str) -> str:
    return text.strip(_SPACE)


@method("substring")
def substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and start > end:
        raise EvalError(f"invalid substring range. start: {start}, end: {end}")
    return text[_position(text, start) : _position(text, len(text) if end is None else end)]


@method("replace")
def replace(budget: Budget, text: str, old: str, new: str, limit: int = -1) -> str:
    occurrences = text.count(old)
    budget.spend((occurrences if limit < 0 else min(occurrences, limit)) * len(new) >> 4)
    return text.replace(old, new, limit)


@method("split")
def split(budget: Budget, text: str, separator: str, limit: int = -1) -> List:
    budget.spend(text.count(separator))
    if limit == 0:
        return []
    if separator:
        return text.split(separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


@method("join")
def join(budget: Budget, parts: List, separator: str = "") -> str:
    budget.spend(len(parts))
    if any(type(part) is not str for part in parts):
        raise no_overload("join", parts)
    budget.spend((sum(map(len, parts)) + len(parts) * len(separator)) >> 4)
    return separator.join(parts)


@function("strings.quote")
def quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'
