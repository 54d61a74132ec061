"""The JSON Patch of a mutation, in linear time. A general differ looks for moved items, which is quadratic."""

from collections.abc import Iterator
from typing import Any

from webhook.model.decoding import Json

_MOST_ITEMS_COMPARED = 64


def json_patch(before: Any, after: Any, path: str = "") -> Iterator[Json]:
    """Yield the operations that turn `before` into `after`, which must differ."""
    if type(before) is dict and type(after) is dict:
        yield from ({"op": "remove", "path": _below(path, name)} for name in before if name not in after)
        for name, value in after.items():
            if name not in before:
                yield {"op": "add", "path": _below(path, name), "value": value}
            elif before[name] != value:
                yield from json_patch(before[name], value, _below(path, name))
    elif type(before) is list and type(after) is list and before == after[: len(before)]:
        yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in after[len(before) :])
    elif type(before) is list and type(after) is list and len(before) == len(after) <= _MOST_ITEMS_COMPARED:
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from json_patch(old, new, f"{path}/{index}") if old != new else ()
    else:
        yield {"op": "replace", "path": path, "value": after}


def _below(path: str, name: str) -> str:
    return f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
