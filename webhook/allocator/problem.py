"""Claims restated for one sort of hardware: sets of devices, with no names or selector text left."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webhook.allocator.selection import Failure, Selection, may_select_driver, select
from webhook.model.bitsets import members
from webhook.model.budget import Budget
from webhook.model.claims import Alternative, Capacities, ClaimSpec, Constraint
from webhook.model.decoding import Value
from webhook.model.devices import Attribute, DeviceClass
from webhook.model.hardware import Hardware
from webhook.model.placement import Taint, tolerated
from webhook.model.pools import Pool


class Option(Value, frozen=True):
    """An alternative of a request."""

    matches: int
    """Devices that the selectors pick and the node can reach."""
    suitable: int
    """Those of them that can serve the capacity requests."""
    usable: int
    """Those of them whose taints are tolerated."""
    aborting: int
    """Devices on which a selector fails."""
    count: int | None
    admin_access: bool
    capacity: Capacities
    ties: tuple[int, ...]


class Step(Value, frozen=True):
    """A request."""

    claim: int
    options: tuple[Option, ...]


class Tie(Value, frozen=True):
    """A constraint, as the devices that have each value of its attribute."""

    distinct: bool
    values: tuple[int, ...]


class Problem(Value, frozen=True):
    hardware: Hardware
    steps: tuple[Step, ...]
    ties: tuple[Tie, ...]


class Offer(NamedTuple):
    """What some hardware has for one alternative."""

    selection: Selection
    tainted: dict[Taint, int]


class Posed(NamedTuple):
    """A problem, with what it takes to put its outcome into words."""

    problem: Problem
    offers: tuple[tuple[Offer, ...], ...]
    constraints: tuple[Constraint, ...]
    named_serials: frozenset[str] | None
    """Nodes with one of these serials need a problem of their own; with None, all nodes do."""
    doubt: str
    """Why no outcome on this hardware can be trusted."""


def pose(
    specs: tuple[ClaimSpec, ...],
    hardware: Hardware,
    classes: Mapping[str, DeviceClass],
    budget: Budget,
    pools: tuple[Pool, ...] | None = None,
) -> Posed:
    """With `pools`, the problem of the one node that has them; without, of any node with this hardware."""
    poser = _Poser(hardware, classes, budget, pools)
    steps, offers = [], []
    constraints: list[Constraint] = []
    for claim, spec in enumerate(specs):
        numbered = list(enumerate(spec.constraints, len(constraints)))
        constraints += spec.constraints
        for request in spec.requests:
            offered = tuple(poser.offer(alternative) for alternative in request.alternatives)
            options = (
                poser.option(each, offer, tuple(index for index, rule in numbered if rule.covers(each.name)))
                for each, offer in zip(request.alternatives, offered, strict=True)
            )
            steps.append(Step(claim, tuple(options)))
            offers.append(offered)
    problem = Problem(hardware, tuple(steps), tuple(map(poser.tie, constraints)))
    return Posed(problem, tuple(offers), tuple(constraints), poser.named_serials, poser.doubt)


class _Poser:
    def __init__(
        self, hardware: Hardware, classes: Mapping[str, DeviceClass], budget: Budget, pools: tuple[Pool, ...] | None
    ) -> None:
        self.hardware, self.classes, self.budget, self.pools = hardware, classes, budget, pools
        self.named_serials: frozenset[str] | None = frozenset()
        self.doubt = ""

    def offer(self, alternative: Alternative) -> Offer:
        of_class = self._class_selectors(alternative.device_class)
        matches = 0
        failures: list[tuple[int, Failure]] = []
        tainted: dict[Taint, int] = {}
        for index, (offset, bay) in enumerate(zip(self.hardware.offsets, self.hardware.bays, strict=True)):
            self.budget.spend(10)
            if bay.unknown_fields and may_select_driver(of_class, bay.driver, self.budget):
                self.doubt = f"a pool of {bay.driver} has the unknown field {bay.unknown_fields[0]}"
            # Later versions skip a pool whose counters are not all there.
            reachable = 0 if bay.layout.dangling else bay.reachable
            found = self._select((*of_class, *alternative.selectors), index)
            matches |= (found.matches & reachable) << offset
            failures += [((devices & reachable) << offset, why) for devices, why in found.failures]
            for taint, devices in self._taints(index, found.matches & reachable):
                if devices and not tolerated(taint, alternative.tolerations):
                    tainted[taint] = tainted.get(taint, 0) | devices << offset
        for devices, failure in failures:
            if devices and not failure.aborts:
                self.doubt = f"a selector is not understood: {failure.error}"
        return Offer(Selection(matches, tuple(each for each in failures if each[0])), tainted)

    def option(self, alternative: Alternative, offer: Offer, ties: tuple[int, ...]) -> Option:
        suitable = matches = offer.selection.matches
        if alternative.capacity:
            self.budget.spend(5 * matches.bit_count())
            for position in members(matches):
                if self.hardware.devices[position].traits.share_for(alternative.capacity) is None:
                    suitable ^= 1 << position
        usable = suitable
        for devices in offer.tainted.values():
            usable &= ~devices
        count, admin, capacity = alternative.count, alternative.admin_access, alternative.capacity
        return Option(matches, suitable, usable, offer.selection.failed, count, admin, capacity, ties)

    def tie(self, constraint: Constraint) -> Tie:
        self.budget.spend(2 * len(self.hardware.devices))
        values: dict[Attribute, int] = {}
        types = set()
        for position, attribute in self.hardware.values_of(constraint.attribute):
            types.add(attribute.type)
            for element in attribute.elements:
                values[element] = values.get(element, 0) | 1 << position
        if {"serial", "strings"} <= types:
            self.doubt = f"{constraint} compares lists with unique values"
        return Tie(constraint.distinct, tuple(values.values()))

    def _taints(self, index: int, among: int) -> Iterator[tuple[Taint, int]]:
        bay = self.hardware.bays[index]
        for taint, devices in bay.layout.tainted.items():
            yield taint, devices & among
        for rule, devices in bay.rules if among else ():
            if not rule.device_class or rule.device_class in self.classes:
                selectors = (*self._class_selectors(rule.device_class), *rule.selectors)
                yield rule.taint, devices & among & self._select(selectors, index).matches

    def _class_selectors(self, name: str) -> tuple[str, ...]:
        return self.classes[name].selectors if name in self.classes else ()

    def _select(self, selectors: tuple[str, ...], index: int) -> Selection:
        serials = self.pools[index].serials if self.pools else None
        found = select(selectors, self.hardware.bays[index].layout, self.budget, serials)
        if found.by_serial and self.named_serials is not None:
            self.named_serials = None if found.named_serials is None else self.named_serials | found.named_serials
        return found
