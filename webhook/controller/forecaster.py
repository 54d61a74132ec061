"""Keeps a forecast of the queue for the tenants' summary. It works on a copy, in the time that nothing else needs."""

import asyncio
from collections.abc import Callable, Sized
from datetime import UTC, datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import Stopwatch
from webhook.cache.runner import Requeue, run_loop
from webhook.forecast.forecast import STEPS, Forecast, forecast, has_known_times
from webhook.model.budget import Budget
from webhook.queue.history import History
from webhook.rules.context import STALE_SECONDS, PolicyContext

SHORTEST_REST_SECONDS = 2
REST_PER_CPU_SECOND = 20
PAUSE_SECONDS = 0.001
"""The rest after each slice of work, so that no review or cycle shares the processor with the forecast for long."""


class Forecaster:
    def __init__(self, cache: ClusterCache, history: History, waiting: Callable[[], Sized]) -> None:
        self._cache, self._history, self._waiting = cache, history, waiting
        self.latest: Forecast | None = None
        self._seen: object = None

    async def run(self) -> None:
        await run_loop("forecasting the queue", self._reconcile)

    async def _reconcile(self) -> Requeue:
        cache, watch = self._cache, Stopwatch()
        if not self._waiting():
            self.latest = self._seen = None
        elif cache.age() <= STALE_SECONDS and self._seen != (seen := (cache.context, cache.cluster.changes)):
            self._seen = seen
            with cache.context as context:
                self.latest = await watch.run(partial(self._forecast, context), rest=PAUSE_SECONDS)
        await asyncio.sleep(REST_PER_CPU_SECOND * watch.seconds)
        return Requeue(SHORTEST_REST_SECONDS)

    def _forecast(self, live: PolicyContext, pause: Callable[[], None]) -> Forecast:
        now = datetime.now(UTC)
        if not has_known_times(live, self._history, now, Budget.unlimited(pause)):
            return Forecast(now)
        history = self._history.forked()
        private = live.with_policies(live.policies, live.cluster.copied(pause))
        try:
            return forecast(private, history, now, 3 * STEPS, pause)
        finally:
            private.close()
