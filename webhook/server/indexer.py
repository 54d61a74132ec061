"""Keeps the policies' indexes current between requests, so that no request has to catch them up."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from time import monotonic, thread_time

from webhook.cache.cache import ClusterCache
from webhook.cache.runner import Requeue, run_loop
from webhook.kinds.table import kinds_in
from webhook.model.budget import Budget, Pause
from webhook.rules.context import PolicyContext

REST_SECONDS, LONGEST_REST_SECONDS = 0.05, 0.5
REST_PER_CPU_SECOND = 20
"""A refresh works out each changed group anew, so fewer refreshes cost less while a large one starts."""
IDLE_SECONDS = 5
"""The longest rest. It has a bound because an exclusion can expire while nothing changes."""
BACKLOG_STEPS_PER_ROUND = 50_000


class Indexer:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.is_starting = False
        self._has_started = asyncio.Event()

    async def then(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run background work once the first count is done, so that it does not delay readiness."""
        await self._has_started.wait()
        await work()

    async def run(self) -> None:
        self.is_starting = True
        await self._cache.synced.wait()
        await run_loop("indexing pods", self._reconcile, self._cache)

    async def _reconcile(self) -> Requeue:
        try:
            began = thread_time()
            await self._cache.evaluate(_refresh)
            rest = min(max(REST_SECONDS, REST_PER_CPU_SECOND * (thread_time() - began)), LONGEST_REST_SECONDS)
            started = monotonic()
            has_worked = await self._cache.evaluate(_work_off_backlog)
        finally:
            self.is_starting = False
            self._has_started.set()
        # Resting for as long again leaves costly pods at most half of the processor.
        return Requeue(min(monotonic() - started, IDLE_SECONDS)) if has_worked else Requeue(rest, IDLE_SECONDS)


def _refresh(context: PolicyContext, now: datetime, pause: Pause) -> None:
    context.cluster.availability.publish(pause)
    for index in (index for kind in kinds_in(context.policies) for index in kind.indexes):
        if index.is_needed(context.policies):
            context.index(index, now).refresh(pause)


def _work_off_backlog(context: PolicyContext, now: datetime, pause: Pause) -> bool:
    """Evaluate some of the pods that were too costly to count at once. Return whether there were any."""
    spent, pace = 0, Budget.unlimited(pause)
    while spent < BACKLOG_STEPS_PER_ROUND and (pod := context.backlog.next()):
        spent += 100 + context.evaluate(pod, pause)
        pace.spend(100)
    return spent > 0
