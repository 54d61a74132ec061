"""Resource names, and amounts in the scheduler's units."""

import math
from collections.abc import Mapping
from sys import intern

from webhook.model.decoding import QuantityText, quantity
from webhook.model.errors import FieldError, FieldPath
from webhook.model.quantity import format_quantity

Resources = Mapping[str, int]
"""Whole numbers: CPU in thousandths, everything else rounded up."""

CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


def is_extended(resource: str) -> bool:
    return "/" in resource


def read_resources(raw: Mapping[str, QuantityText], path: FieldPath) -> dict[str, int]:
    amounts = {}
    for name, text in raw.items():
        amount = quantity(text, (*path, name))
        if amount < 0:
            raise FieldError((*path, name), "must not be negative")
        amounts[intern(name)] = math.ceil(amount * 1000 if name == "cpu" else amount)
    return amounts


def added(first: Resources, second: Resources, sign: int = 1) -> dict[str, int]:
    total = dict(first)
    for name, amount in second.items():
        total[name] = total.get(name, 0) + sign * amount
    return total


def largest(first: Resources, second: Resources) -> dict[str, int]:
    return {name: max(first.get(name, 0), second.get(name, 0)) for name in {**first, **second}}


def format_resource(name: str, amount: int) -> str:
    if name == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    return str(amount) if is_extended(name) else format_quantity(amount)
