"""Resource names, and amounts in the scheduler's units."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from webhook.model.budget import Pause, paced
from webhook.model.decoding import QuantityText
from webhook.model.errors import FieldError, FieldPath
from webhook.model.quantity import LONGEST_CACHED, Amount, format_quantity, parse_quantity

Resources = Mapping[str, int]
"""Whole numbers: CPU in thousandths, everything else rounded up."""

CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
UNREAD = "(the worst case of claims/resources that were not read)"
"""A resource and a device class that every policy counts. The API server lets no tenant write such a name."""
_OTHER_NAME = re.compile(r"hugepages-\d+[A-Za-z]*|(?!requests\.|limits\.)[a-z0-9][-a-z0-9.]*/\w[-\w.]*", re.ASCII)
"""The prefixes are those of a ResourceQuota's keys."""


def is_extended(resource: str) -> bool:
    return "/" in resource


def read_resources(raw: Mapping[str, QuantityText], path: FieldPath, pause: Pause = None) -> dict[str, int]:
    return {name: read_amount(name, raw[name], path) for name in paced(raw, pause)}


def read_amount(name: str, text: QuantityText, path: FieldPath) -> int:
    try:
        return (_whole if len(str(text)) > LONGEST_CACHED else _whole_of_short)(text, name == "cpu")
    except ValueError as error:
        raise FieldError((*path, name), str(error)) from None


def _whole(text: QuantityText, in_thousandths: bool) -> int:
    if (amount := parse_quantity(text)) < 0:
        raise ValueError("must not be negative")
    return math.ceil(amount * 1000 if in_thousandths else amount)


_whole_of_short = lru_cache(maxsize=4096)(_whole)


def added(first: Resources, second: Resources, sign: int = 1) -> dict[str, int]:
    """Return the sum of two sets of resources, without names that come to zero and would pile up over time."""
    total = dict(first)
    for name, amount in second.items():
        if left := total.pop(name, 0) + sign * amount:
            total[name] = left
    return total


def format_resource(name: str, amount: int) -> str:
    if name == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    return str(amount) if is_extended(name) else format_quantity(amount)


def is_requested(name: str) -> bool:
    """Return whether pods can request a resource of this name. Each pod also takes one of `pods`."""
    return name in ("cpu", "memory", "ephemeral-storage", "pods") or bool(_OTHER_NAME.fullmatch(name))


def in_units(name: str, amount: int) -> Amount:
    """Return a request in the units of a policy: CPUs, where `Resources` has thousandths."""
    return amount if name != "cpu" else Fraction(amount, 1000) if amount % 1000 else amount // 1000
