"""`Plan`, the result of a cycle, and its parts. Nothing in a plan has happened until the leader carries it out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.adapters.marks import Grant
from webhook.adapters.stored import WorkloadObject
from webhook.allocator.fit import Fit
from webhook.model.dra.claims import Claim
from webhook.model.nodes.constraints import Requirement
from webhook.model.pods.pod import Pod
from webhook.queue.history import Observations, Standing, Stop
from webhook.quota.charged import WaitReason
from webhook.quota.quotas import Quotas
from webhook.workloads.by_model import reason_on_all
from webhook.workloads.workload import PodSet, Workload

AHEAD = WaitReason("ahead", "other pods are ahead of it")
ITS_TURN = WaitReason("turn", "it is its turn, and there is room")
CLEARING = WaitReason("clearing", "its Reservation's nodes will have room once the pods that are stopping have left")
RECLAIMING = WaitReason("reclaim", "the pods whose place it takes have to stop first")


class PodRelease(NamedTuple):
    pod_set: PodSet
    node: str = ""
    """The node to nominate, which the scheduler tries first."""
    pins: tuple[Requirement, ...] = ()
    """The requirements to write into the pod's spec, which its node must then meet."""
    deadline_seconds: int = 0
    """A deadline to give a pod that backfills on its Job's deadline, since the author could still extend that one."""


class Start(NamedTuple):
    """A workload whose gates come off, or whose object is resumed."""

    workload: Workload
    pods: tuple[PodRelease, ...] = ()
    grant: Grant | None = None
    overtook: frozenset[str] = frozenset()
    """The shares that would have gone first, but for their past use."""


class Preemption(NamedTuple):
    preemptor: Workload
    stops: list[Stop]
    standing: Standing


class Requeueing(NamedTuple):
    """A workload that is stopped, so that it waits in the queue again."""

    stop: Stop
    source_id: str
    first_backoff_seconds: float = 0
    arrived: Workload | None = None
    """The pods that the object created, if those did not fit although its templates had."""


class Withdrawal(NamedTuple):
    """A release that is taken back from a pod which nothing would replace."""

    pod_set: PodSet
    why: str
    first_backoff_seconds: float = 0


class Notice(NamedTuple):
    """A Warning Event."""

    pod: Pod
    reason: str
    message: str


class StandIn(NamedTuple):
    """A pod in gpuwarden's namespace that asks an autoscaler for a node, while the real one waits."""

    name: str
    pod_set: PodSet
    label: str
    """The label value that all the stand-ins of one workload share."""
    pins: tuple[Requirement, ...] = ()


@dataclass(slots=True)
class Plan:
    starts: list[Start] = field(default_factory=list)
    unsized: list[WorkloadObject] = field(default_factory=list)
    """Objects to resume without a grant, since only their pods will tell what they need."""
    preemptions: list[Preemption] = field(default_factory=list)
    requeues: list[Requeueing] = field(default_factory=list)
    withdrawals: list[Withdrawal] = field(default_factory=list)
    failures: list[Withdrawal] = field(default_factory=list)
    """The withdrawn pods to mark as failed, because they must not wait any longer."""
    deallocations: list[Claim] = field(default_factory=list)
    """The claims of withdrawn pods whose devices are to be freed."""
    nominations: dict[PodSet, str] = field(default_factory=dict)
    """The nominations to write for pods that are not released now. An empty node name takes a nomination back."""
    new_stand_ins: list[StandIn] = field(default_factory=list)
    old_stand_ins: list[Pod] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    outcomes: dict[str, WaitReason] = field(default_factory=dict)
    """The outcomes that apply to one workload alone, by its id and in the order of the turns.

    Such a workload has started, has been promised room, or waits for a reason that others of its shape do not share.
    """
    reasons: dict[Hashable, WaitReason] = field(default_factory=dict)
    """Why the other workloads wait, by shape."""
    passed_over: dict[Hashable, WaitReason] = field(default_factory=dict)
    """For each shape that had no turn, the reason of the workload that it waits behind."""
    quotas: Quotas | None = None
    """The quota usage as the cycle has left it."""
    kept_for: list[Workload] = field(default_factory=list)
    """The starving workloads for which room or quota is set aside."""
    placed: Mapping[str, tuple[PodSet, Fit]] = field(default_factory=dict)
    """Where each pod that is on its way is counted, by key."""
    observed: Observations = field(default_factory=Observations)
    steps: int = 0
    """What the cycle has cost, in the steps of a `Budget`."""
    is_complete: bool = True
    """False if some workloads have had no turn, since the cycle has ended early or has started as many as it may."""
    has_ended_early: bool = False
    """True if the turns were cut short since nothing more could start. The plan then lacks most reasons to wait."""

    @property
    def has_more_to_start(self) -> bool:
        return not (self.is_complete or self.has_ended_early)

    def has_had_turn(self, workload: Workload) -> bool:
        """Return whether the workload has had a turn so far, or has been passed over."""
        return workload.id in self.outcomes or workload.shape in self.reasons or workload.shape in self.passed_over

    def reason_for(self, workload: Workload) -> WaitReason:
        """Return the workload's outcome in this cycle, or why it waits, over all its GPU models."""
        if reason := workload.obstacle or self.outcomes.get(workload.id):
            return reason
        if workload.options:
            return reason_on_all([(option.model, self.reason_for_shape(option)) for option in workload.options])
        return self.reason_for_shape(workload)

    def reason_for_shape(self, workload: Workload) -> WaitReason:
        """Return why workloads of this shape wait, on this GPU model.

        For a shape that was passed over, the figures are worked out only now, when they are asked for.
        """
        if (shape := workload.shape) in self.passed_over and shape not in self.reasons and self.quotas:
            self.reasons[shape] = self.quotas.shortage(workload.pod_sets) or self.passed_over[shape]
        return self.reasons.get(shape, AHEAD)
