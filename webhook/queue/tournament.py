"""Fair order: each share puts up the head of its lines, and each parent picks among its children's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import chain
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.quota.past_use import PastUse
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import NOT_BORROWING, DominantShare, ShareUsage
from webhook.workloads.workload import SortKey, Workload


class _Head(NamedTuple):
    is_ordinary: bool
    borrows: bool
    past_use: float
    dominant_share: DominantShare
    sort_key: SortKey
    workload: Workload
    behind: Iterator[Workload]
    side: str = ""
    """The child that put it up."""


class Tournament:
    """After each turn, only the shares above the workload that had it are ranked afresh."""

    def __init__(
        self,
        lines: Mapping[QuotaNode, Iterable[Iterable[Workload]]],
        usage: Callable[[], ShareUsage],
        pace: Budget,
        past_use: PastUse,
        is_starving: Callable[[Workload], bool] = lambda workload: False,
        pass_over: Callable[[Workload], bool] = lambda workload: False,
    ) -> None:
        """`lines` has every share, in tree order. A line is dropped if `pass_over` is true of its head."""
        self._usage, self._past_use, self._is_starving, self._pass_over = usage, past_use, is_starving, pass_over
        self._pace = pace
        self.overtaken: frozenset[str] = frozenset()
        """The shares that would have gone before the latest workload, but for past use."""
        self._heads: dict[QuotaNode | None, list[_Head]] = {share: [] for share in (None, *lines)}
        self._last: _Head | None = None
        for share in reversed(list(lines)):
            for line in lines[share]:
                self._push_next(iter(line))
                pace.spend(3)
            self._pass_up(share)
            pace.spend(15)

    def next(self, skip_line: bool = False) -> Workload | None:
        """With `skip_line`, those behind the previous workload in its line are left out."""
        if last := self._last:
            if not skip_line:
                self._push_next(last.behind)
            heads = self._heads[last.workload.share]
            while heads and self._pass_over(heads[0].workload):
                heappop(heads)
                self._pace.spend(2)
            for share in last.workload.share.path:
                self._pass_up(share)
        self._last = heappop(self._heads[None]) if self._heads[None] else None
        if self._last is None:
            return None
        self.overtaken = frozenset()
        for share in self._last.workload.share.path:
            head, others = heappop(self._heads[share]), self._heads[share]
            if head.borrows and others and others[0].past_use:
                self.overtaken |= {other.side for other in others if other.dominant_share < head.dominant_share}
        return self._last.workload

    def skip_while(self, is_alike: Callable[[Workload], bool]) -> None:
        """Leave out those right behind the latest workload in its line that would fare as it did."""
        if last := self._last:
            different = next((other for other in last.behind if not is_alike(other)), None)
            self._last = last._replace(behind=chain((different,) if different else (), last.behind))

    def _push_next(self, line: Iterator[Workload]) -> None:
        if workload := next(line, None):
            heappush(
                self._heads[workload.share],
                _Head(not workload.is_bumped, False, 0, NOT_BORROWING, workload.sort_key, workload, line),
            )

    def _pass_up(self, share: QuotaNode) -> None:
        if not self._heads[share]:
            return
        head, usage = self._heads[share][0], self._usage()
        workload, leaf = head.workload, head.workload.share
        borrows, dominant_share = usage.dominant_share_with(share, leaf, usage.cost(leaf, workload.charges))
        # Counted with its own size, a big workload would lose to small ones for ever.
        if self._is_starving(workload):
            dominant_share = usage.dominant_share(share)
        rank = borrows, self._past_use.of(share, usage) if borrows else 0, dominant_share
        if share.parent is None and workload.options and head.borrows:
            # Own quota in another model's tree goes first. To pass for that would cost it its turn to borrow here.
            rank = True, *rank[1:]
        # What a tenant says of its priority counts only within its share.
        sort_key = workload.sort_key._replace(starts_something=True, negated_priority=-workload.first.pod.spec.priority)
        heappush(self._heads[share.parent], _Head(head.is_ordinary, *rank, sort_key, workload, head.behind, share.name))
