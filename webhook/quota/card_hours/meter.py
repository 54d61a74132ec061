"""When each pod held which cards, for as long as that has not been recorded."""

import math
from collections import deque
from collections.abc import Callable
from datetime import datetime
from weakref import ref

from msgspec import Struct

from webhook.cluster.state import ClusterState, DirtyPods
from webhook.model.budget import Budget, Pause, paced
from webhook.model.past_usage import UsagePeriod
from webhook.model.pods import Pod
from webhook.quota.card_hours.holdings import Holding, holdings_of
from webhook.rules.context import PolicyContext

_MOST_ENDED = 100_000


class _Run(Struct, gc=False):
    """A time in which one pod's holdings stay the same."""

    start: float
    end: float
    holdings: tuple[Holding, ...] = ()
    is_first: bool = True


class Meter:
    """Every replica has one, so that a new leader knows of the pods that came and went while nobody led.

    It must exist before the cluster's pods arrive. `clock` is Unix time, and `lag` how late changes may be arriving.
    """

    def __init__(self, cluster: ClusterState, clock: Callable[[], float], lag: Callable[[], float]) -> None:
        self._cluster, self._clock, self._lag = cluster, clock, lag
        self._recorded = 0
        self._dirty = DirtyPods(cluster)
        self._context: Callable[[], PolicyContext | None] = lambda: None
        self._running: dict[str, _Run] = {}
        self._ended: deque[_Run] = deque(maxlen=_MOST_ENDED)
        self._uncounted: deque[tuple[Pod, _Run]] = deque(maxlen=_MOST_ENDED)
        cluster.listeners.append(self._observe)

    def refresh(self, context: PolicyContext, now: datetime, pause: Pause = None) -> None:
        """Count the pods that have changed, and forget what has been recorded."""
        pace, dirty = Budget.unlimited(pause), self._dirty.keys
        if self._context() is not context:
            self._context = ref(context)
            dirty.update(dict.fromkeys(self._running))
        while self._uncounted:
            pace.spend(40)
            pod, run = self._uncounted.popleft()
            run.holdings = holdings_of(pod, context, now, pause)
        while dirty:
            pace.spend(40)
            if (key := dirty.popitem()[0]) in self._running:
                run = self._running[key]
                holdings = holdings_of(self._cluster.pods[key], context, now, pause)
                if self._running.get(key) is run and holdings != run.holdings:
                    self._change(key, run, holdings)
        if self._recorded != self._cluster.past_usage.through:
            self._recorded = self._cluster.past_usage.through
            for _ in paced(range(len(self._ended)), pause):
                if (run := self._ended.popleft()).end > self._recorded:
                    self._ended.append(run)

    def first_use(self, since: int, pause: Pause = None) -> float:
        """When cards were first held from `since` on. Infinite if never."""
        starts = ((max(run.start, since), run) for run in paced([*self._running.values(), *self._ended], pause))
        return min((start for start, run in starts if run.holdings and run.end > start), default=math.inf)

    def measure(self, start: int, end: int, pause: Pause = None) -> UsagePeriod:
        period = UsagePeriod(start, end, {}, {})
        shared: dict[tuple[str, str, str], list[tuple[float, float, float]]] = {}

        def add(by: str, name: str, card_seconds: float) -> None:
            used = period.shares if by == "share" else period.namespaces
            used[name] = used.get(name, 0) + card_seconds

        for run in paced([*self._running.values(), *self._ended], pause):
            first, last = max(run.start, start), min(run.end, end)
            for by, name, claim, cards in run.holdings if first < last else ():
                if claim:
                    shared.setdefault((by, name, claim), []).append((first, last, cards))
                else:
                    add(by, name, cards * (last - first))
        for user, spans in paced(shared.items(), pause):
            counted: float = start
            for first, last, cards in sorted(spans):
                add(*user[:2], cards * max(last - max(first, counted), 0))
                counted = max(counted, last)
        return period

    def _change(self, key: str, run: _Run, holdings: tuple[Holding, ...]) -> None:
        if not run.holdings:
            run.holdings = holdings
            return
        moment = max(self._clock(), run.start)
        self._running[key] = _Run(moment, run.end, holdings, is_first=False)
        run.end = min(run.end, moment)
        self._ended.append(run)

    def _observe(self, kind: str, key: str, old: Pod | None, new: Pod | None) -> None:
        if kind != "Pod":
            return
        is_same = bool(old and new and old.uid == new.uid)
        if old and key in self._running and (not is_same or (new and new.finished)):
            self._end(old, self._running.pop(key), new.ended if new and is_same else None)
        if not (new and new.node and new.spec.wants_devices):
            return
        since = new.started or new.scheduled or new.created
        start, end = since.timestamp() if since else self._clock(), new.overdue_at or math.inf
        if not new.finished:
            run = self._running.setdefault(key, _Run(start, end))
            run.start, run.end = start if run.is_first else run.start, end
        elif new.ended and not (is_same and old and old.node):
            self._end(new, _Run(start, end), new.ended)

    def _end(self, pod: Pod, run: _Run, ended: datetime | None) -> None:
        """Without a time of its own, a pod ends when it was last known to run."""
        now = self._clock()
        run.end = min(run.end, now, ended.timestamp() if ended else now - self._lag())
        if run.end > max(run.start, self._cluster.past_usage.through):
            self._ended.append(run)
            if not run.holdings:
                self._uncounted.append((pod, run))
