"""Runs the queue's writes in the background, so that one namespace's slow webhook delays no other."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

from webhook.kube.transport import ApiError

log = logging.getLogger(__name__)

AT_ONCE, AT_ONCE_PER_LANE = 64, 12
NEARLY_DONE = 64
LONGEST_WAIT_SECONDS = 1
STALLED_SECONDS = 0.25


def is_refusal(error: ApiError) -> bool:
    """Return whether the write has certainly not happened, and would fail again if it were sent again at once."""
    return error.status in (400, 403, 422) or "failed calling webhook" in error.message


class Writes:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = {True: asyncio.Semaphore(AT_ONCE), False: asyncio.Semaphore(AT_ONCE_PER_LANE)}
        self._lanes: dict[str, asyncio.Semaphore] = {}
        self._in_lane, self._urgent = Counter[str](), 0
        self._progress = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finish)

    @asynccontextmanager
    async def slot(self, lane: str, is_urgent: bool = True) -> AsyncIterator[None]:
        """Wait for a free slot, and occupy it for one API call.

        The calls of one `lane`, which is usually a namespace, go in the order in which they came. A call that is not
        urgent takes no slot from one that is, and delays no cycle.
        """
        if lane not in self._lanes:
            self._lanes[lane] = asyncio.Semaphore(AT_ONCE_PER_LANE if is_urgent else 2)
        self._in_lane[lane] += 1
        self._urgent += is_urgent
        try:
            async with self._lanes[lane], self._slots[is_urgent]:
                yield
        finally:
            self._urgent -= is_urgent
            self._in_lane[lane] -= 1
            if not self._in_lane[lane]:
                del self._in_lane[lane], self._lanes[lane]
            self._progress.set()

    async def until_nearly_done(self) -> None:
        """Wait briefly until few urgent writes are left, since deciding faster than the API server writes gains
        nothing.

        Stop waiting if the writes stall.
        """
        deadline = monotonic() + LONGEST_WAIT_SECONDS
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            while self._urgent > NEARLY_DONE and monotonic() < deadline:
                self._progress.clear()
                await asyncio.wait_for(self._progress.wait(), STALLED_SECONDS)

    async def until_done(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.until_done()

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a write of the queue failed", exc_info=error)
