"""Caches that are bounded in bytes, because tenants choose what their keys hold."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from hashlib import blake2b
from sys import getsizeof
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec
from msgspec.structs import astuple

K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")

MOST_BYTES = 4 << 20
LARGEST_ENTRY = 512 << 10
"""A larger one is not kept, so that it cannot push out the rest."""

_BYTES_PER_ENTRY = 200
_BYTES_PER_OBJECT = 48
_MOST_TEXTS, _LONGEST_TEXT = 32768, 128


class Memo(Generic[K, V]):
    """Keeps the most recently used entries. Weighing one costs time only when it is put."""

    def __init__(self, most_entries: int, most_bytes: int = MOST_BYTES, largest_entry: int = LARGEST_ENTRY) -> None:
        self._most_entries, self._most_bytes, self._largest_entry = most_entries, most_bytes, largest_entry
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self.bytes = 0

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, unseen_bytes: int = 0) -> V:
        """Store an entry and return its value. `unseen_bytes` is what it keeps alive where `weigh` does not look."""
        return self.put_weighed(key, value, unseen_bytes + (weigh(key) if key is value else weigh(key, value)))

    def put_weighed(self, key: K, value: V, weight: int) -> V:
        """Store an entry whose bytes the caller knows without a walk through it, and return its value."""
        weight += _BYTES_PER_ENTRY
        self.bytes -= self._entries.pop(key, (value, 0))[1]
        if weight <= self._largest_entry:
            self._entries[key] = value, weight
            self.bytes += weight
        while len(self._entries) > self._most_entries or self.bytes > self._most_bytes:
            self.bytes -= self._entries.popitem(last=False)[1][1]
        return value

    def clear(self) -> None:
        self._entries.clear()
        self.bytes = 0


def memoized(most_entries: int) -> Callable[[Callable[P, V]], Callable[P, V]]:
    """Return a decorator like `lru_cache` that is bounded in bytes too. Arguments must be positional."""

    def decorate(compute: Callable[P, V]) -> Callable[P, V]:
        memo: Memo[object, V] = Memo(most_entries)

        @wraps(compute)
        def remembering(*args: P.args, **kwargs: P.kwargs) -> V:
            cached = memo.get(args)
            return memo.put(args, compute(*args, **kwargs)) if cached is None else cached

        return remembering

    return decorate


H = TypeVar("H", bound=Hashable)
_shared: Memo[Any, Any] = Memo(32768, 2 * MOST_BYTES)


def shared(value: H) -> H:
    """Return the one shared copy of a value. Unlike `sys.intern` on Python 3.12, this forgets old values."""
    cached: H | None = _shared.get(value)
    return _shared.put(value, value) if cached is None else cached


class _SharedTexts(dict[str, str]):
    """`shared` for short texts, at the cost of one lookup. It starts afresh when it is full."""

    def __missing__(self, text: str) -> str:
        if len(self) >= _MOST_TEXTS:
            self.clear()
        if len(text) <= _LONGEST_TEXT:
            self[text] = text
        return text


shared_text = _SharedTexts().__getitem__


def weigh(*roots: object) -> int:
    """Estimate the bytes in plain data: text, numbers, containers, structs and errors. Stop past LARGEST_ENTRY.

    Other objects, such as a pool's layout, belong to the cluster's records and count only as a reference.
    """
    total, waiting = 0, list[Any](roots)
    while waiting and total <= LARGEST_ENTRY:
        item = waiting.pop()
        if type(item) is str:
            total += _BYTES_PER_OBJECT + (len(item) if item.isascii() else 4 * len(item))
            continue
        if isinstance(item, msgspec.Struct):
            item = astuple(item)
        elif isinstance(item, BaseException):
            item = (*item.args, vars(item))
        if isinstance(item, tuple):
            total += getsizeof(item)
            if total <= LARGEST_ENTRY:
                waiting += filter(None, item)  # Most fields of a record are empty, and Python shares those values.
        elif isinstance(item, _COLLECTIONS):
            total += getsizeof(item)
            if total <= LARGEST_ENTRY:
                waiting += (*item, *item.values()) if isinstance(item, dict) else item
        elif item:
            total += getsizeof(item)
    return total


_COLLECTIONS = (list, dict, set, frozenset)


def fingerprint(value: object) -> bytes:
    """Return a short key that only values with the same JSON have. A tenant cannot make two of them collide."""
    return blake2b(msgspec.json.encode(value), digest_size=24).digest()


def hashed_once(key: Hashable) -> Hashable:
    """Return a wrapper for a large key that is looked up often. A frozenset keeps its hash, and a tuple does not."""
    return frozenset((key,))
