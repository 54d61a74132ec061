"""`Workload` and `PodSet`, the types that the queue decides on.

A workload is pods that start together: a lone pod, a group, or the pods that a suspended object will create.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from webhook.adapters import marks
from webhook.adapters.stored import WorkloadObject
from webhook.allocator.requirements import PodRequirements
from webhook.cluster.groups import Group
from webhook.model.memo import hashed_once
from webhook.model.moments import FOREVER
from webhook.model.nodes.constraints import GpuModel, Toleration
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.model.quantity import Amount
from webhook.policy.common import Policy
from webhook.policy.placement import Placement, TopologyLevel
from webhook.policy.reservation import Reservation
from webhook.quota.charged import ChargedPods, WaitReason, share_charges, subject_of
from webhook.quota.resource_quotas import PodsToCreate
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.count import Count
from webhook.rules.device_scope import DeviceScope
from webhook.rules.reservation.role import PodRole
from webhook.workloads.demand import Demand
from webhook.workloads.order_in_share import SortKey, Submitted
from webhook.workloads.time_limits import NO_LIMIT, TimeLimit, grace_of

TOO_COSTLY = WaitReason("costly", "its namespace's selectors or searches are costly, and are worked through in turn")
PAUSED = WaitReason("paused", f"it has the annotation {marks.PAUSED}")
_NO_REQUIREMENTS, _NO_DEVICES = PodRequirements(), Count(())

DEFAULT_GROUP_TIMEOUT = timedelta(minutes=5)
SCALABLE_KINDS = ("ReplicaSet", "StatefulSet")

Stage = Literal["gated", "suspended", "expected"]
"""`gated` pods exist. Those of a `suspended` workload do not. `expected` pods are about to be created."""


@dataclass(slots=True, eq=False)
class PodSet(ChargedPods):
    """One stored pod, or several identical pods that do not exist yet, with what the policies decide about each."""

    waits: bool = True
    requirements: PodRequirements = _NO_REQUIREMENTS
    """What the allocator needs to place the pod.

    Like `scope`, `devices` and `roles`, it is set only until it is bound.
    """
    scope: DeviceScope | None = None
    devices: Count = field(default_factory=lambda: _NO_DEVICES)
    """The pod's devices in `scope`, which are the ones to pack."""
    roles: tuple[tuple[Policy[Reservation], PodRole], ...] = ()
    """The pod's role under each enforced Reservation, such as owner or blocked."""
    obstacle: WaitReason | None = None
    """Why the pod cannot be considered yet."""
    group: Group | None = None
    placement: Placement | None = None
    model: GpuModel | None = None
    """The GPU model that the share and charges are for, and that the pod will be pinned to."""
    options: tuple["PodSet", ...] = ()
    """For a waiting pod that names no GPU model, a copy of this pod set for each model that it could get."""
    owner_uid: str = ""
    """The uid of the topmost workload object that the pod comes from."""
    submitted: Submitted | None = None
    released_size: int = 0
    """The size of the group in which the queue released the pod."""
    stated_priority: int | None = None
    """The priority from the annotation or from Kueue's label."""
    is_bumped: bool = False
    tolerations: tuple[Toleration, ...] = ()
    """The tolerations that the pod's quotas add. `requirements` includes them already."""
    time_limit: TimeLimit = NO_LIMIT
    is_guess: bool = False
    """True if the pod comes from a template, to which other webhooks may still add."""

    @property
    def id(self) -> str:
        return identity(self.pod)

    @property
    def source_id(self) -> str:
        """Return an id that outlasts the pods: that of their workload object, controller or group.

        Back-offs are filed under this id.
        """
        group = self.group and f"{self.pod.namespace}/{self.group.key}"
        return self.owner_uid or self.pod.controller_uid or group or self.id

    @property
    def has_other_gates(self) -> bool:
        return any(gate != QUEUE_GATE for gate in self.pod.spec.gates)

    @property
    def possible_tolerations(self) -> tuple[Toleration, ...]:
        """Return the tolerations that the pod's quotas add on any GPU model that it could get."""
        return tuple({toleration: None for variant in (self, *self.options) for toleration in variant.tolerations})

    @property
    def needs_partner(self) -> bool:
        """Return whether the pod has required pod affinity."""
        return bool(self.requirements.peer_rules.affinity)

    @property
    def keep_together(self) -> tuple[TopologyLevel, ...]:
        return self.placement.keep_together if self.placement and self.group else ()

    @property
    def is_packed(self) -> bool:
        return self.placement is not None and self.placement.strategy == "Pack"

    @property
    def group_timeout(self) -> timedelta:
        return (
            self.share.spec.group_timeout or (self.placement and self.placement.group_timeout) or DEFAULT_GROUP_TIMEOUT
        )

    @property
    def is_replica(self) -> bool:
        """Return whether the pod is one of a service's replicas, which must not all depend on one node."""
        return self.pod.controller_kind in SCALABLE_KINDS and not self.group

    @property
    def priority(self) -> int:
        """Return the pod's priority within its share.

        Between shares and at the scheduler, only `spec.priority` counts.
        """
        return self.pod.spec.priority if self.stated_priority is None else self.stated_priority

    @property
    def preemption_priority(self) -> float:
        """Return the priority below which pods may be preempted for this one."""
        return self.pod.spec.priority if self.pod.spec.may_preempt else -math.inf

    @property
    def owns(self) -> list[Policy[Reservation]]:
        return [reservation for reservation, role in self.roles if role == "owner"]

    @property
    def cards(self) -> Amount:
        """Return the cards of one pod, under the quota name that counts the most of them."""
        cards = self.charge.cards
        return max((cards.get(name, 0) for name in self.share.devices), default=0) or self.devices.cards

    @property
    def shared_claims(self) -> set[str]:
        """Return the pod's names for the claims that other pods of its group get too.

        A PodGroup may share any claim.
        """
        return {ref.name for ref in self.pod.spec.claims if ref.resource_claim_name or self.pod.pod_group}

    @property
    def sort_key(self) -> SortKey:
        pod = self.pod
        created = pod.created.timestamp() if pod.created else 0.0
        return SortKey(
            not self.is_bumped, True, -self.priority, *(self.submitted or (created, pod.key)), created, pod.key
        )

    @property
    def shape(self) -> Hashable:
        """Return a key that is equal for pod sets that cost the same, and that fit or fail to fit alike."""
        companions = (tuple(cards.items()) for cards in self.charge.shared.values() if self.share.resources)
        costs = (
            *self.charge.per_pod.items(),
            *companions,
            *((charge.policy, charge.cards) for charge in self.limit_charges),
        )
        return self._treatment, self.count, self.pod.spec, self.requirements.shape, self.time_limit, costs

    @property
    def demand(self) -> Demand:
        spec, needs = self.pod.spec, self.requirements
        totals = {f"{charge.policy} {position}": charge.cards for position, charge in enumerate(self.limit_charges)}
        parts = needs.requests, *needs.container_devices, self.charge.per_pod, *self.charge.shared.values(), totals
        names = tuple(tuple(sorted(part)) for part in parts)
        amounts = (part[name] for part, in_order in zip(parts, names, strict=True) for name in in_order)
        rank = self.priority, spec.priority, spec.may_preempt, spec.gates, spec.has_own_scheduler
        return Demand((self._treatment, needs.constraints, names, rank), (self.count, *amounts))

    @property
    def _treatment(self) -> Hashable:
        """Return a key for how the policies treat the pod, apart from its cost."""
        # A hold may let in one service's pod, but not an identical pod of another service or revision.
        origin = self.pod.namespace, self.pod.controller_uid if self.roles and self.pod.service else ""
        placement = self.placement and self.placement.cache_key
        return origin, self.share, placement, self.roles, self.model, self.is_protected, self.is_guess

    def times(self, count: int) -> "PodSet":
        return replace(self, count=count, options=tuple(option.times(count) for option in self.options))

    def renamed(self, name: str) -> "PodSet":
        """Return a pod set for a single one of these pods, with this name and with generated claims of its own."""
        pod, shared = self.pod.edited(name=name, uid=""), self.shared_claims
        claims = tuple(
            claim if claim.name in shared else claim._replace(key=f"{pod.key}/{claim.name}")
            for claim in self.requirements.claims
        )
        return replace(
            self, pod=pod, count=1, requirements=replace(self.requirements, key=pod.key, claims=claims, uid="")
        )


