"""Puts into policies' status what `kubectl get` and a tenant's `status -n` show."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from time import process_time

import msgspec

from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyResources
from webhook.cache.runner import Requeue, run_loop
from webhook.controller.forecaster import Forecaster
from webhook.controller.status import StatusWriter
from webhook.forecast.forecast import Forecast
from webhook.kinds.table import POLICY_KINDS
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.moments import FOREVER
from webhook.model.summary_format import (
    FIELD,
    MOST_ESTIMATES,
    MOST_MODELS,
    MOST_UNSHARED,
    REPUBLISH_SECONDS,
    UID_LENGTH,
    VERSION,
    ClusterSummary,
    Estimates,
    Place,
    packed_queues,
    short_uid,
)
from webhook.policy.common import Policy, Spec
from webhook.queue.reports.shares import unshared_use
from webhook.rules.context import STALE_SECONDS, PolicyContext
from webhook.rules.free_gpus import free_gpus

SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS, IDLE_SECONDS = 1, 15, 30
REST_PER_CPU_SECOND = 20
WRITES_PER_SECOND = 5
BYTES_PER_SECOND = 20_000
_QUIET_KINDS = ("CapacityCheck", "ClaimDefaults")


class SummaryPublisher:
    def __init__(
        self,
        cache: ClusterCache,
        status: StatusWriter,
        queues: Callable[[], Mapping[str, Sequence[Place]]],
        forecaster: Forecaster,
    ) -> None:
        """Set up the publisher. `queues` returns each share's waiting workloads, in order."""
        self._cache, self._status, self._queues, self._forecaster = cache, status, queues, forecaster
        self._summary: ClusterSummary | None = None
        self._published: dict[str, Json] = {}

    async def run(self) -> None:
        if isinstance(self._cache.source, PolicyResources):
            await run_loop("publishing the summary", self._reconcile)

    async def _reconcile(self) -> Requeue:
        queues, forecast = self._queues(), self._forecaster.latest
        with self._cache.subscribe() as changed:
            if self._cache.age() > STALE_SECONDS:
                return Requeue(SHORTEST_REST_SECONDS)
            started = process_time()
            fields = await self._cache.evaluate(self._fields)
            sizes = [
                len(msgspec.json.encode(policy_fields))
                for uid, policy_fields in fields.items()
                if policy_fields != self._published.get(uid)
            ]
            self._published = self._status.published = fields
            rest = min(REST_PER_CPU_SECOND * (process_time() - started), LONGEST_REST_SECONDS)
            await asyncio.sleep(max(rest, len(sizes) / WRITES_PER_SECOND, sum(sizes) / BYTES_PER_SECOND))
            for _ in range(IDLE_SECONDS // SHORTEST_REST_SECONDS):
                await asyncio.sleep(SHORTEST_REST_SECONDS)
                if changed.is_set() or self._queues() is not queues or self._forecaster.latest is not forecast:
                    break
        return Requeue()

    def _fields(self, context: PolicyContext, now: datetime, pause: Pause) -> dict[str, Json]:
        """Return the status fields to publish, by the uid of the policy."""
        fields, pace = {}, Budget.unlimited(pause)
        for policy in context.policies:
            pace.spend(30)
            fields[policy.uid] = POLICY_KINDS[policy.kind].status(policy, context, now, pace)
        # A deleted parent that is still in force has no uid, and no status.
        if carrier := min((policy for policy in context.policies if policy.uid), key=_how_often_written, default=None):
            fields[carrier.uid] |= {FIELD: self._summarize(context, now, pause).as_json()}
        return fields

    def _summarize(self, context: PolicyContext, now: datetime, pause: Pause) -> ClusterSummary:
        models, nodes = free_gpus(context, now, pause)
        largest = sorted(models, key=lambda use: -use.total)[:MOST_MODELS]
        shown_models = tuple(sorted(largest, key=lambda use: (use.source, use.model)))
        by_share, old = self._queues(), self._summary
        queues = packed_queues({share: [place.uid for place in places] for share, places in by_share.items()})
        lacks = {
            share: "".join(place.lack for place in places[: len(queues[share]) // UID_LENGTH])
            for share, places in by_share.items()
        }
        estimates = _estimates(self._forecaster.latest, {place.uid for places in by_share.values() for place in places})
        unshared = tuple(unshared_use(context, now, pause)[:MOST_UNSHARED])
        new = ClusterSummary(
            VERSION, now.replace(microsecond=0), shown_models, nodes, queues, lacks, estimates, unshared
        )
        if old and (now - old.time).total_seconds() < REPUBLISH_SECONDS:
            new = old if msgspec.structs.replace(new, time=old.time) == old else new
        self._summary = new
        return new


def _estimates(forecast: Forecast | None, waiting: set[str]) -> Estimates | None:
    """Return the earliest estimated starts of the workloads that still wait, or None without a forecast."""
    if forecast is None:
        return None
    starts = [
        (uid, moment.replace(microsecond=0))
        for id, moment in forecast.starts.items()
        if (uid := short_uid(id)) in waiting
    ]
    is_cut = forecast.reach < FOREVER or len(starts) > MOST_ESTIMATES
    return Estimates(
        dict(starts[:MOST_ESTIMATES]), is_cut, forecast.exact_until if forecast.exact_until < FOREVER else None
    )


def _how_often_written(policy: Policy[Spec]) -> tuple[bool, bool]:
    """Return a sort key that puts policies whose status seldom changes first.

    Every write of a status sends all of it, so the summary goes into one of those.
    """
    return policy.kind == "FairShare", policy.kind not in _QUIET_KINDS
