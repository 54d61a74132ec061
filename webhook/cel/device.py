"""The `device` variable of a selector."""

from collections.abc import Callable, Mapping
from typing import Any, NewType

from webhook.cel.errors import CelError
from webhook.cel.quantity import parse_quantity
from webhook.cel.semver import parse_semver
from webhook.cel.values import Domains, Unreadable

DeviceValue = NewType("DeviceValue", dict[str, Any])

_READERS: dict[str, Callable[[Any], object]] = {"string": str, "int": int, "bool": bool, "version": parse_semver}


def device_value(
    driver: str, attributes: Mapping[str, Mapping[str, Any]], capacity: Mapping[str, str], allow_multiple: bool
) -> DeviceValue:
    """Return the `device` variable, from attributes as a ResourceSlice has them and quantities by capacity name."""
    fields: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": allow_multiple}
    fields["attributes"] = _by_domain(driver, attributes, _attribute)
    fields["capacity"] = _by_domain(driver, capacity, lambda amount: parse_quantity(str(amount)))
    return DeviceValue(fields)


def _by_domain(driver: str, entries: Mapping[str, Any], read: Callable[[Any], object]) -> Domains:
    domains = Domains()
    for qualified, entry in entries.items():
        domain, name = qualified.split("/", 1) if "/" in qualified else (driver, qualified)
        try:
            value = read(entry)
        except (CelError, TypeError, ValueError, OverflowError):
            value = Unreadable()
        domains.setdefault(domain, {})[name] = value
    return domains


def _attribute(attribute: Mapping[str, Any]) -> object:
    for field, value in attribute.items():
        if value is not None and (read := _READERS.get(field.removesuffix("s"))):
            return [read(item) for item in value] if field.endswith("s") else read(value)
    return Unreadable()
