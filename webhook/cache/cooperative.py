"""Runs the synchronous core on the event loop without holding it up."""

import asyncio
import math
import threading
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any, TypeVar

from greenlet import greenlet

from webhook.model.budget import OutOfTime

SLICE_SECONDS = 0.0002
_MOST_IDLE = 16
_PAUSED = object()

T = TypeVar("T")
Work = Callable[[Callable[[], None]], T]


class _Worker:
    """A greenlet that is reused, because a new one maps fresh memory, which costs as much as checking a cap."""

    def __init__(self) -> None:
        self.greenlet = greenlet(self._serve)
        self.deadline = self.slice_ends = 0.0

    def _serve(self, work: Work[Any]) -> None:
        while True:
            work = self.greenlet.parent.switch(work(self._pause))

    def _pause(self) -> None:
        if (now := perf_counter()) > self.slice_ends:
            self.greenlet.parent.switch(_PAUSED)
            self.slice_ends = perf_counter() + SLICE_SECONDS
        if now > self.deadline:
            raise OutOfTime


class _Idle(threading.local):
    def __init__(self) -> None:
        self.workers: list[_Worker] = []


_idle = _Idle()


async def cooperatively(work: Work[T], seconds: float = math.inf, rest: float = 0) -> T:
    """Call `work(pause)`, letting the loop run whenever it pauses after a slice of time.

    A thread would keep the GIL for 5 ms at a time, and could be interrupted anywhere. A greenlet yields only
    where the core says that it is safe. Once `seconds` have passed, `pause` raises OutOfTime.
    Work that can wait takes a `rest` of that many seconds after each slice.
    """
    idle, started = _idle.workers, perf_counter()
    worker = idle.pop() if idle else _Worker()
    worker.deadline, worker.slice_ends = started + seconds, started + SLICE_SECONDS
    result: T = worker.greenlet.switch(work)
    try:
        while result is _PAUSED:
            await asyncio.sleep(rest)
            result = worker.greenlet.switch()
    except asyncio.CancelledError:
        worker.greenlet.throw()
        raise
    if len(idle) < _MOST_IDLE:
        idle.append(worker)
    else:
        worker.greenlet.throw()
    return result


class Stopwatch:
    """Adds up the CPU time of some work, without that of whatever runs during its pauses."""

    def __init__(self) -> None:
        self.seconds = 0.0

    async def run(self, work: Work[T], rest: float = 0) -> T:
        def timed(pause: Callable[[], None]) -> T:
            def stopped() -> None:
                self.seconds += thread_time()
                try:
                    pause()
                finally:
                    self.seconds -= thread_time()

            self.seconds -= thread_time()
            try:
                return work(stopped)
            finally:
                self.seconds += thread_time()

        return await cooperatively(timed, rest=rest)
