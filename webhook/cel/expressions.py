"""Selectors and conditions, compiled once and cached."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from webhook.cel.device import DeviceValue
from webhook.cel.errors import CelError, CompileError, Unsupported
from webhook.cel.reads import DeviceReads
from webhook.model.budget import Budget
from webhook.model.memo import Memo

if TYPE_CHECKING:
    from webhook.cel.compiler import Program
    from webhook.cel.tree import Expr

MAX_BYTES = 10 * 1024
_CACHE_BYTES = 16 << 20
_SMALLEST_ENTRY = 2000

_Compiled = TypeVar("_Compiled", bound="Selector | Condition")


class Selector:
    """A CEL expression over `device`.

    `reads` lists every ("attributes" | "capacity", "domain/name") that the result can depend on, besides the
    driver and allowMultipleAllocations. It is None when that cannot be told.

    `literals` has the attributes that are only tested for presence or compared with string literals, and those
    literals. All other strings give the same result.
    """

    __slots__ = ("literals", "program", "reads", "text")

    def __init__(self, text: str, budget: Budget) -> None:
        tree, self.program = _compile(text, ("device",), budget)
        reads = DeviceReads(tree, budget)
        self.text = text
        self.reads: tuple[tuple[str, str], ...] | None = reads.entries()
        self.literals: Mapping[str, frozenset[str]] = reads.literals()

    def matches(self, device: DeviceValue, budget: Budget) -> bool:
        return self.program.run(budget, device)


class Condition:
    """A CEL expression over `object` and `request`, both plain decoded JSON. One that is not given is null."""

    __slots__ = ("program", "request_fields", "text")

    def __init__(self, text: str, budget: Budget) -> None:
        tree, self.program = _compile(text, ("object", "request"), budget)
        self.text = text
        self.request_fields = frozenset(tree.fields_of("request"))

    def holds(self, variables: Mapping[str, Any], budget: Budget) -> bool:
        return self.program.run(budget, variables.get("object"), variables.get("request"))


def _compile(text: str, variables: tuple[str, ...], budget: Budget) -> "tuple[Expr, Program]":
    # Imported here so that a run that meets no CEL does not pay for the parser and the libraries.
    from webhook.cel.checker import ANY, DEVICE, check
    from webhook.cel.compiler import Program
    from webhook.cel.parser import parse

    tree = parse(text, budget)
    check(tree, {name: DEVICE if name == "device" else ANY for name in variables}, budget)
    return tree, Program(tree, variables, budget)


class _Cache(Generic[_Compiled]):
    """Compiles expressions, and keeps the most recently used ones, failures included."""

    def __init__(self, build: Callable[[str, Budget], _Compiled], most_bytes: int = _CACHE_BYTES) -> None:
        self._build = build
        # The largest expressions are kept too, since they cost the most to compile again.
        self._memo: Memo[str, _Compiled | CelError] = Memo(
            most_bytes // _SMALLEST_ENTRY, most_bytes, largest_entry=most_bytes
        )

    def get(self, text: str, budget: Budget | None) -> _Compiled:
        if (entry := self._memo.get(text)) is None:
            entry = self._attempt(text, budget or Budget.unlimited())
            # Another request may have compiled the same text while this one was paused.
            entry = self._memo.get(text) or self._memo.put_weighed(text, entry, _size(text, entry))
        if isinstance(entry, CelError):
            raise type(entry)(*entry.args)
        return entry

    def _attempt(self, text: str, budget: Budget) -> _Compiled | CelError:
        if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
            raise CompileError(f"expression is longer than {MAX_BYTES} bytes")
        try:
            return self._build(text, budget)
        except CelError as error:
            return type(error)(*error.args)  # without the traceback, which holds the whole parse
        except RecursionError:
            return Unsupported("expression is too deeply nested")


def _size(text: str, entry: Selector | Condition | CelError) -> int:
    """Return an upper estimate of an entry's bytes: the text, its literals, and the closures of each operation."""
    operations = 0 if isinstance(entry, CelError) else entry.program.operations
    return _SMALLEST_ENTRY + 4 * sys.getsizeof(text) + 600 * operations


_selectors = _Cache(Selector)
_conditions = _Cache(Condition)


def compile_selector(text: str, budget: Budget | None = None) -> Selector:
    """Return the compiled selector, or raise CompileError or Unsupported. Only a first compilation costs budget."""
    return _selectors.get(text, budget)


def compile_condition(text: str) -> Condition:
    """Return the compiled condition, or raise CompileError or Unsupported."""
    return _conditions.get(text, None)


def warm_up() -> None:
    """Load everything that is otherwise loaded on first use, so that no request waits for it."""
    compile_condition("'a'.matches('.')").holds({}, Budget.unlimited())
