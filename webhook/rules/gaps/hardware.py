"""Gaps in the resources, classes, devices and node labels that a policy names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from webhook.allocator.hints import describe_selector_miss, is_typo
from webhook.allocator.selection import may_select_driver, select
from webhook.model.budget import Budget, Exhausted
from webhook.model.decoding import Reference
from webhook.model.errors import FieldPath
from webhook.model.nodes.constraints import Requirement, spelled
from webhook.model.resources import is_extended
from webhook.policy.claim_defaults import ClaimDefaults
from webhook.policy.common import Devices, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare, Quota
from webhook.policy.matching import LabelSelector
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.rules.device_scope import DOMAIN_LITERAL, STEPS_PER_SIZE, could_match
from webhook.rules.gaps.gap import Gap, Labels, hint, is_pattern, matching, unknown_labels
from webhook.rules.gaps.known_names import KnownNames
from webhook.rules.vendors import GPU_CLASSES, GPU_DRIVERS, GPU_RESOURCES, NEVER_COUNTED, is_qualifier, vendor_of

_USUAL_NAMES = (*GPU_RESOURCES, *GPU_CLASSES, "gpu.intel.com/i915", "gpu.intel.com/xe")


def hardware_gaps(spec: Spec, known_names: KnownNames, pace: Budget) -> Iterator[Gap]:
    yield from _gaps_in_devices(spec.devices, ("devices",), known_names, pace)
    if isinstance(spec, FairShare):
        for position, quota in enumerate(spec.quotas):
            if quota.devices and not _closes_other_nodes(quota):
                yield from _gaps_in_devices(quota.devices, ("quotas", position, "devices"), known_names, pace)
            yield from _gaps_in_requests(quota.resource or "", ("quotas", position, "resource"), known_names, pace)
    elif isinstance(spec, DeviceLimit):
        for name in spec.max_per_device:
            yield from _gaps_in_requests(name, ("maxPerDevice", name), known_names, pace)
    elif isinstance(spec, Reservation):
        yield from _gaps_in_node_selector(spec.node_selector, ("nodeSelector",), known_names, pace)
    elif isinstance(spec, ClaimDefaults):
        yield from _gaps_in_defaults(spec, known_names, pace)
    if isinstance(spec, Placement | Reservation):
        for position, level in enumerate(spec.keep_together or ()):
            if not known_names.has_node((Requirement(level.key, "Exists"),)):
                problem = f"no node has the label {level.key}{hint(level.key, known_names.node_label_keys(), pace)}"
                yield Gap("unknown-node-label", ("keepTogether", position, "key"), problem, is_hardware=True)


def _closes_other_nodes(quota: Quota) -> bool:
    """Return whether it is a quota of zero for "all nodes but these". That is meant to hold while there are none."""
    requirements = quota.devices.node_requirements if quota.devices else ()
    return not quota.nominal and any(requirement.operator == "NotIn" for requirement in requirements)


def _gaps_in_devices(devices: Devices, path: FieldPath, known_names: KnownNames, pace: Budget) -> Iterator[Gap]:
    parts: list[tuple[Gap | None, Sequence[str]]] = []
    for position, name in enumerate(devices.resources):
        parts.append((_resource_gap(name, (*path, "resources", position), known_names, pace), (name,)))
    for position, name in enumerate(devices.device_classes):
        parts.append((_class_gap(name, (*path, "deviceClasses", position), known_names, pace), (name,)))
    if text := devices.selector:
        drivers = DOMAIN_LITERAL.findall(text)
        is_published = any(layout.driver in drivers for layout in known_names.layouts())
        parts.append((_selector_gap(text, (*path, "selector"), known_names, pace), () if is_published else drivers))
    # An airtight cap names a vendor's device plugin and its DRA driver, and most clusters run only one of the two.
    vendors = {vendor_of(name) for gap, names in parts if gap is None for name in names or _drivers_in(devices)}
    for gap, names in parts:
        if gap and not (names and all(name in _USUAL_NAMES and vendor_of(name) in vendors for name in names)):
            yield gap
    for name in devices.weights:
        weighable = known_names.resources() | known_names.context.cluster.classes.keys()
        if not any(matching(name, weighable, pace)) and not is_qualifier(name):
            problem = f'no resource or DeviceClass matches "{name}"{hint(name, weighable, pace)}'
            yield Gap("unknown-resource", (*path, "weights"), problem, is_hardware=True)
    if devices.node_selector:
        yield from _gaps_in_node_selector(devices.node_selector, (*path, "nodeSelector"), known_names, pace)


def _gaps_in_requests(name: str, path: FieldPath, known_names: KnownNames, pace: Budget) -> Iterator[Gap]:
    if is_extended(name) and name not in (resources := known_names.resources()) and not is_qualifier(name):
        problem = f'no node offers the extended resource "{name}"{hint(name, resources, pace)}'
        yield Gap("unknown-resource", path, problem, is_hardware=True)


def _drivers_in(devices: Devices) -> list[str]:
    return DOMAIN_LITERAL.findall(devices.selector or "")


def _gaps_in_defaults(spec: ClaimDefaults, known_names: KnownNames, pace: Budget) -> Iterator[Gap]:
    classes: dict[FieldPath, str | None] = {("requests", "deviceClassName"): spec.requests.device_class_name}
    selectors: dict[FieldPath, str | None] = {("requests", "selecting"): spec.requests.selecting}
    for field, defaults in (("prefer", spec.prefer), ("fallback", spec.fallback)):
        for position, default in enumerate(defaults):
            classes[field, position, "deviceClassName"] = default.device_class_name
            for index, selector in enumerate(default.selectors or ()):
                selectors[field, position, "selectors", index] = selector.cel.expression
    yield from filter(None, (_class_gap(name, path, known_names, pace) for path, name in classes.items() if name))
    yield from filter(None, (_selector_gap(text, path, known_names, pace) for path, text in selectors.items() if text))


def _resource_gap(name: str, path: FieldPath, known_names: KnownNames, pace: Budget) -> Gap | None:
    if name in NEVER_COUNTED:
        return Gap("limits-nothing", path, f"{name} is a part of a GPU, and is never counted as a device")
    # Sharing plugins take amounts of memory and cores that no node lists.
    if any(matching(name, resources := known_names.resources(), pace)) or (
        "/" in name and is_qualifier(name.rstrip("*"))
    ):
        return None
    is_class = name in known_names.context.cluster.classes
    fix = "; it is a DeviceClass, and belongs under deviceClasses" if is_class else hint(name, resources, pace)
    return Gap("unknown-resource", path, f'no node offers the extended resource "{name}"{fix}', is_hardware=True)


def _class_gap(name: str, path: FieldPath, known_names: KnownNames, pace: Budget) -> Gap | None:
    if any(matching(name, classes := known_names.context.cluster.classes, pace)):
        return None
    fix = "; it is an extended resource" if name in known_names.resources() else hint(name, classes, pace)
    missing = None if is_pattern(name) else Reference("DeviceClass", "", name)
    return Gap("unknown-class", path, f'there is no DeviceClass "{name}"{fix}', missing=missing)


def _selector_gap(text: str, path: FieldPath, known_names: KnownNames, pace: Budget) -> Gap | None:
    problem = ""
    with suppress(Exhausted):  # One that is too costly counts every device.
        problem = _selector_problem(text, known_names, pace)
    return Gap("unknown-device", path, problem, is_hardware=True) if problem else None


def _selector_problem(text: str, known_names: KnownNames, pace: Budget) -> str:
    layouts, named = known_names.layouts(), DOMAIN_LITERAL.findall(text)
    drivers, budget = {layout.driver for layout in layouts}, Budget(4 * STEPS_PER_SIZE, pace.pause)
    for name in (name for name in named if name not in drivers and name not in GPU_DRIVERS):
        if meant := next((driver for driver in sorted(drivers) if is_typo(name, driver)), None):
            return f'no driver is named "{name}"; did you mean "{meant}"?'
    if any(could_match(select((text,), layout, budget)) for layout in layouts):
        return ""
    possible = named or [driver for driver in (*drivers, *GPU_DRIVERS) if may_select_driver((text,), driver, budget)]
    if any(map(known_names.may_be_down, possible)):
        return ""
    if not layouts:
        return "no DRA driver publishes devices, and a selector cannot see a device plugin's; name those in `resources`"
    named_layouts = [layout for layout in layouts if layout.driver in named]
    if named and not named_layouts:
        return f'no device of driver "{named[0]}" is published{hint(named[0], drivers, pace)}'
    return describe_selector_miss(
        text, {layout: (1 << len(layout.devices)) - 1 for layout in named_layouts or layouts}, budget
    )


def _gaps_in_node_selector(
    selector: LabelSelector, path: FieldPath, known_names: KnownNames, pace: Budget
) -> Iterator[Gap]:
    labels = Labels(
        "node",
        lambda requirement: known_names.has_node((requirement,)),
        known_names.node_label_keys,
        known_names.node_label_values,
    )
    problems = list(unknown_labels(selector, labels, pace))
    if not (problems or known_names.has_node(selector.requirements)):
        problems.append(f"no node has the labels {spelled(selector.requirements)}")
    return (Gap("no-node-selected", path, problem, is_hardware=True) for problem in problems)
