"""What each of Kueue's resource names becomes: a quota of devices, a `resource` quota, or nothing."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from webhook.kueue.configuration import KueueSettings
from webhook.kueue.objects import FlavorQuota, KueueQueue
from webhook.kueue.selectors import written_selector
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.quantity import Amount, format_quantity
from webhook.model.resources import is_extended, is_requested
from webhook.rules.vendors import NEVER_COUNTED, is_gpu_resource, is_qualifier

_ACCELERATOR = re.compile(r"(?<![a-z])v?[ghintx]pu|gpu|accelerator|neuron|gaudi|ascend|mlu|dcu|fpga", re.IGNORECASE)
_DECIMALS = 9


class DeviceSort(NamedTuple):
    """The devices that one of Kueue's resource names counts."""

    resources: tuple[str, ...]
    classes: tuple[str, ...] = ()
    weights: Mapping[str, Amount] = {}
    per_card: Amount = 1
    """How much of Kueue's resource makes one card."""

    def written(self, nodes: LabelRequirements = ()) -> Json:
        """Return a policy's `devices` field that selects these devices on these nodes."""
        parts = {
            "resources": list(self.resources),
            "deviceClasses": list(self.classes),
            "nodeSelector": written_selector(nodes),
            # Rounded down, while quotas are rounded up, so that seven sevenths fit one card.
            "weights": {name: written_amount(weight, round_up=False) for name, weight in self.weights.items()},
        }
        return {name: part for name, part in parts.items() if part}


def united(sorts: Iterable[DeviceSort]) -> DeviceSort:
    """Return one sort with the devices of all these sorts, without weights."""
    sorts = list(sorts)
    resources = sorted({name for sort in sorts for name in sort.resources})
    return DeviceSort(tuple(resources), tuple(sorted({name for sort in sorts for name in sort.classes})))


def sort_resources(queues: Iterable[KueueQueue], settings: KueueSettings) -> dict[str, DeviceSort]:
    """Return the resource names that stand for devices. Quotas that cannot be counted are reported and removed."""
    sorts = {}
    for queue in queues:
        queue.quotas = [quota for quota in queue.quotas if _is_counted(quota, queue, settings)]
        for name in (quota.resource for quota in queue.quotas):
            if sort := _device_sort(name, settings):
                sorts[name] = sort
                if sort.per_card != 1 and (remark := _unit_of(name, sort)) not in queue.remarks:
                    queue.remarks.append(remark)
    return dict(sorted(sorts.items()))


def written_amount(amount: Amount, round_up: bool = True) -> int | str:
    """Return an amount as a policy states it, such as `8`, `64Gi`, `500G` or `0.75`."""
    whole, part = divmod((math.ceil if round_up else math.floor)(amount * 10**_DECIMALS), 10**_DECIMALS)
    if part:
        return f"{whole}.{part:0{_DECIMALS}}".rstrip("0")
    for suffix, power in (("T", 12), ("G", 9), ("M", 6)):
        if whole and whole % 10**power == 0 and whole % 2**20:
            return f"{whole // 10**power}{suffix}"
    return whole if (text := format_quantity(whole)).isdigit() else text


def _unit_of(name: str, sort: DeviceSort) -> str:
    return f"{name} is counted in cards of {written_amount(sort.per_card)} each."


def _is_accelerator(name: str) -> bool:
    """Return whether a resource name stands for GPUs or similar devices.

    Network cards, licences and amounts of GPU memory do not, and must not be billed as card-hours.
    """
    is_amount = is_qualifier(name) or name in NEVER_COUNTED
    return is_extended(name) and not is_amount and (is_gpu_resource(name) or bool(_ACCELERATOR.search(name)))


def _device_sort(name: str, settings: KueueSettings) -> DeviceSort | None:
    if classes := settings.device_classes.get(name):
        # Kueue counts a partition as one device.
        return DeviceSort((name,) if is_extended(name) else (), tuple(classes), dict.fromkeys(classes, 1))
    if inputs := settings.inputs.get(name):
        if is_gpu_resource(name) and not is_qualifier(name) and name not in (*inputs, *settings.replaced):
            inputs = {**inputs, name: 1}  # Pods can also ask for the output itself.
        per_card = max(inputs.values()) or 1
        weights = {source: Fraction(cost) / per_card for source, cost in sorted(inputs.items())}
        return DeviceSort(tuple(weights), (), weights, per_card) if all(map(_is_accelerator, inputs)) else None
    return DeviceSort((name,)) if _is_accelerator(name) else None


def _is_counted(quota: FlavorQuota, queue: KueueQueue, settings: KueueSettings) -> bool:
    """Return whether a FairShare can count this quota. If it cannot, report why."""
    name, left_out = quota.resource, f"the quota of {quota.resource} is left out"
    is_defined = name in settings.inputs or name in settings.device_classes
    if not is_defined and (name.startswith(settings.ignored_prefixes) or name in settings.replaced):
        queue.remarks.append(f"Kueue's Configuration counts nothing as {name}, so its quota is left out.")
    elif name in settings.uncountable:
        quota.section.report((), f"{left_out}, since the Configuration defines it with {settings.uncountable[name]}")
    elif name in settings.inputs and not _device_sort(name, settings):
        sources = ", ".join(sorted(settings.inputs[name]))
        quota.section.report((), f"{left_out}: it is made from {sources}, and only devices can be weighted")
    elif not (is_defined or is_requested(name)):
        remedy = "the Configuration does not define it" if settings.section else "give Kueue's Configuration too"
        quota.section.report((), f"{left_out}, since no pod can request that; {remedy}")
    else:
        return True
    return False
