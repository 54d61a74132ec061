"""Runs a cycle of the queue whenever something has changed, and acts on its plan."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from time import monotonic, process_time

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import cooperatively
from webhook.cache.runner import Requeue, run_all, run_loop
from webhook.cluster.state import subscribed
from webhook.controller.queue.debounce import BurstDebouncer
from webhook.controller.queue.events import QueueEventRecorder
from webhook.controller.queue.preemption import VictimEvictor
from webhook.controller.queue.preemption_record import PreemptionRecord
from webhook.controller.queue.release import PendingRelease, Releaser
from webhook.controller.status import StatusCondition, StatusWriter
from webhook.controller.summary import REST_PER_CPU_SECOND
from webhook.kinds.columns import of_share
from webhook.kube.client import Api
from webhook.ledger.expiry import RELEASE_WITHIN_SECONDS
from webhook.ledger.ledger import Ledger
from webhook.model.budget import Budget, Pause
from webhook.model.node_constraints import GpuModel
from webhook.model.pods import QUEUE_GATE, Pod
from webhook.model.quantity import format_amount
from webhook.model.summary_format import short_uid
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.releases import Release
from webhook.rules.queue.cycle import run_cycle
from webhook.rules.queue.entries import PodId, identity
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.partial_groups import PartialGroupTimers
from webhook.rules.queue.plan import CycleHistory, Plan
from webhook.rules.queue.preemption.guard import PreemptionGuard
from webhook.rules.queue.report import placement_reports, report_on, waiting_by_share, waits_without_match
from webhook.rules.reservation.holds import has_stale_guards

MAX_CACHE_AGE_SECONDS = 2
HANDOVER_SECONDS = 0.25
"""For the last leader's releases to reach this cache."""
TICK_SECONDS, TICK_SECONDS_IN_BURST = 1, 0.05
GUARD_REMOVAL_SECONDS = 3
SMALLEST_BATCH = 256
SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 0.02, 0.4
STATUS_WRITES_PER_SECOND = 10
LONGEST_ORDER_AGE_SECONDS = 10


