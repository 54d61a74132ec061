"""How much of each pool is in use: in cards, and as Cluster Autoscaler sees it."""

from fractions import Fraction
from typing import NamedTuple

from webhook.model.dra.claims import PoolId
from webhook.model.dra.pools import Layout
from webhook.model.nodes.availability import Availability
from webhook.model.quantity import Amount


class Utilization(NamedTuple):
    cards: int
    cards_in_use: Amount
    autoscaler: Amount | None
    """None where Cluster Autoscaler gives no figure: a half-published pool."""

    @property
    def ratio(self) -> Amount:
        return Fraction(self.cards_in_use) / self.cards if self.cards else 0


def utilization(pool_id: PoolId, availability: Availability) -> Utilization:
    pool = availability.inventory.pools[pool_id][0]
    layout = pool.layout
    names = {allocated.device for allocated in availability.allocated_in(pool_id)}
    in_use = {pool.positions[name] for name in names if name in pool.positions}
    autoscaler = _as_autoscaler(layout, len(in_use), _drawn(layout, in_use)) if pool.complete else None
    return Utilization(layout.whole_cards + layout.partitioned_cards, cards_taken(layout, in_use), autoscaler)


def cards_taken(layout: Layout, positions: set[int]) -> Amount:
    whole = sum(not layout.draws[position] for position in positions)
    return whole + sum(layout.card_fractions(_drawn(layout, positions)).values())


def _drawn(layout: Layout, positions: set[int]) -> dict[int, Amount]:
    drawn: dict[int, Amount] = {}
    for position in positions:
        for index, amount in layout.draws[position].items():
            drawn[index] = drawn.get(index, 0) + amount
    return drawn


def _as_autoscaler(layout: Layout, in_use: int, drawn: dict[int, Amount]) -> Amount:
    if not layout.counters:
        return Fraction(in_use, len(layout.devices)) if layout.devices else 0
    scores: dict[int, Fraction] = {}
    for index, amount in drawn.items():
        counter = layout.counters[index]
        if counter.capacity:
            scores[counter.card] = max(scores.get(counter.card, Fraction()), Fraction(amount) / counter.capacity)
    return sum(scores.values(), Fraction()) / layout.partitioned_cards if layout.partitioned_cards else 0