@dataclass(eq=False)
class Workload:
    """Pods that take one turn in the queue, and start together or not at all."""

    pod_sets: tuple[PodSet, ...]
    sort_key: SortKey
    shape: Hashable = field(default_factory=object)
    """Workloads of one shape fit or fail alike, so one is tried for all."""
    obstacle: WaitReason | None = None
    """Why it cannot be considered yet."""
    stage: Stage = "gated"
    owner: WorkloadObject | None = None
    """The object whose pods do not exist yet."""
    to_create: tuple[PodsToCreate, ...] = ()
    """All that the owner will create, if the namespace has ResourceQuotas."""
    peers: Sequence[PodSet] = ()
    """The pods of its group that are past the queue."""
    group_size: int = 0
    """The size of the group that it starts or completes. 0 for a lone pod, and for a pod above its group's minimum."""
    not_before: datetime | None = None
    """The workload waits until then, because more may become known of its group."""
    options: tuple["Workload", ...] = ()
    """A copy of the workload for each GPU model that it could get, in order of preference.

    Empty if it has no choice.
    """

    def __lt__(self, other: "Workload") -> bool:
        """Order two options of one workload by preference. Nothing else ever ties in the queue's order."""
        return self.options.index(self) < self.options.index(other)

    @classmethod
    def of(cls, *pod_sets: PodSet) -> "Workload":
        obstacle = next((pod_set.obstacle for pod_set in pod_sets if pod_set.obstacle), None)
        is_ordinary = not any(pod_set.is_bumped for pod_set in pod_sets)
        return cls(pod_sets, pod_sets[0].sort_key._replace(is_ordinary=is_ordinary), obstacle=obstacle)

    @classmethod
    def alone(cls, pod_set: PodSet, peers: Sequence[PodSet] = (), not_before: datetime | None = None) -> "Workload":
        shape = hashed_once((pod_set.shape, pod_set.group, not_before))
        return cls((pod_set,), pod_set.sort_key, shape, pod_set.obstacle, peers=peers, not_before=not_before)

    @cached_property
    def id(self) -> str:
        """Return the id under which the workload's history is filed. It is the same on every GPU model."""
        return (self.owner.uid or self.owner.key) if self.owner else self.first.id

    @cached_property
    def sort_key_among_shares(self) -> SortKey:
        """Return the sort key without the priority that a tenant states, which counts only within its share."""
        return self.sort_key._replace(starts_something=True, negated_priority=-self.first.pod.spec.priority)

    @cached_property
    def starvation_key(self) -> str:
        """Return the key under which it is counted how far the workload was overtaken on this GPU model."""
        return f"{self.id} {self.model}" if self.model else self.id

    @property
    def job_id(self) -> str:
        """Return the id of what a user would call one workload. All the gated pods of one Job have the same."""
        return self.first.owner_uid or self.id

    @cached_property
    def pods(self) -> list[PodSet]:
        """Return one pod set for each pod, the largest first. Pods that need another pod beside them come last."""
        pods: list[PodSet] = []
        for pod_set in sorted(self.pod_sets, key=lambda pod_set: (pod_set.needs_partner, -pod_set.devices.cards)):
            names = (f"{pod_set.pod.name}#{number}" for number in range(pod_set.count))
            pods += (pod_set,) if pod_set.count == 1 else map(pod_set.renamed, names)
        return pods

    @cached_property
    def demand(self) -> Demand | None:
        """Return what the workload asks for, to compare it with similar workloads.

        Return None if it has no share, if its pods differ, or if its group has begun. It is then compared with no
        other.
        """
        if self.pod_sets[1:] or self.peers or not self.share.name:
            return None
        family, amounts = self.first.demand
        return Demand(hashed_once((family, self.stage)), amounts)

    @cached_property
    def pod_count(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @cached_property
    def cards(self) -> Amount:
        return sum(pod_set.cards * pod_set.count for pod_set in self.pod_sets)

    @cached_property
    def charges(self) -> list[ShareCharge]:
        return share_charges(self.pod_sets)

    @cached_property
    def model(self) -> GpuModel | None:
        return next((pod_set.model for pod_set in self.pod_sets if pod_set.model), None)

    @cached_property
    def preemption_priority(self) -> float:
        return min(pod_set.preemption_priority for pod_set in self.pod_sets)

    @cached_property
    def is_bumped(self) -> bool:
        return any(pod_set.is_bumped for pod_set in self.pod_sets)

    def gone_by(self, start: datetime) -> datetime:
        """Return when the pods will have left if they start at `start`, or `FOREVER` unless all have a time limit."""
        if self.first.time_limit is NO_LIMIT:
            return FOREVER
        ends = [(pod_set.time_limit.end(start), grace_of(pod_set.pod)) for pod_set in self.pod_sets]
        return max(end + grace if end < FOREVER else end for end, grace in ends)

    @cached_property
    def first(self) -> PodSet:
        return self.pod_sets[0]

    @cached_property
    def share(self) -> QuotaNode:
        return self.first.share

    @property
    def namespace(self) -> str:
        return self.first.pod.namespace

    @property
    def source_id(self) -> str:
        return self.first.source_id

    @property
    def subjects(self) -> Sequence[Pod | WorkloadObject]:
        """Return the objects that users see waiting, on which the wait reason is reported."""
        return (self.owner,) if self.owner else [pod_set.pod for pod_set in self.pod_sets]

    @property
    def subject(self) -> str:
        return subject_of(self.pod_sets)

    @property
    def needs_domain(self) -> bool:
        """Return whether the workload must be pinned to one rack or the like, which cannot be chosen without room."""
        return any(level.required for level in self.first.keep_together)

    @property
    def has_other_gates(self) -> bool:
        return any(pod_set.has_other_gates for pod_set in self.pod_sets)


def identity(pod: Pod) -> str:
    """Return the pod's uid, or its key if it has none, as a pod from a file may not."""
    return pod.uid or pod.key
