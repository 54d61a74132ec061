"""`CycleState`, the data that the steps of one cycle share."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from webhook.adapters.stored import WorkloadObject
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Pause
from webhook.model.moments import LONGEST_SECONDS
from webhook.model.pods.pod import Pod
from webhook.placement.assign import would_assign
from webhook.placement.checker import FitChecker, Leanings
from webhook.placement.snapshot import Snapshot
from webhook.queue.exposure import Exposure
from webhook.queue.history import History, Stop
from webhook.queue.plan import Plan, Requeueing
from webhook.queue.preemption.victims import STUCK_TERMINATING, Spared, Victim, may_suspend
from webhook.queue.starvation.set_aside import SetAside
from webhook.quota.quotas import Quotas
from webhook.quota.resource_quotas import Booked, exceeds_hard_limit
from webhook.quota.usage import ShareUsage
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.time_limits import grace_of
from webhook.workloads.workload import PodSet, Workload, identity

ENDS_TOGETHER = timedelta(seconds=10)
"""Pods count as leaving from this long before their time limit.

Otherwise a small workload could take the room of the first of several pods to end, and the next in line would have to
wait for it.
"""


class CycleState:
    """One cycle's inputs, the snapshots on which it books its decisions, and the plan that it fills in."""

    def __init__(self, index: WorkloadIndex, history: History, now: datetime, pause: Pause) -> None:
        self.index, self.history, self.now, self.plan = index, history, now, Plan()
        self.cluster = cluster = index.context.cluster
        self.pace, named = Budget.unlimited(pause), cluster.nodes.named
        self.granted_nodes = {each.grant.uid: named(each.grant.nodes) for each in index.objects.resumed.values()}
        before = history.observed
        set_aside_for = {key: nodes for keys, names in before.set_aside_for for nodes in [named(names)] for key in keys}
        leanings = Leanings(
            before.nodes, self.granted_nodes, named(before.set_aside_nodes), set_aside_for, index.replicas
        )
        self.checker = FitChecker(index.context, now, self.pace, leanings)
        self.checker.allowance.advance(now)
        self.present = Snapshot(self.checker, cluster.availability, index.quotas(now, pause))
        self.set_aside, self.exposure = SetAside(self.present), Exposure(index, self.present)
        self.stopping = {identity(pod): pod for stop in history.stops for pod in stop.remaining(cluster)}
        """The pods that the leader is stopping, by id."""
        self.suspending = {stop.owner.uid for stop in history.stops if stop.owner and not _is_over(stop, cluster)}
        self.spared = Spared(self.stopping, set(history.spared))
        self.ending = _about_to_end(index, now)
        self.may_stop = "Pod" not in cluster.forbidden and cluster.workloads.is_synced
        self._empty: Snapshot | None = None
        self.relied_on: NodeSet = 0
        """The nodes on which the cycle counts pods that must not lose their room."""
        self.missing_of: dict[str, Booked] = {}
        """What the pods that each resumed object still lacks will take of its ResourceQuotas, by the object's uid."""
        self.stuck: set[PodSet] = set()
        """The released pods that use quota, but may never run."""

    def leaving(self) -> Iterator[tuple[Pod, PodSet | None]]:
        """Yield the pods whose room will soon be free, each with its entry in the workload index, if it has one."""
        members, now = self.index.members, self.now.timestamp()
        for member in self.index.terminating.values():
            due_in = timedelta(seconds=min((member.pod.gone_at or now) - now, LONGEST_SECONDS))
            if -STUCK_TERMINATING < due_in <= member.share.max_grace_period:
                yield member.pod, member
        yield from ((member.pod, member) for member in self.ending)
        for stop in self.history.stops:
            if self.now - stop.time < timedelta(seconds=stop.grace_seconds) + STUCK_TERMINATING:
                yield from ((pod, members.get(pod.key)) for pod in stop.remaining(self.cluster))

    def note_stopping(self, victim: Victim) -> None:
        """Record that the victim is being stopped, so that later turns count on its room."""
        self.stopping.update(zip(victim.ids, victim.pods, strict=True))
        self.suspending.update((victim.owner.uid,) if victim.owner else ())
        self.set_aside.expect_departures((pod, victim.members.get(pod.key)) for pod in victim.pods)

    def requeue(self, victim: Victim, reason: str, why: str, source_id: str, first_backoff_seconds: float = 0) -> None:
        """Plan to stop the victim, so that it waits in the queue again."""
        self.plan.requeues.append(Requeueing(victim.stop(reason, why, self.now), source_id, first_backoff_seconds))
        self.note_stopping(victim)

    def may_suspend(self, owner: WorkloadObject) -> bool:
        is_left_alone = owner.uid in self.suspending or owner.uid in self.spared
        return self.may_stop and may_suspend(owner, self.cluster) and not is_left_alone

    def could_ever_start(self, workload: Workload) -> bool:
        """Return whether the workload would fit, on some GPU model, if nothing else ran."""
        if exceeds_hard_limit(workload.namespace, workload.to_create, self.cluster):
            return False
        if self._empty is None:
            quotas = Quotas(ShareUsage(), ShareUsage(), self.present.quotas.totals.emptied())
            self._empty = Snapshot(self.checker, self.cluster.availability_if_empty, quotas)
        return any(would_assign(option, self._empty).fits for option in workload.options or (workload,))

    def nomination_of(self, pod_set: PodSet) -> str:
        """Return the node that the pod is nominated to, counting a nomination that is still being written."""
        return self.history.nominated.get(pod_set.id, pod_set.pod.nominated)

    def is_preemptor(self, workload: Workload) -> bool:
        """Return whether an earlier cycle has stopped pods for this workload."""
        return workload.id in self.history.standings and self.history.standings[workload.id].nominated

    def relies_on_room(self, pod_set: PodSet) -> bool:
        """Return whether losing its room would break the pod's group, or make the scheduler preempt for it."""
        could_preempt = pod_set.preemption_priority > self.cluster.lowest_bound_priority
        return (
            pod_set.group is not None or (could_preempt and bool(pod_set.share.name)) or self.exposure.outranks(pod_set)
        )

    def is_being_stopped(self, workload: Workload) -> bool:
        """Return whether the rest of the workload's group, or of its workload object, is being stopped."""
        uid, pod_sets = workload.first.owner_uid, (workload.first, *workload.peers)
        if uid in self.suspending or (self.stopping and any(pod_set.id in self.stopping for pod_set in pod_sets)):
            return True
        owner = self.cluster.workloads.with_uid(workload.namespace, uid) if workload.stage == "gated" else None
        return owner is not None and owner.adapter.is_suspended and uid not in self.history.in_flight.granted


def _is_over(stop: Stop, cluster: ClusterState) -> bool:
    """Return whether the stop of an object has been carried out in full.

    The stored record, which commands read, still lists such a stop for a few seconds.
    """
    owner = stop.owner and cluster.workloads.with_uid(stop.namespace, stop.owner.uid)
    is_seen = bool(owner and stop.owner and owner.is_queued and owner.generation > stop.owner.generation)
    return is_seen and not any(stop.remaining(cluster))


def _about_to_end(index: WorkloadIndex, now: datetime) -> dict[PodSet, None]:
    """Return the pods that have reached their time limit or are about to, and will soon be gone.

    A pod that should have gone by now is left out, since its kubelet may be down.
    """
    ends = index.known_ends.between(now - STUCK_TERMINATING, now + ENDS_TOGETHER)
    graces = ((end, grace_of(member.pod), member) for end, _, member in ends)
    return {
        member: None
        for end, grace, member in graces
        if now <= end + grace + ENDS_TOGETHER and grace <= member.share.max_grace_period
    }
