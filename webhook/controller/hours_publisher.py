"""Writes each namespace's recent card-hours into that namespace, where only its tenants can read them."""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from webhook.cache.cache import ClusterCache
from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api, ApiError
from webhook.kube.error_log import ErrorLog
from webhook.manifests.webhook_config import CONFIGURATION_NAME
from webhook.model.card_hours.itemized_usage import DAY, HOUR, ItemizedPeriod, UsageAccount, periods_between, summed
from webhook.model.card_hours.stored_format import CURRENT_NAME, month_name, read_record
from webhook.model.card_hours.tenant_hours import (
    CARD_HOURS_DAYS,
    REPORT_KEY,
    REPORT_NAME,
    HoursReport,
    HoursRow,
    read_report,
    rows_by_namespace,
)
from webhook.model.decoding import Json
from webhook.model.text import listed

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 0.5, 60
WRITES_PER_ROUND, WRITES_PER_SECOND = 40, 2
REST_PER_CPU_SECOND = 20
LABELS = {"app.kubernetes.io/name": "gpuwarden", "app.kubernetes.io/component": "tenant-hours"}


class HoursPublisher:
    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache, self._api, self._errors = cache, api, ErrorLog(log)
        self._done_for: object = None
        """The record's `through` and the hour, when all reports were last up to date."""
        self._listed_for: object = None
        self._published: dict[str, list[HoursRow] | None] = {}
        """The published rows, by namespace. None stands for a report that cannot be read."""
        self._tried: dict[str, float] = {}
        self._refused: dict[str, float] = {}
        """When a namespace last refused its report."""
        self._filed_for: object = None
        self._filed_use: Mapping[UsageAccount, float] = {}
        self._filed_through: dict[int, int] = {}
        """The end of the last filed period, for each version of the format."""

    async def run(self) -> None:
        await run_loop("publishing tenants' card-hours", self._reconcile)

    async def _reconcile(self) -> Requeue:
        now = time.time()
        state = self._cache.cluster.past_usage.through, now // HOUR
        self._refused = {name: when for name, when in self._refused.items() if now - when < RETRY_SECONDS}
        if (state, set(self._refused)) == self._done_for:
            return Requeue(POLL_SECONDS)
        owners = await self._owners()
        if self._listed_for != (listed_for := (owners, now // HOUR)):
            self._published, self._listed_for = await self._list_reports(), listed_for
        recent = await self._recent_use(now)
        started = time.process_time()
        wanted = await asyncio.to_thread(lambda: rows_by_namespace(summed(recent)))
        outdated = self._outdated(wanted)
        cost = time.process_time() - started
        await self._write_all({name: wanted.get(name) for name in outdated[:WRITES_PER_ROUND]}, owners)
        self._done_for = (state, set(self._refused)) if len(outdated) <= WRITES_PER_ROUND else None
        return Requeue(max(min(len(outdated), WRITES_PER_ROUND) / WRITES_PER_SECOND, REST_PER_CPU_SECOND * cost))

    def _outdated(self, wanted: Mapping[str, list[HoursRow]]) -> list[str]:
        """Return the namespaces whose report must change: those without one first, and then the longest untouched."""
        existing = self._cache.cluster.namespace_labels.keys()
        self._published = {name: rows for name, rows in self._published.items() if name in existing}
        self._tried = {name: when for name, when in self._tried.items() if name in existing}
        names = ((wanted.keys() & existing) | self._published.keys()) - self._refused.keys()
        outdated = [name for name in names if wanted.get(name, []) != self._published.get(name)]
        return sorted(outdated, key=lambda name: (self._tried.get(name, 0), name in self._published))

    async def _recent_use(self, now: float) -> list[Mapping[UsageAccount, float]]:
        """Return the parts of the recent use. The months are read again only when an hour has passed or been filed."""
        since = now - CARD_HOURS_DAYS * DAY
        # The current one first: an hour that is filed meanwhile is then seen twice, and not missed.
        current = await self._periods(CURRENT_NAME, since, now)
        if self._filed_for != (filed_for := (now // HOUR, [period.start for period in current])):
            months = dict.fromkeys(month_name(int(moment)) for moment in (since - HOUR, now))
            filed = [period for name in months for period in await self._periods(name, since, now)]
            self._filed_use = await asyncio.to_thread(summed, [period.used for period in filed])
            self._filed_for, self._filed_through = filed_for, {period.version: period.end for period in filed}
        unfiled = (period for period in current if period.start >= self._filed_through.get(period.version, 0))
        return [self._filed_use, *(period.used for period in unfiled)]

    async def _periods(self, name: str, since: float, now: float) -> list[ItemizedPeriod]:
        stored = await self._api.get("ConfigMap", name, self._cache.namespace)
        record = await asyncio.to_thread(read_record, stored, now)
        return periods_between(record.periods, since, now + DAY, now)

    async def _owners(self) -> list[Json]:
        """Return the owner references with which Kubernetes deletes the reports when gpuwarden is uninstalled."""
        if (owner := await self._api.get("ValidatingWebhookConfiguration", CONFIGURATION_NAME)) is None:
            return []
        identity = {"name": CONFIGURATION_NAME, "uid": owner["metadata"]["uid"]}
        return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}]

    async def _list_reports(self) -> dict[str, list[HoursRow] | None]:
        reports = {}
        async for stored in self._api.list("ConfigMap", field_selector=f"metadata.name={REPORT_NAME}"):
            report = read_report(stored)
            reports[stored["metadata"]["namespace"]] = report.rows if report and report.rows else None
        return reports

    async def _write_all(self, reports: Mapping[str, list[HoursRow] | None], owners: list[Json]) -> None:
        """Write the reports. A namespace that refuses its own, as with a full ResourceQuota, delays no other."""
        for namespace, rows in reports.items():
            self._tried[namespace] = time.time()
            try:
                await self._write(namespace, rows, owners)
            except ApiError as error:
                if not 400 <= error.status < 600:
                    raise
                self._refused[namespace] = time.time()
                self._errors.report(f"cannot publish card-hours in {listed(self._refused)}: {error}", error.status)

    async def _write(self, namespace: str, rows: list[HoursRow] | None, owners: list[Json]) -> None:
        if not rows:
            await self._api.delete("ConfigMap", REPORT_NAME, namespace)
            self._published.pop(namespace, None)
            return
        report = HoursReport(datetime.now(UTC).replace(microsecond=0), rows)
        metadata = {"name": REPORT_NAME, "namespace": namespace, "labels": LABELS, "ownerReferences": owners}
        data = {REPORT_KEY: msgspec.json.encode(report).decode()}
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        # Unlike a POST, an apply names its object, so RBAC can limit even its creation to that name.
        await self._api.patch("ConfigMap", REPORT_NAME, namespace, config_map, "apply")
        self._published[namespace] = rows
