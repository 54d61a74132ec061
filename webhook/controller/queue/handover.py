"""Hands workload objects over between Kueue and the queue, where admission could not tell whose they are."""

from datetime import datetime

from webhook.adapters import marks
from webhook.adapters.stored import WorkloadObject
from webhook.cache.cache import ClusterCache
from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api, ignoring
from webhook.kube.transport import ApiError
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.pods.pod import WAIT_REASON
from webhook.rules.context import STALE_SECONDS, PolicyContext
from webhook.workloads.suspended import would_be_queued

INTERVAL_SECONDS = 3


class Handover:
    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache, self._api = cache, api

    async def run(self) -> None:
        await run_loop("handing workloads over to or from Kueue", self._reconcile)

    async def _reconcile(self) -> Requeue:
        refusals = []
        if self._cache.cluster.workloads.is_synced and self._cache.age() <= STALE_SECONDS:
            for record in await self._cache.evaluate(wrongly_marked):
                try:
                    await self._flip_mark(record)
                except ApiError as error:  # One object that cannot be patched must not delay the others.
                    refusals.append(error)
        if refusals:
            raise refusals[0]
        return Requeue(INTERVAL_SECONDS)

    async def _flip_mark(self, record: WorkloadObject) -> None:
        """Add or remove the object's mark as queued.

        The patch fails if the object has changed since the cache saw it.
        """
        cluster = self._cache.cluster
        if cluster.workloads.by_name.get((record.kind, record.key)) != record:
            return
        mark = None if record.is_queued else marks.QUEUED_VERSION
        metadata: Json = {"resourceVersion": cluster.version(record.kind, record.key)}
        metadata["annotations"] = {marks.QUEUED: mark, marks.GRANT: None, WAIT_REASON: None}
        with ignoring(404, 409):
            await self._api.patch(record.kind, record.name, record.namespace, {"metadata": metadata})


def wrongly_marked(context: PolicyContext, now: datetime, pause: Pause = None) -> list[WorkloadObject]:
    """Return the queued objects that are Kueue's, and those that wait for a Kueue that does not manage them."""
    cluster, pace, records = context.cluster, Budget.unlimited(pause), []
    cluster.advance(now)
    for record in list(cluster.workloads.suspended.values()):
        pace.spend(3)
        if record.kind in cluster.forbidden:
            continue
        if cluster.kueue.manages_workload(record):
            records += [record] if record.is_queued else []
        elif record.awaits_kueue and record.can_be_suspended and not record.is_queued:
            pace.spend(300)
            records += [record] if would_be_queued(record, context, now, pause) else []
    return records
