"""Whose turn it is: each share offers its first entry, and each parent picks among its children's offers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.rules.shares.entries import Entry, Turn
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import NOT_BORROWING, Standing, Usage


class _Offer(NamedTuple):
    borrows: bool
    standing: Standing
    starts_something: bool
    """The rest of a group that has begun goes before its share's other entries."""
    turn: Turn
    entry: Entry
    behind: Iterator[Entry]


class Tournament:
    """After each turn, only the shares above the entry that had it are ranked afresh."""

    def __init__(
        self,
        lines: Mapping[Share, Iterable[Iterable[Entry]]],
        usage: Usage,
        pace: Budget,
        is_starving: Callable[[Entry], bool] = lambda entry: False,
    ) -> None:
        """`lines` has every share, in tree order."""
        self.usage, self._is_starving = usage, is_starving
        self._offers: dict[Share | None, list[_Offer]] = {share: [] for share in (None, *lines)}
        self._last: _Offer | None = None
        for share in reversed(list(lines)):
            for line in lines[share]:
                self._offer_next(iter(line))
                pace.spend(3)
            self._pass_up(share)
            pace.spend(15)

    def next(self, skip_line: bool = False) -> Entry | None:
        """With `skip_line`, those behind the previous entry in its line are left out."""
        if last := self._last:
            if not skip_line:
                self._offer_next(last.behind)
            for share in last.entry.share.path:
                self._pass_up(share)
        self._last = heappop(self._offers[None]) if self._offers[None] else None
        if self._last is None:
            return None
        for share in self._last.entry.share.path:
            heappop(self._offers[share])
        return self._last.entry

    def _offer_next(self, line: Iterator[Entry]) -> None:
        if entry := next(line, None):
            offer = _Offer(False, NOT_BORROWING, not entry.completes_group, entry.turn, entry, line)
            heappush(self._offers[entry.share], offer)

    def _pass_up(self, share: Share) -> None:
        if not self._offers[share]:
            return
        offer = self._offers[share][0]
        entry, usage = offer.entry, self.usage
        borrows, standing = usage.prospect(share, entry.share, usage.cost(entry.share, entry.charges))
        # Counted with its own size, a big entry would lose to small ones for ever.
        if self._is_starving(entry):
            standing = usage.standing(share)
        heappush(self._offers[share.parent], _Offer(borrows, standing, True, entry.turn, entry, offer.behind))
