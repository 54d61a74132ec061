"""Works out which pods must stop together, how they are stopped, and which of one share's pods go first."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property

from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WATCHED_KINDS
from webhook.cluster.groups import role_in_group
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.nodes.constraints import all_accept
from webhook.model.pods.pod import GUARD_KEY, MIRROR_ANNOTATION, STAND_IN_LABEL, Pod
from webhook.queue.history import Stop, ToSuspend
from webhook.quota.tree import DEFAULT_MAX_GRACE_PERIOD, QuotaNode
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet, identity

STUCK_TERMINATING = timedelta(minutes=5)
"""This long after it should have stopped, nobody waits for a pod's room any more."""

_NOT_YET = datetime.max.replace(tzinfo=UTC)
TIMESTAMP_PRECISION = timedelta(seconds=1)
"""A pod's timestamps are rounded down to this."""
_NEVER_REPLACING = ("", "Node", "Workflow", "TaskRun")
"""Controllers that make no new pod for one that is evicted."""


@dataclass(slots=True)
class Spared:
    """The ids of the pods that the queue does not choose to stop now."""

    stopping: Container[str] = ()
    staying: set[str] = field(default_factory=set)
    """The pods that run on a Reservation or could not be stopped, and the objects that could not be suspended."""

    def __contains__(self, id: str) -> bool:
        return id in self.stopping or id in self.staying


NOBODY = Spared()


@dataclass(eq=False)
class Victim:
    """Pods that stop together."""

    pods: list[Pod]
    members: dict[str, PodSet]
    """The pods' entries in the workload index, by key."""
    owner: WorkloadObject | None = None
    """The object to suspend. Without one, the pods are evicted."""
    is_lost: bool = False
    """True if nothing will create the pods again, so that their work is lost."""
    is_surplus: bool = False
    breaks_budget: bool = False

    @cached_property
    def share(self) -> QuotaNode | None:
        return next(
            (member.share for member in self.members.values() if member.share.name and member.share.queues), None
        )

    @cached_property
    def ids(self) -> list[str]:
        return [identity(pod) for pod in self.pods]

    @cached_property
    def priority(self) -> int:
        return max(pod.spec.priority for pod in self.pods if pod.key in self.members or not self.members)

    @cached_property
    def priority_in_share(self) -> int:
        return max((member.priority for member in self.members.values()), default=self.priority)

    @cached_property
    def is_bumped(self) -> bool:
        return any(member.is_bumped for member in self.members.values())

    @cached_property
    def began(self) -> datetime:
        """Return when the victim's oldest pod started.

        Going by the newest would let a group shield itself for ever by replacing one pod at a time.
        """
        return min(
            (pod.started or pod.scheduled or pod.created or _NOT_YET) if pod.node else _NOT_YET for pod in self.pods
        )

    @property
    def max_grace_period(self) -> timedelta:
        return self.share.max_grace_period if self.share else DEFAULT_MAX_GRACE_PERIOD

    @cached_property
    def eviction_order(self) -> tuple[bool, int, bool, bool, bool]:
        """Return a sort key among one share's victims. The victim with the lowest goes first."""
        is_slow = any(pod.spec.grace_seconds > self.max_grace_period.total_seconds() for pod in self.pods)
        return self.is_bumped, self.priority_in_share, self.is_lost, is_slow, not self.is_surplus

    def stop(self, reason: str, message: str, now: datetime, preemptor: str = "") -> Stop:
        """Return the stop for these pods. Unbound pods go first, or they would take the nodes that the others leave."""
        pods = tuple((pod.name, pod.uid[-8:]) for pod in sorted(self.pods, key=lambda pod: bool(pod.node)))
        owner = self.owner and ToSuspend(self.owner.kind, self.owner.name, self.owner.uid, self.owner.generation)
        namespace = self.owner.namespace if self.owner else self.pods[0].namespace
        return Stop(namespace, pods, reason, message, now, int(self.max_grace_period.total_seconds()), owner, preemptor)


