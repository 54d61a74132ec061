"""Suspends the resumed objects that run nothing, so that they use up no GPUs, ResourceQuota or deadline."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from webhook.adapters.stored import WorkloadObject
from webhook.model.pods.pod import Pod
from webhook.model.text import spelled
from webhook.queue.autoscaling.without_room import is_only_passing_through
from webhook.queue.preemption.victims import started_pods, whole_object
from webhook.queue.recovery.recovery import LONGEST_CREATION, NO_PODS, first_backoff
from webhook.queue.recovery.underway import arrived_for, is_expired
from webhook.queue.state import CycleState
from webhook.workloads.objects import Resumed
from webhook.workloads.suspended import comes_later
from webhook.workloads.time_limits import start_of
from webhook.workloads.workload import PodSet, Workload

PART_OF_DEADLINE_AT_GATE = 0.1
"""How much of its deadline an object may spend at the gate, if it is of unknown size or has run a first stage."""
_LEAST_TIME_FOR_PODS = timedelta(seconds=10)
_LASTING = (
    "paused",
    "broken",
    "scale-up",
    "held",
    "behind",
    "quota",
    "room",
    "never",
    "reserved",
    "kept",
    "protected",
    "volume",
    "namespace-total",
    "cluster-total",
)
"""The wait reasons that are unlikely to be gone by the next cycle."""


class IdleObjects:
    """Adds to one cycle's plan the objects to suspend again. Use it after the turns, whose reasons it reads."""

    def __init__(self, state: CycleState) -> None:
        self._state, self._plan, self._index = state, state.plan, state.index

    def suspend(self) -> None:
        """Suspend the objects whose pods do not come, must wait at the gate, or cannot start their containers."""
        state = self._state
        if not self._plan.is_complete:
            self._plan.observed.idle_since = state.history.observed.idle_since
            return
        for resumed in list(self._index.objects.resumed.values()):
            self._check_resumed(resumed)
        for pods, check in ((self._index.waiting_of, self._check_gated), (self._index.stalled_of, self._check_stalled)):
            for uid, members in list(pods.items()):
                state.pace.spend(2)
                member = next(iter(members.values()))
                owner = state.cluster.workloads.with_uid(member.pod.namespace, uid)
                if owner and state.may_suspend(owner):
                    check(owner, member)

    def _check_resumed(self, resumed: Resumed) -> None:
        """Check an object none of whose pods has passed the gate since it was resumed."""
        state, expected = self._state, resumed.expected
        owner, timeout = expected.owner, expected.first.group_timeout
        assert owner
        if resumed.comes_later or not state.may_suspend(owner):
            return
        timeout = _time_for_pods(owner, timeout)
        if arrived := arrived_for(owner.uid, state):
            if self._is_blocked(arrived) and (arrived.group_size or owner.adapter.has_deadline):
                self._suspend_as_arrived(owner, arrived, first_backoff_seconds=1)
        elif expected.share.is_drained:
            self._requeue(owner, "Drained", "its share is drained", 0)
        else:
            # An old grant may be that of an object which has run already, under an earlier leader.
            at_first = timedelta() if is_expired(resumed, state) else state.now - resumed.grant.time
            if self._idle_for(owner, at_first) >= timeout:
                why = f"{NO_PODS} within {spelled(timeout)} of its start"
                self._requeue(owner, "Requeued", why, first_backoff(timeout))

    def _check_gated(self, owner: WorkloadObject, member: PodSet) -> None:
        """Check an object that has pods at the gate, such as the replacements of pods that have failed."""
        state, waiting = self._state, self._index.lines.of_pod[member.pod.key]
        is_incomplete = waiting.obstacle is not None and waiting.obstacle.code == "group"
        if not (owner.adapter.has_deadline or is_incomplete):
            return
        if any(pod.spec.wants_devices for pod in self._staying(owner)):
            return
        arrived = waiting if owner.is_paused else arrived_for(owner.uid, state)
        if not (is_incomplete or (arrived and self._is_blocked(arrived))):
            return
        if not self._index.objects.can_be_sized(owner, state.pace):
            self._renew_deadline(owner)
        elif arrived and self._is_blocked(arrived):
            if not comes_later(owner) or self._idle_for(owner) >= _time_at_gate(owner, member.group_timeout):
                self._suspend_as_arrived(owner, arrived, first_backoff_seconds=0)
        elif not comes_later(owner) and self._idle_for(owner) >= (
            timeout := _time_for_pods(owner, member.group_timeout)
        ):
            why = f"{self._plan.reason_for(waiting).text}, and has not become whole in {spelled(timeout)}"
            self._requeue(owner, "Requeued", why, first_backoff(timeout))

    def _renew_deadline(self, owner: WorkloadObject) -> None:
        """Suspend an object that can wait only at the gate. It is resumed at once, with its whole deadline."""
        started, seconds = owner.adapter.started, owner.deadline_seconds
        if started and seconds and (self._state.now - started).total_seconds() >= seconds * PART_OF_DEADLINE_AT_GATE:
            self._requeue(owner, "Requeued", "suspended for a moment, so that waiting does not use up its deadline", 0)

    def _check_stalled(self, owner: WorkloadObject, member: PodSet) -> None:
        """Check an object with a released pod that has started no container."""
        if not (member.share.allows_eviction and (problem := self._problem_of(member))):
            return
        stalled = self._index.stalled_of[owner.uid]
        self._state.pace.spend(len(stalled))
        runs_nothing = all(pod.key in stalled and self._problem_of(stalled[pod.key]) for pod in self._staying(owner))
        if runs_nothing and self._idle_for(owner) >= member.group_timeout:
            why = f"stopped so that it holds no GPUs in vain: {problem}"
            self._requeue(owner, "Requeued", why, first_backoff(member.group_timeout))

    def _problem_of(self, member: PodSet) -> str:
        """Return why the pod is not about to start, or "" if it may only be slow."""
        pod, now = member.pod, self._state.now
        if pod.container_error:
            return f'pod "{pod.name}" waits in {pod.container_error}'
        if now - (start_of(pod, now) if pod.node else pod.created or now) < LONGEST_CREATION:
            return ""
        cause = "has been behind another scheduling gate" if member.has_other_gates else "has had no container"
        return f'pod "{pod.name}" {cause} for {spelled(LONGEST_CREATION)}'

    def _idle_for(self, owner: WorkloadObject, at_first: timedelta = timedelta()) -> timedelta:
        """Note that the object is idle, and return for how long. `at_first` is that time if it was not idle before."""
        now, before = self._state.now, self._state.history.observed.idle_since
        return now - self._plan.observed.idle_since.setdefault(owner.uid, before.get(owner.uid, now - at_first))

    def _staying(self, owner: WorkloadObject) -> Iterator[Pod]:
        return started_pods(owner, self._index, self._state.stopping)

    def _is_blocked(self, workload: Workload) -> bool:
        return self._plan.reason_for(workload).code in _LASTING and not is_only_passing_through(workload)

    def _suspend_as_arrived(self, owner: WorkloadObject, arrived: Workload, first_backoff_seconds: float) -> None:
        """Suspend the object, and have it sized by the pods that have arrived."""
        why = f"suspended again, since {self._plan.reason_for(arrived).text}"
        pod_sets = tuple(self._index.members[pod_set.pod.key] for pod_set in arrived.pod_sets)
        self._requeue(owner, "Requeued", why, first_backoff_seconds)
        self._plan.requeues[-1] = self._plan.requeues[-1]._replace(
            arrived=replace(arrived, pod_sets=pod_sets, owner=owner)
        )

    def _requeue(self, owner: WorkloadObject, reason: str, why: str, first_backoff_seconds: float) -> None:
        victim = whole_object(owner, self._index, self._state.stopping)
        self._state.requeue(victim, reason, why, owner.uid, first_backoff_seconds)


def _time_for_pods(owner: WorkloadObject, group_timeout: timedelta) -> timedelta:
    """Return how long the object's pods may take to be created. It is suspended well before its deadline fails it."""
    seconds = owner.deadline_seconds
    return min(group_timeout, max(timedelta(seconds=seconds / 2), _LEAST_TIME_FOR_PODS)) if seconds else group_timeout


def _time_at_gate(owner: WorkloadObject, group_timeout: timedelta) -> timedelta:
    """Return how long an object's later pods may wait at the gate. A suspension would repeat its first stage."""
    seconds = owner.deadline_seconds
    return timedelta(seconds=seconds * PART_OF_DEADLINE_AT_GATE) if seconds else group_timeout
