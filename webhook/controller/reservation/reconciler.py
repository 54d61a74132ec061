"""Keeps the cluster in step with the holds in force."""

import asyncio
import logging
import random
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import cooperatively
from webhook.cache.runner import Requeue, run_all, run_loop
from webhook.cluster.state import subscribed
from webhook.controller.binding_rules import BindingRules
from webhook.controller.claims import deallocate
from webhook.controller.reservation.guards import Call, DesiredGuard, GuardChanges, desired_guards
from webhook.controller.reservation.node_marks import marked_nodes, unmark
from webhook.controller.reservation.pods import pinned_claims, relabel
from webhook.controller.reservation.retries import SchedulingRetries
from webhook.controller.reservation.status import ReservationStatusReporter, without_names
from webhook.controller.status import StatusWriter
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Pause
from webhook.model.moments import FOREVER
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import Pod
from webhook.model.text import listed
from webhook.queue.history import Stop
from webhook.rules.reservation.access_labels import GPU_LABEL, LabelPatch
from webhook.rules.reservation.anti_affinity import repelled_by
from webhook.rules.reservation.holds import HoldIndex
from webhook.rules.reservation.node_selection import NodeSelection
from webhook.rules.reservation.pending_pods import ActiveHold, PendingPods
from webhook.rules.reservation.record import RECORD_KEY, record_text, stored_record

log = logging.getLogger(__name__)

SHORTEST_REST_SECONDS = 0.1
LONGEST_REST_SECONDS = 1
CALLS_AT_ONCE = 8
MOST_PODS_PER_ROUND = 128
RELABELLING_SECONDS = 30
"""How long a new leader leaves an older version's marks for the sake of pending pods that it cannot label."""


