"""Turns a checked tree into closures. They hold no state: an evaluation keeps all of its own in a frame."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from typing import Any

from webhook.cel import values
from webhook.cel.errors import CelError, EvalError, Panic, Unsupported
from webhook.cel.library import OVERLOADS
from webhook.cel.macros import MACROS, Code, Frame, Macro
from webhook.cel.overloads import Overload, Signature
from webhook.cel.semver import Semver
from webhook.cel.tree import Expr
from webhook.cel.values import ABSENT, NONE, NUMBERS, OptionalValue, no_overload, type_name
from webhook.model.budget import Budget

_CodeScope = Mapping[str, Code]

_CONVERSIONS = {"bool", "bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"}
_PARSED_ONCE = {"cidr", "duration", "ip", "quantity", "semver", "timestamp", "url"}


class Program:
    """A compiled expression with a bool result."""

    def __init__(self, tree: Expr, variables: Sequence[str], budget: Budget) -> None:
        compiler = _Compiler(len(variables), budget)
        scope = {name: itemgetter(slot) for slot, name in enumerate(variables, 1)}
        self._code = compiler.compile(tree, scope)
        self.operations = tree.size
        self._steps = _steps(tree)
        self._locals = [None] * (compiler.last_slot - len(variables))

    def run(self, budget: Budget, *inputs: Any) -> bool:
        budget.spend(self._steps)
        try:
            result = self._code([budget, *inputs, *self._locals])
        except Panic as panic:
            raise EvalError(str(panic)) from None
        except (RecursionError, MemoryError, OverflowError):
            raise Unsupported("a value is too large or too deeply nested") from None
        if type(result) is not bool:
            raise EvalError(f"the result must be a bool, not {type_name(type(result))}")
        return result


def _steps(node: Expr) -> int:
    return 1 + node.size // 2


class _Compiler:
    def __init__(self, last_slot: int, budget: Budget) -> None:
        self.last_slot = last_slot
        self.budget = budget

    def compile(self, node: Expr, scope: _CodeScope) -> Code:
        self.budget.spend(4)
        match node.kind:
            case "literal":
                return _constant(node.value)
            case "variable":
                return scope[node.value]
            case "macro":
                return self._macro(node, scope)
        parts = [self.compile(child, scope) for child in node.children]
        match node.kind:
            case "select" | "index":
                key = node.children[1].string
                return _index(parts[0], parts[1], node.value) if key is None or node.value else _field(parts[0], key)
            case "has":
                return _has(parts[0], node.children[1].value)
            case "logic":
                return _logic(node.value, parts)
            case "choice":
                return _choice(*parts)
            case "element":
                return _unwrapped(parts[0]) if node.value else parts[0]
            case "entry":
                key_code, value_code = parts[0], _unwrapped(parts[1]) if node.value else parts[1]
                return lambda frame: (values.to_key(key_code(frame)), value_code(frame))
            case "list":
                return lambda frame: [item for part in parts if (item := part(frame)) is not ABSENT]
            case "map":
                return lambda frame: {key: item for key, item in (part(frame) for part in parts) if item is not ABSENT}
        return self._call(node, parts)

    def _call(self, node: Expr, arguments: list[Code]) -> Code:
        general = _call((node.kind, node.value, len(arguments)), arguments)
        match node.value, node.children:
            case "==" | "!=", [_, Expr(kind="literal", value=str() | int() as value)]:
                return _equals_literal(arguments[0], value, node.value)
            case "in", [_, Expr(kind="list") as items] if _is_constant(items):
                with suppress(CelError):
                    return _in_constants(arguments[0], arguments[1]([self.budget]))
            case "or" | "orValue", _:
                return _or_else(arguments[0], arguments[1], unwrap=node.value == "orValue")
            case name, children if name in _PARSED_ONCE and all(child.kind == "literal" for child in children):
                with suppress(CelError):
                    return _constant(general([self.budget]))
        return general

    def _macro(self, node: Expr, scope: _CodeScope) -> Code:
        subject = self.compile(node.children[0], scope)
        slots = range(self.last_slot + 1, self.last_slot + 1 + len(node.names))
        self.last_slot = slots[-1]
        if node.value == "cel.bind":
            return _bind(slots[0], self.compile(node.children[1], {**scope, node.names[0]: _lazy(slots[0], subject)}))
        inner: _CodeScope = {**scope, **{name: itemgetter(slot) for name, slot in zip(node.names, slots, strict=True)}}
        *filters, body = [self.compile(child, inner) for child in node.children[1:]]
        steps = sum(map(_steps, node.children[1:]))
        return partial(
            MACROS[node.value], Macro(node.value, subject, slots, filters[0] if filters else None, body, steps)
        )


def _is_constant(node: Expr) -> bool:
    """Return whether cel-go computes the expression ahead of time."""
    foldable = node.kind in ("literal", "list", "element") or (node.kind == "call" and node.value in _CONVERSIONS)
    return foldable and all(map(_is_constant, node.children))


def _constant(value: Any) -> Code:
    return lambda _: value


def _field(operand: Code, name: str) -> Code:
    def field(frame: Frame) -> Any:
        container = operand(frame)
        if isinstance(container, dict) and name in container:
            return container[name]
        return values.look_up(container, name, False)

    return field


def _index(operand: Code, key: Code, optional: bool) -> Code:
    def index(frame: Frame) -> Any:
        container = operand(frame)
        return NONE if container is NONE else values.look_up(container, key(frame), optional)

    return index


def _has(operand: Code, name: str) -> Code:
    def has(frame: Frame) -> bool:
        container = operand(frame)
        return values.find(container.value if type(container) is OptionalValue else container, name) is not ABSENT

    return has


def _logic(symbol: str, terms: Sequence[Code]) -> Code:
    """Return the code for `&&` or `||`. One deciding term outweighs errors in the others, on either side of it."""
    deciding = symbol == "||"

    def logic(frame: Frame) -> Any:
        failure: CelError | None = None
        for term in terms:
            try:
                value = term(frame)
            except EvalError as error:
                frame[0].spend(3)
                failure = failure or error
                continue
            if value is deciding:
                return deciding
            if type(value) is not bool:
                failure = failure or no_overload(symbol, value)
        if failure:
            raise failure
        return not deciding

    return logic


def _choice(test: Code, then: Code, otherwise: Code) -> Code:
    def choice(frame: Frame) -> Any:
        value = test(frame)
        if type(value) is not bool:
            raise no_overload("?:", value)
        return then(frame) if value else otherwise(frame)

    return choice


def _unwrapped(operand: Code) -> Code:
    def unwrapped(frame: Frame) -> Any:
        option = operand(frame)
        if type(option) is not OptionalValue:
            raise no_overload("?", option)
        return option.value

    return unwrapped


def _or_else(operand: Code, fallback: Code, unwrap: bool) -> Code:
    def or_else(frame: Frame) -> Any:
        option = operand(frame)
        if option is NONE:
            return fallback(frame)
        return option.value if unwrap and type(option) is OptionalValue else option

    return or_else


def _bind(slot: int, body: Code) -> Code:
    def bind(frame: Frame) -> Any:
        frame[slot] = ABSENT
        return body(frame)

    return bind


def _lazy(slot: int, initial: Code) -> Code:
    """Return code that computes a bound variable once, on first use, so that an error in an unused one does no harm."""

    def lazy(frame: Frame) -> Any:
        if frame[slot] is ABSENT:
            try:
                frame[slot] = initial(frame)
            except EvalError as error:
                frame[slot] = error
        value = frame[slot]
        if type(value) is EvalError:
            raise value.with_traceback(None)
        return value

    return lazy


def _equals_literal(operand: Code, literal: str | int, symbol: str) -> Code:
    kind, expected, general = type(literal), symbol == "==", OVERLOADS["call", symbol, 2][0].run

    def equals(frame: Frame) -> Any:
        value = operand(frame)
        return (value == literal) is expected if type(value) is kind else general(frame[0], value, literal)

    return equals


def _in_constants(operand: Code, items: list[Any]) -> Code:
    """Return the code for `in` on a constant list.

    cel-go makes such a list a hash set: an empty one skips the operand, and a version cannot be hashed.
    """
    if not items:
        return _constant(False)
    hashed = all(type(item) in (str, bool) or type(item) in NUMBERS for item in items)
    strings = frozenset(item for item in items if type(item) is str)

    def member(frame: Frame) -> bool:
        value = operand(frame)
        if type(value) is str:
            return value in strings
        if hashed and type(value) in (Semver, bytes):
            raise Panic(f"a {type_name(type(value))} cannot be looked up in a list of literals")
        return values.contains(items, value, frame[0])

    return member


@cache
def _resolver(signature: Signature) -> Callable[..., Overload | None]:
    overloads = OVERLOADS[signature]
    return cache(lambda *kinds: next((overload for overload in overloads if overload.accepts(kinds)), None))


def _call(signature: Signature, arguments: Sequence[Code]) -> Code:
    resolve = _resolver(signature)

    def call(frame: Frame) -> Any:
        operands = []
        for argument in arguments:
            value = argument(frame)
            if type(value) in (str, bytes) and len(value) > 32:
                frame[0].spend(len(value) >> 4)
            operands.append(value)
        overload = resolve(*map(type, operands))
        if overload is None:
            raise no_overload(signature[1], *operands)
        return overload.run(frame[0], *operands) if overload.metered else overload.run(*operands)

    return call
