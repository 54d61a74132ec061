"""Stops the non-owner pods on held nodes when the window of a Reservation with `atStart: Evict` opens."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import cooperatively
from webhook.conflicts.reservation_risks import ReservationReport
from webhook.controller.queue.gates import is_gone
from webhook.controller.status import StatusCondition
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.budget import Budget, Pause
from webhook.model.pods.pod import Pod
from webhook.queue.history import Stop
from webhook.queue.preemption.victims import victim_of
from webhook.rules.context import STALE_SECONDS, PolicyContext
from webhook.rules.reservation.guards import guards_in
from webhook.rules.reservation.role import non_owners_on
from webhook.workloads.index import WorkloadIndex

GRANT_EVICTION = "grant create on pods/eviction, with the chart's eviction=true"
NOT_YET = "nobody is evicted from {} yet: it has only just been held, or cannot take the owner's pods"


class NonOwnerEviction:
    def __init__(self, cache: ClusterCache, api: Api, stop: Callable[[Stop], None]) -> None:
        self._cache, self._api, self._stop = cache, api, stop

    async def evict(self, report: ReservationReport, context: PolicyContext, now: datetime) -> list[StatusCondition]:
        """Stop the non-owner pods on the held nodes if `atStart: Evict` applies, and return the `Evicted` condition."""
        spec = report.policy.spec
        if (report.phase, spec.at_start, spec.mode) != ("Open", "Evict", "Enforce"):
            return []

        # Until a node has its guard, what replaces an evicted pod could land on it again.
        states = {guard.pod.node: guard.state for guard in guards_in(context) if guard.is_live and guard.state}
        due = {node for node, state in states.items() if state.reservation == report.name and state.may_evict(now)}

        def find(pause: Pause) -> list[Pod]:
            non_owners = non_owners_on(report.nodes, report.policy, context, now, Budget.unlimited(pause))
            return [pod for pod in non_owners if not pod.deleting]

        if self._cache.age() > STALE_SECONDS:
            return [StatusCondition("Evicted", False, "StaleView", "the cache is too old to evict by")]
        refusals: list[StatusCondition] = []
        for pod in await cooperatively(find):
            if context is not self._cache.context:
                break
            if pod.node not in due:
                refusals.append(StatusCondition("Evicted", False, "NotYet", NOT_YET.format(pod.node)))
                continue
            message = f'evicted from {pod.node}, which the Reservation "{report.name}" holds'
            if refusal := await self._error_from_stopping(pod, message, context, now):
                refusals.append(_eviction_failure(pod, refusal))
                if _lacks_permission(refusal):
                    break
        return refusals[:1] or [StatusCondition("Evicted", True, "AllEvicted")]

    async def _error_from_stopping(
        self, pod: Pod, message: str, context: PolicyContext, now: datetime
    ) -> ApiError | None:
        """Have the queue stop the pod, so that it costs a job only time.

        Return None, or the error of a dry-run eviction, such as a disruption budget's refusal.
        """
        try:
            await self._api.evict(pod.namespace, pod.name, pod.uid, dry_run=True)
        except ApiError as error:
            return None if is_gone(error) else error
        index = await cooperatively(partial(WorkloadIndex.current, context, now))
        self._stop(victim_of(pod, index, spares_protected=False).stop("EvictedForReservation", message, now))
        return None


def _lacks_permission(refusal: ApiError) -> bool:
    return refusal.status == 403 and "pods/eviction" in refusal.message


def _eviction_failure(pod: Pod, error: ApiError) -> StatusCondition:
    if _lacks_permission(error):
        texts = (f"gpuwarden may not evict {whom} ({GRANT_EVICTION})" for whom in (f"a pod on {pod.node}", pod.key))
        return StatusCondition("Evicted", False, "EvictionForbidden", *texts)
    reason = "DisruptionBudget" if error.status == 429 else "EvictionFailed"
    why = "a disruption budget forbids it" if error.status == 429 else "the Reservation's Events say why"
    message, detail = f"cannot evict a pod on {pod.node}: {why}", f"cannot evict {pod.key}: {error.message}"
    return StatusCondition("Evicted", False, reason, message, detail)
