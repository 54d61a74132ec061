"""Runs a cycle of the queue whenever something has changed."""

import asyncio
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
from webhook.controller.queue.leader import QueueLeader, Surroundings
from webhook.controller.queue.status import QueueStatusReporter
from webhook.controller.status import StatusWriter
from webhook.kube.client import Api
from webhook.queue.cycle import run_cycle
from webhook.queue.plan import Plan
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.holds import has_stale_guards
from webhook.workloads.index import WorkloadIndex

MAX_CACHE_AGE_SECONDS = 2
HANDOVER_SECONDS = 0.25
"""How long a new leader waits for the last leader's releases to reach its cache."""
TICK_SECONDS, TICK_SECONDS_IN_BURST = 1, 0.05
GUARD_REMOVAL_SECONDS = 3
SMALLEST_BATCH = 256
SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 0.02, 0.4
SAVE_SECONDS = 5


class QueueReconciler:
    def __init__(self, cache: ClusterCache, api: Api, status: StatusWriter, around: Surroundings) -> None:
        self._cache, self.leader, self.status = cache, QueueLeader(api, around), QueueStatusReporter(status)
        self._events, self._burst = QueueEventRecorder(api, self.leader.writes), BurstDebouncer()
        self._saved: tuple[object, float] = None, 0
        self._arrivals: tuple[WorkloadIndex | None, int] = None, 0

    async def run(self) -> None:
        await asyncio.sleep(HANDOVER_SECONDS)
        await run_loop("running the queue", self._lead)

    async def _lead(self) -> Requeue:
        await self.leader.open()
        try:
            with subscribed(self._cache.cluster.listeners, self._events.reasons.observe):
                cycles = run_loop("a cycle of the queue", self._reconcile, self._cache)
                await run_all(cycles, self._events.run(), run_loop("saving the queue's record", self._save))
        finally:
            await self.leader.close()
        return Requeue()

    async def _save(self) -> Requeue:
        """Save the record if it is due. A change in what is set aside is saved at once, since admission reads that."""
        observed = self.leader.history.observed
        set_aside, (saved, due_at) = (observed.set_aside_nodes, observed.set_aside_trees), self._saved
        if set_aside != saved or monotonic() >= due_at:
            self._saved = set_aside, monotonic() + SAVE_SECONDS
            await self.leader.record.save()
        return Requeue(SAVE_SECONDS / 20)

    async def _reconcile(self) -> Requeue:
        await self.leader.writes.until_nearly_done()
        started = process_time()
        try:
            with self._cache.context as context:
                if self._cache.age() <= MAX_CACHE_AGE_SECONDS and not await self._cycle(context):
                    return Requeue()
        except Exception:
            self.leader.drop_index()  # It may be half updated. The history stays, so evictions cannot start over.
            raise
        # Resting for several times as long as a cycle takes leaves the processor to admission.
        rest = min(SHORTEST_REST_SECONDS + 5 * (process_time() - started), LONGEST_REST_SECONDS)
        return Requeue(rest, rest + (TICK_SECONDS_IN_BURST if self._burst.pods else TICK_SECONDS))

    async def _cycle(self, context: PolicyContext) -> bool:
        """Run one cycle and start its writes. Return whether there is nothing more to do for now."""
        index, plan = await cooperatively(partial(self._decide, context, datetime.now(UTC)))
        if context is not self._cache.context:
            return False
        if plan.starts:
            await self._wait_for_stale_guards(context)
        ledger_refused = not await self.leader.carry_out(plan, index)
        if not plan.has_ended_early:
            self._events.update(index, plan)
        await cooperatively(partial(self.status.report, index, plan))
        return not plan.has_more_to_start or ledger_refused or not (plan.starts or plan.preemptions)

    def _decide(self, context: PolicyContext, now: datetime, pause: Callable[[], None]) -> tuple[WorkloadIndex, Plan]:
        index = self.leader.refreshed_index(context, now, pause)
        (counted, before), self._arrivals = self._arrivals, (index, index.arrivals)
        is_gathering = self._burst.goes_on(index.arrivals - (before if counted is index else 0), monotonic())
        # Every cycle finds room again for the pods on their way, so it may do at least as much new work.
        most = max(SMALLEST_BATCH, len(index.unbound) + len(index.objects.resumed))
        cycle = partial(run_cycle, index, self.leader.history, now, pause)
        return index, cycle(most_starts=most, may_end_early=True, may_borrow=not is_gathering)

    async def _wait_for_stale_guards(self, context: PolicyContext) -> None:
        """Wait briefly for the guard pods of ended holds to go.

        A pod that the scheduler tries while such a guard pod is still there may stay pending for minutes.
        """
        with self._cache.subscribe() as changed, suppress(TimeoutError):
            async with asyncio.timeout(GUARD_REMOVAL_SECONDS):
                while await cooperatively(partial(has_stale_guards, context, datetime.now(UTC))):
                    await changed.wait()
                    changed.clear()
