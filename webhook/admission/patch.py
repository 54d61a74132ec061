"""The draft that a mutation edits, and its JSON Patch in linear time.

A general differ looks for moved items, which is quadratic.
"""

from collections.abc import Iterator
from typing import Any

from webhook.cluster.api_defaults import copy_of
from webhook.model.budget import Pause
from webhook.model.decoding import Json

_MOST_ITEMS_COMPARED = 64


def draft_of(obj: Json, pause: Pause) -> Json:
    """Return a copy for a mutation to edit. It shares `managedFields`, which are large and which no mutation edits."""
    metadata = obj.get("metadata")
    if type(metadata) is not dict or "managedFields" not in metadata:
        return copy_of(obj, pause)
    draft = copy_of(obj | {"metadata": metadata | {"managedFields": None}}, pause)
    draft["metadata"]["managedFields"] = metadata["managedFields"]
    return draft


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
