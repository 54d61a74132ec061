"""The meter, which keeps track of when each pod held which cards until that use has been recorded."""

import math
from collections import deque
from collections.abc import Callable
from datetime import datetime
from weakref import ref

from msgspec import Struct

from webhook.cluster.state import ClusterState, DirtyPods
from webhook.model.budget import Budget, Pause, paced
from webhook.model.card_hours.encoding import NodeModels
from webhook.model.card_hours.itemized_usage import UNKNOWN, ItemizedPeriod, UsageAccount, summed
from webhook.model.pods.pod import Pod
from webhook.quota.card_hours.holdings import Holding, holdings_of
from webhook.rules.context import PolicyContext

_MOST_ENDED = 100_000


class _Run(Struct, gc=False):
    """A span of time in which one pod's holdings stay the same."""

    node: str
    start: float
    end: float
    holdings: tuple[Holding, ...] = ()
    is_first: bool = True


class Meter:
    """Measures the cards that pods hold over time.

    Every replica has a meter, so that a new leader knows of the pods that came and went while nobody led. The meter
    must exist before the cluster's pods arrive. `clock` returns Unix time, and `lag` how late changes may be arriving.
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
        """Return the first time, from `since` on, at which any cards were held. Return infinity if none were."""
        starts = ((max(run.start, since), run) for run in paced([*self._running.values(), *self._ended], pause))
        return min((start for start, run in starts if run.holdings and run.end > start), default=math.inf)

    def node_models(self, stored: NodeModels, pause: Pause = None) -> NodeModels:
        """Return the model that pods get on each node in use. For nodes that are gone, it is taken from `stored`."""
        seen, recalled = dict[tuple[str, str], str](), dict[tuple[str, str], str]()
        for run in paced([*self._running.values(), *self._ended], pause):
            for holding in run.holdings:
                place, model = (run.node, holding.source.asked), holding.source.model
                if not holding.source.is_guess:
                    seen[place] = model if seen.get(place, model) == model else UNKNOWN
                elif place in stored:
                    recalled[place] = stored[place]
        return {place: model for place, model in (recalled | seen).items() if model != UNKNOWN}

    def measure(self, start: int, end: int, node_models: NodeModels, pause: Pause = None) -> ItemizedPeriod:
        """Return the use between two times. A claim that pods share counts once, and once for each of their shares."""
        used: dict[UsageAccount, float] = {}
        claims: dict[str, list[tuple[float, float, _Run]]] = {}

        def add(namespace: str, holding: Holding, run: _Run, seconds: float) -> None:
            model, asked, is_guess = holding.source
            account = UsageAccount(
                namespace, holding.share, node_models.get((run.node, asked), model) if is_guess else model
            )
            if seconds > 0:
                used[account] = used.get(account, 0) + holding.cards * seconds

        for run in paced([*self._running.values(), *self._ended], pause):
            first, last = max(run.start, start), min(run.end, end)
            for holding in run.holdings:
                if not holding.claim:
                    add(holding.namespace, holding, run, last - first)
            for claim in {holding.claim for holding in run.holdings if holding.claim} if first < last else ():
                claims.setdefault(claim, []).append((first, last, run))
        for claim, spans in paced(claims.items(), pause):
            counted, counted_for_share = float(start), dict[str, float]()
            for first, last, run in paced(sorted(spans, key=lambda span: span[:2]), pause):
                holdings = [holding for holding in run.holdings if holding.claim == claim]
                for holding in holdings:
                    add(holding.namespace, holding, run, last - max(first, counted))
                    if holding.share:
                        add("", holding, run, min(last, counted) - max(first, counted_for_share.get(holding.share, 0)))
                counted = max(counted, last)
                for holding in holdings:
                    counted_for_share[holding.share] = max(counted_for_share.get(holding.share, 0), last)
        return ItemizedPeriod(start, end, used)

    def _change(self, key: str, run: _Run, holdings: tuple[Holding, ...]) -> None:
        """Start a new run, unless all that has changed is how well the models are known."""
        gain = _certainty(holdings) - _certainty(run.holdings) if _cards(holdings) == _cards(run.holdings) else 0
        if gain or not run.holdings:
            run.holdings = run.holdings if gain < 0 else holdings
            return
        moment = max(self._clock(), run.start)
        self._running[key] = _Run(run.node, moment, run.end, holdings, is_first=False)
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
            run = self._running.setdefault(key, _Run(new.node, start, end))
            run.start, run.end = start if run.is_first else run.start, end
        elif new.ended and not (is_same and old and old.node):
            self._end(new, _Run(new.node, start, end), new.ended)

    def _end(self, pod: Pod, run: _Run, ended: datetime | None) -> None:
        """End the pod's run at `ended` or, if that is unknown, at the last time that the pod was known to run."""
        now = self._clock()
        run.end = min(run.end, now, ended.timestamp() if ended else now - self._lag())
        if run.end > max(run.start, self._cluster.past_usage.through):
            self._ended.append(run)
            if not run.holdings:
                self._uncounted.append((pod, run))


def _cards(holdings: tuple[Holding, ...]) -> dict[tuple[str, str], float]:
    """Return the cards by share and claim, whatever their models."""
    sums = summed({(holding.share, holding.claim): holding.cards} for holding in holdings)
    return {key: round(cards, 9) for key, cards in sums.items()}


def _certainty(holdings: tuple[Holding, ...]) -> float:
    """Return the cards whose model is known. A guess counts half."""
    known = (holding for holding in holdings if holding.source.model != UNKNOWN)
    return round(sum(holding.cards / (2 if holding.source.is_guess else 1) for holding in known), 9)
