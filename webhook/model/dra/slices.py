"""ResourceSlices, read so that ten thousand alike devices cost one record."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from webhook.model.decoding import Complete, Json, Metadata, Partial, QuantityText, decode, quantity
from webhook.model.dra.claims import PoolId
from webhook.model.dra.devices import Attribute, Capacity, CounterSet, Device, DeviceProperties
from webhook.model.errors import FieldError, FieldPath
from webhook.model.memo import shared
from webhook.model.nodes.constraints import NodeSelector, Taint
from webhook.model.quantity import Amount

_is_named_as_unique = lru_cache(maxsize=256)(re.compile("uuid|guid|serial", re.IGNORECASE).search)
_MOST_COMMON_VALUES = 64


@dataclass(frozen=True, slots=True)
class Slice:
    name: str
    pool: PoolId
    generation: int
    expected_slices: int
    node: str
    nodes: NodeSelector | None
    """With no `node` either, the slice serves all nodes, or its devices choose."""
    devices: tuple[Device, ...]
    names: tuple[str, ...]
    unique_values: tuple[tuple[str, ...], ...]
    counter_sets: tuple[CounterSet, ...]
    unknown_fields: tuple[str, ...]


class _Attribute(Complete, omit_defaults=True):
    number: int | None = msgspec.field(default=None, name="int")
    truth: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class _Range(Complete):
    min: QuantityText | None = None
    max: QuantityText | None = None
    step: QuantityText | None = None


class _RequestPolicy(Complete):
    default: QuantityText | None = None
    valid_values: tuple[QuantityText, ...] = ()
    valid_range: _Range | None = None


class _Capacity(Complete, omit_defaults=True):
    value: QuantityText
    request_policy: _RequestPolicy | None = None


class _Counter(Complete):
    value: QuantityText


class _Consumption(Complete):
    counter_set: str
    counters: dict[str, _Counter] = msgspec.field(default_factory=dict)


class _CounterSet(Complete):
    name: str
    counters: dict[str, _Counter] = msgspec.field(default_factory=dict)


class _Device(Complete, omit_defaults=True):
    name: str
    attributes: dict[str, _Attribute] = msgspec.field(default_factory=dict)
    capacity: dict[str, _Capacity] = msgspec.field(default_factory=dict)
    consumes_counters: tuple[_Consumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    binding_conditions: tuple[str, ...] = ()
    # Known, and without bearing on which devices a claim can get.
    binding_failure_conditions: Any = None
    binds_to_node: Any = None
    node_allocatable_resources: Any = None
    node_allocatable_resource_mappings: Any = None


class _Pool(Complete):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _Spec(Complete):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()
    partition_type_attribute: Any = None
    skip_node_operations: Any = None


class _Slice(Partial):
    spec: _Spec
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class SliceReader:
    """Remembers the devices it has seen, and which attribute values are common.

    A text attribute counts as unique if its name says so, or once it has shown many values. That choice
    affects speed and memory only, never a verdict.
    """

    def __init__(self) -> None:
        self._common: defaultdict[str, set[str]] = defaultdict(set)
        self._devices: WeakValueDictionary[bytes, Device] = WeakValueDictionary()
        self._properties: WeakValueDictionary[bytes, DeviceProperties] = WeakValueDictionary()

    def read(self, raw: Json) -> Slice:
        unknown: list[str] = []
        raw_slice = decode(raw, _Slice, unknown=unknown)
        spec, driver = raw_slice.spec, intern(raw_slice.spec.driver)
        if not (spec.node_name or spec.node_selector or spec.all_nodes or spec.per_device_node_selection or unknown):
            raise FieldError(("spec",), "needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")
        names = tuple(intern(device.name) for device in spec.devices)
        unique_values = [self._take_unique_values(driver, device) for device in spec.devices]
        devices = tuple(
            self._device(driver, device, tuple(unique_values[index]), ("spec", "devices", index))
            for index, device in enumerate(spec.devices)
        )
        for raw_device, device in zip(spec.devices, devices, strict=True):
            if len(raw_device.attributes) > len(device.properties.attributes):
                names_read = device.properties.attributes
                empty = (name for name in raw_device.attributes if device.properties.qualify(name) not in names_read)
                unknown += (f"spec.devices[].attributes.{name}: {{}}" for name in empty)
        where = ("spec", "sharedCounters")
        counter_sets = tuple(_counters(given.name, given.counters, where) for given in spec.shared_counters)
        return Slice(
            raw_slice.metadata.name,
            (driver, intern(spec.pool.name)),
            spec.pool.generation,
            spec.pool.resource_slice_count,
            intern(spec.node_name),
            spec.node_selector,
            devices,
            shared(names),
            tuple(tuple(values.values()) for values in unique_values),
            shared(counter_sets),
            tuple(dict.fromkeys(re.sub(r"\[\d+\]", "[]", path) for path in unknown)),
        )

    def _take_unique_values(self, driver: str, device: _Device) -> dict[str, str]:
        unique_values = {}
        for name, attribute in device.attributes.items():
            text = attribute.string
            if text is None:
                continue
            qualified = name if "/" in name else f"{driver}/{name}"
            if text in (common := self._common[qualified]):
                continue
            if len(common) < _MOST_COMMON_VALUES and not _is_named_as_unique(qualified):
                common.add(text)
            else:
                unique_values[name] = intern(text)
        for name in unique_values:
            del device.attributes[name]
        return unique_values

    def _device(self, driver: str, raw: _Device, unique_values: tuple[str, ...], path: FieldPath) -> Device:
        raw.name = ""
        key = msgspec.json.encode((driver, raw, unique_values))
        if device := self._devices.get(key):
            return device
        visible = (driver, raw.attributes, raw.capacity, raw.allow_multiple_allocations, unique_values)
        seen = msgspec.json.encode(visible)
        device = self._devices[key] = Device(
            self._properties.get(seen)
            or self._properties.setdefault(seen, _properties(driver, raw, unique_values, path)),
            tuple(taint for taint in raw.taints if taint.repels),
            tuple(
                _counters(use.counter_set, use.counters, (*path, "consumesCounters")) for use in raw.consumes_counters
            ),
            NodeSelector.naming(raw.node_name) if raw.node_name else raw.node_selector,
            bool(raw.binding_conditions),
        )
        return device


def _properties(driver: str, raw: _Device, unique_values: tuple[str, ...], path: FieldPath) -> DeviceProperties:
    qualify = DeviceProperties(driver, {}, {}).qualify
    attributes = {
        qualify(name): Attribute(type_name, tuple(value) if isinstance(value, list) else value)
        for name, attribute in raw.attributes.items()
        for type_name, value in msgspec.to_builtins(attribute).items()
        if value not in ((), [])
    }
    capacity = {name: _capacity(given, (*path, "capacity", name)) for name, given in raw.capacity.items()}
    unique = tuple(map(qualify, unique_values))
    return DeviceProperties(driver, attributes, capacity, raw.allow_multiple_allocations, unique)


def _capacity(raw: _Capacity, path: FieldPath) -> Capacity:
    def optional(text: QuantityText | None) -> Amount | None:
        return None if text is None else quantity(text, path)

    policy = raw.request_policy or _RequestPolicy()
    bounds = policy.valid_range or _Range()
    amount, default = quantity(raw.value, path), optional(policy.default)
    valid_values = tuple(quantity(text, path) for text in policy.valid_values)
    valid_range = optional(bounds.min), optional(bounds.max), optional(bounds.step)
    return Capacity(str(raw.value), amount, default, valid_values, *valid_range)


def _counters(name: str, counters: dict[str, _Counter], path: FieldPath) -> CounterSet:
    amounts = ((intern(counter), quantity(entry.value, path)) for counter, entry in counters.items())
    return intern(name), tuple(sorted(amounts))
