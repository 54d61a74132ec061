"""The units of the queue: a pod on its own, or the waiting pods of a group."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, cast

from webhook.allocator.requirements import PodRequirements
from webhook.cluster.groups import Group as Gang
from webhook.model.node_constraints import GpuModel
from webhook.model.pods import QUEUE_GATE, Pod
from webhook.model.quantity import Amount
from webhook.policy.common import Policy
from webhook.policy.placement import Placement, TopologyLevel
from webhook.policy.reservation import Reservation
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.count import Count
from webhook.rules.device_limit.usage import LimitCharge
from webhook.rules.device_scope import DeviceScope
from webhook.rules.reservation.role import PodRole

PodId = tuple[str, str]
"""Key and uid."""
SortKey = tuple[int, float, str]
"""Sorts by priority, then age, then name."""


class WaitReason(NamedTuple):
    """Why a pod waits. The code stays the same while the figures in the text change."""

    code: str
    text: str


_UNCOUNTED = Count(())
TOO_COSTLY = WaitReason("costly", "its namespace's selectors or searches are costly, and are worked through in turn")


@dataclass(slots=True, eq=False)
class PodInfo:
    pod: Pod
    share: QuotaNode
    charge: ShareCharge
    waits: bool
    requirements: PodRequirements | None
    """None once it is bound."""
    lacks: str = ""
    """A claim or template without which its cost is unknown."""
    roles: tuple[tuple[Policy[Reservation], PodRole], ...] = ()
    """What each enforced Reservation takes it for, until it is bound."""
    is_estimate: bool = False
    """Its share and charge are the worst case, until its costly selectors or conditions have been run."""
    gang: Gang | None = None
    placement: Placement | None = None
    scope: DeviceScope | None = None
    count: Count = field(default_factory=lambda: _UNCOUNTED)
    """Of the devices in `scope`, which are those to pack. Like the next, only until it is bound."""
    limit_charges: tuple[LimitCharge, ...] = ()
    """What it will hold of the enforced totals."""
    model: GpuModel | None = None
    """The nodes that its share and charges are for, and that it will be held to."""
    options: tuple["PodInfo", ...] = ()
    """For a waiting pod that names no GPU model, itself on each model that it could get."""
    is_protected: bool = False

    @property
    def has_other_gates(self) -> bool:
        return any(gate != QUEUE_GATE for gate in self.pod.spec.gates)

    @property
    def keep_together(self) -> tuple[TopologyLevel, ...]:
        return self.placement.keep_together if self.placement and self.gang else ()

    @property
    def is_steered(self) -> bool:
        """Whether the scheduler is told the node that the queue counts on."""
        if self.pod.spec.peer_rules.needs_scoring:
            return False
        return not self.placement or self.placement.strategy == "Pack" or bool(self.keep_together)

    @property
    def preemption_priority(self) -> float:
        """It may take the place of pods below this."""
        return self.pod.spec.priority if self.pod.spec.may_preempt else -math.inf

    @property
    def owns(self) -> list[Policy[Reservation]]:
        return [reservation for reservation, role in self.roles if role == "owner"]

    @property
    def sort_key(self) -> SortKey:
        pod = self.pod
        return -pod.spec.priority, pod.created.timestamp() if pod.created else 0.0, pod.key


@dataclass(slots=True, eq=False)
class QueueEntry:
    members: tuple[PodInfo, ...]
    sort_key: SortKey
    shape: Hashable
    """Entries of one shape fit or fail alike, so one is tried for all."""
    unready: WaitReason | None = None
    completes_group: bool = False
    peers: Sequence[PodInfo] = ()
    """The pods of its group that are past the queue."""
    not_before: datetime | None = None
    """Until then, more may become known of its group."""
    rank: int = 0
    """Among the entries of the same pods, one for each GPU model."""
    lines: tuple[tuple[QuotaNode, Hashable, GpuModel | None], ...] = ()
    """The share, shape and model of each of those."""

    def __lt__(self, other: "QueueEntry") -> bool:
        return self.rank < other.rank

    @classmethod
    def alone(cls, info: PodInfo, peers: Sequence[PodInfo] = (), not_before: datetime | None = None) -> "QueueEntry":
        pod, requirements = info.pod, info.requirements
        assert requirements
        claims = tuple(wanted.spec for wanted in requirements.claims)
        named = tuple(ref.resource_claim_name for ref in pod.spec.claims)
        costs = (*info.charge.own.items(), *((charge.policy, charge.cards) for charge in info.limit_charges))
        origin = pod.namespace, info.gang, info.placement and info.placement.cache_key, not_before
        shape = (origin, pod.spec, claims, named, costs, info.roles, info.is_protected)
        return cls((info,), info.sort_key, shape, unknown_cost((info,)), peers=peers, not_before=not_before)

    @property
    def size(self) -> Amount:
        return sum(sum(info.charge.cards.values()) or info.count.cards for info in self.members)

    @property
    def needs_capacity(self) -> bool:
        """Whether it would be of no use at the scheduler without room: a group, or a pod that must join one."""
        return len(self.members) > 1 or (self.needs_domain and (bool(self.peers) or self.completes_group))

    @property
    def needs_domain(self) -> bool:
        """Whether it must be held to one rack or the like, which cannot be chosen without room."""
        return any(level.required for level in self.members[0].keep_together)

    @property
    def subject(self) -> str:
        return "its group" if len(self.members) > 1 else "it"

    def is_gathering(self, now: datetime) -> bool:
        return self.not_before is not None and now < self.not_before

    @property
    def share(self) -> QuotaNode:
        return self.members[0].share

    @property
    def id(self) -> PodId:
        return identity(self.members[0].pod)

    @property
    def line_id(self) -> PodId:
        """For what is remembered of it on one GPU model. It stands for its pod wherever `id` does."""
        model = self.lines[self.rank][2] if self.lines else None
        return cast(PodId, (*self.id, model)) if model else self.id

    @property
    def charges(self) -> list[ShareCharge]:
        return [info.charge for info in self.members]

    @property
    def protected_charges(self) -> list[ShareCharge]:
        return [info.charge for info in self.members if info.is_protected]

    @property
    def preemption_priority(self) -> float:
        return min(info.preemption_priority for info in self.members)


def identity(pod: Pod) -> PodId:
    return pod.key, pod.uid


def unknown_cost(members: Collection[PodInfo]) -> WaitReason | None:
    if any(info.is_estimate for info in members):
        return TOO_COSTLY
    return next((WaitReason("claim", f"{info.lacks} does not exist yet") for info in members if info.lacks), None)
