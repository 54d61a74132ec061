"""Resource names, and amounts in the scheduler's units."""

import math
from collections.abc import Mapping
from functools import lru_cache
from sys import intern

from webhook.model.decoding import QuantityText
from webhook.model.errors import FieldError, FieldPath
from webhook.model.quantity import format_quantity, parse_quantity

Resources = Mapping[str, int]
"""Whole numbers: CPU in thousandths, everything else rounded up."""

CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


def is_extended(resource: str) -> bool:
    return "/" in resource


def read_resources(raw: Mapping[str, QuantityText], path: FieldPath) -> dict[str, int]:
    return {intern(name): read_amount(name, text, path) for name, text in raw.items()}


def read_amount(name: str, text: QuantityText, path: FieldPath) -> int:
    try:
        return _whole(text, name == "cpu")
    except ValueError as error:
        raise FieldError((*path, name), str(error)) from None


@lru_cache(maxsize=4096)
def _whole(text: QuantityText, in_thousandths: bool) -> int:
    if (amount := parse_quantity(text)) < 0:
        raise ValueError("must not be negative")
    return math.ceil(amount * 1000 if in_thousandths else amount)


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