class QueueReconciler:
    def __init__(self, cache: ClusterCache, api: Api, status: StatusWriter, ledger: Ledger) -> None:
        self._cache, self._status, self._ledger = cache, status, ledger
        self._history = CycleHistory()
        self._released: dict[PodId, GpuModel | None] = {}
        """Pods that this leader has let go, until the cache shows it."""
        self._index: QueueIndex | None = None
        self._record = PreemptionRecord(api, cache.namespace, self._history)
        self._releaser = Releaser(api, self._take_back)
        self._evictor = VictimEvictor(api, self._history, self._record.save)
        self._events = QueueEventRecorder(api)
        self._burst, self._partial_groups = BurstDebouncer(), PartialGroupTimers()
        self._reported_at = self._order_due_at = -math.inf
        self.order: dict[str, list[str]] = {}
        """By share, the `short_uid` of each waiting pod. Replaced, never changed."""

    async def run(self) -> None:
        await asyncio.sleep(HANDOVER_SECONDS)
        await self._record.load(self._cache.cluster)
        await self._releaser.nominator.withdraw_from_gated(self._cache.cluster.device_pods.values())
        listeners = self._cache.cluster.listeners
        with subscribed(listeners, self._forget_when_seen), subscribed(listeners, self._events.reasons.observe):
            try:
                cycles = run_loop("a cycle of the queue", self._reconcile, self._cache)
                await run_all(cycles, self._releaser.run(), self._evictor.run(), self._events.run(), self._record.run())
            finally:
                self._replace_index(None)

    async def _reconcile(self) -> Requeue:
        await self._releaser.until_nearly_done()
        started = process_time()
        try:
            with self._cache.context as context:
                if self._cache.age() <= MAX_CACHE_AGE_SECONDS and not await self._cycle(context):
                    return Requeue()
        except Exception:
            self._replace_index(None)  # It may be half updated. The history stays, so evictions cannot start over.
            raise
        # Resting for several times as long as a cycle takes leaves the processor to admission.
        rest = min(SHORTEST_REST_SECONDS + 5 * (process_time() - started), LONGEST_REST_SECONDS)
        return Requeue(rest, rest + (TICK_SECONDS_IN_BURST if self._burst.pods else TICK_SECONDS))

    def _replace_index(self, index: QueueIndex | None) -> None:
        if self._index:
            self._index.close()
        self._index, self._reported_at = index, -math.inf

    async def _cycle(self, context: PolicyContext) -> bool:
        """Whether there is nothing more to do for now."""
        now = datetime.now(UTC)
        if (index := self._index) is None or index.trees is not context.index(QuotaTrees, now):
            if index and index.context.policies.of(FairShare) != context.policies.of(FairShare):
                self._history.guard = PreemptionGuard()
            self._replace_index(index := QueueIndex(context, now, self._released))
        self._evictor.expire_refusals()

        def work(pause: Callable[[], None]) -> Plan:
            arrivals = index.arrivals
            index.refresh(pause)
            is_gathering = self._burst.goes_on(index.arrivals - arrivals, monotonic())
            # Every cycle finds capacity again for the pods on their way, so it does at least as much new work.
            most = max(SMALLEST_BATCH, len(index.unbound))
            return run_cycle(index, self._history, now, pause, most=most, may_borrow=not is_gathering, avoid_races=True)

        plan = await cooperatively(work)
        if context is not self._cache.context:
            return False
        for preemptor, victims in plan.preemptors.items():
            if victims:
                self._evictor.add(preemptor, victims)
        to_report, to_evict = self._partial_groups.due(index, now)
        for group in to_report:
            self._events.warn_of(group)
        for group in to_evict:
            self._evictor.add_group(group)
        if plan.releases:
            await self._wait_for_stale_guards(context)
        is_held_up = not await self._release(plan, index)
        self._events.update(index, plan)
        await cooperatively(lambda pause: self._report(index, Budget.unlimited(pause)))
        await cooperatively(lambda pause: self._note_order(index, plan, Budget.unlimited(pause)))
        return plan.is_complete or is_held_up or bool(self._history.postponed)

    async def _wait_for_stale_guards(self, context: PolicyContext) -> None:
        """A pod that the scheduler tries while the guard of an ended hold is still there may wait for minutes."""
        with self._cache.subscribe() as changed, suppress(TimeoutError):
            async with asyncio.timeout(GUARD_REMOVAL_SECONDS):
                while await cooperatively(partial(has_stale_guards, context, datetime.now(UTC))):
                    await changed.wait()
                    changed.clear()

    async def _release(self, plan: Plan, index: QueueIndex) -> bool:
        """What a total counts is booked first. False if the ledger takes none of it: the next cycle tries again."""
        free: list[Pod] = []
        counted: list[Release] = []
        for entry in plan.releases:
            pods = [info.pod for info in entry.members]
            if any(info.limit_charges for info in entry.members):
                counted.append(Release(pods, partial(index.limit_charges_of, models=plan.models)))
            else:
                free += pods
        await cooperatively(partial(self._let_go, free, plan, index, math.inf))
        if not counted:
            return True
        deadline = monotonic() + RELEASE_WITHIN_SECONDS
        booked = await self._ledger.book_releases(counted)
        await cooperatively(partial(self._let_go, booked, plan, index, deadline))
        return bool(booked)

    def _let_go(self, pods: list[Pod], plan: Plan, index: QueueIndex, deadline: float, pause: Pause) -> None:
        pace = Budget.unlimited(pause)
        index.recount(pods)
        for pod in pods:
            pace.spend(5)
            if _is_gated(self._cache.cluster.pods.get(pod.key), pod.uid):
                self._released[identity(pod)] = plan.models.get(pod.key)
                self._releaser.add(
                    PendingRelease(pod, plan.nodes.get(pod.key, ""), plan.pins.get(pod.key, ()), deadline)
                )

    def _take_back(self, pod: Pod) -> None:
        self._released.pop(identity(pod), None)
        if self._index:
            self._index.recount((pod,))

    def _forget_when_seen(self, kind: str, key: str, old: Pod | None, new: Pod | None) -> None:
        if kind == "Pod" and old and self._released and not _is_gated(new, old.uid):
            self._released.pop((key, old.uid), None)

    def _report(self, index: QueueIndex, pace: Budget) -> None:
        shares, placements = index.trees.shares, index.context.policies.of(Placement)
        if monotonic() - self._reported_at < (len(shares) + len(placements)) / STATUS_WRITES_PER_SECOND:
            return
        self._reported_at = monotonic()
        self._status.waiting_without_match = {share.policy.uid: waits_without_match(share, index) for share in shares}
        for share in shares:
            pace.spend(30)
            report = report_on(share, index)
            weighted = "infinite" if isinstance(report.share, float) else format_amount(report.share)
            usage = {name: format_amount(quota.usage) for name, quota in report.quotas.items()}
            fields = {"share": weighted, "usage": usage, "waiting": report.waiting, "columns": of_share(report)}
            conditions = [self._evictor.condition] if share.evicts else []
            if problem := share.problem:
                conditions.append(StatusCondition("Ready", False, problem.reason, str(problem)))
            elif not (share.is_leaf or share.children):
                message = "its last child is gone, so it matches no pods; edit its spec to make it a leaf"
                conditions.append(StatusCondition("Matched", False, "NoChildren", message))
            self._status.report(share.policy, fields, conditions)
        for policy, own in placement_reports(index, pace).items() if placements else ():
            groups = {"waitingGroups": own.waiting_groups, "partlyBoundGroups": own.partly_bound_groups}
            self._status.report(policy, {"waiting": own.waiting, **groups})

    def _note_order(self, index: QueueIndex, plan: Plan, pace: Budget) -> None:
        if monotonic() < self._order_due_at:
            return
        started, order = process_time(), dict[str, list[str]]()
        for info in waiting_by_share(index, plan, pace):
            order.setdefault(info.share.name, []).append(short_uid(info.pod.uid))
        self.order = self.order if order == self.order else order
        rest = REST_PER_CPU_SECOND * (process_time() - started)
        self._order_due_at = monotonic() + min(max(rest, TICK_SECONDS / 2), LONGEST_ORDER_AGE_SECONDS)


def _is_gated(pod: Pod | None, uid: str) -> bool:
    return pod is not None and pod.uid == uid and QUEUE_GATE in pod.spec.gates
