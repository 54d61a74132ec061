"""Has the scheduler try pods again that a guard repelled. Kubernetes 1.34 would leave them for five minutes.

A node gets a label and a taint for an instant. The label alone wakes only pods with claims.
"""

import asyncio
from collections.abc import Set
from functools import partial

from webhook.cache.cooperative import cooperatively
from webhook.cluster.state import ClusterState
from webhook.controller.reservation.guards import Call
from webhook.controller.reservation.node_marks import RETRY_LABEL, unmark
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.budget import Budget, Pause
from webhook.model.nodes.node import HOLD_KEY

SCHEDULER_LAG_SECONDS = 0.3


class SchedulingRetries:
    def __init__(self, api: Api, cluster: ClusterState) -> None:
        self._api, self._cluster = api, cluster
        self.opened: set[str] = set()
        """Nodes that a repelled pod may use after all, of which the scheduler has yet to be told."""

    async def calls(self, postponed: Set[str]) -> list[Call]:
        """Return the calls that wake the scheduler for the opened nodes.

        One node stands for all that have the same taints. The `postponed` nodes are left for later, since they may have
        marks that must stay for now.
        """
        index = self._cluster.nodes
        due = {node.taints: node.name for node in index.nodes_in(index.named(self.opened - postponed))}
        self.opened &= set(postponed)
        if not due:
            return []
        await asyncio.sleep(SCHEDULER_LAG_SECONDS)
        return [partial(self._touch, node) for node in due.values()] if await cooperatively(self._is_needed) else []

    def _is_needed(self, pause: Pause) -> bool:
        pace = Budget.unlimited(pause)
        for pod in list(self._cluster.pods.values()):
            if pod.is_repelled and not pod.finished:
                return True
            pace.spend()
        return False

    async def _touch(self, name: str) -> None:
        if (node := await self._api.get("Node", name)) is None:
            return
        taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != HOLD_KEY]
        marks = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {RETRY_LABEL: "true"}},
            "spec": {"taints": [*taints, {"key": HOLD_KEY, "effect": "NoSchedule"}]},
        }
        try:
            await unmark(self._api, await self._api.patch("Node", name, None, marks))
        except ApiError as error:
            if error.status != 409:
                raise
            self.opened.add(name)
