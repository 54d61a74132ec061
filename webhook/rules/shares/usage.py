"""What each share uses, and Kueue's arithmetic on that, exactly."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from webhook.model.quantity import Amount
from webhook.rules.shares.tree import Cards, Share

Standing = tuple[bool, Amount]
"""A share value that can be compared: whether it is infinite, and then the value (unweighted if it is)."""

NOT_BORROWING: Standing = (False, 0)


class Charge(NamedTuple):
    """What one pod costs its share."""

    own: Cards
    shared: Mapping[str, Cards]
    """By the key of a claim that other pods may name too."""

    @property
    def cards(self) -> Cards:
        return total((self.own, *self.shared.values())) if self.shared else self.own


class Shortage(NamedTuple):
    share: Share
    """The lowest one whose cap would be passed."""
    name: str


class Usage:
    def __init__(self) -> None:
        self._used: dict[tuple[Share, str], Amount] = {}
        self._claims: dict[tuple[Share, str], tuple[int, Cards]] = {}
        self._standings: dict[Share, Standing] = {}

    def fork(self) -> "Usage":
        twin = Usage()
        twin._used, twin._claims, twin._standings = self._used.copy(), self._claims.copy(), self._standings.copy()
        return twin

    def of(self, share: Share, name: str) -> Amount:
        """For a share with children, what they use beyond what they keep."""
        return self._used.get((share, name), 0)

    def book(self, leaf: Share, charges: Iterable[Charge], sign: int = 1) -> None:
        """With `sign` -1, give back."""
        for charge in charges:
            self.add(leaf, charge.own, sign)
            for claim, cards in charge.shared.items():
                users, counted = self._claims.pop((leaf, claim), (0, {}))
                self.add(leaf, counted, -1)
                if users + sign:
                    self._claims[leaf, claim] = users + sign, cards
                    self.add(leaf, cards)

    def add(self, leaf: Share, cards: Cards, sign: int = 1, up_to: Share | None = None) -> None:
        for name, amount in cards.items():
            for share, used in list(self._climb(leaf, name, sign * amount)):
                self._used[share, name] = used
                self._standings.pop(share, None)
                if share is up_to:
                    break

    def cost(self, leaf: Share, charges: Iterable[Charge]) -> Cards:
        """What booking these would add. A claim that the share already pays for is free."""
        parts, claims = [], dict[str, Cards]()
        for charge in charges:
            parts.append(charge.own)
            claims |= charge.shared
        parts += [cards for claim, cards in claims.items() if (leaf, claim) not in self._claims]
        return parts[0] if len(parts) == 1 else total(parts)

    def shortages(self, leaf: Share, cards: Cards) -> list[Shortage]:
        found = []
        for name, amount in cards.items():
            for share, used in self._climb(leaf, name, amount):
                if (cap := share.bounds[name].cap) is not None and used > cap:
                    found.append(Shortage(share, name))
                    break
        return found

    def borrows(self, share: Share, names: Iterable[str]) -> bool:
        return any(self.of(share, name) > share.bounds[name].quota for name in names)

    def standing(self, share: Share) -> Standing:
        if (known := self._standings.get(share)) is None:
            known = self._standings[share] = self._standing(share, {})
        return known

    def prospect(self, share: Share, leaf: Share, cards: Cards) -> tuple[bool, Standing]:
        """If `leaf` took these cards too: whether `share` would borrow any of their sorts, and its standing."""
        after = {name: self.of(share, name) for name in cards}
        for name, amount in cards.items():
            after.update((name, used) for each, used in self._climb(leaf, name, amount) if each is share)
        return any(used > share.bounds[name].quota for name, used in after.items()), self._standing(share, after)

    def _standing(self, share: Share, instead: Cards) -> Standing:
        if (parent := share.parent) is None:
            return NOT_BORROWING
        largest: Amount = 0
        for name, bounds in share.bounds.items():
            borrowed = instead.get(name, self.of(share, name)) - bounds.quota
            if borrowed > 0 and (reach := parent.bounds[name].reach):
                largest = max(largest, Fraction(1000 * borrowed, reach))
        weight = share.policy.spec.weight
        return (False, Fraction(largest, weight)) if weight else (largest > 0, largest)

    def _climb(self, leaf: Share, name: str, change: Amount) -> Iterator[tuple[Share, Amount]]:
        """The shares that a change at the leaf reaches, with their usage after it."""
        for share in leaf.path:
            if not change:
                return
            before, keeps = self.of(share, name), share.bounds[name].keeps
            yield share, before + change
            if keeps:
                change = max(before + change, keeps) - max(before, keeps)


def total(parts: Iterable[Cards]) -> Cards:
    cards: dict[str, Amount] = {}
    for part in parts:
        for name, amount in part.items():
            cards[name] = cards.get(name, 0) + amount
    return cards


def figure(amount: Amount) -> str:
    return str(amount) if amount == int(amount) else f"{float(amount):.3f}".rstrip("0")
