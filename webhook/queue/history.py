"""`History`, which holds what a cycle knows of earlier cycles and of the leader's writes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec

from webhook.cluster.state import ClusterState
from webhook.model.backoff import next_delay
from webhook.model.moments import NEVER
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.quota.charged import WaitReason
from webhook.workloads.index import InFlight

BACKOFF_REMEMBERED = timedelta(days=1)
"""Long enough for a workload to wait for its next turn, and to fail in the same way."""
FIRST_BAR_SECONDS, LONGEST_BAR_SECONDS = 3600, 86400


class Standing(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What a pod or a suspended workload has gained by preempting. See queue/preemption/standing.py."""

    immune_to: frozenset[str] | None = None
    final: bool = False
    evicted_in_vain: int = 0
    """How often it has preempted and could not use the room, since a victim stayed or its own pods never came."""
    overtook: frozenset[str] = frozenset()
    """The shares that it went before only because of their past use. They may not evict it to even that out."""
    nominated: bool = False
    """True while it waits for its victims to stop."""
    barred_until: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    """It preempts nobody until then."""

    def after_evicting_in_vain(self, now: datetime) -> "Standing":
        """Return the standing with one more such attempt. From the second on, each bars it for twice as long."""
        times = self.evicted_in_vain + 1
        bar = timedelta(seconds=min(FIRST_BAR_SECONDS << max(times - 2, 0), LONGEST_BAR_SECONDS))
        return msgspec.structs.replace(self, evicted_in_vain=times, barred_until=now + bar if times > 1 else None)

    def is_barred(self, now: datetime) -> bool:
        return self.barred_until is not None and now < self.barred_until


class ToSuspend(msgspec.Struct, frozen=True):
    kind: str
    name: str
    uid: str
    generation: int


class Stop(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Pods of one namespace that stop together. It is stored before it begins, so that any leader can finish it."""

    namespace: str
    pods: tuple[tuple[str, str], ...]
    """Each pod's name, with the end of its uid."""
    reason: str
    message: str
    """`reason` and `message` are for the Event."""
    time: datetime
    grace_seconds: int
    """The longest that a pod may take to stop."""
    owner: ToSuspend | None = None
    preemptor: str = ""

    def remaining(self, cluster: ClusterState) -> Iterator[Pod]:
        """Return the stop's pods that have not ended yet."""
        stored = ((cluster.pods.get(f"{self.namespace}/{name}"), uid) for name, uid in self.pods)
        return (pod for pod, uid in stored if pod and pod.uid.endswith(uid) and not pod.finished)


class Backoff(msgspec.Struct, frozen=True):
    until: datetime
    seconds: float
    why: str


class StarvationTimer(NamedTuple):
    """How long room has been set aside for one workload.

    Pods that outlast its timeout are taken to run for ever, so that nothing idles behind them. The timeout then
    doubles, so that pods which do finish cannot starve the workload, however long each runs.
    """

    timeout: timedelta = timedelta(hours=1)
    since: datetime | None = None
    outlasted_at: datetime | None = None
    """The start of the last wait that timed out. Pods that were running by then are taken to run for ever."""
    rests_until: datetime | None = None


class Relapse(NamedTuple):
    """How long a group has been broken by a crash loop, and when that was last seen."""

    broken_for: timedelta
    seen: datetime


@dataclass(slots=True)
class Observations:
    """What one cycle leaves for the next.

    Each cycle makes a new instance, which the leader keeps only with its plan.
    """

    overtaken: dict[str, Amount | float] = field(default_factory=dict)
    """By how many cards others have overtaken each waiting workload, on each GPU model."""
    timers: dict[str, StarvationTimer] = field(default_factory=dict)
    unbound_since: dict[str, tuple[bool, datetime]] = field(default_factory=dict)
    """Whether each released pod has room, and since when that has been so."""
    broken_since: dict[str, datetime] = field(default_factory=dict)
    """Since when each group has been broken, by `Run.trouble`."""
    relapses: dict[str, Relapse] = field(default_factory=dict)
    idle_since: dict[str, datetime] = field(default_factory=dict)
    """Since when each resumed object has been getting nowhere, by its uid."""
    warned: set[str] = field(default_factory=set)
    """The broken runs whose pods have had their Event."""
    nodes: dict[str, str] = field(default_factory=dict)
    """The node that each unbound pod was counted on, by the pod's key."""
    ahead_of_quota: dict[str, str] = field(default_factory=dict)
    """The pods and workload objects that went first because of a Reservation, each with the Reservation's name."""
    set_aside_nodes: tuple[str, ...] = ()
    set_aside_for: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """For each workload, the keys of its pods or the uid of its object, and the nodes that are set aside for it."""
    set_aside_trees: tuple[str, ...] = ()
    """The roots under which quota is set aside."""
    complete_due: datetime = NEVER
    """From then on, no cycle may end early until one has given every turn."""
    tried_shapes: set[Hashable] = field(default_factory=set)
    """The shapes that have had to wait, in the last cycle that did not end early or since."""
    blocked: dict[str, tuple[Amount, WaitReason]] = field(default_factory=dict)
    """The workloads whose overtaking was counted in those cycles, each with its cards and what it lacked."""
    kept_for: dict[str, list[str]] = field(default_factory=dict)
    """The starving workloads for which something is kept, with their nodes. The keys are those of `overtaken`."""


@dataclass(slots=True)
class History:
    """The leader's memory between cycles.

    A cycle only reads it, and the leader changes it as writes succeed or fail.
    """

    observed: Observations = field(default_factory=Observations)
    in_flight: InFlight = field(default_factory=InFlight)
    nominated: dict[str, str] = field(default_factory=dict)
    """The nominations that are being written, as a node name by the pod's id."""
    unnominated: set[str] = field(default_factory=set)
    """The pods whose nomination was refused. They are released without one."""
    refused: set[str] = field(default_factory=set)
    """The pods whose release was refused."""
    standings: dict[str, Standing] = field(default_factory=dict)
    stops: list[Stop] = field(default_factory=list)
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    """The back-offs, by `Workload.source_id`."""
    spared: dict[str, datetime] = field(default_factory=dict)
    """Pods that could not be stopped, by id, and until when they are passed over."""

    def forked(self) -> "History":
        """Return a copy for a forecast. It leaves out the writes under way, since no leader would finish them there."""
        standings, backoffs = self.standings.copy(), self.backoffs.copy()
        return History(
            self.observed, standings=standings, stops=self.stops.copy(), backoffs=backoffs, spared=self.spared.copy()
        )

    def backoff_of(self, source_id: str, now: datetime) -> Backoff | None:
        backoff = self.backoffs.get(source_id)
        return backoff if backoff and now < backoff.until else None

    def back_off(self, source_id: str, now: datetime, first: float, longest: float, why: str) -> None:
        """Start a back-off of `first` seconds, or twice as long as the last one, up to `longest`.

        A failure during a back-off does not extend it, unless that back-off is shorter than `first`.
        """
        last = self.backoffs.get(source_id)
        if last is None or last.until <= now or last.seconds < first:
            seconds = next_delay(last.seconds if last else 0, first, longest)
            self.backoffs[source_id] = Backoff(now + timedelta(seconds=seconds), seconds, why)

    def forget_expired(self, now: datetime) -> None:
        self.backoffs = {
            key: backoff for key, backoff in self.backoffs.items() if now < backoff.until + BACKOFF_REMEMBERED
        }
        self.spared = {key: until for key, until in self.spared.items() if now < until}