def victim_of(pod: Pod, index: WorkloadIndex, spared: Spared = NOBODY, spares_protected: bool = True) -> Victim:
    """Return the pod together with all the pods that cannot go on without it.

    Pods whose ids are in `spared` are left out, and so are protected pods if `spares_protected` is set.
    """
    cluster, member = index.context.cluster, index.members.get(pod.key)
    run, owner = index.groups.run_of.get(pod.key), cluster.workloads.owner_of(pod)
    is_core = run is not None and member in run.core_set
    is_surplus = run is not None and not is_core
    comes_back = is_replaced(pod, cluster)

    def may_stop(other: Pod) -> bool:
        known = index.members.get(other.key)
        return not (spares_protected and known and known.is_protected) and identity(other) not in spared

    def of(pods: list[Pod], owner: WorkloadObject | None = None) -> Victim:
        members = {other.key: index.members[other.key] for other in pods if other.key in index.members}
        return Victim(pods, members, owner, owner is None and not comes_back, is_surplus and owner is None)

    if owner and may_suspend(owner, cluster):
        # Only a suspension starts a deadline anew.
        is_last = owner.adapter.has_deadline and _is_last_of(owner, pod, index, spared)
        is_all_its_own = run is not None and all(peer.owner_uid == owner.uid for peer in run.members)
        is_needed = is_core and is_all_its_own if run else is_last or _is_needed_by(owner, pod, cluster)
        if is_needed or not comes_back:
            pods = list(started_pods(owner, index, spared.stopping))
            if pods and all(map(may_stop, pods)):
                return of(pods, owner)
    peers = [peer.pod for peer in run.members if not peer.waits and may_stop(peer.pod)] if run and is_core else []
    return of(peers if pod in peers else [pod])


def whole_object(owner: WorkloadObject, index: WorkloadIndex, stopping: Container[str]) -> Victim:
    pods = list(started_pods(owner, index, stopping))
    return Victim(pods, {pod.key: index.members[pod.key] for pod in pods if pod.key in index.members}, owner)


def started_pods(owner: WorkloadObject, index: WorkloadIndex, stopping: Container[str]) -> Iterator[Pod]:
    """Yield the object's pods that are past the queue, with devices or not, unless they are finished or `stopping`."""

    def is_past_queue(pod: Pod) -> bool:
        return not member.waits if (member := index.members.get(pod.key)) else not pod.is_queued

    pods = index.context.cluster.workloads.pods_of(owner)
    return (pod for pod in pods if not pod.finished and is_past_queue(pod) and identity(pod) not in stopping)


def may_suspend(owner: WorkloadObject, cluster: ClusterState) -> bool:
    is_ours = owner.kind not in cluster.forbidden and not cluster.kueue.manages_workload(owner)
    return owner.can_be_suspended and is_ours and not owner.adapter.is_suspended


def is_replaced(pod: Pod, cluster: ClusterState) -> bool:
    """Return whether the pod's controller creates it again after an eviction, without counting a failure."""
    controller = cluster.workloads.controller_of(pod)
    if controller is None:
        return pod.controller_kind not in _NEVER_REPLACING and pod.controller_kind not in set(WATCHED_KINDS) - {"Job"}
    return all(
        record.adapter.survives_eviction for record in (controller, cluster.workloads.topmost(controller)) if record
    )


def is_stand_in(pod: Pod, index: WorkloadIndex) -> bool:
    return STAND_IN_LABEL in pod.labels and pod.namespace == index.context.own_namespace


def is_free(victim: Victim, index: WorkloadIndex) -> bool:
    """Return whether taking the victim's place stops no work.

    That is so for a stand-in, and for pods outside every share that are stopping anyway.
    """
    return victim.share is None and (is_stand_in(victim.pods[0], index) or all(pod.deleting for pod in victim.pods))


def _is_last_of(owner: WorkloadObject, pod: Pod, index: WorkloadIndex, spared: Spared) -> bool:
    others = (other for other in started_pods(owner, index, spared.stopping) if other.key != pod.key)
    return not any(other.spec.wants_devices for other in others)


def _is_needed_by(owner: WorkloadObject, pod: Pod, cluster: ClusterState) -> bool:
    """Return whether the pod's role would fall below its minimum without it.

    This is for a pod that is in no group, such as a Ray head or the only worker.
    """
    if not owner.adapter.runs_whole or (role := role_in_group(pod, cluster)) is None:
        return False
    peers = (peer for peer in cluster.workloads.pods_of(owner) if peer.node and not (peer.finished or peer.deleting))
    age = pod.created or _NOT_YET, pod.name
    return (
        sum((peer.created or _NOT_YET, peer.name) < age and role_in_group(peer, cluster) == role for peer in peers)
        < role.minimum
    )


