"""Closes the bypass of named DeviceClasses while an outage could lift a limit through it."""

import logging
from datetime import datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api
from webhook.manifests.bypass import CLOSED_ENTRY, OPEN_ENTRY, RESERVED_PREFIX, bypassed_classes
from webhook.manifests.webhook_config import CONFIGURATION_NAME
from webhook.model.budget import Budget, Pause, paced
from webhook.model.decoding import Json
from webhook.rules.context import PolicyContext
from webhook.rules.coverage import counts_class

log = logging.getLogger(__name__)

INTERVAL_SECONDS, IDLE_INTERVAL_SECONDS = 2, 5
_KIND = "ValidatingWebhookConfiguration"
_NEVER = {"name": "closed", "expression": "false"}
"""Closing adds this extra match condition, since Helm owns the entry's other fields."""


class BypassReconciler:
    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache, self._api = cache, api
        self._reason = ""

    async def run(self) -> None:
        await run_loop("checking the bypass", self._reconcile)

    async def _reconcile(self) -> Requeue:
        configuration = await self._api.get(_KIND, CONFIGURATION_NAME) or {}
        entries = configuration.get("webhooks") or []
        positions = {entry["name"]: index for index, entry in enumerate(entries)}
        if OPEN_ENTRY not in positions or CLOSED_ENTRY not in positions:
            return Requeue(IDLE_INTERVAL_SECONDS)
        opened, closed = positions[OPEN_ENTRY], positions[CLOSED_ENTRY]
        reason = await self._cache.evaluate(partial(reason_to_close, bypassed_classes(entries[opened])))
        conditions = [condition for condition in entries[opened].get("matchConditions", ()) if condition != _NEVER]
        desired = {
            (opened, "matchConditions"): [*conditions, _NEVER] if reason else conditions,
            (closed, "rules"): entries[opened].get("rules", []) if reason else [],
        }
        patch: list[Json] = [
            {"op": "add", "path": f"/webhooks/{index}/{field}", "value": value}
            for (index, field), value in desired.items()
            if entries[index].get(field, []) != value
        ]
        if patch:
            version = configuration["metadata"]["resourceVersion"]
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            await self._api.patch(_KIND, CONFIGURATION_NAME, None, patch, "json")
        if reason != self._reason:
            log.warning("the bypass of DeviceClasses is %s", f"closed: {reason}" if reason else "open")
            self._reason = reason
        return Requeue(INTERVAL_SECONDS)


def reason_to_close(classes: list[str], context: PolicyContext, now: datetime, pause: Pause) -> str:
    """Return why these DeviceClasses must not bypass the webhook, or "" if they may."""
    for policy in (policy for policy in context.policies if policy.is_enforced):
        for name in classes:
            if counts_class(policy.spec, name, context, Budget.unlimited(pause)):
                return f'{policy.kind} "{policy.name}" counts devices of the class {name}'
    # Such an object is older than the bypass, or than a change to its classes.
    for claim in paced([*context.cluster.claims.values(), *context.cluster.templates.values()], pause):
        is_reserved = claim.name.startswith(RESERVED_PREFIX) and not context.exempts(claim.namespace)
        if is_reserved and any(subrequest.device_class not in classes for subrequest in claim.spec.subrequests):
            return f"{claim.kind} {claim.key} has a reserved name, and asks for another class"
    return ""
