"""Hints for someone whose selector fails or matches nothing."""

from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher

import msgspec

from webhook.allocator.selection import Failure, select
from webhook.cel import CelError, CompileError, EvalError, compile_selector
from webhook.model.bitsets import DeviceSet, members
from webhook.model.budget import Budget
from webhook.model.dra.claims import SubRequest
from webhook.model.dra.devices import DeviceClass, DeviceProperties
from webhook.model.dra.pools import Layout
from webhook.model.errors import did_you_mean, nearest
from webhook.model.memo import Memo
from webhook.model.text import listed

_LONGEST_QUOTE = 160

_values: Memo[tuple[Layout, DeviceSet, str, str], frozenset[str]] = Memo(4096)


def quoted(selector: str) -> str:
    text = " ".join(selector.split())
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:_LONGEST_QUOTE]}...`"


def names_of(values: Iterable[str]) -> str:
    return listed(sorted(set(values)), most=8)


def describe_failure(failure: Failure) -> str:
    error, properties = failure.error, failure.properties
    if isinstance(error, CompileError):
        return f"selector {quoted(failure.selector)} is invalid: {error}"
    text = f"selector {quoted(failure.selector)} fails on a device of {properties.driver}: {error}"
    if isinstance(error, EvalError) and error.missing_key:
        return f"{text}; {_instead_of(error.missing_key, failure)}"
    return text


def describe_no_match(subrequest: SubRequest, of_class: DeviceClass, layouts: list[Layout], budget: Budget) -> str:
    """Name the first selector that leaves no device, and the values that it had to choose from."""
    applied = of_class.selectors
    before = {layout: select(applied, layout, budget).matches for layout in layouts}
    if not any(before.values()):
        return f'no device of class "{of_class.name}"'
    for text in subrequest.selectors:
        applied = (*applied, text)
        after = {layout: select(applied, layout, budget).matches for layout in layouts}
        if not any(after.values()):
            return describe_selector_miss(text, before, budget)
        before = after
    return "matching devices exist only elsewhere"


def describe_selector_miss(text: str, among: dict[Layout, DeviceSet], budget: Budget) -> str:
    return f"no device matches {quoted(text)}" + "".join(_existing_values(text, among, budget))


def describe_absence(attribute: str, devices: Iterable[DeviceProperties]) -> str:
    """Return a hint for a constraint on an attribute that none of the devices has."""
    names = {name for properties in devices for name in (*properties.attributes, *properties.unique_attributes)}
    by_short_name = {name.partition("/")[2]: name for name in sorted(names)}
    if match := nearest(attribute.rpartition("/")[2], by_short_name):
        return f'no matching device has that attribute; did you mean "{by_short_name[match]}"?'
    return f"no matching device has that attribute; drop the constraint{_or_use(names)}"


def describe_missing_class(name: str, installed: Collection[str]) -> str:
    # Classes of one vendor share most of their name, so it takes a like first part to suggest one.
    alike = [class_name for class_name in installed if nearest(name.partition(".")[0], [class_name.partition(".")[0]])]
    fix = did_you_mean(name, alike) or f"; install the driver that provides it{_or_use(installed)}"
    return f'DeviceClass "{name}" does not exist{fix}'


def describe_missing_resource(resource: str, resources: Iterable[str]) -> str:
    """Say that no node offers the resource, and suggest another only if it is a near miss.

    A vendor's resources differ by a suffix, as `gpumem` does from `gpu`.
    """
    short = resource.partition("/")[2]
    alike = [name for name in resources if "/" in name and is_typo(short, name.partition("/")[2])]
    return f"no node offers {resource} yet{did_you_mean(resource, alike)}"


def is_typo(written: str, meant: str) -> bool:
    common = sum(block.size for block in SequenceMatcher(None, written.lower(), meant.lower()).get_matching_blocks())
    return max(len(written), len(meant)) - common <= 2


def _or_use(names: Collection[str]) -> str:
    return f", or use {'one of ' if len(names) > 1 else ''}{names_of(names)}" if names else ""


def _instead_of(key: str, failure: Failure) -> str:
    properties, reads = failure.properties, failure.reads
    names = _names_in(properties)
    by_short_name = {name.partition("/")[2]: (section, name.partition("/")[0]) for section, name in reversed(names)}
    if match := nearest(key.rpartition("/")[2], by_short_name):
        section, domain = by_short_name[match]
        if match != key and (section, f"{domain}/{key}") in reads:
            return f'did you mean "{match}"?'
        return f"did you mean {_spelled(section, f'{domain}/{match}')}?"
    missing = (read for read in reads if read[1].partition("/")[2] == key and read not in names)
    section, name = next(missing, ("attributes", ""))
    present = names_of(name.partition("/")[2] for its_section, name in names if its_section == section)
    remedy = f"put `has({_spelled(section, name)}) &&` before it" if name else "guard it with has()"
    kind = "capacities" if section == "capacity" else section
    return f"{f'its {kind} are {present}' if present else f'it has no {kind}'}; if only some devices have it, {remedy}"


def _names_in(properties: DeviceProperties) -> list[tuple[str, str]]:
    names = [("attributes", name) for name in (*properties.attributes, *properties.unique_attributes)]
    return names + [("capacity", properties.qualify(name)) for name in properties.capacity]


def _spelled(section: str, name: str) -> str:
    domain, _, short = name.partition("/")
    return f'device.{section}["{domain}"].{short}'


def _existing_values(text: str, devices: dict[Layout, DeviceSet], budget: Budget) -> Iterator[str]:
    try:
        reads = compile_selector(text, budget).reads or ()
    except CelError:
        return
    for section, name in reads[:4]:
        values = set().union(*(_values_in(layout, among, section, name) for layout, among in devices.items()))
        if values:
            yield f"; {name.partition('/')[2]} is {'one of ' if len(values) > 1 else ''}{names_of(values)}"
        elif not any(name in layout.value_names for layout, among in devices.items() if among):
            published = set().union(*(layout.value_names for layout, among in devices.items() if among))
            by_short_name = {full_name.partition("/")[2]: full_name for full_name in sorted(published)}
            match = nearest(name.partition("/")[2], by_short_name)
            fix = (
                f'; did you mean "{by_short_name[match]}"?' if match else f", so drop that test{_or_use(by_short_name)}"
            )
            yield f"; no device has {name}{fix}"


def _values_in(layout: Layout, among: DeviceSet, section: str, name: str) -> frozenset[str]:
    key = (layout, among, section, name)
    if (values := _values.get(key)) is None:
        shown = (_shown(layout.devices[position].properties, section, name) for position in members(among))
        values = _values.put(key, frozenset(filter(None, shown)))
    return values


def _shown(properties: DeviceProperties, section: str, name: str) -> str:
    if section == "capacity":
        return next(
            (capacity.text for key, capacity in properties.capacity.items() if properties.qualify(key) == name), ""
        )
    attribute = properties.attributes.get(name)
    return msgspec.json.encode(attribute.value).decode() if attribute else ""
