"""The macros that loop, and those that map an optional."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from webhook.cel.errors import EvalError, excerpt
from webhook.cel.library.lists import sort_by
from webhook.cel.values import NONE, List, Map, OptionalValue, keys, no_overload, to_key

# All the state of one evaluation: the budget, then a slot for each variable.
Frame = list[Any]
Code = Callable[[Frame], Any]


@dataclass(frozen=True, slots=True)
class Macro:
    name: str
    subject: Code
    slots: Sequence[int]
    filter: Code | None
    body: Code
    steps: int

    def passes(self, frame: Frame) -> Iterator[Any]:
        """Bind the variables to each entry that the filter lets through, and yield the first variable."""
        subject = self.subject(frame)
        entries: Iterator[tuple[Any, Any]]
        if isinstance(subject, dict):
            entries = zip(keys(subject), subject.values(), strict=True)
        elif type(subject) is list:
            entries = enumerate(subject) if len(self.slots) == 2 else zip(subject, subject, strict=True)
        else:
            raise no_overload(self.name, subject)
        for first, second in entries:
            frame[0].spend(self.steps)
            frame[self.slots[-1]] = second
            frame[self.slots[0]] = first
            if self.filter is None or self.test(self.filter, frame):
                yield first

    def test(self, predicate: Code, frame: Frame) -> bool:
        result = predicate(frame)
        if type(result) is not bool:
            raise no_overload(self.name, result)
        return result


def _quantify(macro: Macro, frame: Frame) -> bool:
    """Evaluate `all` or `exists`. One deciding entry outweighs errors in the others."""
    deciding, failure = macro.name == "exists", None
    for _ in macro.passes(frame):
        try:
            if macro.test(macro.body, frame) is deciding:
                return deciding
        except EvalError as error:
            frame[0].spend(3)
            failure = failure or error
    if failure:
        raise failure
    return not deciding


def _exists_one(macro: Macro, frame: Frame) -> bool:
    return sum(macro.test(macro.body, frame) for _ in macro.passes(frame)) == 1


def _filter(macro: Macro, frame: Frame) -> List:
    return [item for item in macro.passes(frame) if macro.test(macro.body, frame)]


def _transform_list(macro: Macro, frame: Frame) -> List:
    return [macro.body(frame) for _ in macro.passes(frame)]


def _transform_map(macro: Macro, frame: Frame) -> Map:
    return {to_key(key): macro.body(frame) for key in macro.passes(frame)}


def _transform_entries(macro: Macro, frame: Frame) -> Map:
    merged: Map = {}
    for _ in macro.passes(frame):
        entries = macro.body(frame)
        if not isinstance(entries, dict):
            raise no_overload(macro.name, entries)
        frame[0].spend(len(entries))
        for key, value in entries.items():
            if key in merged:
                raise EvalError(f"insert failed: key {excerpt(key)} already exists")
            merged[key] = value
    return merged


def _sort_by(macro: Macro, frame: Frame) -> List:
    return sort_by(frame[0], [(macro.body(frame), item) for item in macro.passes(frame)])


def _map_optional(macro: Macro, frame: Frame) -> Any:
    subject = macro.subject(frame)
    if type(subject) is not OptionalValue:
        raise no_overload(macro.name, subject)
    if subject is NONE:
        return NONE
    frame[macro.slots[0]] = subject.value
    result = macro.body(frame)
    return OptionalValue(result) if macro.name == "optMap" else result


MACROS: dict[str, Callable[[Macro, Frame], Any]] = {
    "all": _quantify,
    "exists": _quantify,
    "exists_one": _exists_one,
    "existsOne": _exists_one,
    "filter": _filter,
    "map": _transform_list,
    "transformList": _transform_list,
    "transformMap": _transform_map,
    "transformMapEntry": _transform_entries,
    "sortBy": _sort_by,
    "optMap": _map_optional,
    "optFlatMap": _map_optional,
}
