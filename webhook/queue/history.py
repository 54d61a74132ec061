"""What a cycle knows of the cycles before it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from webhook.cluster.state import ClusterState
from webhook.model.backoff import next_delay
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.workloads.index import InFlight

BACKOFF_REMEMBERED = timedelta(hours=1)


class Standing(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What a pod or a suspended workload has gained by preempting. See queue/preemption/standing.py."""

    immune_to: frozenset[str] | None = None
    final: bool = False
    evicted_in_vain: int = 0
    """How often some of its victims could not be stopped."""
    overtook: frozenset[str] = frozenset()
    """The shares that it went before only for their past use. They evict nobody to even that out."""
    nominated: bool = False
    """It waits for its victims to stop."""


class ToSuspend(msgspec.Struct, frozen=True):
    kind: str
    name: str
    uid: str
    generation: int


class Stop(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Pods of one namespace that stop together. It is stored before it begins, so that any leader can finish it."""

    namespace: str
    pods: tuple[tuple[str, str], ...]
    """Names, each with the end of its uid."""
    reason: str
    message: str
    """These two are for the Event."""
    time: datetime
    grace_seconds: int
    """The longest that a pod may take."""
    owner: ToSuspend | None = None
    preemptor: str = ""

    def remaining(self, cluster: ClusterState) -> Iterator[Pod]:
        """Its pods that have not ended yet."""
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
    """When the last wait began that ended in vain."""
    rests_until: datetime | None = None


@dataclass(slots=True)
class Observations:
    """What one cycle leaves for the next. Each makes new ones, and the leader keeps them only with its plan."""

    overtaken: dict[str, Amount | float] = field(default_factory=dict)
    """The cards that have gone past each waiting workload, on each GPU model."""
    timers: dict[str, StarvationTimer] = field(default_factory=dict)
    unbound_since: dict[str, tuple[bool, datetime]] = field(default_factory=dict)
    """Whether each released pod has room, and since when that has been so."""
    broken_since: dict[str, datetime] = field(default_factory=dict)
    """By `Run.trouble`."""
    warned: set[str] = field(default_factory=set)
    """The broken runs whose pods have had their Event."""
    nodes: dict[str, str] = field(default_factory=dict)
    """Where pods that are not bound yet were counted, by key."""
    ahead_of_quota: dict[str, str] = field(default_factory=dict)
    """The pods and workload objects that went first on their Reservation, with its name."""
    set_aside_nodes: tuple[str, ...] = ()
    set_aside_for: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """For each workload, the keys of its pods or the uid of its object, and its part of those nodes."""
    set_aside_trees: tuple[str, ...] = ()
    """The roots under which quota is set aside."""


@dataclass(slots=True)
class History:
    """A cycle only reads this. The leader changes it as its writes succeed or fail."""

    observed: Observations = field(default_factory=Observations)
    in_flight: InFlight = field(default_factory=InFlight)
    nominated: dict[str, str] = field(default_factory=dict)
    """The nodes that the scheduler is being told, by the pod's id."""
    unnominated: set[str] = field(default_factory=set)
    """The pods whose nomination was refused. They go without."""
    refused: set[str] = field(default_factory=set)
    """The pods whose release was refused."""
    standings: dict[str, Standing] = field(default_factory=dict)
    stops: list[Stop] = field(default_factory=list)
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    """By `Workload.source_id`."""
    spared: dict[str, datetime] = field(default_factory=dict)
    """Pods that could not be stopped, by id, and until when they are passed over."""

    def forked(self) -> "History":
        """For a rehearsal. Writes that are under way count as not made, since it has no leader to finish them."""
        standings, backoffs = self.standings.copy(), self.backoffs.copy()
        return History(
            self.observed, standings=standings, stops=self.stops.copy(), backoffs=backoffs, spared=self.spared.copy()
        )

    def backoff_of(self, source_id: str, now: datetime) -> Backoff | None:
        backoff = self.backoffs.get(source_id)
        return backoff if backoff and now < backoff.until else None

    def back_off(self, source_id: str, now: datetime, first: float, longest: float, why: str) -> None:
        """Make it wait `first` seconds, or twice as long as the last time. Failures during the wait add nothing."""
        last = self.backoffs.get(source_id)
        if last is None or last.until <= now or last.seconds < first:
            seconds = next_delay(last.seconds if last else 0, first, longest)
            self.backoffs[source_id] = Backoff(now + timedelta(seconds=seconds), seconds, why)

    def forget_expired(self, now: datetime) -> None:
        self.backoffs = {key: one for key, one in self.backoffs.items() if now < one.until + BACKOFF_REMEMBERED}
        self.spared = {key: until for key, until in self.spared.items() if now < until}
