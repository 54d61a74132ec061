"""Turns annotated Python functions into CEL overloads: the annotations are the CEL signature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from webhook.cel.values import Domains
from webhook.model.budget import Budget

_Implementation = TypeVar("_Implementation", bound=Callable[..., Any])

# The style ("call" or "method"), the name, and the number of arguments including any receiver.
Signature = tuple[str, str, int]


@dataclass(frozen=True, slots=True)
class Overload:
    run: Callable[..., Any]
    parameters: Sequence[frozenset[type] | None]
    result: type | None
    metered: bool

    def accepts(self, kinds: Sequence[type | None]) -> bool:
        """Return whether the overload takes arguments of these types. None, on either side, stands for any type."""
        pairs = zip(self.parameters, (dict if kind is Domains else kind for kind in kinds), strict=True)
        return all(allowed is None or kind is None or kind in allowed for allowed, kind in pairs)


class Library:
    """A set of functions. One whose work is more than a quick pass over its text takes the Budget first."""

    def __init__(self, *parts: "Library") -> None:
        self.overloads: dict[Signature, list[Overload]] = {}
        for part in parts:
            for signature, overloads in part.overloads.items():
                self.overloads.setdefault(signature, []).extend(overloads)

    def function(self, name: str) -> Callable[[_Implementation], _Implementation]:
        return lambda run: self._add("call", name, run)

    def method(self, name: str) -> Callable[[_Implementation], _Implementation]:
        return lambda run: self._add("method", name, run)

    def _add(self, style: str, name: str, run: _Implementation) -> _Implementation:
        annotations = dict(run.__annotations__)
        results = _kinds(annotations.pop("return"))
        result = next(iter(results)) if results and len(results) == 1 else None
        parameters = [_kinds(annotation) for annotation in annotations.values() if annotation is not Budget]
        for count in range(len(parameters) - len(run.__defaults__ or ()), len(parameters) + 1):
            overload = Overload(run, parameters[:count], result, metered=Budget in annotations.values())
            self.overloads.setdefault((style, name, count), []).append(overload)
        return run


def _kinds(annotation: Any) -> frozenset[type] | None:
    if annotation is Any:
        return None
    members = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return frozenset(get_origin(member) or member for member in members if member is not type(None))
