"""Deleted pods that are still there after their grace period, as on a lost node."""

import math
from collections.abc import Iterator
from datetime import datetime


class OverduePods:
    def __init__(self) -> None:
        self._overdue: dict[str, float] = {}
        self._deleting: dict[str, float] = {}
        self._soonest = math.inf
        self.revision = 0
        """Goes up whenever pods become overdue."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._overdue)

    def __contains__(self, key: object) -> bool:
        return key in self._overdue

    def put(self, key: str, due: float | None) -> None:
        """Set when a pod becomes overdue, as a Unix time. None is for a pod that is gone or has not been deleted."""
        if due is not None and self._overdue.get(key, -math.inf) >= due:
            return
        self._overdue.pop(key, None)
        self._deleting.pop(key, None)
        if due is not None:
            self._deleting[key], self._soonest = due, min(due, self._soonest)

    def advance(self, now: datetime) -> list[str]:
        """Return the keys of the pods that have become overdue."""
        if not self._deleting or (moment := now.timestamp()) <= self._soonest:
            return []
        keys = [key for key, due in self._deleting.items() if due < moment]
        self._overdue.update((key, self._deleting.pop(key)) for key in keys)
        self._soonest = min(self._deleting.values(), default=math.inf)
        self.revision += bool(keys)
        return keys
