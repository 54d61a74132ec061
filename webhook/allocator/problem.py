"""Claims restated for one sort of hardware: sets of devices, with no names or selector text left."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from webhook.allocator.selection import Failure, Selection, may_select_driver, select
from webhook.model.bitsets import DeviceSet, members
from webhook.model.budget import Budget
from webhook.model.decoding import Value
from webhook.model.dra.claims import Capacities, ClaimSpec, Constraint, SubRequest
from webhook.model.dra.devices import Attribute, DeviceClass
from webhook.model.dra.hardware import HardwareProfile
from webhook.model.dra.pools import Pool
from webhook.model.nodes.constraints import Taint, tolerated

_Classes = Mapping[str, DeviceClass]
_Pools = tuple[Pool, ...] | None


class CompiledSubRequest(Value, frozen=True):
    matches: DeviceSet
    """Devices that the selectors pick and the node can reach."""
    suitable: DeviceSet
    """Those of them that can serve the capacity requests."""
    usable: DeviceSet
    """Those of them whose taints are tolerated."""
    aborting: DeviceSet
    """Devices on which a selector fails."""
    count: int | None
    admin_access: bool
    capacity: Capacities
    constraints: tuple[int, ...]
    overfills: bool = False
    """It takes shared devices whatever is left of their capacity."""

    @property
    def tainted(self) -> DeviceSet:
        return self.suitable & ~self.usable

    @property
    def size(self) -> int:
        return self.count or self.suitable.bit_count()


class CompiledRequest(Value, frozen=True):
    claim: int
    subrequests: tuple[CompiledSubRequest, ...]


class CompiledConstraint(Value, frozen=True):
    """A constraint, as the devices that have each value of its attribute."""

    distinct: bool
    values: tuple[DeviceSet, ...]


class Problem(Value, frozen=True):
    hardware: HardwareProfile
    requests: tuple[CompiledRequest, ...]
    constraints: tuple[CompiledConstraint, ...]

    @property
    def subrequests(self) -> list[CompiledSubRequest]:
        return [subrequest for request in self.requests for subrequest in request.subrequests]

    def with_subrequests(self, change: Callable[[CompiledSubRequest], CompiledSubRequest]) -> "Problem":
        requests = (CompiledRequest(old.claim, tuple(map(change, old.subrequests))) for old in self.requests)
        return Problem(self.hardware, tuple(requests), self.constraints)


class SelectorResult(NamedTuple):
    """What some hardware has for one subrequest."""

    selection: Selection
    tainted: dict[Taint, DeviceSet]


class CompiledClaims(NamedTuple):
    """A problem, with what it takes to put its outcome into words."""

    problem: Problem
    selector_results: tuple[tuple[SelectorResult, ...], ...]
    constraints: tuple[Constraint, ...]
    named_unique_values: frozenset[str] | None
    """Nodes with one of these unique values need a problem of their own; with None, all nodes do."""
    doubt: str
    """Why no outcome on this hardware can be trusted."""


def compile_problem(
    specs: tuple[ClaimSpec, ...],
    hardware: HardwareProfile,
    classes: _Classes,
    budget: Budget,
    pools: _Pools = None,
    use_incomplete: bool = False,
) -> CompiledClaims:
    """Compile the claims for the one node that has `pools`, or without them for any node with this hardware."""
    compiler = _Compiler(hardware, classes, budget, pools, use_incomplete)
    requests, selector_results = [], []
    constraints: list[Constraint] = []
    for claim, spec in enumerate(specs):
        numbered = list(enumerate(spec.constraints, len(constraints)))
        constraints += spec.constraints
        for request in spec.requests:
            results = tuple(compiler.run_selectors(subrequest) for subrequest in request.subrequests)
            subrequests = (
                compiler.subrequest(raw, result, tuple(index for index, rule in numbered if rule.covers(raw.name)))
                for raw, result in zip(request.subrequests, results, strict=True)
            )
            requests.append(CompiledRequest(claim, tuple(subrequests)))
            selector_results.append(results)
    problem = Problem(hardware, tuple(requests), tuple(map(compiler.constraint, constraints)))
    named, doubt = compiler.named_unique_values, compiler.doubt
    return CompiledClaims(problem, tuple(selector_results), tuple(constraints), named, doubt)


class _Compiler:
    def __init__(
        self,
        hardware: HardwareProfile,
        classes: _Classes,
        budget: Budget,
        pools: _Pools,
        use_incomplete: bool,
    ) -> None:
        self.hardware, self.classes, self.budget, self.pools = hardware, classes, budget, pools
        self.use_incomplete = use_incomplete
        self.named_unique_values: frozenset[str] | None = frozenset()
        self.doubt = ""

    def run_selectors(self, subrequest: SubRequest) -> SelectorResult:
        of_class = self._class_selectors(subrequest.device_class)
        matches = 0
        failures: list[tuple[DeviceSet, Failure]] = []
        tainted: dict[Taint, DeviceSet] = {}
        for index, (offset, pool_view) in enumerate(zip(self.hardware.offsets, self.hardware.pool_views, strict=True)):
            self.budget.spend(10)
            if pool_view.unknown_fields and may_select_driver(of_class, pool_view.driver, self.budget):
                self.doubt = f"a pool of {pool_view.driver} has the unknown field {pool_view.unknown_fields[0]}"
            # A bad pool is passed over, and the others still serve.
            is_bad = pool_view.invalid or pool_view.layout.dangling or not (pool_view.complete or self.use_incomplete)
            reachable = 0 if is_bad else pool_view.reachable
            selection = self._select((*of_class, *subrequest.selectors), index)
            matches |= (selection.matches & reachable) << offset
            failures += [((devices & reachable) << offset, why) for devices, why in selection.failures]
            for taint, devices in self._taints(index, selection.matches & reachable):
                if devices and not tolerated(taint, subrequest.tolerations):
                    tainted[taint] = tainted.get(taint, 0) | devices << offset
        for devices, failure in failures:
            if devices and not failure.aborts:
                self.doubt = f"a selector is not understood: {failure.error}"
        return SelectorResult(Selection(matches, tuple(failure for failure in failures if failure[0])), tainted)

    def subrequest(self, raw: SubRequest, result: SelectorResult, constraints: tuple[int, ...]) -> CompiledSubRequest:
        suitable = matches = result.selection.matches
        if raw.capacity:
            self.budget.spend(5 * matches.bit_count())
            for position in members(matches):
                if self.hardware.devices[position].properties.share_for(raw.capacity) is None:
                    suitable ^= 1 << position
        usable = suitable
        for devices in result.tainted.values():
            usable &= ~devices
        aborting, count, admin, capacity = result.selection.failed, raw.count, raw.admin_access, raw.capacity
        return CompiledSubRequest(matches, suitable, usable, aborting, count, admin, capacity, constraints)

    def constraint(self, constraint: Constraint) -> CompiledConstraint:
        self.budget.spend(2 * len(self.hardware.devices))
        values: dict[Attribute, DeviceSet] = {}
        types = set()
        for position, attribute in self.hardware.values_of(constraint.attribute):
            types.add(attribute.type)
            for element in attribute.elements:
                values[element] = values.get(element, 0) | 1 << position
        if {"unique", "strings"} <= types:
            self.doubt = f"{constraint} compares lists with unique values"
        return CompiledConstraint(constraint.distinct, tuple(values.values()))

    def _taints(self, index: int, among: DeviceSet) -> Iterator[tuple[Taint, DeviceSet]]:
        pool_view = self.hardware.pool_views[index]
        for taint, devices in pool_view.layout.tainted.items():
            yield taint, devices & among
        for rule, devices in pool_view.rules if among else ():
            if not rule.device_class or rule.device_class in self.classes:
                selectors = (*self._class_selectors(rule.device_class), *rule.selectors)
                yield rule.taint, devices & among & self._select(selectors, index).matches

    def _class_selectors(self, name: str) -> tuple[str, ...]:
        return self.classes[name].selectors if name in self.classes else ()

    def _select(self, selectors: tuple[str, ...], index: int) -> Selection:
        unique_values = self.pools[index].unique_values if self.pools else None
        selection = select(selectors, self.hardware.pool_views[index].layout, self.budget, unique_values)
        if selection.by_unique_value and self.named_unique_values is not None:
            named = selection.named_unique_values
            self.named_unique_values = None if named is None else self.named_unique_values | named
        return selection
