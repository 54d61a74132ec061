"""Devices that draw on the same counters, such as the MIG partitions of one card."""

from functools import lru_cache

from webhook.model.bitsets import DeviceSet, lowest, members
from webhook.model.dra.hardware import HardwareProfile
from webhook.model.dra.pools import SharedCounter
from webhook.model.quantity import Amount

RemainingCounters = tuple[Amount, ...]
"""What remains of each of a card's counters."""

_MOST_REMEMBERED = 4096


class Card:
    """Devices that affect each other. A device without counters is a card of its own."""

    def __init__(self, counters: tuple[SharedCounter, ...], draws: dict[int, RemainingCounters]) -> None:
        self.counters = counters
        self.draws = draws
        self.devices = sum(1 << position for position in draws)
        self.first = lowest(self.devices)
        self.design = repr((self.local_part(self.devices), list(draws.values())))
        """Equal for cards whose devices draw alike."""
        self._blocked: dict[RemainingCounters, DeviceSet] = {}
        self._remaining: dict[DeviceSet, RemainingCounters] = {}

    def local_part(self, devices: DeviceSet) -> DeviceSet:
        """Return this card's part of a set, numbered from its first device so that alike cards compare equal."""
        return (devices & self.devices) >> self.first

    def contains(self, devices: DeviceSet) -> bool:
        return not devices & ~self.devices

    def after(self, remaining: RemainingCounters, position: int) -> RemainingCounters:
        return tuple([has - draws for has, draws in zip(remaining, self.draws[position], strict=True)])

    def remaining_with(self, in_use: DeviceSet) -> RemainingCounters:
        in_use &= self.devices
        if (remaining := self._remaining.get(in_use)) is None:
            remaining = tuple(counter.capacity for counter in self.counters)
            for position in members(in_use):
                remaining = self.after(remaining, position)
            if len(self._remaining) < _MOST_REMEMBERED:
                self._remaining[in_use] = remaining
        return remaining

    def blocked(self, remaining: RemainingCounters) -> DeviceSet:
        """Return the devices that need more of some counter than is left."""
        if (blocked := self._blocked.get(remaining)) is None:
            blocked = sum(1 << position for position in self.draws if self.lacking_counter(remaining, position))
            if len(self._blocked) < _MOST_REMEMBERED:
                self._blocked[remaining] = blocked
        return blocked

    def lacking_counter(self, remaining: RemainingCounters, position: int) -> SharedCounter | None:
        """Return a counter that has too little left for the device, or None if the device fits."""
        for counter, has, draws in zip(self.counters, remaining, self.draws[position], strict=True):
            if draws and draws > has:
                return counter
        return None

    def least_draw(self, devices: DeviceSet) -> RemainingCounters:
        return tuple(map(min, zip(*(self.draws[position] for position in members(devices)), strict=True)))


@lru_cache(maxsize=512)
def cards_of(hardware: HardwareProfile) -> tuple[Card, ...]:
    cards = []
    for offset, pool_view in zip(hardware.offsets, hardware.pool_views, strict=True):
        layout = pool_view.layout
        groups: list[tuple[set[int], list[int]]] = []
        for position, draw in enumerate(layout.draws):
            sets, positions = {layout.counters[index].card for index in draw}, [position]
            for linked in [group for group in groups if group[0] & sets]:
                groups.remove(linked)
                sets, positions = sets | linked[0], positions + linked[1]
            groups.append((sets, positions))
        for sets, positions in groups:
            indexes = [index for index, counter in enumerate(layout.counters) if counter.card in sets]
            positions.sort()
            draws = {
                offset + position: tuple(layout.draws[position].get(index, 0) for index in indexes)
                for position in positions
            }
            cards.append(Card(tuple(layout.counters[index] for index in indexes), draws))
    return tuple(cards)
