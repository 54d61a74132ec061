"""A large JSON list, one item at a time, so that a snapshot is never in memory decoded as a whole.

This reader only vouches for text. Whatever it doubts goes to `JsonText`, which can name the fault and its line.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from webhook.manifests.json_text import JsonText
from webhook.manifests.syntax import MAX_DEPTH
from webhook.model.errors import FieldPath

_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_DOUBTFUL_DEPTH = MAX_DEPTH - 5
_DEEP_LINE = b"\n" + b" " * _DOUBTFUL_DEPTH


class Doubtful(Exception):
    """The text may have a duplicate key, or be too deep, or no list, or no JSON at all."""


class _List(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    kind: str
    items: list[msgspec.Raw]
    api_version: str | msgspec.UnsetType = msgspec.UNSET
    metadata: dict[str, str | int | None] | msgspec.UnsetType = msgspec.UNSET


class JsonList:
    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            listing = msgspec.json.decode(data, type=_List)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Doubtful from None
        self._items, listing.items = listing.items, []
        self.header: dict[str, Any] = msgspec.to_builtins(listing)

    def items(self) -> Iterator[Any]:
        """Yield each item, decoded. Raises Doubtful, perhaps only after the last item, if the text may have a fault."""
        # msgspec lets a duplicate key win silently. Every key has a colon, so a duplicate shows as a colon that is
        # in the text and missing from the items once they are encoded again. An escaped colon could hide that loss.
        # This counting stays because the alternative is slow: on the benchmark's snapshot it takes 1.0 s of CPU in
        # all, while `JsonText` on each item takes 2.4 s, which every command on a snapshot would pay.
        colons = msgspec.json.encode(self.header).count(b":")
        for item in self._items:
            try:
                value = msgspec.json.decode(item)
                compact = msgspec.json.encode(value)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise Doubtful from None
            colons += compact.count(b":")
            if _is_deep(compact):
                raise Doubtful
            yield value
        if colons != self._data.count(b":") or _ESCAPED_COLON.search(self._data):
            raise Doubtful

    def line(self, document: int, path: FieldPath) -> int:
        return self._text.line(document, path)

    @cached_property
    def _text(self) -> JsonText:
        return JsonText(self._data.decode(errors="replace"))


def _is_deep(compact: bytes) -> bool:
    """Return whether compact JSON may be nested too deeply.

    Each level takes a bracket, and most objects have too few brackets to need a closer look.
    """
    has_enough = compact.count(b"{") + compact.count(b"[") >= _DOUBTFUL_DEPTH
    return has_enough and _DEEP_LINE in msgspec.json.format(compact, indent=1)
