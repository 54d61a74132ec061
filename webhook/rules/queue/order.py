"""Whose turn it is: each share puts up the head of its queue, and each parent picks among its children's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import NOT_BORROWING, DominantShare, ShareUsage
from webhook.rules.queue.entries import QueueEntry, SortKey
from webhook.rules.queue.past_use import PastUse


class _Head(NamedTuple):
    borrows: bool
    past_use: float
    dominant_share: DominantShare
    starts_something: bool
    """The rest of a group that has begun goes before its share's other entries."""
    sort_key: SortKey
    entry: QueueEntry
    behind: Iterator[QueueEntry]
    side: str = ""
    """The child that put it up."""


class Tournament:
    """After each turn, only the shares above the entry that had it are ranked afresh."""

    def __init__(
        self,
        shape_queues: Mapping[QuotaNode, Iterable[Iterable[QueueEntry]]],
        usage: ShareUsage,
        pace: Budget,
        past_use: PastUse,
        is_starving: Callable[[QueueEntry], bool] = lambda entry: False,
    ) -> None:
        """`shape_queues` has every share, in tree order."""
        self.usage, self._past_use, self._is_starving = usage, past_use, is_starving
        self.overtaken: set[str] = set()
        """The shares that would have gone before the latest entry, but for past use."""
        self._heads: dict[QuotaNode | None, list[_Head]] = {share: [] for share in (None, *shape_queues)}
        self._last: _Head | None = None
        for share in reversed(list(shape_queues)):
            for shape_queue in shape_queues[share]:
                self._push_next(iter(shape_queue))
                pace.spend(3)
            self._pass_up(share)
            pace.spend(15)

    def next(self, skip_shape: bool = False) -> QueueEntry | None:
        """With `skip_shape`, those behind the previous entry in its line are left out."""
        if last := self._last:
            if not skip_shape:
                self._push_next(last.behind)
            for share in last.entry.share.path:
                self._pass_up(share)
        self._last = heappop(self._heads[None]) if self._heads[None] else None
        if self._last is None:
            return None
        self.overtaken = set()
        for share in self._last.entry.share.path:
            head, others = heappop(self._heads[share]), self._heads[share]
            if head.borrows and others and others[0].past_use:
                self.overtaken.update(other.side for other in others if other.dominant_share < head.dominant_share)
        return self._last.entry

    def _push_next(self, shape_queue: Iterator[QueueEntry]) -> None:
        if entry := next(shape_queue, None):
            head = _Head(False, 0, NOT_BORROWING, not entry.completes_group, entry.sort_key, entry, shape_queue)
            heappush(self._heads[entry.share], head)

    def _pass_up(self, share: QuotaNode) -> None:
        if not self._heads[share]:
            return
        head = self._heads[share][0]
        entry, usage = head.entry, self.usage
        borrows, dominant_share = usage.dominant_share_with(share, entry.share, usage.cost(entry.share, entry.charges))
        # Counted with its own size, a big entry would lose to small ones for ever.
        if self._is_starving(entry):
            dominant_share = usage.dominant_share(share)
        rank = borrows, self._past_use.of(share, usage) if borrows else 0, dominant_share
        if share.parent is None and entry.lines and head.borrows:
            # Own quota in another model's tree goes first. To pass for that would cost it its turn to borrow here.
            rank = True, *rank[1:]
        heappush(self._heads[share.parent], _Head(*rank, True, entry.sort_key, entry, head.behind, share.name))
