"""Who runs and who waits in each share, kept current as pods change."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter

from webhook.allocator.requirements import PodRequirements, requirements_of
from webhook.cluster.groups import GROUP_LABEL
from webhook.cluster.groups import Group as Gang
from webhook.model.budget import Budget, Pause
from webhook.model.node_constraints import GpuModel
from webhook.model.pods import QUEUE_GATE, Pod
from webhook.policy.claim_defaults import ClaimDefaults
from webhook.policy.common import Devices
from webhook.policy.matching import MatchInput
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge, ShareUsage
from webhook.rules.context import STEPS_PER_STORED_POD, PodIndex, PolicyContext
from webhook.rules.count import count_pod
from webhook.rules.device_limit.usage import LimitCharge, charges_under, limits_with_totals
from webhook.rules.placement import placement_of
from webhook.rules.queue.capacity.unused_claims import UnusedClaims
from webhook.rules.queue.entries import PodId, PodInfo, QueueEntry, identity
from webhook.rules.queue.groups import entries_of_group, group_of, run_of, size_of_group, split_runs
from webhook.rules.queue.models.entries import entries_by_model
from webhook.rules.queue.models.gpu_models import GpuModels, on_model
from webhook.rules.reservation.role import role_of

ShapeQueue = list[QueueEntry]
"""The ready entries of one shape in one share, in turn."""
GroupKey = tuple[QuotaNode, str]

_SORT_KEY = attrgetter("sort_key")
_ALL_GPUS = Devices()
_AUTO = Placement(groups="Auto")


@dataclass(slots=True)
class GroupPods:
    """The pods of one share and namespace that have one label, or one job."""

    members: dict[str, PodInfo] = field(default_factory=dict)
    entries: list[QueueEntry] = field(default_factory=list)
    runs: dict[str, list[PodInfo]] = field(default_factory=dict)
    """For each pod, those that it starts and stops with."""
    whole_runs: set[str] = field(default_factory=set)


class QueueIndex(PodIndex):
    def __init__(self, context: PolicyContext, now: datetime, released: Mapping[PodId, GpuModel | None] = {}) -> None:
        """`released` has the pods to count as running even while the cache shows their gate, with their models."""
        super().__init__(context, now)
        self.trees = context.index(QuotaTrees, now)
        self.models = context.index(GpuModels, now)
        self._catalog = self.models.catalog
        self.no_share = self.trees.no_share
        shares = (*self.trees.shares, self.no_share)
        self.usage, self.protected_usage = ShareUsage(), ShareUsage()
        self.members: dict[str, PodInfo] = {}
        self.waiting: dict[QuotaNode, dict[str, PodInfo]] = {share: {} for share in shares}
        self.running: dict[QuotaNode, dict[str, PodInfo]] = {share: {} for share in shares}
        """All that are past the queue, bound or not."""
        self.shape_queues: dict[QuotaNode, dict[Hashable, ShapeQueue]] = {share: {} for share in shares}
        self.entry_of: dict[str, QueueEntry] = {}
        """The first, where a pod has one for each GPU model."""
        self._options: dict[PodId, list[QueueEntry]] = {}
        self._other_charges: dict[str, dict[QuotaNode, ShareCharge]] = {}
        self._group_keys: dict[str, GroupKey] = {}
        self.unbound: dict[str, PodInfo] = {}
        self.terminating: dict[str, PodInfo] = {}
        self.owners: dict[str, PodInfo] = {}
        """The pods of Reservations' owners that are not bound yet."""
        self.outside: dict[str, Pod] = {}
        """The bound device pods that no enforced share counts."""
        self.unused_claims = UnusedClaims(context.cluster)
        self.arrivals = 0
        self._released = released
        self._reservations = [policy for policy in context.policies.of(Reservation) if policy.spec.mode == "Enforce"]
        self._limits = [policy for policy in limits_with_totals(context.policies) if policy.spec.mode == "Enforce"]
        self.groups: dict[GroupKey, GroupPods] = {}
        self.partly_bound: dict[GroupKey, list[list[PodInfo]]] = {}
        self._changed_groups: set[GroupKey] = set()
        self._succeeded: dict[tuple[str, str], str] = {}
        """For a group and one run of it, a pod that has succeeded."""
        self._unscanned = (
            list(context.cluster.pods.values()) if self.trees.shares or context.policies.of(Placement) else []
        )

    def refresh(self, pause: Pause = None) -> None:
        pace = Budget.unlimited(pause)
        while self._unscanned:
            self._note_success(self._unscanned.pop())
            pace.spend()
        if self._catalog != (catalog := self.models.catalog):
            self._catalog = catalog
            self.recount(info.pod for waiting in self.waiting.values() for info in waiting.values())
        super().refresh(pause)
        while self._changed_groups:
            pace.spend(3 * self._regroup(self._changed_groups.pop()))

    def recount(self, pods: Iterable[Pod]) -> None:
        """Look at these again in the next refresh."""
        self._dirty.keys.update(dict.fromkeys(pod.key for pod in pods))

    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        old = self.members.pop(key, None)
        if old:
            self._remove(key, old)
        self.outside.pop(key, None)
        if old and old.pod.node and key not in self.context.cluster.device_pods:
            self.unused_claims.pod_left(old.pod)
        if (stored := self.context.cluster.pods.get(key)) is None:
            return
        self._note_success(stored)
        gated = QUEUE_GATE in stored.spec.gates and identity(stored) not in self._released
        if gated and stored.deleting:
            return
        queued = QUEUE_GATE in stored.spec.gates
        match_input = self.context.match_input_of(stored, budget)
        model = self._released.get(identity(stored)) if queued else None
        assigned = pod and self.trees.assign(on_model(pod, model), match_input, budget, queued)
        found = pod and placement_of(pod, match_input, self.context, self.now, budget, queued)
        placement = found.spec if found and found.spec.mode == "Enforce" else None
        if assigned and gated and not assigned[0].queues:
            assigned = None
        holds_devices = stored.node and key in self.context.cluster.device_pods
        if holds_devices and not (assigned and assigned[0].queues):
            self.outside[key] = stored
        is_on_its_way = pod and self._reservations and not (stored.node or stored.unschedulable)
        # Its group may run on a model that no quota names, and still has to be found by a pod that joins it.
        has_peers = pod and pod.node and GROUP_LABEL in pod.labels and self.models.divide_namespace(match_input)
        # One that has outstayed its grace period costs no quota, but its room is still about to come free.
        if not (assigned or placement or gated or is_on_its_way or has_peers or (holds_devices and stored.deleting)):
            return
        share, charge = assigned or (self.no_share, ShareCharge({}, {}))
        info = PodInfo(
            stored, share, charge, gated, None, placement=placement, is_protected=share.protects(match_input)
        )
        info.model = model
        if placement or assigned or has_peers:
            info.gang = group_of(stored, placement, self.context.cluster)
        if not stored.node:
            info.requirements = requirements_of(stored, self.context.cluster)
        if pod and not pod.node:
            self._size_up(info, match_input, budget)
        if pod and gated:
            self._add_options(info, match_input, budget)
        elif pod and assigned and not model:
            self._charge_other_shares(info, match_input, budget)
        if info.gang:
            self._group_keys[key] = self.group_key(stored, info.gang, info.share, match_input)
        info.is_estimate = self.is_estimate(stored, budget)
        self._add(key, info)
        self.arrivals += gated and old is None

    def _size_up(self, info: PodInfo, match_input: MatchInput, budget: Budget) -> None:
        """What is needed to find a pod its node."""
        pod, context = on_model(info.pod, info.model), self.context
        assert info.requirements
        quotas = (devices for devices in info.share.devices.values() if context.scope(devices).includes(pod))
        packed = info.placement.devices if info.placement else None
        info.scope = context.scope(
            packed if packed and context.scope(packed).includes(pod) else next(quotas, _ALL_GPUS)
        )
        info.count = count_pod(pod, info.scope, budget).without_admin_access()
        info.roles = tuple(
            (policy, role_of(info.pod, policy, context, self.now, match_input)) for policy in self._reservations
        )
        if QUEUE_GATE in pod.spec.gates:
            info.limit_charges = charges_under(self._limits, pod, context, self.now, budget)
        if info.share is not self.no_share or info.gang:
            info.lacks = self._lacks(pod, info.requirements)

    def _add_options(self, info: PodInfo, match_input: MatchInput, budget: Budget) -> None:
        options = []
        for model, assigned, has_nodes in self.models.options(info.pod, match_input, budget):
            if not (assigned or has_nodes or info.gang):
                continue  # It would not wait for room, and so be held to nodes that may never come.
            share, charge = assigned or (self.no_share, ShareCharge({}, {}))
            options.append(replace(info, share=share, charge=charge, model=model))
            options[-1].is_protected = share.protects(match_input)
            self._size_up(options[-1], match_input, budget)
        # Without a share it may have to wait at the scheduler, so it is held to a model only if a total requires it.
        if options and info.share is self.no_share and not info.gang:
            options.insert(0, replace(info))
        if options:
            info.share, info.charge, info.options = options[0].share, options[0].charge, tuple(options)

    def _charge_other_shares(self, info: PodInfo, match_input: MatchInput, budget: Budget) -> None:
        """Past the queue, a pod that could land on several models holds quota on each until it is bound."""
        options = self.models.options(info.pod, match_input, budget)
        if others := {
            one.assigned[0]: one.assigned[1] for one in options if one.assigned and one.assigned[0] is not info.share
        }:
            self._other_charges[info.pod.key] = others
        for share, charge in others.items():
            self.usage.book(share, (charge,))

    def group_key(self, pod: Pod, gang: Gang, share: QuotaNode, match_input: MatchInput) -> GroupKey:
        """On different GPU models its pods are in different shares, and yet in one group."""
        return self.no_share if self.models.divide_namespace(match_input) else share, f"{pod.namespace}/{gang.key}"

    def options_of(self, entry: QueueEntry) -> list[QueueEntry]:
        """The entries of the same pods, one for each GPU model that they could get."""
        return self._options.get(entry.id) or [entry]

    def find(self, pod: PodId) -> PodInfo | None:
        info = self.members.get(pod[0])
        return info if info and info.pod.uid == pod[1] else None

    def limit_charges_of(self, pod: Pod, models: Mapping[str, GpuModel] = {}) -> tuple[LimitCharge, ...]:
        """For a waiting pod, as it stands now: its claims may have changed since the last refresh."""
        info, stored = self.find(identity(pod)), self.context.cluster.device_pods.get(pod.key)
        if info and not info.options and pod.key not in models and pod.key not in self._dirty.keys:
            return info.limit_charges
        counted = on_model(stored or pod, models.get(pod.key))
        return charges_under(self._limits, counted, self.context, self.now, Budget(STEPS_PER_STORED_POD))

    def group_of(self, info: PodInfo) -> Iterable[PodInfo]:
        group = self.groups.get(self._group_keys[info.pod.key]) if info.pod.key in self._group_keys else None
        return group.runs.get(info.pod.key, (info,)) if group else (info,)

    def _lacks(self, pod: Pod, requirements: PodRequirements) -> str:
        if requirements.missing:
            return requirements.missing[0]
        # A default may make the generated claim cost more than its template, and a PodGroup may be replaced.
        ungenerated = (claim for claim in requirements.claims if claim.key not in self.context.cluster.claims)
        claim = next(ungenerated, None) if pod.pod_group or self.context.policies.of(ClaimDefaults) else None
        return f'the ResourceClaim for "{claim.name}"' if claim else ""

    def _add(self, key: str, info: PodInfo) -> None:
        self.members[key] = info
        if info.owns:
            self.owners[key] = info
        if info.gang:
            self.groups.setdefault(self._group_keys[key], GroupPods()).members[key] = info
            self._changed_groups.add(self._group_keys[key])
        if info.waits:
            self.waiting[info.share][key] = info
            if not info.gang:
                self._enqueue(QueueEntry.alone(info))
            return
        self.running[info.share][key] = info
        self._book(info, 1)
        if info.pod.deleting:
            self.terminating[key] = info
        elif info.requirements:
            self.unbound[key] = info

    def _remove(self, key: str, info: PodInfo) -> None:
        for share, charge in self._other_charges.pop(key, {}).items():
            self.usage.book(share, (charge,), -1)
        if info.gang:
            group = self.groups[group_key := self._group_keys.pop(key)]
            del group.members[key]
            self._changed_groups.add(group_key)
            self._dequeue_group(group)
        elif info.waits:
            self._dequeue(self.entry_of[key])
        if not info.waits:
            self._book(info, -1)
        for index in (self.waiting[info.share], self.running[info.share], self.unbound, self.terminating, self.owners):
            index.pop(key, None)

    def _book(self, info: PodInfo, sign: int) -> None:
        self.usage.book(info.share, (info.charge,), sign)
        if info.is_protected:
            self.protected_usage.book(info.share, (info.charge,), sign)

    def _regroup(self, key: GroupKey) -> int:
        self._dequeue_group(group := self.groups[key])
        self.partly_bound.pop(key, None)
        if not group.members:
            del self.groups[key]
        runs = {run_of(info.pod, info.gang) for info in group.members.values() if info.gang}
        succeeded = {run for run in runs if (key[1], run) in self._succeeded}
        group.whole_runs |= succeeded - {""}
        group.runs = {}
        for members in split_runs(group.members.values(), group.whole_runs):
            group.runs.update((info.pod.key, members) for info in members)
            some_succeeded = any(info.gang and run_of(info.pod, info.gang) in succeeded for info in members)
            group.entries += entries_of_group(members, some_succeeded)
            present = [info for info in members if not info.pod.deleting]
            if not some_succeeded and 0 < sum(bool(info.pod.node) for info in present) < min(
                size_of_group(members), len(present)
            ):
                self.partly_bound.setdefault(key, []).append(present)
        for entry in group.entries:
            self._enqueue(entry)
        return len(group.members)

    def _dequeue_group(self, group: GroupPods) -> None:
        while group.entries:
            self._dequeue(group.entries.pop())

    def _note_success(self, pod: Pod) -> None:
        if pod.succeeded and pod.controller_uid and (gang := group_of(pod, _AUTO, self.context.cluster)):
            self._succeeded[f"{pod.namespace}/{gang.key}", run_of(pod, gang)] = pod.key
            oldest = next(iter(self._succeeded))
            if (witness := self._succeeded.pop(oldest)) in self.context.cluster.pods:
                self._succeeded[oldest] = witness

    def _enqueue(self, entry: QueueEntry) -> None:
        options = entries_by_model(entry, self.models)
        self.entry_of.update((info.pod.key, options[0]) for info in entry.members)
        if len(options) > 1:
            self._options[entry.id] = options
        for option in options if not options[0].unready else ():
            insort(self.shape_queues[option.share].setdefault(option.shape, []), option, key=_SORT_KEY)

    def _dequeue(self, entry: QueueEntry) -> None:
        options = self._options.pop(entry.id, None) or [self.entry_of[entry.id[0]]]
        for info in entry.members:
            del self.entry_of[info.pod.key]
        for option in options if not options[0].unready else ():
            shape_queues = self.shape_queues[option.share]
            shape_queue = shape_queues[option.shape]
            del shape_queue[bisect_left(shape_queue, option.sort_key, key=_SORT_KEY)]
            if not shape_queue:
                del shape_queues[option.shape]
