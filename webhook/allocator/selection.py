"""Which devices a list of CEL selectors picks, evaluated once for each distinct value that they read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.cel import CelError, CompileError, EvalError, Selector, compile_selector, device_value
from webhook.model.bitsets import DeviceSet, members
from webhook.model.budget import Budget
from webhook.model.dra.devices import DeviceProperties
from webhook.model.dra.pools import Layout
from webhook.model.memo import Memo, memoized

ReadKeys = tuple[tuple[str, str], ...] | None
UniqueValues = Sequence[tuple[str, ...]]

_ANY_OTHER_VALUE = "\0"


class Failure(NamedTuple):
    selector: str
    error: CelError
    properties: DeviceProperties
    reads: tuple[tuple[str, str], ...] = ()
    """What the selector reads, where that is known. Compiling it again for a hint could take long."""

    @property
    def aborts(self) -> bool:
        """Return whether the scheduler would stop here, as opposed to gpuwarden not understanding the selector."""
        return isinstance(self.error, EvalError | CompileError)


class Selection(NamedTuple):
    """Sets of a layout's devices."""

    matches: DeviceSet
    failures: tuple[tuple[DeviceSet, Failure], ...] = ()
    by_unique_value: DeviceSet = 0
    """Devices whose result turns on a unique attribute such as the UUID. They were judged with a placeholder."""
    named_unique_values: frozenset[str] | None = frozenset()
    """The only values that can give another result than the placeholder, or None if any can."""

    @property
    def failed(self) -> DeviceSet:
        return sum(devices for devices, _ in self.failures)


_selections: Memo[tuple[str, Layout, DeviceSet], Selection] = Memo(8192)
_verdicts: Memo[tuple[str, object], bool | CelError] = Memo(16384)


def select(
    selectors: Iterable[str], layout: Layout, budget: Budget, unique_values: UniqueValues | None = None
) -> Selection:
    """Apply selectors in turn, as the scheduler does: each sees only what those before it matched."""
    matches = (1 << len(layout.devices)) - 1
    failures: tuple[tuple[DeviceSet, Failure], ...] = ()
    by_unique_value = 0
    named: frozenset[str] | None = frozenset()
    for text in selectors:
        if not matches:
            break
        key = (text, layout, matches)
        selection = _selections.get(key) or _selections.put(key, _select(text, layout, matches, budget))
        if unique_values is not None and selection.by_unique_value:
            selection = _select_by_unique_value(text, layout, selection, unique_values, budget)
        matches, failures = selection.matches, failures + selection.failures
        by_unique_value |= selection.by_unique_value
        named = (
            None if named is None or selection.named_unique_values is None else named | selection.named_unique_values
        )
    return Selection(matches, failures, by_unique_value, named)


def may_select_driver(selectors: Iterable[str], driver: str, budget: Budget) -> bool:
    """Return whether a device of this driver could match, knowing nothing else about it."""
    bare = device_value(driver, {}, {}, False)
    for text in selectors:
        try:
            if not compile_selector(text, budget).matches(bare, budget):
                return False
        except CelError:
            continue
    return True


def _select(text: str, layout: Layout, among: DeviceSet, budget: Budget) -> Selection:
    try:
        selector = compile_selector(text, budget)
    except CelError as error:
        return Selection(0, ((among, Failure(text, error, layout.devices[next(members(among))].properties)),))
    results = []
    by_unique_value = 0
    named: frozenset[str] | None = frozenset()
    for properties, devices in _alike(layout, selector.reads):
        if not (devices := devices & among):
            continue
        read = _unique_names_read(selector, properties)
        by_unique_value |= devices if read else 0
        if any(name not in selector.literals for name in read):
            named = None
            continue
        if read and named is not None:
            named = named.union(*(selector.literals[name] for name in read))
        placeholders = dict.fromkeys(read, _ANY_OTHER_VALUE)
        results.append((devices, properties, _verdict(selector, properties, placeholders, budget)))
    return _collect(text, selector, results)._replace(by_unique_value=by_unique_value, named_unique_values=named)


def _select_by_unique_value(
    text: str, layout: Layout, rough: Selection, unique_values: UniqueValues, budget: Budget
) -> Selection:
    selector = compile_selector(text, budget)
    results = []
    for position in members(rough.by_unique_value):
        properties = layout.devices[position].properties
        values = dict(zip(properties.unique_attributes, unique_values[position], strict=True))
        read = {name: values[name] for name in _unique_names_read(selector, properties)}
        for name, value in read.items():
            if value not in selector.literals.get(name, (value,)):
                read[name] = _ANY_OTHER_VALUE
        results.append((1 << position, properties, _verdict(selector, properties, read, budget)))
    exact, other_devices = _collect(text, selector, results), ~rough.by_unique_value
    failures = tuple(
        (devices & other_devices, failure) for devices, failure in rough.failures if devices & other_devices
    )
    return Selection(rough.matches & other_devices | exact.matches, failures + exact.failures)


def _collect(
    text: str, selector: Selector, results: list[tuple[DeviceSet, DeviceProperties, bool | CelError]]
) -> Selection:
    matches = sum(devices for devices, _, verdict in results if verdict is True)
    failures = (
        (devices, Failure(text, why, properties, selector.reads or ()))
        for devices, properties, why in results
        if isinstance(why, CelError)
    )
    return Selection(matches, tuple(failures))


def _verdict(
    selector: Selector, properties: DeviceProperties, unique_values: Mapping[str, str], budget: Budget
) -> bool | CelError:
    budget.spend(3)
    key = (selector.text, (_seen(properties, selector.reads), *unique_values.items()))
    if (verdict := _verdicts.get(key)) is not None:
        return verdict
    budget.spend(20)
    attributes = {name: {attribute.type: attribute.value} for name, attribute in properties.attributes.items()}
    attributes |= {name: {"string": value} for name, value in unique_values.items()}
    capacity = {name: published.text for name, published in properties.capacity.items()}
    try:
        verdict = selector.matches(device_value(properties.driver, attributes, capacity, properties.shareable), budget)
    except CelError as error:
        verdict = error.with_traceback(None)
    return _verdicts.put(key, verdict)


def _unique_names_read(selector: Selector, properties: DeviceProperties) -> list[str]:
    reads = selector.reads
    return [name for name in properties.unique_attributes if reads is None or ("attributes", name) in reads]


@memoized(4096)
def _alike(layout: Layout, reads: ReadKeys) -> tuple[tuple[DeviceProperties, DeviceSet], ...]:
    """Return the layout's devices, grouped where a selector that reads only `reads` cannot tell them apart."""
    groups: dict[object, tuple[DeviceProperties, DeviceSet]] = {}
    for position, device in enumerate(layout.devices):
        seen = _seen(device.properties, reads)
        properties, devices = groups.get(seen, (device.properties, 0))
        groups[seen] = properties, devices | 1 << position
    return tuple(groups.values())


@memoized(16384)
def _seen(properties: DeviceProperties, reads: ReadKeys) -> object:
    if reads is None:
        return properties
    capacity = {properties.qualify(name): published.text for name, published in properties.capacity.items()}
    attributes, unique = properties.attributes, properties.unique_attributes
    values = (
        attributes.get(name, name in unique) if section == "attributes" else capacity.get(name)
        for section, name in reads
    )
    return properties.driver, properties.shareable, *values
