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

_VGPU = re.compile(r"nvidia\.com/(?:GRID|NVIDIA)_(\w+)-(?:([1-7])-)?([1-9]\d{0,2})[ABCQ](?:ME)?")
"""The board, the slices if MIG backs it, and the gigabytes, as in `GRID_T4-2Q` and `GRID_A100-3-20C`."""
_VGPU_BOARDS = {
    8: "M10 M60 P4",
    16: "A2 A16 P6 P100 P100X T4 V100 V100X",
    24: "A10 A30 L4 P40 RTX6000 RTX6000P RTXA5000 RTXA5500",
    32: "V100D V100DX V100S",
    40: "A100 A100X",
    48: "A40 L20 L40 L40S RTX8000 RTX8000P RTXA6000",
    80: "A100D A100DX H100 H100XM",
    94: "H100L",
    141: "H200 H200X",
}
"""By the gigabytes of one GPU."""
_VGPU_GIGABYTES = {board: gigabytes for gigabytes, boards in _VGPU_BOARDS.items() for board in boards.split()}

_AMD_GPU = re.compile(r"amd\.com/(?:gpu|(.px)_nps\d+)")
_AMD_PARTITIONS = {"dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_AMD_FEWER_DIES = {"MI300A": 6, "MI308X": 4}


class Unit(NamedTuple):
    cards: Amount | None
    """None if the node does not say."""
    takes_amounts: bool = False
    """The node heeds `millicores`, or HAMi's amounts. A kubelet admits a pod that asks for them even if it does not."""
    memory: int = 0
    """Of an NVIDIA card, in MiB."""

    @property
    def is_whole(self) -> bool:
        """Return whether the unit counts as one card, whatever else a pod asks for."""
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
        """Return the node's units by resource. For a node that is gone, return them as they last were."""
        return self._present[node][1] if node in self._present else self._gone.get(node)

    def put(self, name: str, slot: NodeSet, units: dict[str, Unit]) -> bool:
        """Set a node's units, and return whether they have changed."""
        if self._present.get(name) == (slot, units):
            return False
        self.remove(name)
        self._gone.pop(name, None)
        self._present[name] = slot, units
        self._toggle(slot, units)
        return True

    def remove(self, name: str) -> None:
        if entry := self._present.pop(name, None):
            self._toggle(*entry)
            self._gone[name] = entry[1]
            if len(self._gone) > MOST_NODES_GONE:
                del self._gone[next(iter(self._gone))]

    def _toggle(self, slot: NodeSet, units: dict[str, Unit]) -> None:
        for resource, unit in units.items():
            toggle(self.nodes_with.setdefault(resource, {}), unit, slot)
            self.revision += 1


def may_be_shared(resource: str) -> bool:
    if resource in INTEL_GPUS or resource.removesuffix(_SHARED) == NVIDIA_GPU or resource.startswith(_MIG):
        return True
    return bool(_AMD_GPU.fullmatch(resource) or _VGPU.fullmatch(resource))


def units_of(labels: Mapping[str, str], installed: Resources, hami_memory: int) -> dict[str, Unit]:
    return {name: _unit(name, labels, installed, hami_memory) for name in installed if may_be_shared(name)}


def unit_by_name(resource: str) -> Unit:
    """Return the unit of a resource that no node offers, judged by its name alone."""
    return _unit(resource, {}, {}, 0)


def _unit(resource: str, labels: Mapping[str, str], installed: Resources, hami_memory: int) -> Unit:
    if resource in INTEL_GPUS:
        return _intel(labels, installed)
    if amd := _AMD_GPU.fullmatch(resource):
        return _amd(amd[1] or labels.get("amd.com/compute-memory-partition", "")[:3], labels)
    if vgpu := _VGPU.fullmatch(resource):
        return _vgpu(vgpu[1], vgpu[2], int(vgpu[3]))
    return _nvidia(resource, labels, installed, hami_memory)


def _amd(mode: str, labels: Mapping[str, str]) -> Unit:
    """Return one partition of a card in this compute mode. In `cpx`, each of the card's dies is one."""
    partitions, product = _AMD_PARTITIONS.get(mode, 1), labels.get("amd.com/gpu.product-name", "")
    partitions = min([partitions, *(dies for model, dies in _AMD_FEWER_DIES.items() if model in product)])
    return Unit(Fraction(1, partitions) if partitions > 1 else None)


def _vgpu(board: str, slices: str | None, gigabytes: int) -> Unit:
    """Return a vGPU's part of its board's memory, or its MIG partition."""
    memory = _VGPU_GIGABYTES.get(board, 0)
    if slices:
        return Unit(_mig_cards(f"{slices}g.{gigabytes}gb", 1024 * memory))
    return Unit(Fraction(gigabytes, memory) if gigabytes < memory else None)


def _nvidia(resource: str, labels: Mapping[str, str], installed: Resources, hami_memory: int) -> Unit:
    """Return the unit of an NVIDIA resource. Feature discovery files its labels under the name without `.shared`."""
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
    """Return a MIG profile's cards: the larger of its parts of the card's slices and memory, as under DRA."""
    if not (match := _MIG_PROFILE.match(profile)):
        return 1
    slices, gigabytes = int(match[1]), int(match[2])
    measured = round(Fraction(8 * 1024 * gigabytes, card_memory)) if card_memory else 0
    eighths = max(measured, _EIGHTHS_OF_MEMORY.get((slices, gigabytes), 4 if slices == 3 else 0))
    return min(max(Fraction(slices, 7), Fraction(eighths, 8)), Fraction(1))


def _intel(labels: Mapping[str, str], installed: Resources) -> Unit:
    """Return the unit of an Intel GPU. No label has the plugin's `-shared-dev-num`, but several count the cards."""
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
