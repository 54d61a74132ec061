"""What a scheduling cycle decides, and what it leaves for the next."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime

from webhook.model.node_constraints import GpuModel, Requirement
from webhook.model.quantity import Amount
from webhook.quota.tree import QuotaNode
from webhook.rules.queue.entries import PodId, PodInfo, QueueEntry, WaitReason
from webhook.rules.queue.models.entries import on_each_model
from webhook.rules.queue.preemption.guard import PreemptionGuard
from webhook.rules.queue.starvation import StarvationTimer

AHEAD = WaitReason("ahead", "other pods are ahead of it")
RECLAIMING = WaitReason("reclaim", "the pods whose place it takes have to stop first")


@dataclass(slots=True)
class CycleHistory:
    """What one cycle leaves for the next. A new leader has only the preemptors and the guard, and restarts the rest."""

    bypassed: dict[PodId, Amount] = field(default_factory=dict)
    timers: dict[PodId, StarvationTimer] = field(default_factory=dict)
    fitting_since: dict[PodId, datetime] = field(default_factory=dict)
    preemptors: dict[PodId, datetime] = field(default_factory=dict)
    """With when each was first promised capacity."""
    evicted: set[PodId] = field(default_factory=set)
    """Whether or not the cache shows it yet."""
    spared: set[PodId] = field(default_factory=set)
    """Pods whose eviction has just been refused."""
    ahead_of_quota: dict[PodId, str] = field(default_factory=dict)
    """Owners' pods that were released on their Reservation, with its name."""
    nodes: dict[PodId, str] = field(default_factory=dict)
    """What the scheduler was told of pods that are not bound yet."""
    postponed: dict[PodId, datetime] = field(default_factory=dict)
    """Entries that fit, but would race with others at the scheduler, with when they first would have."""
    kept_nodes: tuple[str, ...] = ()
    guard: PreemptionGuard = field(default_factory=PreemptionGuard)


@dataclass(slots=True)
class Plan:
    releases: list[QueueEntry] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)
    """For released pods that the scheduler should be told, the node that they were assumed on."""
    pins: dict[str, tuple[Requirement, ...]] = field(default_factory=dict)
    """For released pods, the node labels that they must be held to."""
    models: dict[str, GpuModel] = field(default_factory=dict)
    """For released pods that named no GPU model, the one that they get."""
    preemptors: dict[QueueEntry, list[PodInfo]] = field(default_factory=dict)
    """Entries that will fit once pods have stopped, with those still to be evicted for them."""
    reasons: dict[tuple[QuotaNode, Hashable], WaitReason] = field(default_factory=dict)
    is_complete: bool = True

    def reason_for(self, entry: QueueEntry) -> WaitReason:
        if entry in self.preemptors or (entry.lines and any(other.id == entry.id for other in self.preemptors)):
            return RECLAIMING
        if entry.lines:
            return on_each_model(
                [(model, self.reasons.get((share, shape), AHEAD)) for share, shape, model in entry.lines]
            )
        return entry.unready or self.reasons.get((entry.share, entry.shape), AHEAD)
