"""A test of whether requests can be spread over cards, by adding up what each card could still give.

Sums of counters cannot tell that two partitions strand the capacity between them. This can, and it is exact but for
constraints, which it sees only through the candidates that it is given.
"""

from collections.abc import Callable, Iterable, Mapping
from operator import le, mul

from webhook.allocator.cards import Card, RemainingCounters
from webhook.model.bitsets import DeviceSet, members, union
from webhook.model.memo import Memo

Spend = Callable[[int], None]
Mix = tuple[int, ...]
"""How many devices each group of requests gets."""

_MOST_PLACEMENTS = 2000
_MOST_SUMS = 1 << 17

_mixes: Memo[object, frozenset[Mix]] = Memo(8192)


def cannot_pack(groups: Mapping[DeviceSet, int], cards: Iterable[tuple[Card, RemainingCounters]], spend: Spend) -> bool:
    """Return True if the requests certainly do not fit the cards, and False if they may or the question is too large.

    `groups` maps candidate devices to how many of them are needed.
    """
    candidates, needed = union(groups), tuple(groups.values())
    # A set of mixes is one integer, with a bit for each. A digit can hold the sum of two counts.
    strides, sums, allowed = [], 1, 1
    for count in needed:
        if sums * (2 * count + 1) > _MOST_SUMS:
            return False
        allowed = sum(allowed << sums * taken for taken in range(count + 1))
        strides.append(sums)
        sums *= 2 * count + 1
    reached, shifts = 1, dict[frozenset[Mix], list[int]]()
    for card, remaining in cards:
        if not card.devices & candidates:
            continue
        if not (mixes := _mixes_of(card, remaining, tuple(map(card.local_part, groups)), spend)):
            return False
        if mixes not in shifts:
            spend(len(mixes))
            shifts[mixes] = [sum(map(mul, mix, strides)) for mix in mixes if all(map(le, mix, needed))]
        spend(3 + len(shifts[mixes]) * (4096 + sums) // 16384)
        reached = union(reached << shift for shift in shifts[mixes]) & allowed
    return not reached >> sum(map(mul, needed, strides))


def _mixes_of(card: Card, remaining: RemainingCounters, groups: tuple[DeviceSet, ...], spend: Spend) -> frozenset[Mix]:
    """Return every mix that the card can serve, or none if there are too many to list."""
    key = (card.design, remaining, groups)
    if (cached := _mixes.get(key)) is not None:
        return cached
    placements = {(remaining, (0,) * len(groups))}
    for offset in members(union(groups)):
        spend(2 * len(placements))
        takers = [index for index, devices in enumerate(groups) if devices >> offset & 1]
        position = card.first + offset
        placements |= {
            (card.after(rest, position), (*mix[:index], mix[index] + 1, *mix[index + 1 :]))
            for rest, mix in placements
            if not card.lacking_counter(rest, position)
            for index in takers
        }
        if len(placements) > _MOST_PLACEMENTS:
            return _mixes.put(key, frozenset())
    return _mixes.put(key, frozenset(mix for _, mix in placements))
