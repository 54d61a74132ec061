"""Pools: the slices of one generation, with their counters resolved."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple
from weakref import WeakValueDictionary

from webhook.model.bitsets import DeviceSet
from webhook.model.dra.claims import PoolId
from webhook.model.dra.devices import CounterSet, Device
from webhook.model.dra.slices import Slice
from webhook.model.nodes.constraints import Taint
from webhook.model.quantity import Amount

_MOST_ATTRIBUTE_VALUES = 48

_Parts = tuple[tuple[tuple[Device, ...], tuple[CounterSet, ...]], ...]


class SharedCounter(NamedTuple):
    card: int
    """Which counter set it belongs to. One set stands for one physical card."""
    card_name: str
    name: str
    capacity: Amount


class Layout:
    """The devices and counters of a pool, without names. Pools of alike nodes share one."""

    def __init__(self, parts: _Parts) -> None:
        self.devices = tuple(chain.from_iterable(devices for devices, _ in parts))
        self.driver = self.devices[0].properties.driver if self.devices else ""
        ends = (0, *accumulate(len(devices) for devices, _ in parts))
        self.slices = tuple((1 << end) - (1 << start) for start, end in pairwise(ends) if end > start)
        self.fault = _fault(parts)
        self.tainted: dict[Taint, DeviceSet] = {}
        for position, device in enumerate(self.devices):
            for taint in device.taints:
                self.tainted[taint] = self.tainted.get(taint, 0) | 1 << position
        counters: list[SharedCounter] = []
        in_slice: dict[tuple[int, str, str], int] = {}
        in_pool: dict[tuple[str, str], int] = {}
        sets = [(part, *counter_set) for part, (_, counter_sets) in enumerate(parts) for counter_set in counter_sets]
        for card, (part, card_name, capacities) in enumerate(sets):
            for name, capacity in capacities:
                in_slice[part, card_name, name] = in_pool[card_name, name] = len(counters)
                counters.append(SharedCounter(card, card_name, name, capacity))
        self.counters = tuple(counters)
        # Kubernetes 1.34 finds a counter in the device's own slice; later versions, anywhere in the pool.
        draws = [
            {
                in_slice.get((part, card_name, name), in_pool.get((card_name, name), -1)): amount
                for card_name, amounts in device.consumes
                for name, amount in amounts
            }
            for part, (devices, _) in enumerate(parts)
            for device in devices
        ]
        consumed = {card_name for device in self.devices for card_name, _ in device.consumes}
        self.dangling = any(-1 in draw for draw in draws) or not consumed <= {card_name for _, card_name, _ in sets}
        self.draws = tuple({index: amount for index, amount in draw.items() if index >= 0} for draw in draws)
        self.cards = tuple(sum(self.card_fractions(draw).values()) if draw else 1 for draw in self.draws)
        self.whole_cards = sum(not draw for draw in self.draws)
        self.partitioned_cards = len({counters[index].card for draw in self.draws for index in draw})

    @cached_property
    def value_names(self) -> frozenset[str]:
        """Return the qualified name of every attribute and capacity."""
        return frozenset(
            properties.qualify(name)
            for properties in {device.properties for device in self.devices}
            for name in (*properties.attributes, *properties.unique_attributes, *properties.capacity)
        )

    def card_fractions(self, draw: Mapping[int, Amount]) -> dict[int, Amount]:
        """Return how much of each card these counter amounts take."""
        fractions: dict[int, Amount] = {}
        for card in {self.counters[index].card for index in draw}:
            capacities = {
                index: counter.capacity for index, counter in enumerate(self.counters) if counter.card == card
            }
            # Counters of 1 mark where a partition sits, not how large it is.
            sized = [Fraction(draw.get(index, 0)) / capacity for index, capacity in capacities.items() if capacity > 1]
            taken = Fraction(sum(draw.get(index, 0) > 0 for index in capacities), len(capacities))
            fractions[card] = min(max(sized, default=taken), Fraction(1))
        return fractions


@dataclass(frozen=True, slots=True, eq=False)
class Pool:
    id: PoolId
    slices: tuple[Slice, ...]
    layout: Layout
    names: tuple[str, ...]
    positions: Mapping[str, int]
    unique_values: tuple[tuple[str, ...], ...]

    @property
    def complete(self) -> bool:
        return len(self.slices) == self.slices[0].expected_slices

    @property
    def unknown_fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(published.unknown_fields for published in self.slices)))

    def fault_among(self, positions: Iterable[int]) -> str:
        """Return what makes the pool invalid for a node that reaches these devices, or ""."""
        if len(self.positions) < len(self.names) and (name := _repeated(self.names[index] for index in positions)):
            return f'it has two devices named "{name}"'
        return self.layout.fault


def _fault(parts: _Parts) -> str:
    # Counter sets beside devices are those of Kubernetes 1.34, where each slice has its own names.
    if name := _repeated(name for devices, counter_sets in parts if not devices for name, _ in counter_sets):
        return f'it has two counter sets named "{name}"'
    for properties in {device.properties for devices, _ in parts for device in devices}:
        values = sum(len(attribute.elements) for attribute in properties.attributes.values())
        if values + len(properties.unique_attributes) > _MOST_ATTRIBUTE_VALUES:
            return f"a device has more than {_MOST_ATTRIBUTE_VALUES} attribute values"
    return ""


def _repeated(names: Iterable[str]) -> str:
    return next((name for name, count in Counter(names).items() if count > 1), "")


_layouts: WeakValueDictionary[_Parts, Layout] = WeakValueDictionary()


def assemble(slices: Iterable[Slice]) -> Pool:
    ordered = tuple(sorted(slices, key=lambda published: published.name))
    parts = tuple((published.devices, published.counter_sets) for published in ordered)
    layout = _layout(parts)
    names, positions = _numbered(tuple(chain.from_iterable(published.names for published in ordered)))
    unique_values = tuple(chain.from_iterable(published.unique_values for published in ordered))
    return Pool(ordered[0].pool, ordered, layout, names, positions, unique_values)


@lru_cache(maxsize=64)
def _layout(parts: _Parts) -> Layout:
    """Return the shared layout of these parts.

    Recent layouts are kept alive, since a pool that arrives slice by slice goes through the same stages as the last.
    """
    return _layouts.get(parts) or _layouts.setdefault(parts, Layout(parts))


@lru_cache(maxsize=256)
def _numbered(names: tuple[str, ...]) -> tuple[tuple[str, ...], dict[str, int]]:
    return names, {name: position for position, name in enumerate(names)}
