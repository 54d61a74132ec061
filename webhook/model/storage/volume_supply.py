"""What one StorageClass offers on each node: volumes that were made in advance, and capacity to provision more."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence, Set
from itertools import accumulate
from operator import attrgetter, or_
from typing import NamedTuple

from webhook.model.bitsets import NodeSet, members, union
from webhook.model.budget import Budget
from webhook.model.nodes.node import NodeIndex
from webhook.model.storage.index import Storage
from webhook.model.storage.objects import PersistentVolume
from webhook.model.storage.volumes import VolumeRequest

_MOST_MATCHES_KEPT = 16


class _Offer(NamedTuple):
    rank: int
    """Its place among the class's volumes, the smallest first."""
    volume: PersistentVolume
    nodes: NodeSet


class _Match(NamedTuple):
    taken: frozenset[str]
    nodes_by_request: list[NodeSet]


class VolumeSupply:
    """What one class offers on each node. It is valid for one revision of the class's supply and of the nodes."""

    def __init__(self, class_name: str, storage: Storage, index: NodeIndex, budget: Budget) -> None:
        self._offers: dict[str, _Offer] = {}
        self._local: dict[int, list[_Offer]] = {}
        """By slot, the volumes that only this node can use."""
        self._shared: list[_Offer] = []
        self._matches: dict[tuple[VolumeRequest, ...], _Match] = {}
        volumes = sorted(storage.available.get(class_name, {}).values(), key=attrgetter("size", "name"))
        for rank, volume in enumerate(volumes):
            budget.spend(5)
            nodes = index.selected_by(volume.node_affinity) if volume.node_affinity else index.everyone
            offer = self._offers[volume.name] = _Offer(rank, volume, nodes)
            is_local = nodes.bit_count() == 1
            (self._local.setdefault(nodes.bit_length() - 1, []) if is_local else self._shared).append(offer)
        self._with_local = union(1 << slot for slot in self._local)
        by_size: dict[int, NodeSet] = {}
        for capacity in list(storage.capacities.get(class_name, {}).values()):
            budget.spend(3)
            by_size[-capacity.largest_volume] = by_size.get(-capacity.largest_volume, 0) | index.meeting(capacity.nodes)
        self._negated_sizes = sorted(by_size)
        self._nodes_up_to = [0, *accumulate((by_size[size] for size in self._negated_sizes), or_)]

    def nodes_with_capacity(self, size: int) -> NodeSet:
        """Return the nodes for which the driver reports that it can provision a volume of this size."""
        return self._nodes_up_to[bisect_right(self._negated_sizes, -size)]

    def nodes_with_volumes(self, requests: tuple[VolumeRequest, ...], taken: Set[str], budget: Budget) -> list[NodeSet]:
        """Return the nodes on which each of one pod's requests, the smallest first, gets an available volume."""
        if not self._offers:
            return [0] * len(requests)
        cached = self._matches.get(requests)
        if cached and cached.taken == taken:
            return cached.nodes_by_request
        taken = frozenset(taken)
        if cached:  # Only the nodes of the volumes that were taken or given back since then can differ.
            changed = union(self._offers[name].nodes for name in cached.taken ^ taken if name in self._offers)
            offers, before = self._offers_on(changed), cached.nodes_by_request
        else:
            changed, offers, before = -1, list(self._offers.values()), [0] * len(requests)
        chosen = _choose(requests, offers, changed, taken, budget)
        after = [old & ~changed | union(new.values()) for old, new in zip(before, chosen, strict=True)]
        if len(self._matches) >= _MOST_MATCHES_KEPT:
            self._matches.clear()
        self._matches[requests] = _Match(taken, after)
        return after

    def volumes_on(
        self, node: NodeSet, requests: Sequence[VolumeRequest], taken: Set[str]
    ) -> list[PersistentVolume | None]:
        """Return the volume that each of one pod's requests, the smallest first, gets on one node."""
        chosen = _choose(requests, self._offers_on(node), node, taken, Budget.unlimited())
        return [next((self._offers[name].volume for name in by_volume), None) for by_volume in chosen]

    def _offers_on(self, nodes: NodeSet) -> list[_Offer]:
        local = (offer for slot in members(nodes & self._with_local) for offer in self._local[slot])
        return sorted((*local, *self._shared), key=attrgetter("rank"))


class VolumeSupplies:
    """The latest VolumeSupply of each class. An Availability shares it with its forks."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._by_class: dict[str, tuple[tuple[int, int], VolumeSupply]] = {}

    def of(self, class_name: str, index: NodeIndex, budget: Budget) -> VolumeSupply:
        revisions = self._storage.supply_revisions[class_name], index.revision
        if (cached := self._by_class.get(class_name)) is None or cached[0] != revisions:
            cached = self._by_class[class_name] = revisions, VolumeSupply(class_name, self._storage, index, budget)
        return cached[1]


def _choose(
    requests: Iterable[VolumeRequest], offers: Sequence[_Offer], among: NodeSet, taken: Set[str], budget: Budget
) -> list[dict[str, NodeSet]]:
    """Return, for each request, the nodes on which it gets each volume.

    On every node, each request in turn takes the smallest volume that matches and that no earlier request took.
    """
    used_on: dict[str, NodeSet] = {}
    choices = []
    for request in requests:
        lacking, chosen = among, {}
        for _, volume, nodes in offers:
            budget.spend(2)
            served_nodes = nodes & lacking & ~used_on.get(volume.name, 0)
            if served_nodes and volume.name not in taken and volume.matches(request):
                chosen[volume.name] = served_nodes
                used_on[volume.name] = used_on.get(volume.name, 0) | served_nodes
                if not (lacking := lacking ^ served_nodes):
                    break
        choices.append(chosen)
    return choices
