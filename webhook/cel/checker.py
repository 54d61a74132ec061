"""Resolves names and finds the type errors that are certain. Whatever is in doubt is left to evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from webhook.cel.errors import Unsupported, excerpt
from webhook.cel.library import OVERLOADS
from webhook.cel.quantity import Quantity
from webhook.cel.semver import Semver
from webhook.cel.tree import Expr
from webhook.cel.values import INT_MAX, INT_MIN, TYPES, UINT_MAX, OptionalValue, Type, UInt, type_name
from webhook.model.budget import Budget

_NAMESPACES = {"base64", "cel", "format", "ip", "json", "lists", "math", "optional", "regex", "sets", "strings"}
_QUALIFIED_TYPES = {"google", "kubernetes", "net"}
_ORDERINGS = ("<", "<=", ">", ">=")
_PREDICATES = ("all", "exists", "exists_one", "existsOne")


@dataclass(frozen=True, slots=True)
class StaticType:
    """What is known of a value before evaluation."""

    kind: type | None = None
    entry: "StaticType | None" = None
    fields: Mapping[str, "StaticType"] | None = None


ANY, BOOL = StaticType(), StaticType(bool)
DEVICE = StaticType(
    fields={
        "driver": StaticType(str),
        "attributes": StaticType(dict, StaticType(dict)),
        "capacity": StaticType(dict, StaticType(dict, StaticType(Quantity))),
        "allowMultipleAllocations": BOOL,
    }
)
_TypeScope = Mapping[str, StaticType]


def check(tree: Expr, variables: _TypeScope, budget: Budget) -> None:
    """Raise CompileError if the tree has an unknown name, a certain type error, or a result that is no bool.

    The tree is also rewritten in place: type names become literals, and `namespace.function()` a plain call.
    """
    _expect_bool(tree, _Checker(budget).infer(tree, variables), "the result")


def _expect_bool(node: Expr, static_type: StaticType, role: str) -> None:
    if static_type.kind not in (None, bool):
        hint = " (add .orValue(false) or .hasValue())" if static_type.kind is OptionalValue else ""
        raise node.error(f"{role} must be a bool, not {type_name(static_type.kind)}{hint}")


class _Checker:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def infer(self, node: Expr, scope: _TypeScope) -> StaticType:
        self.budget.spend(5)
        match node.kind:
            case "literal":
                return _literal(node)
            case "variable":
                return _variable(node, scope)
            case "macro":
                return self._macro(node, scope)
            case "method":
                _resolve_namespace(node, scope)
        types = [self.infer(child, scope) for child in node.children]
        match node.kind:
            case "call" | "method":
                return _call(node, [static_type.kind for static_type in types])
            case "select" | "index" | "has":
                return _entry(node, types[0])
            case "logic":
                for term, static_type in zip(node.children, types, strict=True):
                    _expect_bool(term, static_type, f"each side of {node.value}")
                return BOOL
            case "choice":
                _expect_bool(node, types[0], "the test before ?")
                return types[1] if types[1] == types[2] else ANY
        return {"list": StaticType(list), "map": StaticType(dict)}.get(node.kind, ANY)

    def _macro(self, node: Expr, scope: _TypeScope) -> StaticType:
        subject = self.infer(node.children[0], scope)
        inner = {**scope, **dict.fromkeys(node.names, subject if node.value == "cel.bind" else ANY)}
        for body in node.children[1:]:
            result = self.infer(body, inner)
        if node.value in _PREDICATES:
            _expect_bool(node.children[-1], result, f"the test in {node.value}()")
            return BOOL
        return result if node.value == "cel.bind" else ANY


def _literal(node: Expr) -> StaticType:
    kind = type(node.value)
    if (kind is int and not INT_MIN <= node.value <= INT_MAX) or (kind is UInt and node.value > UINT_MAX):
        raise node.error("the number is out of range")
    return ANY if node.value is None else StaticType(kind)


def _variable(node: Expr, scope: _TypeScope) -> StaticType:
    name = node.value
    if name in scope:
        return scope[name]
    if name in TYPES:
        node.kind, node.value = "literal", TYPES[name]
        return StaticType(Type)
    if name in _QUALIFIED_TYPES:
        raise Unsupported(f"column {node.column}: type names under {name} are not supported")
    known_names = [*scope, *(f"{variable}.{field}" for variable in scope for field in scope[variable].fields or ())]
    close = [option for option in known_names if option.endswith(f".{name}")] or get_close_matches(
        name[:40], known_names[:10], 1
    )
    hint = f"did you mean {close[0]}?" if close else "text needs quotes"
    raise node.error(f'undeclared variable "{excerpt(name)}" ({hint})')


def _resolve_namespace(node: Expr, scope: _TypeScope) -> None:
    receiver, *arguments = node.children
    if receiver.kind != "variable":
        return
    name = f"{receiver.value}.{node.value}"
    is_method = ("method", node.value, len(node.children)) in OVERLOADS
    is_namespace = receiver.value not in scope and (receiver.value in _NAMESPACES or not is_method)
    if is_namespace or ("call", name, len(arguments)) in OVERLOADS:
        node.kind, node.value, node.children = "call", name, arguments


def _entry(node: Expr, container: StaticType) -> StaticType:
    entry_type = container.entry or ANY
    if container.fields and (name := node.children[1].string) is not None:
        if name not in container.fields:
            known_names = ", ".join(container.fields)
            raise node.children[1].error(f'device has no field "{excerpt(name)}" (it has {known_names})')
        entry_type = container.fields[name]
    if node.kind == "has":
        return BOOL
    return StaticType(OptionalValue) if node.value or container.kind is OptionalValue else entry_type


def _call(node: Expr, kinds: Sequence[type | None]) -> StaticType:
    name = node.value
    overloads = OVERLOADS.get((node.kind, name, len(kinds)))
    if overloads is None:
        noun, count = ("method", len(kinds) - 1) if node.kind == "method" else ("function", len(kinds))
        arguments = "1 argument" if count == 1 else f"{count} arguments"
        raise Unsupported(f"column {node.column}: unknown {noun} {excerpt(name)}() with {arguments}")
    results = {overload.result for overload in overloads if overload.accepts(kinds)}
    if not results or (name in ("==", "!=") and None not in kinds and kinds[0] is not kinds[1]):
        names = ", ".join(type_name(kind or object) for kind in kinds)
        raise node.error(f"{name} does not apply to ({names}){_hint(name, kinds)}")
    return StaticType(results.pop()) if len(results) == 1 else ANY


def _hint(name: str, kinds: Sequence[type | None]) -> str:
    if name in _ORDERINGS and (Quantity in kinds or Semver in kinds):
        return f": write a.compareTo(b) {name} 0"
    if name in ("+", "-") and Quantity in kinds:
        return ": write a.add(b) or a.sub(b)"
    if Quantity in kinds:
        return ": write the amount as quantity('40Gi')"
    if Semver in kinds or name in ("compareTo", "isGreaterThan", "isLessThan"):
        return ": write the value as semver('1.2.3') or quantity('40Gi')"
    return ": unwrap the optional with .orValue(default)" if OptionalValue in kinds else ""
