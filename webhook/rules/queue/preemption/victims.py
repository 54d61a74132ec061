"""Which pods the queue may evict at all, and in what order."""

from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from webhook.model.budget import Budget
from webhook.model.pods import Pod
from webhook.quota.tree import QuotaNode
from webhook.rules.queue.entries import PodId, PodInfo, identity
from webhook.rules.queue.index import QueueIndex

Victim = list[PodInfo]
"""One pod, or all the pods of a group."""

_NOT_YET = datetime.max.replace(tzinfo=UTC)
_PRECISION = timedelta(seconds=1)
"""Of a pod's timestamps, which are rounded down."""


class Candidates:
    """For one cycle."""

    def __init__(self, index: QueueIndex, now: datetime, pace: Budget, exempt: Container[PodId]) -> None:
        """`exempt` has the pods that run on a Reservation, and those whose eviction has just been refused."""
        self._index, self._now, self._pace, self._exempt = index, now, pace, exempt
        self._in_order: dict[QuotaNode, list[PodInfo]] = {}
        self.passed_over_young = False
        """Set whenever `minRuntime` keeps one from being a candidate."""

    def of(self, leaf: QuotaNode, gone: Container[str], below: float = float("inf")) -> Iterator[Victim]:
        """The lowest priority first, and then the latest to start. `below` is a priority."""
        seen = set[PodInfo]()
        for info in self.in_order(leaf):
            self._pace.spend(5)
            if info.pod.spec.priority >= below:
                return
            if info in seen or info.pod.key in gone:
                continue
            victim = [peer for peer in self._index.group_of(info) if not peer.waits and peer.pod.key not in gone]
            seen.update(victim)
            if all(peer.pod.spec.priority < below for peer in victim) and self.may_evict(victim):
                yield victim

    def in_order(self, leaf: QuotaNode) -> list[PodInfo]:
        if leaf not in self._in_order:
            self._in_order[leaf] = sorted(self._index.running[leaf].values(), key=_eviction_order, reverse=True)
            self._pace.spend(len(self._in_order[leaf]))
        return self._in_order[leaf]

    def may_evict(self, victim: Victim) -> bool:
        if any(info.is_protected or identity(info.pod) in self._exempt for info in victim):
            return False
        young = is_young(victim, self._now)
        self.passed_over_young |= young
        return not young


def is_young(victim: Sequence[PodInfo], now: datetime) -> bool:
    """Within `minRuntime`. A group is as old as its oldest pod, or replacing one at a time would shield it for ever."""
    if not (min_runtime := victim[0].share.spec.min_runtime):
        return False
    if began := min((_began(info.pod) for info in victim if info.pod.node), default=None):
        return now - began < min_runtime + _PRECISION
    # One that is on its way may be running by the time that it is evicted.
    return not all(info.pod.unschedulable or info.has_other_gates for info in victim)


def _began(pod: Pod) -> datetime:
    return (pod.started or pod.scheduled or pod.created or _NOT_YET) if pod.node else _NOT_YET


def _eviction_order(info: PodInfo) -> tuple[int, datetime, float, str]:
    lowness, created, key = info.sort_key
    return lowness, (info.pod.node and info.pod.scheduled) or _began(info.pod), created, key
