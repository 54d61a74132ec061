"""Every replica's part in card-hours: it follows the stored totals, and meters what they do not have yet."""

import asyncio
import time

from webhook.cache.cache import ClusterCache
from webhook.cache.config_map import ConfigMapFollower
from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api
from webhook.model.card_hours.stored_format import CURRENT_NAME, read_totals
from webhook.model.decoding import Json
from webhook.quota.card_hours.meter import Meter

REST_SECONDS, IDLE_SECONDS = 0.5, 30


class CardHours:
    """Follows and meters card-hours.

    It is apart from the cache's own reflectors, so that neither readiness nor any verdict depends on it.
    """

    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache = cache
        self.meter = Meter(cache.cluster, time.time, cache.reflectors["Pod"].age)
        self.lock = asyncio.Lock()
        """Held while the meter is refreshed or read, which may pause."""
        self._totals = ConfigMapFollower(api, cache.namespace, CURRENT_NAME, self.apply)

    async def follow_totals(self) -> None:
        await self._totals.run()

    async def keep_metering(self) -> None:
        await run_loop("metering pods", self._reconcile, self._cache)

    async def _reconcile(self) -> Requeue:
        async with self.lock:
            await self._cache.evaluate(self.meter.refresh)
        return Requeue(REST_SECONDS, IDLE_SECONDS)

    def apply(self, obj: Json) -> None:
        """Take in the stored totals. While they are garbled or gone, the last good ones stand."""
        cluster, record = self._cache.cluster, read_totals(obj, time.time())
        cluster.past_usage = record.totals or cluster.past_usage
        cluster.model_totals = record.model_totals or cluster.model_totals
