"""A bound on the work that one question may cost."""

from collections.abc import Callable

PAUSE_EVERY = 200


class Exhausted(Exception):
    """The budget ended before the answer was known."""


class Budget:
    """Counts steps, each roughly a microsecond of work.

    Steps, unlike seconds, give the same verdict on every machine. The server passes `pause` to let other
    requests run in between, so anything that spends must not be halfway through iterating live cluster state.
    `pause` itself raises Exhausted when the request's time is up.
    """

    __slots__ = ("_next_stop", "left", "pause")

    def __init__(self, steps: int, pause: Callable[[], object] | None = None) -> None:
        self.left = steps
        self.pause = pause
        self._next_stop = max(steps - PAUSE_EVERY, 0)

    @classmethod
    def unlimited(cls, pause: Callable[[], object] | None = None) -> "Budget":
        """For work that must be finished, but should let other requests run."""
        return cls(1 << 62, pause)

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < self._next_stop:
            if self.left < 0:
                raise Exhausted
            self._next_stop = max(self.left - PAUSE_EVERY, 0)
            if self.pause:
                self.pause()
