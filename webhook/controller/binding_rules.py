"""Has the API server ask about bindings, but only those to held nodes and those of withdrawn pods."""

import asyncio
import math
from collections.abc import Collection
from time import monotonic

import msgspec

from webhook.cache.runner import Requeue, run_loop
from webhook.kube.client import Api
from webhook.manifests.webhook_config import BINDING_ENTRIES, CONFIGURATION_NAME
from webhook.model.decoding import Json

CHECK_SECONDS, IDLE_CHECK_SECONDS = 2, 30
_KIND = "ValidatingWebhookConfiguration"
_LONGEST_EXPRESSION = 90_000
"""The API server compiles at most 100,000 characters. Past that, it is asked about every binding."""


class BindingRules:
    def __init__(self, api: Api) -> None:
        self.nodes: frozenset[str] | None = None
        self.pods: frozenset[str] | None = None
        """The keys of withdrawn pods. Until `nodes` and `pods` are known, the last leader's rules are not emptied."""
        self._api, self._writing = api, asyncio.Lock()
        self._applied: tuple[object, float] = None, -math.inf

    async def run(self) -> None:
        await run_loop("keeping the rules for bindings", self._reconcile)

    async def apply(self) -> None:
        """Write the rules if they have changed.

        They are also checked now and then, since applying the webhook configuration anew may remove them.
        """
        async with self._writing:
            wanted = nodes, pods = self.nodes or frozenset(), self.pods or frozenset()
            is_due = wanted != self._applied[0] or monotonic() > self._applied[1]
            if is_due and (nodes or pods or None not in (self.nodes, self.pods)):
                await set_binding_rules(self._api, nodes, pods)
                self._applied = wanted, monotonic() + (CHECK_SECONDS if nodes or pods else IDLE_CHECK_SECONDS)

    async def _reconcile(self) -> Requeue:
        await self.apply()
        return Requeue(1)


async def set_binding_rules(api: Api, nodes: Collection[str] = (), pods: Collection[str] = ()) -> None:
    """Send bindings to these nodes, and of these pods, to the webhook.

    With neither, the two entries return to how they were installed.
    """
    configuration = await api.get(_KIND, CONFIGURATION_NAME)
    patch: list[Json] = []
    for index, entry in enumerate((configuration or {}).get("webhooks") or ()):
        if entry["name"] not in BINDING_ENTRIES:
            continue
        for field, value in _fields(BINDING_ENTRIES[entry["name"]], nodes, pods).items():
            if (entry.get(field) or None) != value:
                path = f"/webhooks/{index}/{field}"
                patch.append({"op": "test", "path": f"/webhooks/{index}/name", "value": entry["name"]})
                patch.append({"op": "add", "path": path, "value": value} if value else {"op": "remove", "path": path})
    if patch:
        await api.patch(_KIND, CONFIGURATION_NAME, None, patch, "json")


def _fields(resource: str, nodes: Collection[str], pods: Collection[str]) -> dict[str, list[Json] | None]:
    target = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}
    rule = {**target, "operations": ["CREATE"], "scope": "Namespaced"}
    tests = {"object.target.name": nodes, "request.namespace + '/' + object.metadata.name": pods}
    listed = (
        f"{variable} in {msgspec.json.encode(sorted(names)).decode()}" for variable, names in tests.items() if names
    )
    is_narrowed = 0 < len(expression := " || ".join(listed)) <= _LONGEST_EXPRESSION
    conditions = [{"name": "held", "expression": expression}] if is_narrowed else None
    return {"rules": [rule] if expression else None, "matchConditions": conditions}
