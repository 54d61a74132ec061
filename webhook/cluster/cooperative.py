"""Runs the synchronous core on the event loop without holding it up."""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from greenlet import getcurrent, greenlet

from webhook.model.budget import Exhausted

SLICE_SECONDS = 0.0002

T = TypeVar("T")


async def cooperatively(work: Callable[[Callable[[], None]], T], seconds: float = math.inf) -> T:
    """Call `work(pause)`, letting the loop run whenever it pauses after a slice of time.

    A thread would keep the GIL for 5 ms at a time, and could be interrupted anywhere. A greenlet yields only
    where the core says that it is safe. Once `seconds` have passed, `pause` raises Exhausted.
    """
    started = perf_counter()
    deadline, slice_ends = started + seconds, started + SLICE_SECONDS

    def pause() -> None:
        nonlocal slice_ends
        if (now := perf_counter()) > slice_ends:
            getcurrent().parent.switch()
            slice_ends = perf_counter() + SLICE_SECONDS
        if now > deadline:
            raise Exhausted

    worker = greenlet(work)
    result: T = worker.switch(pause)
    while not worker.dead:
        await asyncio.sleep(0)
        result = worker.switch()
    return result
