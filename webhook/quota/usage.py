"""Tracks what each share uses, and applies Kueue's borrowing arithmetic to that in exact fractions."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from webhook.model.quantity import Amount
from webhook.quota.tree import Cards, QuotaNode

DominantShare = tuple[bool, int]
"""A weighted share in a form that can be compared.

The first part says whether it is infinite. The second is its value in `_STEPS`, unweighted if it is infinite.
"""

_STEPS = 1 << 128
"""The steps in a weighted share of 1.

Integers compare far faster than fractions, and with this many steps unequal values stay unequal.
"""

NOT_BORROWING: DominantShare = (False, 0)


class ShareCharge(NamedTuple):
    """What one pod costs its share."""

    per_pod: Cards
    shared: Mapping[str, Cards]
    """The cost of each claim that other pods may name too, by the claim's key."""

    @property
    def cards(self) -> Cards:
        return total((self.per_pod, *self.shared.values())) if self.shared else self.per_pod


class Shortage(NamedTuple):
    share: QuotaNode
    """The lowest share in the tree whose cap would be exceeded."""
    name: str


class ShareUsage:
    def __init__(self) -> None:
        self._used: dict[tuple[QuotaNode, str], Amount] = {}
        self._claims: dict[tuple[QuotaNode, str], tuple[int, Cards]] = {}
        self._dominant_shares: dict[QuotaNode, DominantShare] = {}
        self._highest_below: dict[QuotaNode | None, DominantShare] = {}

    def fork(self) -> "ShareUsage":
        twin = ShareUsage()
        twin._used, twin._claims = self._used.copy(), self._claims.copy()
        twin._dominant_shares = self._dominant_shares.copy()
        return twin

    def of(self, share: QuotaNode, name: str) -> Amount:
        """Return the share's usage under a quota name.

        For a parent, that is what its children use beyond their guaranteed quota.
        """
        return self._used.get((share, name), 0)

    def book(self, leaf: QuotaNode, charges: Iterable[ShareCharge], sign: int = 1) -> None:
        """Add these charges to the leaf's usage or, with `sign` -1, subtract them."""
        for charge in charges:
            self.add(leaf, charge.per_pod, sign)
            for claim, cards in charge.shared.items():
                users, counted = self._claims.pop((leaf, claim), (0, {}))
                self.add(leaf, counted, -1)
                if users + sign:
                    self._claims[leaf, claim] = users + sign, cards
                    self.add(leaf, cards)

    def add(self, leaf: QuotaNode, cards: Cards, sign: int = 1, up_to: QuotaNode | None = None) -> None:
        for name, amount in cards.items():
            for share, used in list(self._climb(leaf, name, sign * amount)):
                self._used[share, name] = used
                self._dominant_shares.pop(share, None)
                self._highest_below.pop(share.parent, None)
                if share is up_to:
                    break

    def cost(self, leaf: QuotaNode, charges: Iterable[ShareCharge]) -> Cards:
        """Return what booking these charges would add to the usage. A claim that the leaf already pays for is free."""
        parts: list[Cards] = []
        claims: dict[str, Cards] = {}
        for charge in charges:
            parts.append(charge.per_pod)
            claims |= charge.shared
        if claims:
            parts += [cards for claim, cards in claims.items() if (leaf, claim) not in self._claims]
        return parts[0] if len(parts) == 1 else total(parts)

    def shortages(self, leaf: QuotaNode, cards: Cards) -> list[Shortage]:
        """Return, for each quota name, the lowest share that would pass its cap if the leaf took these cards too.

        This enforces `borrowingLimit` and the root's quota, from which `tree.py` computes the caps.
        """
        shortages = []
        for name, amount in cards.items():
            for share, used in self._climb(leaf, name, amount):
                if (cap := share.bounds[name].cap) is not None and used > cap:
                    shortages.append(Shortage(share, name))
                    break
        return shortages

    def past_own_quota(self, leaf: QuotaNode, charges: Iterable[ShareCharge]) -> list[str]:
        """Return the quota names under which these charges would make the leaf borrow."""
        cost = self.cost(leaf, charges)
        return [name for name, cards in cost.items() if cards and self.of(leaf, name) + cards > leaf.bounds[name].quota]

    def borrows(self, share: QuotaNode, names: Iterable[str]) -> bool:
        return any(self.of(share, name) > share.bounds[name].quota for name in names)

    def dominant_share(self, share: QuotaNode) -> DominantShare:
        if (known := self._dominant_shares.get(share)) is None:
            known = self._dominant_shares[share] = self._dominant_share(share, {})
        return known

    def highest_below(self, parent: QuotaNode) -> DominantShare:
        """Return the highest dominant share among the parent's children."""
        if parent not in self._highest_below:
            self._highest_below[parent] = max(map(self.dominant_share, parent.children))
        return self._highest_below[parent]

    def weighted_share(self, share: QuotaNode) -> Amount | float:
        """Return the dominant share as users see it: exact, or infinite."""
        borrowed, lendable = self._most_borrowed(share, {})
        weight = share.policy.spec.weight
        return Fraction(1000 * borrowed, lendable * weight) if weight else math.inf if borrowed else 0

    def dominant_share_with(self, share: QuotaNode, leaf: QuotaNode, cards: Cards) -> tuple[bool, DominantShare]:
        """Return whether `share` would borrow, and its dominant share, if `leaf` took these cards too.

        Only borrowing under the quota names in `cards` counts for the first answer.
        """
        after: dict[str, Amount] = {}
        borrows = False
        for name, amount in cards.items():
            after[name] = self.of(share, name)
            for ancestor, used in self._climb(leaf, name, amount):
                if ancestor is share:
                    after[name] = used
                    break
            borrows |= after[name] > share.bounds[name].quota
        return borrows, self._dominant_share(share, after)

    def _dominant_share(self, share: QuotaNode, instead: Cards) -> DominantShare:
        borrowed, lendable = self._most_borrowed(share, instead)
        if not borrowed:
            return NOT_BORROWING
        weight = share.policy.spec.weight
        return not weight, 1000 * _STEPS * borrowed // (lendable * (weight or 1))

    def _most_borrowed(self, share: QuotaNode, instead: Cards) -> tuple[Amount, Amount]:
        """Return what the share borrows and what could be lent, for the quota of which it borrows the largest part."""
        most: tuple[Amount, Amount] = 0, 1
        if (parent := share.parent) is None:
            return most
        for name, bounds in share.bounds.items():
            borrowed = instead.get(name, self.of(share, name)) - bounds.quota
            if (
                borrowed > 0
                and (lendable := parent.bounds[name].max_usable)
                and borrowed * most[1] > most[0] * lendable
            ):
                most = borrowed, lendable
        return most

    def _climb(self, leaf: QuotaNode, name: str, change: Amount) -> Iterator[tuple[QuotaNode, Amount]]:
        """Yield each share whose usage a change at the leaf affects, with its usage after the change."""
        for share in leaf.path:
            if not change:
                return
            before, guaranteed = self.of(share, name), share.bounds[name].guaranteed
            yield share, before + change
            if guaranteed:
                change = max(before + change, guaranteed) - max(before, guaranteed)


def total(parts: Iterable[Cards]) -> Cards:
    cards: dict[str, Amount] = {}
    for part in parts:
        for name, amount in part.items():
            cards[name] = cards.get(name, 0) + amount
    return cards
