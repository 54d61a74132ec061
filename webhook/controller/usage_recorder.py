"""The leader's part in card-hours: it moves them from the meter into ConfigMaps. See docs/design/card-hours.md."""

import asyncio
import logging
import time
from datetime import datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.card_hours import CardHours
from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api
from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json
from webhook.model.past_usage import PastUsage, UsagePeriod
from webhook.model.text import listed
from webhook.model.usage_format import (
    CURRENT_NAME,
    HOUR,
    MONTH_NAMES,
    UsageRecord,
    as_data,
    coarsened,
    in_order,
    month_name,
    month_of,
    read_record,
)
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 7 * 86400
"""Use from longer ago than this is not recorded."""
CATCH_UP_REST_SECONDS = 0.05
REST_PER_CPU_SECOND = 20
LABELS = {"app.kubernetes.io/name": "gpuwarden", "app.kubernetes.io/component": "usage"}


class UsageRecorder:
    """Each write adds the time since the stored `through` and moves that on, or fails whole. So none counts twice."""

    def __init__(self, cache: ClusterCache, api: Api, card_hours: CardHours, lease_seconds: float) -> None:
        self._cache, self._api, self._card_hours = cache, api, card_hours
        self._interval = 2 * lease_seconds
        self._settling = lease_seconds / 3 + 1
        """Time for a kubelet's report of a start or an end to arrive."""
        self._has_months = True
        """False while they are known to be empty."""

    async def run(self) -> None:
        await run_loop("recording card-hours", self._reconcile)

    async def _reconcile(self) -> Requeue:
        until = int(time.time() - self._cache.age() - self._settling)
        stored, record = await self._read(CURRENT_NAME)
        totals = record.totals or await self._recover(record)
        since = max(totals.through, until - CATCH_UP_SECONDS, *(period.end for period in record.periods))
        async with self._card_hours.lock:
            await self._cache.evaluate(self._card_hours.meter.refresh)
            started = time.process_time()
            period = await self._cache.evaluate(partial(self._measure, since, until))
            cost = time.process_time() - started
        if period:
            totals = await self._cache.evaluate(partial(_added, totals, (period,)))
        if period or record.garbled or (totals.through and not record.totals):
            # An hour is filed only once a later one is stored, so that every leader would file the same.
            for closed in record.periods[:-1]:
                await self._file(closed, until)
            unfiled = coarsened((*record.periods[-1:], *filter(None, (period,))), until)
            mended = record._replace(periods=unfiled, totals=totals if totals.through else None)
            await self._write(CURRENT_NAME, stored, mended)
        # Each hour to catch up on looks at every pod, which must not take the processor from admission.
        rest = min(CATCH_UP_REST_SECONDS + REST_PER_CPU_SECOND * cost, self._interval)
        return Requeue(rest if period and period.end < until else self._interval)

    def _measure(
        self, since: int, until: int, context: PolicyContext, now: datetime, pause: Pause
    ) -> UsagePeriod | None:
        """The next use, up to the end of its hour."""
        meter = self._card_hours.meter
        meter.refresh(context, now, pause)
        if (first := meter.first_use(since, pause)) >= until:
            return None
        return meter.measure(start := int(first), min(until, start - start % HOUR + HOUR), pause)

    async def _recover(self, current: UsageRecord) -> PastUsage:
        """Totals that are garbled or gone, from the periods."""
        names = MONTH_NAMES if self._has_months else ()
        months = [period for name in names for period in (await self._read(name))[1].periods]
        self._has_months = bool(months)
        return await self._cache.evaluate(partial(_added, PastUsage(), in_order((*months, *current.periods))))

    async def _file(self, period: UsagePeriod, now: int) -> None:
        self._has_months = True
        stored, record = await self._read(name := month_name(period.start))
        same_month = [kept for kept in record.periods if month_of(kept.start) == month_of(period.start)]
        periods = await asyncio.to_thread(coarsened, in_order((*same_month, period)), now)
        await self._write(name, stored, record._replace(periods=periods))

    async def _read(self, name: str) -> tuple[Json | None, UsageRecord]:
        stored = await self._api.get("ConfigMap", name, self._cache.namespace)
        return stored, await asyncio.to_thread(read_record, stored, time.time())

    async def _write(self, name: str, stored: Json | None, record: UsageRecord) -> None:
        """Fails with 409 if the ConfigMap is no longer as it was read."""
        fresh = {"name": name, "namespace": self._cache.namespace, "labels": LABELS}
        metadata = stored["metadata"] if stored else fresh
        data = await asyncio.to_thread(as_data, record)
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        await (self._api.replace if stored else self._api.create)(config_map)
        if record.garbled:
            log.warning("dropped what was garbled in ConfigMap %s: %s", name, listed(record.garbled))


def _added(
    totals: PastUsage, periods: tuple[UsagePeriod, ...], context: PolicyContext, now: datetime, pause: Pause
) -> PastUsage:
    shares = context.index(QuotaTrees, now).shares
    ancestors = {share.name: tuple(above.name for above in share.path[1:]) for share in shares}
    for period in paced(periods, pause):
        totals = totals.after(period, ancestors, pause)
    return totals
