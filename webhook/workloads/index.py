"""`WorkloadIndex`, which keeps track of what runs and what waits in each share as pods and workload objects change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from webhook.adapters import marks
from webhook.adapters.marks import Grant
from webhook.adapters.table import WATCHED_KINDS
from webhook.cluster.groups import Group, described_workload
from webhook.model.budget import Budget, Pause
from webhook.model.indexes import put_under
from webhook.model.kueue import KUEUE_GATE
from webhook.model.nodes.constraints import GpuModel
from webhook.model.pods.pod import STAND_IN_LABEL, Pod
from webhook.policy.matching import MatchInput
from webhook.quota.quotas import Quotas
from webhook.quota.totals import RemainingTotals
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge, ShareUsage
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.context_index import PodIndex
from webhook.rules.device_limit.usage import LimitCharge
from webhook.workloads.groups import GroupKey, Groups
from webhook.workloads.known_ends import KnownEnds
from webhook.workloads.lines import Lines
from webhook.workloads.objects import QueuedObjects
from webhook.workloads.order_in_share import Submitted
from webhook.workloads.sizing import Sizer, note_rank
from webhook.workloads.suspended import Rank
from webhook.workloads.time_limits import NO_LIMIT, start_of, time_limit_of
from webhook.workloads.unshared import UnsharedPods
from webhook.workloads.unused_claims import UnusedClaims
from webhook.workloads.workload import PAUSED, TOO_COSTLY, PodSet, Workload, identity

_MOST_NOTED = 256


class Released(NamedTuple):
    """What the leader is writing to a pod in order to release it."""

    model: GpuModel | None = None
    group_size: int = 0


@dataclass(slots=True)
class InFlight:
    """Decisions of the leader that the cache does not show yet, by uid. The index counts them as done."""

    released: dict[str, Released] = field(default_factory=dict)
    granted: dict[str, Grant] = field(default_factory=dict)


class WorkloadIndex(PodIndex):
    def __init__(self, context: PolicyContext, now: datetime, in_flight: InFlight | None = None) -> None:
        super().__init__(context, now)
        cluster, self._in_flight, self._sizer = context.cluster, in_flight or InFlight(), Sizer(context, now)
        self.trees, self.models, self.no_share = self._sizer.trees, self._sizer.models, self._sizer.trees.no_share
        shares = (*self.trees.shares, self.no_share)
        self.usage, self.protected_usage = ShareUsage(), ShareUsage()
        self.members: dict[str, PodSet] = {}
        """Every pod in the index, by key. The other maps of pods here use the same keys."""
        self.by_id: dict[str, PodSet] = {}
        self.waiting: dict[QuotaNode, dict[str, PodSet]] = {share: {} for share in shares}
        self.waiting_of: dict[str, dict[str, PodSet]] = {}
        """The waiting pods, by the uid of the workload object that they come from."""
        self.stalled_of: dict[str, dict[str, PodSet]] = {}
        """In the same way, the shares' released pods that have started no container, or are behind another gate."""
        self.running: dict[QuotaNode, dict[str, PodSet]] = {share: {} for share in shares}
        """All the pods that are past the queue, bound or not."""
        self.unbound: dict[str, PodSet] = {}
        self.terminating: dict[str, PodSet] = {}
        self.known_ends = KnownEnds()
        self.nominated: dict[str, PodSet] = {}
        """The waiting pods that have a nominated node."""
        self.withdrawn: dict[str, PodSet] = {}
        self.owners: dict[str, PodSet] = {}
        """The pods of Reservations' owners that are not bound yet."""
        self.outside: dict[str, Pod] = {}
        """The bound device pods that no enforced share counts."""
        self.unshared = UnsharedPods(context, self.trees.shares)
        self.stand_ins: dict[str, Pod] = {}
        self.started_by_name: list[PodSet] = []
        """The latest of the queue's pods that were created with a `nodeName`. The leader empties this list."""
        self.replicas: dict[str, dict[str, PodSet]] = {}
        """The pods of each ReplicaSet and StatefulSet, by its uid."""
        self.priorities: dict[QuotaNode, Counter[int]] = {share: Counter() for share in shares}
        """How many of each share's pods have each priority."""
        self.ranks: dict[QuotaNode, Counter[int]] = {share: Counter() for share in shares}
        """How many of each share's pods have each priority within the share."""
        self.draining = [share for share in self.trees.shares if share.is_drained and share.allows_eviction]
        self.lines = Lines(shares, self.models)
        self.groups = Groups(cluster, self.lines)
        self.objects = QueuedObjects(context, now, self.lines, self._in_flight.granted)
        self.unused_claims = UnusedClaims(cluster)
        self._arrived_pods = 0
        self._created_on_node: set[str] = set()
        self._other_charges: dict[str, dict[QuotaNode, ShareCharge]] = {}
        self._catalogs = self.models.catalog, cluster.catalog_revision
        self._unscanned = list(cluster.pods.values())
        cluster.listeners.append(self._observe)

    @property
    def arrivals(self) -> int:
        """Return how many pods and objects have joined the queue so far."""
        return self._arrived_pods + self.objects.arrivals

    @property
    def is_idle(self) -> bool:
        """Return whether the queue has nothing to decide."""
        objects = self.objects.resumed or self.objects.unsized or self.stalled_of
        is_draining = any(map(self.running.get, self.draining))
        pods = self.unbound or self.groups.troubled or self.stand_ins
        return not (self.lines.workloads or pods or objects or is_draining)

    def close(self) -> None:
        super().close()
        self.lines.close()
        self.context.cluster.listeners.remove(self._observe)

    def quotas(self, now: datetime, pause: Pause = None) -> Quotas:
        """Return a copy of the quota usage, on which a cycle can book its decisions."""
        totals = RemainingTotals(self.context, now, pause)
        for pod_set in self.unbound.values():  # The cache may still show their gate.
            totals.add(pod_set)
        return Quotas(self.usage.fork(), self.protected_usage.fork(), totals)

    def waiting_in(self, share: QuotaNode) -> int:
        """Return how many pods and suspended objects wait in this share, not counting its descendants."""
        return len(self.waiting[share]) + self.lines.suspended[share]

    def limit_charges(self, pod_set: PodSet) -> tuple[LimitCharge, ...]:
        """Return a waiting pod's current charges against totals. Its claims may have changed since the last refresh."""
        key = pod_set.pod.key
        if key not in self._dirty.keys or (stored := self.context.cluster.device_pods.get(key)) is None:
            return pod_set.limit_charges
        budget = Budget(STEPS_PER_STORED_POD)
        return self._sizer.size(
            stored, self.context.match_input_of(stored, budget), budget, False, pod_set.model
        ).limit_charges

    def recount(self, pods: Iterable[Pod]) -> None:
        """Mark these pods to be counted again in the next refresh."""
        self._dirty.keys.update(dict.fromkeys(pod.key for pod in pods))

    def refresh(self, pause: Pause = None) -> None:
        pace, cluster = Budget.unlimited(pause), self.context.cluster
        while self._unscanned:
            if (pod := self._unscanned.pop()).finished and cluster.pods.get(pod.key) is pod:
                self.groups.observe(pod.key, pod)
            pace.spend()
        if self._catalogs != (catalogs := (self.models.catalog, cluster.catalog_revision)):
            self._catalogs = catalogs
            self.recount(pod_set.pod for waiting in self.waiting.values() for pod_set in waiting.values())
            self.objects.resize()
        self.objects.refresh(pace)
        super().refresh(pause)
        self.groups.refresh(pace)

    def group_key(self, pod: Pod, group: Group, share: QuotaNode, match_input: MatchInput) -> GroupKey:
        """Return the key under which the pod's group is filed.

        Where GPU models divide the namespace, one group's pods may be in different shares, so the key names no share.
        """
        return self.no_share if self.models.divide_namespace(match_input) else share, f"{pod.namespace}/{group.key}"

    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        if old := self.members.pop(key, None):
            self._remove(old)
        self.outside.pop(key, None)
        self.unshared.remove(key)
        self.stand_ins.pop(key, None)
        if (stored := self.context.cluster.pods.get(key)) is None or stored.finished:
            return
        if STAND_IN_LABEL in stored.labels and stored.namespace == self.context.own_namespace:
            self.stand_ins[key] = stored
        released = self._in_flight.released.get(identity(stored)) if stored.is_queued else None
        waits = stored.is_queued and released is None
        # A pod joins the queue, or passes it, only once Kueue's gate has come off.
        if waits and (stored.deleting or self._is_at_kueues_gate(stored)):
            return
        match_input = self.context.match_input_of(stored, budget)
        pod_set = self._size(stored, pod is not None, waits, released, match_input, budget)
        if stored.node and not (pod_set.share.name and pod_set.share.queues):
            self.outside[key] = stored
        if pod and stored.node and not pod_set.share.name:
            self.unshared.add(pod, budget)
        # A pod that has outstayed its grace period costs no quota, but its room is still about to come free.
        is_leaving, is_on_its_way = stored.node and stored.deleting, pod_set.roles and not stored.unschedulable
        if pod_set.share.name or pod_set.placement or pod_set.group or waits or released or is_leaving or is_on_its_way:
            self._add(pod_set, match_input)
            self._arrived_pods += waits and old is None
        if (pod_set.share.name or pod_set.placement) and old is None and key in self._created_on_node:
            self.started_by_name = [*self.started_by_name[-_MOST_NOTED:], pod_set]
        self._created_on_node.discard(key)
        if pod_set.share.name and not (waits or pod_set.model):
            self._charge_other_shares(pod_set, match_input, budget)

    def _is_at_kueues_gate(self, pod: Pod) -> bool:
        return KUEUE_GATE in pod.spec.gates and self.context.cluster.kueue.manages_pod(pod)

    def _size(
        self,
        pod: Pod,
        is_counted: bool,
        waits: bool,
        released: Released | None,
        match_input: MatchInput,
        budget: Budget,
    ) -> PodSet:
        """Return the pod's entry for the index.

        `is_counted` is False for an exempt or overdue pod, which costs nothing.
        """
        if is_counted:
            pod_set = self._sizer.size(pod, match_input, budget, waits, released and released.model)
        else:
            pod_set = PodSet(pod, self.no_share, waits=waits)
        owner = self.context.cluster.workloads.owner_of(pod)
        annotated = owner or described_workload(pod, self.context.cluster)[0]
        is_paused = marks.is_paused(pod.annotations) or (annotated is not None and annotated.is_paused)
        note_rank(pod_set, annotated)
        is_active = owner is not None and not (owner.is_finished or owner.adapter.is_suspended)
        if owner and is_active:
            self.objects.latest_ranks[owner.uid] = Rank(pod.spec.priority, pod.annotations.get(marks.PRIORITY))
        time_limit = time_limit_of(pod, (owner, self.context.cluster.workloads.controller_of(pod)))
        for variant in (pod_set, *pod_set.options):
            variant.time_limit = time_limit
            variant.owner_uid = owner.uid if owner else ""
            variant.submitted = Submitted.of(owner) if owner and is_active and owner.adapter.suspend_field else None
            if self.is_estimate(pod, budget):
                variant.obstacle = TOO_COSTLY
            elif is_paused and (variant.share.name or variant.placement):
                variant.obstacle = PAUSED
        if pod_set.group and not waits:
            stored_size = marks.released_size(pod.annotations, pod_set.group.key)
            pod_set.released_size = released.group_size if released else stored_size
        return pod_set

    def _charge_other_shares(self, pod_set: PodSet, match_input: MatchInput, budget: Budget) -> None:
        """Charge a released pod that could land on several GPU models to each model's share, until it is bound."""
        membership = (option.membership for option in self.models.options(pod_set.pod, match_input, budget))
        if other_charges := {share: charge for share, charge in filter(None, membership) if share is not pod_set.share}:
            self._other_charges[pod_set.pod.key] = other_charges
        for share, charge in other_charges.items():
            self.usage.book(share, (charge,))

    def _add(self, pod_set: PodSet, match_input: MatchInput) -> None:
        pod, key = pod_set.pod, pod_set.pod.key
        self.members[key] = self.by_id[pod_set.id] = pod_set
        self._count_priorities(pod_set, 1)
        if pod_set.is_replica and not pod.deleting:
            put_under(self.replicas, pod.controller_uid, key, pod_set)
        if pod_set.owns:
            self.owners[key] = pod_set
        if pod_set.group:
            self.groups.add(self.group_key(pod, pod_set.group, pod_set.share, match_input), pod_set)
        elif pod_set.waits:
            self.lines.add(Workload.alone(pod_set))
        if not pod_set.waits:
            self.running[pod_set.share][key] = pod_set
            self._book(pod_set, 1)
            is_stalled = (pod.is_being_created and not pod.is_crashing) or pod_set.has_other_gates
            if is_stalled and pod_set.owner_uid and pod_set.share.name and not pod.deleting:
                put_under(self.stalled_of, pod_set.owner_uid, key, pod_set)
            if pod.deleting:
                self.terminating[key] = pod_set
            elif not pod.node:
                self.unbound[key] = pod_set
            elif pod_set.time_limit is not NO_LIMIT:
                self.known_ends.add(pod_set.time_limit.end(start_of(pod, self.now)), pod_set)
            return
        self.waiting[pod_set.share][key] = pod_set
        if pod_set.owner_uid:
            put_under(self.waiting_of, pod_set.owner_uid, key, pod_set)
        if pod.nominated:
            self.nominated[key] = pod_set
        if pod.withdrawn:
            self.withdrawn[key] = pod_set

    def _remove(self, pod_set: PodSet) -> None:
        key, share = pod_set.pod.key, pod_set.share
        self.by_id.pop(pod_set.id, None)
        self._count_priorities(pod_set, -1)
        if pod_set.is_replica:
            put_under(self.replicas, pod_set.pod.controller_uid, key, None)
        for other_share, charge in self._other_charges.pop(key, {}).items():
            self.usage.book(other_share, (charge,), -1)
        if pod_set.group:
            self.groups.remove(pod_set)
        elif pod_set.waits:
            self.lines.remove(self.lines.of_pod[key])
        if not pod_set.waits:
            self._book(pod_set, -1)
            self.known_ends.remove(pod_set)
            put_under(self.stalled_of, pod_set.owner_uid, key, None)
        elif pod_set.owner_uid:
            put_under(self.waiting_of, pod_set.owner_uid, key, None)
        by_state = self.unbound, self.terminating, self.nominated, self.withdrawn, self.owners
        for pods in (self.waiting[share], self.running[share], *by_state):
            pods.pop(key, None)

    def _count_priorities(self, pod_set: PodSet, sign: int) -> None:
        for by_share, priority in ((self.priorities, pod_set.pod.spec.priority), (self.ranks, pod_set.priority)):
            counts = by_share[pod_set.share]
            counts[priority] += sign
            if not counts[priority]:
                del counts[priority]

    def _book(self, pod_set: PodSet, sign: int) -> None:
        self.usage.book(pod_set.share, (pod_set.charge,), sign)
        if pod_set.is_protected:
            self.protected_usage.book(pod_set.share, (pod_set.charge,), sign)

    def _observe(self, kind: str, key: str, old: Any, new: Any) -> None:
        """Note a change in the cluster for the next refresh. It changes nothing else, since it may run mid-cycle."""
        self.objects.observe(kind, key, old, new)
        if kind == "Pod" and (new or old).spec.wants_devices:
            self.groups.observe(key, new)
            if old is None and new.node and not new.finished:
                self._created_on_node.add(key)
            if old and old.node and not old.finished and (new is None or new.finished):
                self.unused_claims.pod_left(old)
        elif kind in WATCHED_KINDS and old and new and old.roles != new.roles:
            workloads = self.context.cluster.workloads
            for pod in workloads.pods_of(workloads.topmost(new) or new) if self.groups.run_of else ():
                self.groups.touch(pod.key)
