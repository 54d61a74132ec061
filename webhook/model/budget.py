"""A bound on the work that one question may cost."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

PAUSE_EVERY = 200
_ITEMS_PER_PAUSE = 16

T = TypeVar("T")
Pause = Callable[[], object] | None


class Exhausted(Exception):
    """The steps ended before the answer was known. The same question would end the same way again."""


class OutOfTime(TimeoutError):
    """Raised by a pause past the request's deadline. It says nothing of the question, so nothing may remember it."""


class Budget:
    """Counts steps, each roughly a microsecond of work.

    Steps, unlike seconds, give the same verdict on every machine. The server passes `pause` to let other
    work run in between, so the cluster may change in any `spend`: docs/design/pauses.md has the rules.
    """

    __slots__ = ("_next_stop", "_steps", "left", "pause")

    def __init__(self, steps: int, pause: Pause = None) -> None:
        self.left = self._steps = steps
        self.pause = pause
        self._next_stop = max(steps - PAUSE_EVERY, 0)

    @classmethod
    def unlimited(cls, pause: Pause = None) -> "Budget":
        """Return a budget without a limit, for work that must be finished but should let other requests run."""
        return cls(1 << 62, pause)

    @property
    def spent(self) -> int:
        return self._steps - self.left

    @contextmanager
    def portion(self, most: int) -> Iterator["Budget"]:
        """Yield a budget of at most `most` steps for one part of the work, and charge this budget what it spends.

        If the part uses up all that was left here, this budget is exhausted too.
        """
        part = Budget(steps := min(max(self.left, 0), most), self.pause)
        try:
            yield part
        finally:
            self.left -= steps - part.left

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < self._next_stop:
            if self.left < 0:
                raise Exhausted
            self._next_stop = max(self.left - PAUSE_EVERY, 0)
            if self.pause:
                self.pause()


def paced(items: Collection[T], pause: Pause) -> Iterable[T]:
    """Return the items, pausing now and then, for a loop whose length a tenant chooses.

    `items` must not change meanwhile.
    """
    return items if pause is None or len(items) < _ITEMS_PER_PAUSE else _pausing(items, pause)


def _pausing(items: Iterable[T], pause: Callable[[], object]) -> Iterator[T]:
    for index, item in enumerate(items):
        if not index % _ITEMS_PER_PAUSE:
            pause()
        yield item
