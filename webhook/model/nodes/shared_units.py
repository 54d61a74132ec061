"""What part of a card one unit of a device plugin's resource is, on each node. See docs/reference/gpu-models.md."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from webhook.model.bitsets import NodeSet, toggle
from webhook.model.nodes.known_labels import MOST_NODES_GONE
from webhook.model.quantity import Amount
from webhook.model.resources import Resources

NVIDIA_GPU = "nvidia.com/gpu"
INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")
MILLICORES = "gpu.intel.com/millicores"
MILLICORES_PER_CARD = 1000
HAMI_MEMORY, HAMI_PERCENTAGE, HAMI_CORES = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"
HAMI_AMOUNTS = (HAMI_MEMORY, HAMI_PERCENTAGE, HAMI_CORES)

_MIG, _SHARED = "nvidia.com/mig-", ".shared"
_GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_HAMI_UNITS_PER_CARD = 10
_MIG_PROFILE = re.compile(r"(?:\dc\.)?([1-7])g\.(\d{1,4})gb")
_MEMORY_IN_NAME = re.compile(r"-(\d{1,4})GB")
_EIGHTHS_OF_MEMORY = {
    **dict.fromkeys(((1, 6), (1, 20), (1, 24), (1, 35), (1, 45), (1, 47), (1, 67)), 2),
    **dict.fromkeys(((2, 12), (2, 48)), 4),
    **dict.fromkeys(((4, 24), (4, 96)), 8),
}
"""By slices and gigabytes, the profiles that on every card take more of its memory than of seven slices."""


class Unit(NamedTuple):
    cards: Amount | None
    """None if the node does not say."""
    takes_amounts: bool = False
    """The node heeds `millicores`, or HAMi's amounts. A kubelet admits a pod that asks for them even if it does not."""
    memory: int = 0
    """Of an NVIDIA card, in MiB."""

    @property
    def is_whole(self) -> bool:
        """Whether it counts as one card, whatever else a pod asks for."""
        return self.cards in (None, 1) and not self.takes_amounts


class SharedUnits:
    def __init__(self) -> None:
        self.nodes_with: dict[str, dict[Unit, NodeSet]] = {}
        """By resource."""
        self.revision = 0
        self._present: dict[str, tuple[NodeSet, dict[str, Unit]]] = {}
        self._gone: dict[str, dict[str, Unit]] = {}

    @property
    def are_all_whole(self) -> bool:
        return all(unit.is_whole for units in self.nodes_with.values() for unit in units)

    def on(self, node: str) -> Mapping[str, Unit] | None:
        """As they last were, for a node that is gone."""
        return self._present[node][1] if node in self._present else self._gone.get(node)

    def put(self, name: str, slot: NodeSet, units: dict[str, Unit]) -> bool:
        """Whether that is news."""
        if self._present.get(name) == (slot, units):
            return False
        self.remove(name)
        self._gone.pop(name, None)
        self._present[name] = slot, units
        self._toggle(slot, units)
        return True

    def remove(self, name: str) -> None:
        if known := self._present.pop(name, None):
            self._toggle(*known)
            self._gone[name] = known[1]
            if len(self._gone) > MOST_NODES_GONE:
                del self._gone[next(iter(self._gone))]

    def _toggle(self, slot: NodeSet, units: dict[str, Unit]) -> None:
        for resource, unit in units.items():
            toggle(self.nodes_with.setdefault(resource, {}), unit, slot)
            self.revision += 1


def may_be_shared(resource: str) -> bool:
    return resource in INTEL_GPUS or resource.removesuffix(_SHARED) == NVIDIA_GPU or resource.startswith(_MIG)


def units_of(labels: Mapping[str, str], installed: Resources, hami_memory: int) -> dict[str, Unit]:
    return {
        name: _intel(labels, installed) if name in INTEL_GPUS else _nvidia(name, labels, installed, hami_memory)
        for name in installed
        if may_be_shared(name)
    }


def unit_by_name(resource: str) -> Unit:
    """For a resource that no node offers."""
    return Unit(None) if resource in INTEL_GPUS else _nvidia(resource, {}, {}, 0)


def _nvidia(resource: str, labels: Mapping[str, str], installed: Resources, hami_memory: int) -> Unit:
    """Feature discovery files its labels under a resource's name without `.shared`."""
    name = resource.removesuffix(_SHARED)
    model, is_split, profile = labels.get(f"{NVIDIA_GPU}.product", "").partition("-MIG-")
    profile = profile or labels.get(_GKE_PARTITION, "")
    # With the MIG strategy `single`, the label has the memory of one partition.
    memory = 0 if is_split else _number(labels, f"{NVIDIA_GPU}.memory")
    in_name = _MEMORY_IN_NAME.search(model)
    cards = _mig_cards(
        name.removeprefix(_MIG) if name != NVIDIA_GPU else profile, memory or 1024 * int(in_name[1] if in_name else 0)
    )
    is_beside_shared = resource + _SHARED in installed and not labels.get(f"{name}.product", "").endswith("-SHARED")
    replicas = max(_number(labels, f"{name}.replicas"), _number(labels, _GKE_REPLICAS))
    if not is_beside_shared and replicas > 1:
        return Unit(Fraction(cards, replicas))
    if resource != NVIDIA_GPU or profile:
        return Unit(cards)
    units, labelled_cards = installed.get(resource, 0), _number(labels, f"{name}.count")
    has_spare_units = units > labelled_cards if labelled_cards else units > 0 and units % _HAMI_UNITS_PER_CARD == 0
    has_hami = bool(hami_memory) or has_spare_units or any(amount in installed for amount in HAMI_AMOUNTS)
    return Unit(None, has_hami, hami_memory or memory)


def _mig_cards(profile: str, card_memory: int) -> Amount:
    """The larger of its parts of the card's slices and memory, as for a partition under DRA."""
    if not (found := _MIG_PROFILE.match(profile)):
        return 1
    slices, gigabytes = int(found[1]), int(found[2])
    measured = round(Fraction(8 * 1024 * gigabytes, card_memory)) if card_memory else 0
    eighths = max(measured, _EIGHTHS_OF_MEMORY.get((slices, gigabytes), 4 if slices == 3 else 0))
    return min(max(Fraction(slices, 7), Fraction(eighths, 8)), Fraction(1))


def _intel(labels: Mapping[str, str], installed: Resources) -> Unit:
    """No label has the plugin's `-shared-dev-num`, but several have the number of cards."""
    by_type = (key for key in labels if key.startswith("gpu.intel.com/device-id.") and key.endswith(".count"))
    listed = (labels.get(f"gpu.intel.com/{key}") for key in ("cards", "gpu-numbers"))
    cards = max(
        sum(_number(labels, key) for key in by_type),
        _number(labels, "gpu.intel.com/device.count"),
        max(installed.get(MILLICORES, 0), _number(labels, MILLICORES)) // MILLICORES_PER_CARD,
        *(text.count(".") + 1 for text in listed if text),
    )
    units = sum(installed.get(name, 0) for name in INTEL_GPUS)
    return Unit(min(Fraction(cards, units), Fraction(1)) if cards and units else None, MILLICORES in installed)


def _number(labels: Mapping[str, str], key: str) -> int:
    text = labels.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
