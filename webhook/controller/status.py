"""The `status` of policy custom resources."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec

from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyResources
from webhook.cache.runner import Requeue, run_loop
from webhook.controller.gaps import GapTracker
from webhook.kube.client import Api, ignoring
from webhook.manifests.webhook_config import CONFIGURATION_NAME, matched_prefixes
from webhook.model.decoding import Json
from webhook.model.text import printable, timestamp
from webhook.policy.common import Policy, Spec
from webhook.quota import last_valid
from webhook.rules.coverage import unmatched_resources
from webhook.rules.exemptions import OFF_LABEL

INTERVAL_SECONDS = 0.5
ROUNDS_PER_LOOK_AT_CONFIGURATION = 10
_ALL_MATCHED = "AllResourcesMatched"
_AUDIT_FIELDS = ("totalViolations", "violations", "unchecked")


class StatusCondition(NamedTuple):
    type: str
    status: bool
    reason: str
    message: str = ""
    """Tenants may read the message, so it names no pod."""
    detail: str = ""
    """The text for Events and logs, in place of the message."""


class StatusWriter:
    """Writes `Ready` and `Matched` for every policy, and whatever the leader's other tasks report."""

    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache, self._api = cache, api
        self._gaps = GapTracker(cache)
        self.audited: dict[tuple[str, int], Json] = {}
        """The audit's fields, by the uid and generation of the policy."""
        self._reports: dict[tuple[str, str], tuple[str, Json, tuple[StatusCondition, ...]]] = {}
        self.published: dict[str, Json] = {}
        """More fields, by the uid of the policy."""
        self.waiting_without_match: dict[str, bool] = {}
        """Whether workloads wait in a share that has no `match`, by the uid of each FairShare."""

    def report(self, policy: Policy[Spec], fields: Json, conditions: Iterable[StatusCondition] = ()) -> None:
        """Replace the last report for this policy. A condition of type `Ready` overrides the writer's own."""
        self._reports[policy.kind, policy.name] = policy.uid, fields, tuple(conditions)

    async def run(self) -> None:
        if isinstance(source := self._cache.source, PolicyResources):
            await run_loop("writing the status of policies", partial(self._reconcile, source))

    async def _reconcile(self, source: PolicyResources) -> Requeue:
        configuration = await self._api.get("ValidatingWebhookConfiguration", CONFIGURATION_NAME)
        for _ in range(ROUNDS_PER_LOOK_AT_CONFIGURATION):
            for obj in [stored for objects in source.objects.values() for stored in objects.values()]:
                await self._write(source, obj, configuration)
            await asyncio.sleep(INTERVAL_SECONDS)
        return Requeue()

    async def _write(self, source: PolicyResources, obj: Json, configuration: Json | None) -> None:
        kind, meta, old = obj["kind"], obj["metadata"], obj.get("status") or {}
        uid, fields, reported = self._reports.get((kind, meta["name"]), ("", {}, ()))
        if uid != meta["uid"] or self._cache.is_off:
            fields, reported = {}, ()
        fields = fields | self.published.get(meta["uid"], {})
        base_conditions = [self._ready()]
        if policy := source.in_force(kind, meta["name"]):
            current_status = old if old.get("observedGeneration") == meta["generation"] else {}
            fields = fields | self._audit_of(policy, current_status)
            base_conditions.append(await self._matched(policy, configuration, current_status))
        conditions = {condition.type: condition for condition in (*base_conditions, *reported)}
        if problem := source.problems.get((kind, meta["name"])):
            suffix = "; the last valid version stays in force" if policy else ""
            conditions["Ready"] = StatusCondition("Ready", False, "Invalid", problem + suffix)
        before = old.get("conditions") or []
        written = [_as_json(condition, meta["generation"], before) for condition in conditions.values()]
        waiting = self.waiting_without_match.get(meta["uid"])
        if record := source.record_to_keep(kind, meta["name"], waiting):
            fields = fields | {last_valid.FIELD: msgspec.to_builtins(record)}
        status = fields | {"observedGeneration": meta["generation"], "conditions": written}
        await asyncio.sleep(0)
        if status != old:
            with ignoring(404, 409):
                await self._api.replace(obj | {"status": status}, subresource="status")

    def _ready(self) -> StatusCondition:
        if self._cache.is_off:
            message = f"namespace {self._cache.namespace} has the label {OFF_LABEL}"
            return StatusCondition("Ready", False, "Suspended", message)
        return StatusCondition("Ready", True, "InForce")

    async def _matched(self, policy: Policy[Spec], configuration: Json | None, current_status: Json) -> StatusCondition:
        if configuration is None:
            return StatusCondition("Matched", False, "NoWebhook", "the webhook configurations are not installed")
        problems = []
        if missed := unmatched_resources(policy.spec, self._cache.context, matched_prefixes(configuration)):
            message = f"pods that ask only for {', '.join(missed)} never reach the webhook; add a resource prefix"
            problems.append(("ResourceNotMatched", message))
        was_matched = any(old.get("reason") == _ALL_MATCHED for old in current_status.get("conditions") or ())
        gaps = await self._gaps.current(policy, was_matched)
        problems += ((gap.code.title().replace("-", ""), printable(str(gap))) for gap in gaps)
        if problems:
            return StatusCondition("Matched", False, problems[0][0], "; ".join(text for _, text in problems))
        if not self._gaps.has_nodes:
            return StatusCondition("Matched", True, "NoNodes", "there is no node to compare its hardware with")
        return StatusCondition("Matched", True, _ALL_MATCHED)

    def _audit_of(self, policy: Policy[Spec], current_status: Json) -> Json:
        """Return the audit's fields. Until a new leader has its own counts, those of the last leader stand."""
        if self._cache.is_off:
            return {}
        audited = self.audited.get((policy.uid, policy.generation))
        return audited or {name: current_status[name] for name in _AUDIT_FIELDS if name in current_status}


def _as_json(condition: StatusCondition, generation: int, before: list[Json]) -> Json:
    status = str(condition.status)
    unchanged = (old for old in before if (old.get("type"), old.get("status")) == (condition.type, status))
    return {
        "type": condition.type,
        "status": status,
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": generation,
        "lastTransitionTime": next(unchanged, {}).get("lastTransitionTime") or timestamp(datetime.now(UTC)),
    }
