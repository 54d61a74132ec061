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
from webhook.model.card_hours.encoding import NodeModels
from webhook.model.card_hours.itemized_usage import HOUR, ItemizedPeriod, ModelTotals, in_order
from webhook.model.card_hours.past_usage import PastUsage
from webhook.model.card_hours.stored_format import (
    CURRENT_NAME,
    MONTH_NAMES,
    UsageRecord,
    as_data,
    month_name,
    month_of,
    read_record,
    with_period,
)
from webhook.model.decoding import Json
from webhook.model.text import listed
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 7 * 86400
"""Use from longer ago than this is not recorded."""
CATCH_UP_REST_SECONDS = 0.05
REST_PER_CPU_SECOND = 20
LABELS = {"app.kubernetes.io/name": "gpuwarden", "app.kubernetes.io/component": "usage"}


class UsageRecorder:
    """Records card-hours.

    Each write adds the time since the stored `through` and moves that on, or fails whole, so no time counts twice.
    """

    def __init__(self, cache: ClusterCache, api: Api, card_hours: CardHours, lease_seconds: float) -> None:
        self._cache, self._api, self._card_hours = cache, api, card_hours
        self._interval = 2 * lease_seconds
        self._settling = lease_seconds / 3 + 1
        """Time for a kubelet's report of a start or an end to arrive."""
        self._has_months = True
        """False while the monthly ConfigMaps are known to be empty."""

    async def run(self) -> None:
        await run_loop("recording card-hours", self._reconcile)

    async def _reconcile(self) -> Requeue:
        until = int(time.time() - self._cache.age() - self._settling)
        stored, record = await self._read(CURRENT_NAME)
        mended = record if record.totals else await self._recover(record)
        through = mended.totals.through if mended.totals else 0
        since = max(through, until - CATCH_UP_SECONDS, *(period.end for period in record.periods))
        async with self._card_hours.lock:
            await self._cache.evaluate(self._card_hours.meter.refresh)
            started = time.process_time()
            period, node_models = await self._cache.evaluate(partial(self._measure, since, until, record.node_models))
            cost = time.process_time() - started
        if period:
            mended = await self._cache.evaluate(partial(_added, mended._replace(node_models=node_models), (period,)))
        if period or record.garbled or (mended.totals and not record.totals):
            # An hour is filed only once a later one is stored, so that every leader would file the same.
            for closed in record.periods[:-1]:
                await self._file(closed)
            unfiled = record.periods[-1:]
            unfiled = await asyncio.to_thread(with_period, unfiled, period) if period else unfiled
            await self._write(CURRENT_NAME, stored, mended._replace(periods=unfiled))
        # Each hour to catch up on looks at every pod, which must not take the processor from admission.
        rest = min(CATCH_UP_REST_SECONDS + REST_PER_CPU_SECOND * cost, self._interval)
        return Requeue(rest if period and period.end < until else self._interval)

    def _measure(
        self, since: int, until: int, stored_models: NodeModels, context: PolicyContext, now: datetime, pause: Pause
    ) -> tuple[ItemizedPeriod | None, NodeModels]:
        """Return the next use, up to the end of its hour, and the models of the nodes in use."""
        meter = self._card_hours.meter
        meter.refresh(context, now, pause)
        if (first := meter.first_use(since, pause)) >= until:
            return None, stored_models
        start, node_models = int(first), meter.node_models(stored_models, pause)
        return meter.measure(start, min(until, start - start % HOUR + HOUR), node_models, pause), node_models

    async def _recover(self, current: UsageRecord) -> UsageRecord:
        """Return the record with totals that are rebuilt from the periods, if there are any."""
        starts: dict[str, int] = {}
        for name in MONTH_NAMES if self._has_months else ():
            if periods := (await self._read(name))[1].periods:
                starts[name] = periods[0].start
        self._has_months = bool(starts)
        # Each month is read again in its turn, since all together may be too large to hold.
        recovered, ends = current._replace(model_totals=None), dict[int, int]()
        for name in (*sorted(starts, key=starts.__getitem__), CURRENT_NAME):
            record = current if name == CURRENT_NAME else (await self._read(name))[1]
            periods = tuple(period for period in record.periods if period.start >= ends.get(period.version, 0))
            recovered = await self._cache.evaluate(partial(_added, recovered, periods))
            ends |= {period.version: period.end for period in periods}
        return recovered

    async def _file(self, period: ItemizedPeriod) -> None:
        """Add a closed hour to the ConfigMap of its month."""
        self._has_months = True
        stored, record = await self._read(name := month_name(period.start))
        same_month = [filed for filed in record.periods if month_of(filed.start) == month_of(period.start)]
        await self._write(name, stored, record._replace(periods=in_order((*same_month, period))))

    async def _read(self, name: str) -> tuple[Json | None, UsageRecord]:
        stored = await self._api.get("ConfigMap", name, self._cache.namespace)
        return stored, await asyncio.to_thread(read_record, stored, time.time())

    async def _write(self, name: str, stored: Json | None, record: UsageRecord) -> None:
        """Store the record. Fails with 409 if the ConfigMap is no longer as it was read."""
        fresh = {"name": name, "namespace": self._cache.namespace, "labels": LABELS}
        metadata = stored["metadata"] if stored else fresh
        data = await asyncio.to_thread(as_data, record)
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        await (self._api.replace if stored else self._api.create)(config_map)
        if record.garbled:
            log.warning("dropped what was garbled in ConfigMap %s: %s", name, listed(record.garbled))


def _added(
    record: UsageRecord, periods: tuple[ItemizedPeriod, ...], context: PolicyContext, now: datetime, pause: Pause
) -> UsageRecord:
    """Return the record with these periods added to its totals."""
    shares = context.index(QuotaTrees, now).shares
    ancestors = {share.name: tuple(above.name for above in share.path[1:]) for share in shares}
    for period in paced(periods, pause):
        totals = (record.totals or PastUsage()).after(period.without_models(pause), ancestors, pause)
        model_totals = (record.model_totals or ModelTotals()).after(period, pause)
        record = record._replace(totals=totals, model_totals=model_totals)
    return record
