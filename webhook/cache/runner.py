"""The one control loop. Every background task runs in one of its own, so that a failure resets no other."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from webhook.cache.cache import ClusterCache
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.backoff import next_delay

log = logging.getLogger(__name__)

FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.25, 5


class Requeue(NamedTuple):
    """When to reconcile again, in seconds: once something has changed, within these bounds."""

    soonest: float = 0
    latest: float = 0


async def run_loop(name: str, reconcile: Callable[[], Awaitable[Requeue]], cache: ClusterCache | None = None) -> None:
    """Reconcile until cancelled. With `cache`, its changes wake the loop."""
    errors, backoff = ErrorLog(log), 0.0
    with cache.subscribe() if cache else nullcontext(asyncio.Event()) as changed:
        while True:
            changed.clear()
            try:
                requeue, backoff = await reconcile(), 0.0
                errors.clear()
            except Exception as error:
                errors.report(f"{name} failed: {error if isinstance(error, ApiError) else traceback.format_exc()}")
                backoff = next_delay(backoff, FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS)
                requeue = Requeue(backoff)
            await asyncio.sleep(requeue.soonest)
            with suppress(TimeoutError):
                async with asyncio.timeout(requeue.latest - requeue.soonest):
                    await changed.wait()


async def run_all(*loops: Coroutine[Any, Any, None]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for loop in loops:
            tasks.create_task(loop)
