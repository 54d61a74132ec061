"""Dictionaries that follow objects as they come and go."""

from typing import TypeVar

G = TypeVar("G")
K = TypeVar("K")
V = TypeVar("V")


def put(index: dict[K, V], key: K, value: V | None) -> V | None:
    """Set an entry, or remove it if `value` is None. Return the previous value."""
    if value is None:
        return index.pop(key, None)
    old = index.get(key)
    index[key] = value
    return old


def put_under(index: dict[G, dict[K, V]], group: G, key: K, value: V | None) -> None:
    """Set an entry within a group, or remove it if `value` is None. A group is dropped once it is empty."""
    if (entries := index.get(group)) is None:
        if value is not None:
            index[group] = {key: value}
    elif value is not None:
        entries[key] = value
    else:
        entries.pop(key, None)
        if not entries:
            del index[group]
