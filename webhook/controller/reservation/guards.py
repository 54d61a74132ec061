"""Keeps one guard pod on each held node."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.kube.client import Api, ignoring
from webhook.kube.transport import ApiError
from webhook.manifests.guard_pod import guard_pod
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.moments import NEVER
from webhook.model.pods.pod import GUARD_KEY
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.access_labels import digest
from webhook.rules.reservation.guards import (
    EVICTION_NOTICE,
    GUARD_PRIORITY_CLASS,
    Guard,
    GuardState,
    guards_in,
    new_state,
)
from webhook.rules.reservation.node_selection import NodeSelection
from webhook.rules.reservation.pending_pods import ActiveHold

RESTART_DELAY = timedelta(seconds=5)
"""The wait before another guard pod is sent to a node whose kubelet has turned one away."""

Call = Callable[[], Awaitable[object]]


class DesiredGuard(NamedTuple):
    state: GuardState
    terms: list[Json]


def desired_guards(
    hold: ActiveHold, selection: NodeSelection, known: Mapping[str, GuardState], has_begun: bool, now: datetime
) -> Iterator[tuple[str, DesiredGuard]]:
    """Yield each node of the hold with the guard pod that it should have.

    `known` has the nodes that were held before. In a hold that `has_begun`, any other node is one that the hold moves
    to, and its pods get notice before they are evicted.
    """
    terms = [pods.as_term() for pods in hold.repelled]
    fresh = replace(new_state(hold.policy, 0), repels=digest(msgspec.json.encode(terms).decode()))
    for candidate in selection.candidates:
        before = known.get(candidate.node)
        evict_after = before.evict_after if before else now + EVICTION_NOTICE if has_begun else None
        state = replace(fresh, pods=candidate.pods, evict_after=evict_after, domain=selection.domain)
        if not candidate.is_available:
            state = replace(state, unavailable_since=(before and before.unavailable_since) or now)
        yield candidate.node, DesiredGuard(state, terms)


class GuardChanges:
    """The calls that turn the existing guard pods into the desired ones.

    A node's new guard pod is there before its old one goes.
    """

    def __init__(self, api: Api, context: PolicyContext, image: str) -> None:
        self._api, self._context, self._image = api, context, image
        self.writes: list[Call] = []
        self.deletions: list[Call] = []
        self.guarded: set[str] = set()
        """The nodes whose guard is in place."""
        self.rejected: set[str] = set()
        """The nodes whose kubelet has just turned a guard away."""
        self.opened: set[str] = set()
        """The nodes that lose a guard, and so may take pods that it repelled."""

    def compare(self, desired: Mapping[str, DesiredGuard], now: datetime, pace: Budget) -> "GuardChanges":
        by_node: dict[str, list[Guard]] = {node: [] for node in desired}
        for guard in guards_in(self._context):
            by_node.setdefault(guard.pod.node, []).append(guard)
        for node, guards in by_node.items():
            pace.spend(10)
            if node in desired:
                guards = self._keep_one(node, desired[node], guards, now)
            for pod in (guard.pod for guard in guards if not guard.pod.deleting):
                self.deletions.append(partial(self._api.delete, "Pod", pod.name, pod.namespace, pod.uid))
                self.opened.update(() if pod.finished else (node,))
        return self

    def _keep_one(self, node: str, desired: DesiredGuard, guards: list[Guard], now: datetime) -> list[Guard]:
        """Plan the writes that give the node one current guard pod, and return the guard pods to delete."""

        def is_current(guard: Guard) -> bool:
            return guard.is_live and guard.state is not None and guard.state.repels == desired.state.repels

        # A pod's priority cannot be edited, so a guard from before its PriorityClass needs a successor. That has a
        # fixed name: if something lowers its priority too, there is no third.
        priority_class = self._context.cluster.priority_classes.get(GUARD_PRIORITY_CLASS)
        successor = "guard-" + digest(
            f"{node}/{desired.state.repels}/{priority_class and priority_class.value}/priority"
        )

        def worst_first(guard: Guard) -> tuple[bool, bool, bool, int, datetime]:
            pod = guard.pod
            return is_current(guard), guard.is_live, pod.name == successor, pod.spec.priority, pod.created or now

        guards = sorted(guards, key=worst_first)
        best = guards[-1] if guards else None
        is_new = best is not None and now < (best.pod.created or NEVER) + RESTART_DELAY
        if any(guard.pod.finished for guard in guards):
            self.rejected.add(node)
        if best and is_current(best):
            self.guarded.add(node)
            if best.state != desired.state:
                patch = {"metadata": {"annotations": {GUARD_KEY: desired.state.as_text()}}}
                self.writes.append(partial(self._api.patch, "Pod", best.pod.name, best.pod.namespace, patch))
            if priority_class and best.pod.spec.priority < priority_class.value and best.pod.name != successor:
                self.writes.append(partial(self._create, successor, node, desired))
            # One that has failed shows that its successor may fail too, until the kubelet has had time to say.
            return [guard for guard in guards[:-1] if not (is_new and guard.pod.finished)]
        if not (best and best.pod.finished and is_new):
            # The same name until the cache shows the new guard, so that it is not made twice.
            name = digest(f"{node}/{desired.state.repels}/{best and best.pod.uid}")
            self.writes.append(partial(self._create, f"guard-{name}", node, desired))
        return guards[:-1]

    async def _create(self, name: str, node: str, desired: DesiredGuard) -> None:
        if (stored := await self._api.get("Node", node)) is None:
            return
        pod = guard_pod(name, self._context.own_namespace, stored["metadata"], *desired, self._image)
        if GUARD_PRIORITY_CLASS not in self._context.cluster.priority_classes:
            # A hold that can be preempted is better than none.
            del pod["spec"]["priorityClassName"]
        try:
            with ignoring(409):
                await self._api.create(pod)
        except ApiError as refusal:
            if refusal.status != 403:
                raise
            # A LimitRange with a minimum takes only its own defaults.
            del pod["spec"]["containers"][0]["resources"]
            try:
                await self._api.create(pod)
            except ApiError as error:
                if error.status != 409:
                    raise refusal from None
