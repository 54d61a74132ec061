"""Dictionaries that follow objects as they come and go."""

from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


G = TypeVar("G")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R", bound=_Keyed)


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


class SmallGroups(Generic[G, R]):
    """Records in groups, most of which have one member. Such a group is stored without a dictionary of its own."""

    def __init__(self) -> None:
        self._groups: dict[G, R | dict[str, R]] = {}

    def members(self, group: G) -> Mapping[str, R]:
        """Return the group's records by key, in the order of their arrival."""
        if (found := self._groups.get(group)) is None:
            return {}
        return found if isinstance(found, dict) else {found.key: found}

    def put(self, group: G, key: str, record: R | None) -> None:
        """Add or replace the record that has this key, or remove it if `record` is None."""
        found = self._groups.get(group)
        if isinstance(found, dict):
            put(found, key, record)
            if not found:
                del self._groups[group]
        elif found is None or found.key == key:
            put(self._groups, group, record)
        elif record is not None:
            self._groups[group] = {found.key: found, key: record}
