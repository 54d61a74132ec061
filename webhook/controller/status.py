"""The `status` of policy custom resources."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.cluster.api import Api, ApiError
from webhook.cluster.policy_sources import PolicyResources
from webhook.cluster.webhooks import CONFIGURATION_NAME, matched_prefixes
from webhook.cluster.world import OFF_LABEL, World
from webhook.controller.events import timestamp
from webhook.model.decoding import Json
from webhook.policy.common import Policy, Spec
from webhook.rules.coverage import unmatched_resources

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.5
ROUNDS_PER_LOOK_AT_CONFIGURATION = 10


class Condition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str = ""


class StatusWriter:
    """Writes `Ready` and `Matched` for every policy, and whatever the leader's other tasks report."""

    def __init__(self, world: World, api: Api) -> None:
        self._world, self._api = world, api
        self._reports: dict[tuple[str, str], tuple[str, Json, tuple[Condition, ...]]] = {}

    def report(self, policy: Policy[Spec], fields: Json, conditions: Iterable[Condition] = ()) -> None:
        """Replaces the last report for this policy. A condition of type `Ready` overrides the writer's own."""
        self._reports[policy.kind, policy.name] = policy.uid, fields, tuple(conditions)

    async def run(self) -> None:
        source = self._world.source
        while isinstance(source, PolicyResources):
            try:
                configuration = await self._api.get("ValidatingWebhookConfiguration", CONFIGURATION_NAME)
                for _ in range(ROUNDS_PER_LOOK_AT_CONFIGURATION):
                    for obj in [each for objects in source.objects.values() for each in objects.values()]:
                        await self._write(source, obj, configuration)
                    await asyncio.sleep(INTERVAL_SECONDS)
            except ApiError as error:
                log.warning("cannot write the status of policies: %s", error)
                await asyncio.sleep(ROUNDS_PER_LOOK_AT_CONFIGURATION * INTERVAL_SECONDS)

    async def _write(self, source: PolicyResources, obj: Json, configuration: Json | None) -> None:
        kind, meta, old = obj["kind"], obj["metadata"], obj.get("status") or {}
        uid, fields, reported = self._reports.get((kind, meta["name"]), ("", {}, ()))
        if uid != meta["uid"] or self._world.is_off:
            fields, reported = {}, ()
        conditions = {each.type: each for each in (*self._conditions(source, obj, configuration), *reported)}
        if problem := source.problems.get((kind, meta["name"])):
            kept = "; the last valid version stays in force" if source.in_force(kind, meta["name"]) else ""
            conditions["Ready"] = Condition("Ready", False, "Invalid", problem + kept)
        written = [_as_json(each, meta["generation"], old.get("conditions") or []) for each in conditions.values()]
        status = fields | {"observedGeneration": meta["generation"], "conditions": written}
        await asyncio.sleep(0)
        if status != old:
            try:
                await self._api.replace(obj | {"status": status}, subresource="status")
            except ApiError as error:
                if error.status not in (404, 409):
                    raise

    def _conditions(self, source: PolicyResources, obj: Json, configuration: Json | None) -> Iterator[Condition]:
        if self._world.is_off:
            yield Condition("Ready", False, "Suspended", f"namespace {self._world.namespace} has the label {OFF_LABEL}")
        else:
            yield Condition("Ready", True, "InForce")
        if (policy := source.in_force(obj["kind"], obj["metadata"]["name"])) is None:
            return
        if configuration is None:
            yield Condition("Matched", False, "NoWebhook", "the webhook configurations are not installed")
        elif missed := unmatched_resources(policy.spec, self._world.cluster, matched_prefixes(configuration)):
            message = f"pods that ask only for {', '.join(missed)} never reach the webhook; add a resource prefix"
            yield Condition("Matched", False, "ResourceNotMatched", message)
        else:
            yield Condition("Matched", True, "AllResourcesMatched")


def _as_json(condition: Condition, generation: int, before: list[Json]) -> Json:
    status = str(condition.holds)
    unchanged = (each for each in before if (each.get("type"), each.get("status")) == (condition.type, status))
    return {
        "type": condition.type,
        "status": status,
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": generation,
        "lastTransitionTime": next(unchanged, {}).get("lastTransitionTime") or timestamp(datetime.now(UTC)),
    }
