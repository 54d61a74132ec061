"""Regular expressions, by RE2: the syntax is Go's, and matching takes linear time."""

import re
from functools import lru_cache
from typing import Any

from webhook.cel.errors import EvalError, Unsupported, excerpt
from webhook.cel.overloads import Library
from webhook.cel.values import List
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_PROGRAM_MEMORY = 1 << 20
_CACHED_PROGRAMS = 16
_TOO_LARGE = "pattern too large"  # RE2's own words

# RE2 cannot be paused while it compiles, and `a{0,999}` twenty times over takes it most of a second. So a pattern
# is weighed first. A character weighs 1, and the heaviest patterns allowed take 10 to 30 ms.
_MAX_WEIGHT = 12_000
_OPTIONAL_WEIGHT = 4
_UNICODE_CLASS_WEIGHT = 400
_MAX_REPEAT = 1000
_TOKEN = re.compile(
    r"(?P<nothing>\(\?[-imsU]*\)|\\Q\\E)|\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]*\}?|\\[pP]?."
    r"|(?P<set>\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]])*\]?)|\{(?P<least>[0-9]{1,4})(?:,(?P<most>[0-9]{0,4}))?\}|.",
    re.DOTALL,
)


def _weigh(pattern: str) -> int:
    """Return roughly the size of the pattern with its repetitions written out."""
    total, operand, group_starts = 0, 0, []
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if token["least"] or text in "?*+":
            least = int(token["least"] or 0)
            most = max(least, int(token["most"] or 1))
            if most > _MAX_REPEAT:
                continue  # RE2 refuses it.
            added = operand * (max(most, 1) - 1) + _OPTIONAL_WEIGHT * (most - least)
            total, operand = total + added, operand + added
        elif text == "(":
            group_starts.append(total)
            operand = 0
        elif text == ")" and group_starts:
            operand = total - group_starts.pop() + 1
            total += 1
        elif not token["nothing"]:
            operand = 1 + len(text) // 4 if token["set"] else len(text)
            operand += _UNICODE_CLASS_WEIGHT * text.lower().count(r"\p")
            total += operand
        if total > _MAX_WEIGHT:
            break
    return total


@lru_cache(maxsize=_CACHED_PROGRAMS)
def _compiled(pattern: str) -> tuple[Any, int]:
    """Return the program or why there is none, and the steps that compiling takes beyond one pass."""
    import re2

    if (weight := _weigh(pattern)) > _MAX_WEIGHT:
        return _TOO_LARGE, 0
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PROGRAM_MEMORY
    try:
        program = re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        program = excerpt(error.args[0].decode(errors="replace"))
    re2.purge()  # Its own cache would keep 128 programs.
    return program, weight * weight // _MAX_WEIGHT


def _search(budget: Budget, pattern: str, data: bytes, start: int = 0) -> Any:
    budget.spend(5 + len(pattern) // 4)
    program, steps = _compiled(pattern) if len(pattern) <= _MAX_WEIGHT else (_TOO_LARGE, 0)
    # Charged whether or not it was cached, so that the verdict does not depend on earlier requests.
    if isinstance(program, str):
        budget.spend(50 + steps)
        if program.startswith(_TOO_LARGE):  # Go's limits are far higher.
            raise Unsupported(f'the regular expression "{excerpt(pattern)}" is too large')
        raise EvalError(f"error parsing regexp: {program}")
    budget.spend(steps + (program.programsize * (32 + len(data) - start) >> 7))
    return program.search(data, start)


@function("matches")
@method("matches")
def matches(budget: Budget, text: str, pattern: str) -> bool:
    return _search(budget, pattern, text.encode(errors="replace")) is not None


@method("find")
def find(budget: Budget, text: str, pattern: str) -> str:
    return "".join(find_all(budget, text, pattern, 1))


@method("findAll")
def find_all(budget: Budget, text: str, pattern: str, limit: int = -1) -> List:
    data = text.encode(errors="replace")
    matched_texts: List = []
    position, previous_end = 0, -1
    while position <= len(data) and (match := _search(budget, pattern, data, position)) and len(matched_texts) != limit:
        start, end = match.span()
        # As in Go, an empty match right after another match does not count.
        if end != previous_end:
            matched_texts.append(data[start:end].decode(errors="replace"))
        position = previous_end = end
        if start == end:
            position += len(data[end : end + 4].decode(errors="ignore")[:1].encode()) or 1
    return matched_texts
