"""Tells how each Reservation stands, in its status and in Events, and evicts where it says so."""

import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import cooperatively
from webhook.cache.runner import Requeue, run_loop
from webhook.conflicts.risks import ReservationReport, Risk, reservation_reports
from webhook.controller.events import record_event
from webhook.controller.queue.gates import is_gone
from webhook.controller.status import StatusCondition, StatusWriter
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.pods.pod import Pod
from webhook.model.text import listed, timestamp
from webhook.queue.history import Stop
from webhook.queue.preemption.victims import victim_of
from webhook.rules.context import STALE_SECONDS, PolicyContext
from webhook.rules.reservation.guards import guards_in
from webhook.rules.reservation.role import non_owners_on
from webhook.workloads.index import WorkloadIndex

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 1
GRANT_EVICTION = "grant create on pods/eviction, with the chart's eviction=true"
NOT_YET = "nobody is evicted from {} yet: it has only just been held, or cannot take the owner's pods"


class ReservationStatusReporter:
    def __init__(self, cache: ClusterCache, api: Api, status: StatusWriter, stop: Callable[[Stop], None]) -> None:
        self.trouble = ""
        """Why the holds could not be applied to the cluster."""
        self.unguarded: set[str] = set()
        """The held nodes without a working guard pod, which only the binding webhook protects."""
        self._cache, self._api, self._status, self._stop = cache, api, status, stop
        self._announced: dict[str, set[tuple[str, datetime | None]]] = {}

    async def run(self) -> None:
        await run_loop("reporting on reservations", self._reconcile)

    async def _reconcile(self) -> Requeue:
        with self._cache.context as context:
            now = datetime.now(UTC)
            reports = await cooperatively(partial(reservation_reports, context, now))
            self._announced = {report.name: self._announced.get(report.name, set()) for report in reports}
            for report in reports:
                if self.unguarded.intersection(report.nodes) and report.policy.spec.mode == "Enforce":
                    report = report._replace(risks=(*report.risks, Risk("CannotHold", self.trouble)))
                conditions = [*self._conditions(report, context), *await self._evict(report, context, now)]
                self._status.report(report.policy, _fields(report), conditions)
                await self._announce(report, conditions)
        starts = ((report.start - datetime.now(UTC)).total_seconds() for report in reports if report.start)
        return Requeue(min([INTERVAL_SECONDS, *(seconds for seconds in starts if seconds > 0)]))

    def _conditions(self, report: ReservationReport, context: PolicyContext) -> Iterator[StatusCondition]:
        if report.risks:
            yield StatusCondition(
                "AtRisk", True, report.risks[0].reason, "; ".join(risk.message for risk in report.risks)
            )
        else:
            yield StatusCondition("AtRisk", False, "OnTrack" if report.start else "NoMoreWindows")
        if self.trouble and report.nodes:
            yield StatusCondition("Ready", False, "CannotHold", self.trouble)
        spec = report.policy.spec
        if (spec.at_start, spec.mode) == ("Evict", "Enforce") and "Pod" in context.cluster.forbidden:
            yield StatusCondition("CanEvict", False, "Forbidden", f"gpuwarden may not evict pods ({GRANT_EVICTION})")

    async def _evict(self, report: ReservationReport, context: PolicyContext, now: datetime) -> list[StatusCondition]:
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

    async def _announce(self, report: ReservationReport, conditions: list[StatusCondition]) -> None:
        """Record an Event for each piece of news, once for a window, and again if it has gone away in between."""
        news = {risk.reason: (risk.detail, True) for risk in report.risks} | _phase_news(report)
        failures = (condition for condition in conditions if condition.type != "AtRisk" and not condition.status)
        news |= {failure.reason: (failure.detail or failure.message, True) for failure in failures}
        announced, self._announced[report.name] = (
            self._announced[report.name],
            {(reason, report.start) for reason in news},
        )
        if report.phase == "Idle" and any(reason in ("Holding", "Open") for reason, _ in announced):
            early = " before all of the owner's pods were bound" if report.policy.spec.ends_when_bound else ""
            news["Expired"] = f"the window ended{early}", False
        for reason, (message, warning) in news.items():
            if (reason, report.start) not in announced:
                log.log(logging.WARNING if warning else logging.INFO, "Reservation %s: %s", report.name, message)
                await record_event(self._api, report.policy, reason, message, warning)


def _phase_news(report: ReservationReport) -> dict[str, tuple[str, bool]]:
    if report.phase == "Idle" or not (report.start and report.end):
        return {}
    holding = "holding" if report.policy.spec.mode == "Enforce" else "would hold"
    nodes = f"{holding} {listed(report.nodes) or 'no nodes'}"
    messages = {
        "Holding": f"{nodes} for the window at {timestamp(report.start)}",
        "Open": f"{nodes}; the window is open until {timestamp(report.end)}",
        "Fulfilled": "the owner's pods are bound, so the hold has ended",
    }
    return {report.phase: (messages[report.phase], False)}


def without_names(error: ApiError) -> str:
    """Return an error's text for a condition. The API server's own message may name a tenant's pod or claim."""
    return (
        f"a call to the API server failed ({error.status or 'no answer'}, {error.reason}); gpuwarden's log says which"
    )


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


def _fields(report: ReservationReport) -> Json:
    moments = {"holdStart": report.hold_start, "start": report.start, "end": report.end}
    times = {name: timestamp(moment) for name, moment in moments.items() if moment}
    return {"phase": report.phase, **times, "nodes": list(report.nodes), "bound": report.bound}