class Candidates:
    """The victims that one cycle may choose from. Each is worked out once."""

    def __init__(self, index: WorkloadIndex, now: datetime, pace: Budget, spared: Spared) -> None:
        self._index, self._now, self._pace, self._spared = index, now, pace, spared
        self._by_pod: dict[str, Victim | None] = {}
        self._by_share: dict[QuotaNode, list[Victim]] = {}
        self._young: set[QuotaNode] = set()

    def of_share(self, leaf: QuotaNode) -> list[Victim]:
        """Return the share's victims, the cheapest first and then the latest to start.

        Those that a disruption budget protects come last.
        """
        if leaf not in self._by_share:
            distinct = dict.fromkeys(
                filter(None, (self.of_pod(member.pod) for member in self._index.running[leaf].values()))
            )
            victims = sorted(
                distinct, key=lambda victim: (victim.began, victim.pods[0].created or _NOT_YET, victim.pods[0].key)
            )[::-1]
            victims.sort(key=lambda victim: victim.eviction_order)
            self._weigh_budgets(victims)
            self._by_share[leaf] = sorted(victims, key=lambda victim: victim.breaks_budget)
        return self._by_share[leaf]

    def has_young_pods(self, leaf: QuotaNode) -> bool:
        """Return whether `minRuntime` has kept a pod in this share's tree from being a candidate."""
        return leaf.root in self._young

    def of_pod(self, pod: Pod) -> Victim | None:
        """Return the victim that this pod is part of, or None if the queue does not stop the pod."""
        if pod.key not in self._by_pod:
            self._pace.spend(20)
            victim = victim_of(pod, self._index, self._spared) if self._may_stop(pod) else None
            if victim and victim.share and self._is_young(victim, victim.share):
                self._young.add(victim.share.root)
                victim = None
            run = self._index.groups.run_of.get(pod.key)
            alike = (
                run.core
                if victim and run and not victim.is_surplus and self._index.members[pod.key] in run.core_set
                else ()
            )
            self._by_pod.update((peer.pod.key, victim) for peer in alike if victim and peer.pod.key in victim.members)
            self._by_pod[pod.key] = victim
            if victim and not victim.share:
                self._weigh_budgets((victim,))
        return self._by_pod[pod.key]

    def _may_stop(self, pod: Pod) -> bool:
        index, member = self._index, self._index.members.get(pod.key)
        run = index.groups.run_of.get(pod.key)
        ids = (peer.id for peer in run.core) if run and member in run.core_set else (identity(pod),)
        if any(id in self._spared for id in ids) or (member and member.is_protected):
            return False
        if pod.gone_at and self._now.timestamp() - pod.gone_at >= STUCK_TERMINATING.total_seconds():
            return False
        if member and member.share.name and member.share.queues:
            return member.share.allows_eviction
        # The scheduler takes no claimed device from a pod. Nor may a share's job lose a pod that has no devices.
        owner = index.context.cluster.workloads.owner_of(pod)
        peers = (
            (index.members.get(peer.key) for peer in index.context.cluster.workloads.pods_of(owner)) if owner else ()
        )
        is_fixture = pod.is_daemon or GUARD_KEY in pod.labels or MIRROR_ANNOTATION in pod.annotations
        return is_stand_in(pod, index) or not (
            is_fixture or pod.spec.claims or any(peer and peer.share.name for peer in peers)
        )

    def _is_young(self, victim: Victim, share: QuotaNode) -> bool:
        if not (min_runtime := share.spec.min_runtime):
            return False
        if victim.began < _NOT_YET:
            return self._now - victim.began < min_runtime + TIMESTAMP_PRECISION
        # A pod that is on its way may be running by the time that it is evicted.
        return not all(member.pod.unschedulable or member.has_other_gates for member in victim.members.values())

    def _weigh_budgets(self, victims: Iterable[Victim]) -> None:
        """Mark the victims that would exceed a disruption budget if they were stopped in this order."""
        budgets, spent = self._index.context.cluster.disruption_budgets, Counter[str]()
        for victim in victims if budgets else ():
            namespace_budgets = list(budgets.get(victim.pods[0].namespace, {}).items())
            self._pace.spend(1 + len(namespace_budgets) * len(victim.pods))
            for key, budget in namespace_budgets:
                covered = sum(bool(pod.node) and all_accept(budget.selector, pod.labels) for pod in victim.pods)
                spent[key] += covered
                victim.breaks_budget |= bool(covered) and spent[key] > budget.disruptions_allowed
