"""Devices, device classes and taint rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from webhook.model.decoding import Complete, Json, Metadata, Partial, Value, decode
from webhook.model.dra.claims import Capacities, RawSelector, expressions
from webhook.model.nodes.constraints import NodeSelector, Taint
from webhook.model.quantity import Amount


class Attribute(NamedTuple):
    type: str
    """`int`, `bool`, `string` or `version`; their plurals hold a tuple."""
    value: Any

    @property
    def elements(self) -> tuple["Attribute", ...]:
        if self.type.endswith("s"):
            return tuple(Attribute(self.type[:-1], element) for element in self.value)
        return (self,)


class Capacity(NamedTuple):
    text: str
    amount: Amount
    default: Amount | None = None
    valid_values: tuple[Amount, ...] = ()
    least: Amount | None = None
    most: Amount | None = None
    step: Amount | None = None

    def consumed_by(self, asked: Amount | None) -> Amount | None:
        """Return what a request takes once the device's policy has rounded it up, or None if the policy forbids it."""
        if asked is None:
            return self.amount if self.default is None else self.default
        if self.least is not None:
            asked = max(asked, self.least)
            asked += -(asked - self.least) % self.step if self.step else 0
            return asked if self.most is None or asked <= self.most else None
        if self.valid_values:
            return min((value for value in self.valid_values if value >= asked), default=None)
        return asked


@dataclass(frozen=True, eq=False)
class DeviceProperties:
    """What a selector can see of a device. Alike devices share one record, which is compared by identity."""

    driver: str
    attributes: Mapping[str, Attribute]
    """By qualified name."""
    capacity: Mapping[str, Capacity]
    """By the name as published, which is how capacity requests must spell it."""
    shareable: bool = False
    unique_attributes: tuple[str, ...] = ()
    """Attributes such as the UUID, whose values are kept apart so that alike devices stay alike."""

    def qualify(self, name: str) -> str:
        return name if "/" in name else f"{self.driver}/{name}"

    def share_for(self, asked: Capacities) -> Capacities | None:
        """Return what one allocation with these capacity requests consumes, or None if it cannot be served."""
        requested = dict(asked)
        if not requested.keys() <= self.capacity.keys():
            return None
        share = []
        for name, capacity in sorted(self.capacity.items()):
            consumed = capacity.consumed_by(requested.get(name))
            if consumed is None or consumed > capacity.amount:
                return None
            share.append((name, consumed))
        return tuple(share)


CounterSet = tuple[str, Capacities]


@dataclass(frozen=True, eq=False)
class Device:
    """A device without its name and unique attributes, shared between nodes like its properties."""

    properties: DeviceProperties
    taints: tuple[Taint, ...] = ()
    consumes: tuple[CounterSet, ...] = ()
    nodes: NodeSelector | None = None
    """Set only where the slice leaves node selection to each device."""
    binds_late: bool = False


class DeviceClass(Value, frozen=True):
    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    created: str = ""
    unknown_fields: tuple[str, ...] = ()


class TaintRule(Value, frozen=True):
    taint: Taint
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()

    def covers_pool(self, driver: str, pool: str) -> bool:
        return self.driver in ("", driver) and self.pool in ("", pool)


class _ClassSpec(Complete):
    selectors: tuple[RawSelector, ...] = ()
    extended_resource_name: str = ""
    config: Any = None


class _Class(Partial):
    metadata: Metadata
    spec: _ClassSpec = msgspec.field(default_factory=_ClassSpec)


class _RuleSelector(Complete):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[RawSelector, ...] = ()


class _RuleSpec(Partial):
    taint: Taint
    device_selector: _RuleSelector | None = None


class _Rule(Partial):
    spec: _RuleSpec


def read_device_class(raw: Json) -> DeviceClass:
    unknown: list[str] = []
    device_class = decode(raw, _Class, unknown=unknown)
    meta, spec = device_class.metadata, device_class.spec
    if not all(selector.cel for selector in spec.selectors):
        unknown.append("selectors[]: {}")
    created = str(meta.creation_timestamp or "")
    return DeviceClass(meta.name, expressions(spec.selectors), spec.extended_resource_name, created, tuple(unknown))


def read_taint_rule(raw: Json) -> TaintRule | None:
    """Return the rule, or None if it keeps nothing away or is not understood. Both only err towards fitting."""
    unknown: list[str] = []
    spec = decode(raw, _Rule, unknown=unknown).spec
    chosen = spec.device_selector
    if chosen is None or unknown or not spec.taint.repels:
        return None
    selectors = expressions(chosen.selectors)
    return TaintRule(spec.taint, chosen.driver, chosen.pool, chosen.device, chosen.device_class_name, selectors)
