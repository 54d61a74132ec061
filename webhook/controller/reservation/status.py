"""Tells how each Reservation stands, in its status and in Events."""

import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import cooperatively
from webhook.cache.runner import Requeue, run_loop
from webhook.conflicts.reservation_risks import ReservationReport, Risk, reservation_reports
from webhook.controller.events import record_event
from webhook.controller.reservation.eviction import GRANT_EVICTION, NonOwnerEviction
from webhook.controller.status import StatusCondition, StatusWriter
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.decoding import Json
from webhook.model.text import listed, timestamp
from webhook.queue.history import Stop
from webhook.rules.context import PolicyContext

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 1


class ReservationStatusReporter:
    def __init__(self, cache: ClusterCache, api: Api, status: StatusWriter, stop: Callable[[Stop], None]) -> None:
        self.trouble = ""
        """Why the holds could not be applied to the cluster."""
        self.unguarded: set[str] = set()
        """The held nodes without a working guard pod, which only the binding webhook protects."""
        self._cache, self._api, self._status = cache, api, status
        self._eviction = NonOwnerEviction(cache, api, stop)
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
                conditions = [*self._conditions(report, context), *await self._eviction.evict(report, context, now)]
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


def _fields(report: ReservationReport) -> Json:
    moments = {"holdStart": report.hold_start, "start": report.start, "end": report.end}
    times = {name: timestamp(moment) for name, moment in moments.items() if moment}
    return {"phase": report.phase, **times, "nodes": list(report.nodes), "bound": report.bound}
