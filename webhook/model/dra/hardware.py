"""The devices that one node can reach, in a form that alike nodes share."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

from webhook.model.bitsets import DeviceSet
from webhook.model.dra.claims import PoolId
from webhook.model.dra.devices import Attribute, TaintRule
from webhook.model.dra.pools import Layout, Pool


class PoolView(NamedTuple):
    """One pool as one node sees it."""

    driver: str
    layout: Layout
    reachable: DeviceSet
    rules: tuple[tuple[TaintRule, DeviceSet], ...]
    """Taint rules with the devices they name. Their classes and selectors are still to be checked."""
    complete: bool
    """False while slices are missing, or a newer generation is replacing those of this node."""
    wholly_visible: bool
    """False where the pool has slices for other nodes, which Kubernetes 1.34 takes for missing."""
    invalid: str
    """What is wrong with it, if Kubernetes would pass it over for good."""
    unknown_fields: tuple[str, ...]
    shared: tuple[PoolId, tuple[str, ...]] | None
    """The id and device names of a pool that other nodes use too."""

    def describe_invalid(self) -> str:
        return f"a pool of {self.driver} is invalid: {self.invalid}"


class HardwareProfile:
    """Numbers the devices of its pools in the scheduler's order. Compared by identity."""

    def __init__(self, pool_views: tuple[PoolView, ...], unique_value_pattern: tuple[int, ...]) -> None:
        self.pool_views = pool_views
        self.devices = tuple(chain.from_iterable(pool_view.layout.devices for pool_view in pool_views))
        self.offsets = (0, *accumulate(len(pool_view.layout.devices) for pool_view in pool_views))[:-1]
        self.drivers = frozenset(pool_view.driver for pool_view in pool_views if pool_view.reachable)
        self._unique_value_pattern = unique_value_pattern

    @cached_property
    def slices(self) -> tuple[DeviceSet, ...]:
        pools = zip(self.offsets, self.pool_views, strict=True)
        return tuple(devices << offset for offset, pool_view in pools for devices in pool_view.layout.slices)

    def values_of(self, attribute: str) -> Iterator[tuple[int, Attribute]]:
        """Yield each device that has the attribute, with its value. Equal unique values come as equal numbers."""
        pattern = iter(self._unique_value_pattern)
        for position, device in enumerate(self.devices):
            unique_values = dict(zip(device.properties.unique_attributes, pattern, strict=False))
            if attribute in unique_values:
                yield position, Attribute("unique", unique_values[attribute])
            elif attribute in device.properties.attributes:
                yield position, device.properties.attributes[attribute]


class NodeDevices(NamedTuple):
    """A node's hardware, and the pool behind each of its `pool_views`."""

    hardware: HardwareProfile
    pools: tuple[Pool, ...]

    def locate(self, position: int) -> tuple[PoolId, str]:
        for offset, pool in zip(reversed(self.hardware.offsets), reversed(self.pools), strict=True):
            if position >= offset:
                return pool.id, pool.names[position - offset]
        raise IndexError(position)


def unique_value_pattern(pools: tuple[Pool, ...]) -> tuple[int, ...]:
    numbers: dict[str, int] = {}
    unique_values = chain.from_iterable(chain.from_iterable(pool.unique_values for pool in pools))
    return tuple([numbers.setdefault(value, len(numbers)) for value in unique_values])
