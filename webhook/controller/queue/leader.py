"""`QueueLeader`, which keeps one leader's workload index and history, and carries out the plans of its cycles."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from time import monotonic
from typing import NamedTuple

from webhook.adapters.marks import Grant
from webhook.cluster.state import ClusterState
from webhook.controller.binding_rules import BindingRules
from webhook.controller.events import record_event
from webhook.controller.queue.record import RecordStore
from webhook.controller.queue.release import Releaser
from webhook.controller.queue.stand_ins import StandInWriter
from webhook.controller.queue.stops import Stopper
from webhook.controller.queue.writes import Writes
from webhook.kube.client import Api
from webhook.ledger.expiry import RELEASE_WITHIN_SECONDS
from webhook.model.budget import Pause
from webhook.model.pods.pod import Pod
from webhook.policy.fair_share import FairShare
from webhook.queue.history import History, Stop
from webhook.queue.plan import Plan, Start
from webhook.queue.preemption.standing import forget_standings, note_standings
from webhook.queue.record import read_queue_record, record_text, restore
from webhook.queue.recovery.recovery import note_backoffs
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.releases import Release
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import identity


class Surroundings(NamedTuple):
    """What the queue needs of the rest of the leader."""

    cluster: ClusterState
    namespace: str
    clock: Callable[[], datetime]
    book_releases: Callable[[Sequence[Release]], Awaitable[list[Pod]]]
    binding_rules: BindingRules
    pause_image: str


class QueueLeader:
    def __init__(self, api: Api, around: Surroundings) -> None:
        self._api, self._around, cluster, clock = api, around, around.cluster, around.clock
        self.history = history = History()
        self.writes = Writes()
        self.record = RecordStore(api, around.namespace, lambda: record_text(history, cluster.forbidden))
        self._releaser = Releaser(api, self.writes, self.history, clock)
        self._stopper = Stopper(api, self.writes, self.history, cluster, clock, self.record.save)
        self._stand_ins = StandInWriter(api, self.writes, cluster, around.namespace, around.pause_image)
        self._shares: Sequence[object] | None = None

    async def open(self) -> None:
        restore(read_queue_record(await self.record.load()), self.history)
        self._around.cluster.listeners.append(self._releaser.observe)

    async def close(self) -> None:
        self.drop_index()
        self._around.cluster.listeners.remove(self._releaser.observe)
        await self.writes.cancel()

    def drop_index(self) -> None:
        if self._releaser.index:
            self._releaser.index.close()
        self._releaser.index = None

    def refreshed_index(self, context: PolicyContext, now: datetime, pause: Pause = None) -> WorkloadIndex:
        """Return the leader's workload index, brought up to date.

        Unlike admission's index, it counts this leader's writes before the cache shows them.
        """
        index, history = self._releaser.index, self.history
        if index is None or index.trees is not context.index(QuotaTrees, now):
            if self._shares not in (None, shares := context.policies.of(FairShare)):
                forget_standings(history)
            self.drop_index()
            self._shares, index = shares, WorkloadIndex(context, now, history.in_flight)
            self._releaser.index = index
        history.forget_expired(now)
        index.objects.forget_learned(now)
        index.refresh(pause)
        return index

    async def carry_out(self, plan: Plan, index: WorkloadIndex) -> bool:
        """Start the plan's writes in the background.

        Return False if some of its releases need a booking on the ledger and none got one. The next cycle then tries
        again.
        """
        now, history = self._around.clock(), self.history
        history.observed, index.started_by_name = plan.observed, []
        note_standings(history, plan, index)
        note_backoffs(history, plan, now)
        self._releaser.retry()
        self._stopper.advance()
        for preemption in (preemption for preemption in plan.preemptions if preemption.stops):
            self._stopper.begin(preemption.stops)
        for stop, _, _, arrived in plan.requeues:
            self._stopper.begin([stop])
            if arrived and arrived.owner:
                index.objects.learn(arrived.owner, arrived, now)
        self._withdraw(plan, index)
        for pod_set, node in plan.nominations.items():
            self._releaser.nominate(pod_set, node)
        for owner in plan.unsized:
            self._releaser.resume(owner, Grant(1, owner.uid, owner.generation + 1, now.replace(microsecond=0)))
        for pod, reason, message in plan.notices:
            self.writes.start(record_event(self._api, pod, reason, message, warning=True))
        self._stand_ins.apply(plan, now)
        return await self._start(plan.starts, index)

    def stop(self, stop: Stop) -> None:
        """Begin a stop that the queue did not decide on, as at the start of a Reservation, unless it is under way."""
        under_way = {pod for other in self.history.stops if other.namespace == stop.namespace for pod in other.pods}
        if not under_way.issuperset(stop.pods):
            self._stopper.begin([stop])

    async def _start(self, starts: list[Start], index: WorkloadIndex) -> bool:
        """Release or resume these workloads, first booking on the ledger what a total counts.

        Return False if some needed a booking and none got one.
        """
        counted = []
        for start in starts:
            if start.grant and start.workload.owner:
                self._releaser.resume(start.workload.owner, start.grant, start.overtook)
            elif any(pod_set.limit_charges and not pod_set.pod.withdrawn for pod_set in start.workload.pod_sets):
                counted.append(start)
            else:
                self._releaser.release(start)
        if not counted:
            return True
        deadline = monotonic() + RELEASE_WITHIN_SECONDS
        pod_sets = {pod_set.pod.key: pod_set for start in counted for pod_set in start.workload.pod_sets}

        def release_of(start: Start) -> Release:
            return Release(
                [pod_set.pod for pod_set in start.workload.pod_sets], lambda pod: index.limit_charges(pod_sets[pod.key])
            )

        booked = set(map(identity, await self._around.book_releases(list(map(release_of, counted)))))
        for start in (start for start in counted if start.workload.first.id in booked):
            self._releaser.release(start, deadline)
        return bool(booked)

    def _withdraw(self, plan: Plan, index: WorkloadIndex) -> None:
        rules, pods = self._around.binding_rules, {withdrawal.pod_set.pod.key for withdrawal in plan.withdrawals}
        rules.pods = frozenset(pods | index.withdrawn.keys())
        for withdrawal in plan.withdrawals:
            self._releaser.withdraw(withdrawal, rules.apply)
        for pod_set, why, _ in plan.failures:
            self._releaser.fail(pod_set.pod, why)
        for claim in plan.deallocations:
            self._releaser.deallocate(claim)
