"""The fair order: each leaf puts up the first workload of its lines, and each parent picks among its children's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import chain
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.quota.past_use import PastUse
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import NOT_BORROWING, DominantShare, ShareUsage
from webhook.workloads.order_in_share import SortKey
from webhook.workloads.workload import Workload


class _Head(NamedTuple):
    is_ordinary: bool
    borrows: bool
    past_use: float
    dominant_share: DominantShare
    sort_key: SortKey
    workload: Workload
    behind: Iterator[Workload]
    side: str = ""
    """The name of the child share that put the workload up."""


class Tournament:
    """Hands out the waiting workloads in fair order.

    After each turn, only the share that had it and its ancestors are ranked again.
    """

    def __init__(
        self,
        lines: Mapping[QuotaNode, Iterable[Iterable[Workload]]],
        usage: Callable[[], ShareUsage],
        pace: Budget,
        past_use: PastUse,
        is_starving: Callable[[Workload], bool] = lambda workload: False,
        pass_over: Callable[[Workload], bool] = lambda workload: False,
    ) -> None:
        """Rank the shares.

        `lines` has every share in tree order, and each share's lines in the order of their first workloads. A line is
        dropped if `pass_over` is true of its first workload.
        """
        self._usage, self._past_use, self._is_starving, self._pass_over = usage, past_use, is_starving, pass_over
        self._pace = pace
        self.overtaken: frozenset[str] = frozenset()
        """The shares that would have gone before the latest workload, but for past use."""
        self._heads: dict[QuotaNode | None, list[_Head]] = {share: [] for share in (None, *lines)}
        self._last: _Head | None = None
        self._unopened = {share: iter(of_share) for share, of_share in lines.items()}
        for share in reversed(list(lines)):
            self._open_line(share)
            self._pass_up(share)
            pace.spend(15)

    def next(self, skip_line: bool = False) -> Workload | None:
        """Return the workload whose turn it is, or None if none is left.

        With `skip_line`, the rest of the previous workload's line is left out.
        """
        if last := self._last:
            if not skip_line and (behind := next(last.behind, None)):
                self._push(behind, last.behind)
            leaf = last.workload.share
            self._open_line(leaf)
            while (heads := self._heads[leaf]) and self._pass_over(heads[0].workload):
                heappop(heads)
                self._open_line(leaf)
            for share in leaf.path:
                self._pass_up(share)
        self._last = heappop(self._heads[None]) if self._heads[None] else None
        if self._last is None:
            return None
        self.overtaken = frozenset()
        for share in self._last.workload.share.path:
            head, rivals = heappop(self._heads[share]), self._heads[share]
            if head.borrows and rivals and rivals[0].past_use:
                self.overtaken |= {rival.side for rival in rivals if rival.dominant_share < head.dominant_share}
        return self._last.workload

    def skip_while(self, is_alike: Callable[[Workload], bool]) -> None:
        """Leave out the workloads right behind the latest one in its line, while `is_alike` is true of them."""
        if last := self._last:
            different = next((other for other in last.behind if not is_alike(other)), None)
            self._last = last._replace(behind=chain((different,) if different else (), last.behind))

    def has_turns_left(self, share: QuotaNode) -> bool:
        """Return whether the share may have a turn to come, counting the latest."""
        return bool(self._heads[share]) or (self._last is not None and self._last.workload.share is share)

    def _open_line(self, share: QuotaNode) -> None:
        """Enter the share's next line. One is opened for each turn, which is soon enough since they come in order."""
        for line in map(iter, self._unopened[share]):
            self._pace.spend(3)
            if (workload := next(line, None)) and not self._pass_over(workload):
                self._push(workload, line)
                return

    def _push(self, workload: Workload, behind: Iterator[Workload]) -> None:
        head = _Head(not workload.is_bumped, False, 0, NOT_BORROWING, workload.sort_key, workload, behind)
        heappush(self._heads[workload.share], head)

    def _pass_up(self, share: QuotaNode) -> None:
        """Rank the share's first workload as if it ran, and enter it among the candidates of the share's parent."""
        if not self._heads[share]:
            return
        head, usage = self._heads[share][0], self._usage()
        workload, leaf = head.workload, head.workload.share
        borrows, dominant_share = usage.dominant_share_with(share, leaf, usage.cost(leaf, workload.charges))
        # If it were counted with its own size, a big workload would lose to small ones for ever.
        if self._is_starving(workload):
            dominant_share = usage.dominant_share(share)
        rank = borrows, self._past_use.of(share, usage) if borrows else 0, dominant_share
        if share.parent is None and workload.options and head.borrows:
            # Own quota in another GPU model's tree goes first. If the workload passed here for that, it would lose its
            # turn to borrow here.
            rank = True, *rank[1:]
        sort_key = workload.sort_key_among_shares
        heappush(self._heads[share.parent], _Head(head.is_ordinary, *rank, sort_key, workload, head.behind, share.name))