class ReservationReconciler:
    """Each round compares what should be with what is, so a new leader needs no handover."""

    def __init__(
        self,
        cache: ClusterCache,
        api: Api,
        status: StatusWriter,
        guard_image: str,
        rules: BindingRules,
        stop: Callable[[Stop], None],
    ) -> None:
        self._cache, self._api, self._guard_image = cache, api, guard_image
        self._reporter = ReservationStatusReporter(cache, api, status, stop)
        self._pending: PendingPods | None = None
        self._just_bound: list[Pod] = []
        self._binding_rules = rules
        self._retries = SchedulingRetries(api, cache.cluster)
        self._relabelling_ends = monotonic() + RELABELLING_SECONDS
        self._errors = ErrorLog(log)

    async def run(self) -> None:
        with subscribed(self._cache.cluster.listeners, self._observe):
            try:
                await run_all(self._reporter.run(), run_loop("holding nodes", self._reconcile, self._cache))
            finally:
                self._follow_pending(None)

    def _observe(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind != "Pod" or self._pending is None:
            return
        was_pending = old is not None and not old.node
        # It may be deleted before the next round.
        if new and new.node and (old is None or was_pending):
            self._just_bound.append(new)
        if was_pending or (new and not new.node):
            self._pending.touch(key)

    async def _reconcile(self) -> Requeue:
        with self._cache.context as context:
            now, nodes = datetime.now(UTC), context.cluster.nodes
            index = context.index(HoldIndex, now)
            desired, guards = await cooperatively(partial(self._plan, index, now))
            patches = self._label_patches()
            relabels: list[Call] = [partial(relabel, self._api, pod, labels) for pod, labels in patches]
            gives_access = any(pod.is_repelled and _gives_access(labels) for pod, labels in patches)
            # 1. The record: once the nodes are free, a restart must not hold them again.
            errors = await _errors_of([partial(self._record, index, desired, guards.guarded)])
            # 2. Binding rules and labels: a guard must not repel a pod that may pass, nor let in one that may not.
            self._binding_rules.nodes = frozenset(desired)
            errors += await _errors_of([self._binding_rules.apply])
            errors += await _errors_of(relabels)
            # 3. New guards, and then those that have done their job.
            refusals = await _errors_of(guards.writes)
            errors = refusals + errors + await _errors_of(guards.deletions)
            # 4. An older version's marks, but not before guards and labels have taken over.
            is_relabelling = (relabels or errors) and monotonic() < self._relabelling_ends
            unguarded = desired.keys() - (() if is_relabelling else guards.guarded)
            errors += await _errors_of(
                [partial(self._unmark, node) for node in marked_nodes(nodes) if node not in unguarded]
            )
            # 5. Claims that a refused binding, and pods that a guard, has left waiting.
            errors += await _errors_of(self._deallocations(nodes.named(desired)))
            self._retries.opened |= guards.opened | (guards.guarded if gives_access else set())
            errors += await _errors_of(await self._retries.calls(unguarded))
        self._report(errors, refusals, desired.keys() - guards.guarded if refusals else set(), guards.rejected, desired)
        next_change = min(index.next_change, self._pending.next_change if self._pending else FOREVER)
        rest = min((next_change - datetime.now(UTC)).total_seconds(), LONGEST_REST_SECONDS)
        return Requeue(LONGEST_REST_SECONDS if errors else min(rest, SHORTEST_REST_SECONDS), rest)

    def _plan(self, index: HoldIndex, now: datetime, pause: Pause) -> tuple[dict[str, DesiredGuard], GuardChanges]:
        """Return the guard pod that each held node should have, and the changes that bring those about."""
        context, pace = index.context, Budget.unlimited(pause)
        index.advance(now, pause)
        while self._just_bound:
            pod = self._just_bound.pop()
            for bound_pods in index.bound_by_hold.values():
                bound_pods.note(pod, now)
        enforced = [hold for hold in index.holds(now, pause, wait=True) if hold.is_enforced]
        holds = [
            ActiveHold(hold.policy, hold.window, tuple(repelled_by(hold.policy, context, now, pace)))
            for hold in enforced
        ]
        if not (self._pending and self._pending.context is context and self._pending.holds == holds):
            self._follow_pending(PendingPods(holds, context) if index.bound_by_hold else None)
        if self._pending:
            self._pending.refresh(now, pace)
        selections = index.selections(now, pause) if holds else {}
        desired: dict[str, DesiredGuard] = {}
        for hold in holds:
            name, recorded = hold.policy.name, stored_record(context).get(hold.policy.name)
            has_begun = recorded is not None and recorded.start == hold.window.start
            selection, known = selections.get(name, NodeSelection()), index.guard_states.get(name, {})
            desired.update(desired_guards(hold, selection, known, has_begun, now))
        return desired, GuardChanges(self._api, context, self._guard_image).compare(desired, now, pace)

    def _follow_pending(self, pending: PendingPods | None) -> None:
        if self._pending:
            self._pending.close()
        self._pending = pending

    async def _record(self, index: HoldIndex, desired: Mapping[str, DesiredGuard], guarded: set[str]) -> None:
        """Store the record of the holds.

        A hold is on record once an owner's pod is bound, or all its first nodes have their guard pods.
        """
        context, stored = index.context, stored_record(index.context)
        unguarded = {guard.state.reservation for node, guard in desired.items() if node not in guarded}
        established = {guard.state.reservation for guard in desired.values()} - unguarded
        entries = {
            name: bound_pods.as_entry()
            for name, bound_pods in index.bound_by_hold.items()
            if len(bound_pods)
            or name in established
            or (name in stored and stored[name].start == bound_pods.window.start)
        }
        # Suspended policies come back, and what was fulfilled must stay so.
        if entries != stored and context is self._cache.context and not self._cache.is_off:
            patch = {"metadata": {"annotations": {RECORD_KEY: record_text(entries)}}}
            await self._api.patch("Namespace", context.own_namespace, None, patch)

    def _label_patches(self) -> list[tuple[Pod, LabelPatch]]:
        """Return this round's label patches, with those that give access to held nodes first.

        The rest are shuffled, so that pods which cannot be patched delay no others.
        """
        patches = list(self._pending.mislabelled.values()) if self._pending else []
        random.shuffle(patches)
        return sorted(patches, key=lambda patch: not _gives_access(patch[1]))[:MOST_PODS_PER_ROUND]

    async def _unmark(self, node: str) -> None:
        await unmark(self._api, await self._api.get("Node", node))

    def _deallocations(self, held_nodes: NodeSet) -> list[Call]:
        pods = self._pending.with_claims.values() if self._pending else ()
        claims = (claim for pod in pods for claim in pinned_claims(pod, held_nodes, self._cache.cluster))
        return [partial(deallocate, self._api, claim) for claim in islice(claims, MOST_PODS_PER_ROUND)]

    def _report(
        self,
        errors: list[ApiError],
        guard_errors: list[ApiError],
        refused_nodes: Set[str],
        rejected_nodes: Set[str],
        held_nodes: Iterable[str],
    ) -> None:
        index = self._cache.cluster.nodes
        unlabelled = [
            node.name for node in index.nodes_in(index.named(held_nodes)) if HOSTNAME_LABEL not in node.labels
        ]
        troubles = [str(error) for error in guard_errors[:1]] or [without_names(error) for error in errors[:1]]
        if rejected_nodes:
            troubles.append(f"the guard pod on {listed(sorted(rejected_nodes))} has failed, and its status says why")
        if unlabelled:
            troubles.append(f"a guard pod works by the label {HOSTNAME_LABEL}, which {listed(unlabelled)} lacks")
        self._reporter.trouble, self._reporter.unguarded = (
            "; ".join(troubles),
            {*refused_nodes, *rejected_nodes, *unlabelled},
        )
        if self._reporter.trouble:
            in_full = [str(errors[0]), *troubles[1:]] if errors else troubles
            self._errors.report(f"cannot keep the holds: {'; '.join(in_full)}")
        else:
            self._errors.clear()


def _gives_access(labels: LabelPatch) -> bool:
    return any(key != GPU_LABEL and value for key, value in labels.items())


async def _errors_of(calls: list[Call]) -> list[ApiError]:
    """Make the calls, a few at a time, and return their errors.

    A call that fails delays no other, and the next round makes it again.
    """
    remaining, errors = iter(calls), []

    async def work() -> None:
        for call in remaining:
            try:
                await call()
            except ApiError as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in calls[:CALLS_AT_ONCE]))
    return errors
