"""`Rehearsal`, which runs the leader's own cycle on a private cluster and carries out each plan there."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from heapq import heappop, heappush
from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.forecast.imitation import Imitation
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.moments import FOREVER, LONGEST_SECONDS
from webhook.model.pods.pod import Pod
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History, Stop
from webhook.queue.plan import Plan, Start
from webhook.queue.preemption.standing import note_standings, pass_on_standing
from webhook.queue.preemption.victims import STUCK_TERMINATING, is_replaced, victim_of
from webhook.queue.recovery.recovery import note_backoffs
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.holds import has_stale_guards, holds_at
from webhook.rules.reservation.role import non_owners_on
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.time_limits import grace_of
from webhook.workloads.workload import PodSet, Workload, identity

MOST_GATED_PODS = 1000
"""The most gated pods that are created at once for one resumed object. Its further pods come as these end."""
_STEPS_PER_POD = 300

EndOf = Callable[[Pod, datetime], datetime]
"""Returns when a bound pod will have left its node by itself, as seen at a moment, or `FOREVER` if that is unknown."""


class Started(NamedTuple):
    time: datetime
    subject: Pod | WorkloadObject
    workload: Workload | None
    """None for an object whose templates do not tell what it needs."""


class Stopped(NamedTuple):
    time: datetime
    subject: Pod | WorkloadObject
    stop: Stop


class Rehearsal:
    """A run of the queue on a private cluster.

    It changes the context's cluster and the history, so nobody else may use either.
    """

    def __init__(self, context: PolicyContext, history: History, now: datetime, end_of: EndOf, pace: Budget) -> None:
        self.context, self.history, self.now, self.plan = context, history, now, Plan()
        self._cluster, self.imitation, self._end_of, self._pace = (
            context.cluster,
            Imitation(context.cluster),
            end_of,
            pace,
        )
        self.started: list[Started] = []
        self.stopped: list[Stopped] = []
        self._departures: list[tuple[datetime, str, str]] = []
        """A heap of the times at which pods leave, each with the pod's key and id."""
        self._created = Counter[str]()
        """How many of each Job's pods to come have been created here, by the Job's uid."""
        for pod in list(self._cluster.pods.values()):
            pace.spend(5)
            if pod.gone_at and now.timestamp() - pod.gone_at < STUCK_TERMINATING.total_seconds():
                self._expect(pod, now + timedelta(seconds=min(pod.gone_at - now.timestamp(), LONGEST_SECONDS)))
            elif pod.node and not (pod.finished or pod.deleting):
                self._expect(pod, end_of(pod, now))
        for stop in list(history.stops):
            self._stop(stop, is_news=False)

    @property
    def index(self) -> WorkloadIndex:
        return WorkloadIndex.current(self.context, self.now, self._pace.pause)

    @property
    def next_departure(self) -> datetime:
        while self._departures and self._stored(*self._departures[0][1:]) is None:
            heappop(self._departures)
        return self._departures[0][0] if self._departures else FOREVER

    def cycle(self, most: int | None = None) -> bool:
        """Run one cycle, in which at most `most` workloads go ahead, and carry out its plan.

        Return whether another cycle at the same moment may do more.
        """
        self._follow_reservations()
        index, history, stopped = self.index, self.history, len(self.stopped)
        history.forget_expired(self.now)
        index.started_by_name = []  # Pods are created on their nodes here, and have been counted as starts already.
        plan = self.plan = run_cycle(index, history, self.now, self._pace.pause, most_starts=most, most_explained=0)
        self._pace.spend(plan.steps)
        history.observed = plan.observed
        note_standings(history, plan, index)
        note_backoffs(history, plan, self.now)
        stops = [stop for preemption in plan.preemptions for stop in preemption.stops]
        for stop in (*stops, *(requeue.stop for requeue in plan.requeues)):
            self._stop(stop)
        for withdrawal in plan.withdrawals:
            self.imitation.edit(withdrawal.pod_set.pod, withdrawn=self.now)
        for failure in plan.failures:
            self.imitation.remove(failure.pod_set.pod)
        for pod_set, node in plan.nominations.items():
            if stored := self._stored(pod_set.pod.key, pod_set.id):
                self.imitation.edit(stored, nominated=node)
        for owner in plan.unsized:
            self.started.append(Started(self.now, self.imitation.set_suspended(owner, False, self.now), None))
        has_news = self._finish_releases(index) | any(list(map(self._start, plan.starts)))
        has_news |= plan.has_more_to_start
        return has_news or bool(plan.nominations or plan.withdrawals or plan.failures) or len(self.stopped) > stopped

    def depart(self, until: datetime) -> None:
        """Take out the pods that will have left by `until`, without moving the clock."""
        while self.next_departure <= until and self._departures:
            pod = self._stored(*heappop(self._departures)[1:])
            assert pod
            self._pace.spend(_STEPS_PER_POD)
            self.imitation.remove(pod, has_succeeded=not pod.deleting)
            if not pod.deleting:
                self._continue_after(pod)
        self.history.stops = [stop for stop in self.history.stops if any(stop.remaining(self._cluster))]

    def _start(self, start: Start) -> bool:
        """Release or resume a workload. Return whether that has brought more pods to the gate."""
        workload = start.workload
        if workload.owner:
            return self._resume(workload.owner, workload, start)
        self.started += (Started(self.now, subject, workload) for subject in workload.subjects)
        pass_on_standing(self.history, start, [pod_set.id for pod_set in workload.pod_sets])
        for pod_set in workload.pod_sets:
            self._run(self.imitation.release(self.imitation.manifest_of(pod_set.pod), workload.group_size), pod_set)
        return False

    def _resume(self, owner: WorkloadObject, workload: Workload, start: Start) -> bool:
        imitation, last = self.imitation, workload.pod_sets[-1]
        owner, ids = imitation.set_suspended(owner, False, self.now), []
        has_room = workload.pods[0].pod.key in self.plan.placed
        for pod_set in workload.pods:
            manifest = imitation.create(pod_set.pod, self.now, owner, pod_set.group)
            if has_room:
                ids.append(self._run(imitation.release(manifest, workload.group_size), pod_set).uid)
            else:  # Its pods have yet to preempt, or to wait at the scheduler.
                imitation.put(manifest)
        if has_room:
            self.started += [Started(self.now, owner, workload)] * bool(start.grant)
            pass_on_standing(self.history, start, ids)
        at_once = sum(max(role.pods - role.finished, 0) for role in owner.device_roles if not role.comes_later)
        for _ in range(min(at_once - workload.pod_count, MOST_GATED_PODS)):
            self._pace.spend(_STEPS_PER_POD)
            imitation.put(imitation.create(last.pod, self.now, owner, last.group))
        self._created[owner.uid] = min(workload.pod_count + MOST_GATED_PODS - at_once, 0)
        return at_once > workload.pod_count or not has_room

    def _run(self, manifest: Json, pod_set: PodSet) -> Pod:
        """Store the pod, bound to the node that the cycle has counted it on. A pod without room stays pending."""
        self._pace.spend(_STEPS_PER_POD)
        if pod_set.pod.key not in self.plan.placed or pod_set.has_other_gates:
            return self.imitation.put(manifest)
        pod = self.imitation.bind(manifest, *self.plan.placed[pod_set.pod.key], self.now)
        self._expect(pod, self._end_of(pod, self.now))
        return pod

    def _finish_releases(self, index: WorkloadIndex) -> bool:
        """Bind the pods that the real leader has released or resumed. Return whether there were any."""
        changes = self._cluster.changes
        for pod_set in list(index.unbound.values()):
            stored = self._stored(pod_set.pod.key, pod_set.id)
            if (
                stored
                and stored.key in self.plan.placed
                and not (stored.deleting or stored.withdrawn or stored.spec.gates)
            ):
                self._run(self.imitation.manifest_of(stored), pod_set)
        for workload in (resumed.expected for resumed in list(index.objects.resumed.values())):
            if workload.owner and all(pod_set.pod.key in self.plan.placed for pod_set in workload.pods):
                self._remove_gated_pods_of(workload.owner)
                self._resume(workload.owner, workload, Start(workload))
        return self._cluster.changes > changes

    def _stop(self, stop: Stop, is_news: bool = True) -> None:
        cluster, imitation = self._cluster, self.imitation
        owner = stop.owner and cluster.workloads.with_uid(stop.namespace, stop.owner.uid)
        pods = [pod for pod in stop.remaining(cluster) if not pod.deleting]
        if is_news:
            self.history.stops.append(stop)
            self.stopped += (Stopped(self.now, subject, stop) for subject in ([owner] if owner else pods))
        if owner and not owner.adapter.is_suspended:
            imitation.set_suspended(owner, True, self.now)
            self._remove_gated_pods_of(owner)
        for pod in pods:
            self._pace.spend(_STEPS_PER_POD)
            grace = min(grace_of(pod), timedelta(seconds=stop.grace_seconds)) if pod.node else timedelta()
            imitation.delete(pod, self.now + grace)
            self._expect(pod, self.now + grace)
            if not owner and pod.packed and is_replaced(pod, cluster):
                imitation.put(imitation.create(pod, self.now))

    def _continue_after(self, pod: Pod) -> None:
        """Create the next pod of this pod's Job, or remove the Job's gated pods if its own deadline has come."""
        job = self._cluster.workloads.controller_of(pod)
        if job is None or not pod.packed:
            return
        started, seconds = job.adapter.started, job.deadline_seconds
        if started and seconds and (self.now - started).total_seconds() >= seconds:
            self._remove_gated_pods_of(job)
        elif self._created[job.uid] < job.adapter.pods_to_come:
            self._created[job.uid] += 1
            self.imitation.put(self.imitation.create(pod, self.now))

    def _follow_reservations(self) -> None:
        context, now, pause = self.context, self.now, self._pace.pause
        holds = holds_at(context, now, pause)
        if has_stale_guards(context, now, pause):
            for guard in list(self._cluster.guards[context.own_namespace].values()):
                self._cluster.remove("Pod", guard.key)
        for hold in (hold for hold in holds if hold.is_enforced and hold.policy.spec.at_start == "Evict"):
            if hold.window.start > now or "Pod" in self._cluster.forbidden:
                continue
            nodes = [node.name for node in self._cluster.nodes.nodes_in(hold.nodes)]
            for pod in self._not_stopping(list(non_owners_on(nodes, hold.policy, context, now, self._pace))):
                message = f'evicted from {pod.node}, which the Reservation "{hold.policy.name}" holds'
                victim = victim_of(pod, self.index, spares_protected=False)
                self._stop(victim.stop("EvictedForReservation", message, now))

    def _not_stopping(self, pods: list[Pod]) -> Iterator[Pod]:
        return (pod for pod in pods if not self._cluster.pods[pod.key].deleting)

    def _remove_gated_pods_of(self, owner: WorkloadObject) -> None:
        for pod in self._cluster.workloads.pods_of(owner):
            if pod.is_queued:
                self._cluster.remove("Pod", pod.key)

    def _expect(self, pod: Pod, moment: datetime) -> None:
        if moment < FOREVER:
            heappush(self._departures, (moment, pod.key, identity(pod)))

    def _stored(self, key: str, id: str) -> Pod | None:
        pod = self._cluster.pods.get(key)
        return pod if pod and identity(pod) == id and not pod.finished else None
