"""The devices that one node can reach, in a form that alike nodes share."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import NamedTuple

from webhook.model.claims import PoolId
from webhook.model.devices import Attribute, TaintRule
from webhook.model.pools import Layout, Pool


class Bay(NamedTuple):
    """One pool as one node sees it."""

    driver: str
    layout: Layout
    reachable: int
    rules: tuple[tuple[TaintRule, int], ...]
    """Taint rules with the devices they name. Their classes and selectors are still to be checked."""
    complete: bool
    wholly_visible: bool
    """False where the pool has slices for other nodes, which Kubernetes 1.34 takes for missing."""
    duplicate: str
    unknown_fields: tuple[str, ...]
    shared: tuple[PoolId, tuple[str, ...]] | None
    """The id and device names of a pool that other nodes use too."""


class Hardware:
    """Numbers the devices of its bays in the scheduler's order. Compared by identity."""

    def __init__(self, bays: tuple[Bay, ...], serial_pattern: tuple[int, ...]) -> None:
        self.bays = bays
        self.devices = tuple(chain.from_iterable(bay.layout.devices for bay in bays))
        self.offsets = (0, *accumulate(len(bay.layout.devices) for bay in bays))[:-1]
        self._serial_pattern = serial_pattern

    def values_of(self, attribute: str) -> Iterator[tuple[int, Attribute]]:
        """Each device that has the attribute, with its value. Serials come as numbers that are equal where they are."""
        pattern = iter(self._serial_pattern)
        for position, device in enumerate(self.devices):
            serials = dict(zip(device.traits.serials, pattern, strict=False))
            if attribute in serials:
                yield position, Attribute("serial", serials[attribute])
            elif attribute in device.traits.attributes:
                yield position, device.traits.attributes[attribute]


class Mount(NamedTuple):
    """A node's hardware, and the pool in each of its bays."""

    hardware: Hardware
    pools: tuple[Pool, ...]

    def locate(self, position: int) -> tuple[PoolId, str]:
        for offset, pool in zip(reversed(self.hardware.offsets), reversed(self.pools), strict=True):
            if position >= offset:
                return pool.id, pool.names[position - offset]
        raise IndexError(position)


def serial_pattern(pools: tuple[Pool, ...]) -> tuple[int, ...]:
    numbers: dict[str, int] = {}
    serials = chain.from_iterable(chain.from_iterable(pool.serials for pool in pools))
    return tuple([numbers.setdefault(serial, len(numbers)) for serial in serials])
