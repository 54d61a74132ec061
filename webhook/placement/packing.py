"""The order in which nodes are tried for a pod, so that whole nodes stay free and no device is stranded.

A pod goes to the node with the fewest free devices that takes it, and among those to the one with the least free CPU
and memory, since some pods fit only the richest nodes. A node is passed over while the devices left on it would lack
CPU or memory, judged by what the pod itself needs for each of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter

from webhook.allocator.node_filter import NodeFilter
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, members, union
from webhook.model.budget import Budget, Pause, paced
from webhook.model.dra.hardware import HardwareProfile
from webhook.model.nodes.availability import AllocatedState, Availability
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.rules.count import Item
from webhook.rules.device_scope import DeviceScope
from webhook.workloads.workload import PodSet

HEADROOMS = (Fraction(1, 4), Fraction(1, 8), 0)
"""The fractions of the pod's own CPU and memory per device that each device left over must still have, tried in turn.

With larger fractions, small pods that need much CPU or memory would break up the richest nodes, which costs more than
the devices that it saves.
"""
_SIDE_RESOURCES = ("cpu", "memory")

FreeGroups = list[tuple[Amount, NodeSet]]
"""Nodes by their free devices, the fewest first."""


class Packer:
    """Orders the nodes of one snapshot for a pod. Every answer is worked out on sets of nodes, never node by node."""

    def __init__(self, cluster: ClusterState, availability: Availability, pause: Pause = None) -> None:
        """Pass a `pause` only with a fork of the cluster's availability, which stands still meanwhile."""
        self._cluster, self._availability, self._pause = cluster, availability, pause
        self._cards: dict[tuple[DeviceScope, HardwareProfile], tuple[Amount, dict[int, Amount]]] = {}
        self._free: dict[tuple[DeviceScope, HardwareProfile, AllocatedState], Amount] = {}

    def fullest_first(self, pod_set: PodSet, among: NodeSet) -> Iterator[NodeSet]:
        """Yield sets of equally good nodes, the fullest first. A node in them may still turn the pod away."""
        need, requests = devices_needed(pod_set), pod_set.pod.spec.requests
        groups, tried = self._groups(pod_set, self._large_enough(pod_set, self._allowed(pod_set, among), 1)), 0
        for headroom in HEADROOMS if need else ():
            for free, nodes in groups:
                for name in _SIDE_RESOURCES:
                    if name in requests and nodes:
                        left_over = requests[name] * headroom * max(free - need, 0) / need
                        nodes = self._with_free(name, requests[name] + int(left_over), nodes)
                if nodes := nodes & ~tried:
                    tried |= nodes
                    leanest = self._leanest(nodes)
                    yield from filter(None, (leanest, nodes & ~leanest))

    def emptiest_with_room(self, pod_set: PodSet, among: NodeSet) -> list[NodeSet]:
        """Return sets of equally good nodes, the emptiest first, which spreads pods as the scheduler would."""
        groups = self._groups(pod_set, self._large_enough(pod_set, self._allowed(pod_set, among), 1))
        return [nodes for _, nodes in reversed(groups)]

    def lacking(self, pod_set: PodSet, among: NodeSet) -> FreeGroups:
        """Return the nodes grouped by how many more devices each would need free for the pod, the fewest first."""
        need = devices_needed(pod_set)
        return [(max(need - free, 0), nodes) for free, nodes in reversed(self.by_free_devices(pod_set, among))]

    def by_free_devices(self, pod_set: PodSet, among: NodeSet) -> FreeGroups:
        """Return all these nodes, grouped by how many of the devices that the pod needs are free on each."""
        return self._groups(pod_set, among, least=0)

    def with_devices_for(self, pod_set: PodSet, among: NodeSet) -> NodeSet:
        return union(nodes for _, nodes in self._groups(pod_set, among))

    def held_by(self, bound_pod: Pod, pod_set: PodSet) -> Amount:
        """Return roughly how many of the devices that `pod_set` needs `bound_pod` holds, in the unit of `lacking`."""
        if (main := _main_item(pod_set)) is None:
            return 0
        held = bound_pod.spec.extended.get(main.name, 0)
        for ref in bound_pod.spec.claims:
            allocation = self._availability.allocations.get(f"{bound_pod.namespace}/{bound_pod.claim_name(ref)}")
            held += len(allocation.allocated_devices) if allocation else 0
        return held or sum(bound_pod.spec.extended.values())

    def levels(self, pod_set: PodSet, among: NodeSet, most: int) -> list[NodeSet]:
        """Return the nodes that might take one such pod, those that might take two, and so on up to `most`.

        Each set may have too many nodes, but never too few.
        """
        among = self._allowed(pod_set, among)
        groups, need, levels = self._groups(pod_set, among), devices_needed(pod_set), list[NodeSet]()
        while len(levels) < most:
            times = len(levels) + 1
            enough = union(nodes for free, nodes in groups if free >= times * need) if need else among
            if not (nodes := self._large_enough(pod_set, enough | among & self._may_be_shared(pod_set), times)):
                break
            levels.append(nodes)
        return levels

    def _allowed(self, pod_set: PodSet, among: NodeSet) -> NodeSet:
        allowed = NodeFilter(pod_set.requirements, self._availability, among & self._availability.nodes.everyone)
        allowed.check_placement()
        allowed.check_taints()
        return allowed.nodes

    def _leanest(self, nodes: NodeSet) -> NodeSet:
        for column in filter(None, map(self._availability.free.get, _SIDE_RESOURCES)):
            nodes = column.with_least(nodes)
        return nodes

    def _large_enough(self, pod_set: PodSet, nodes: NodeSet, times: int) -> NodeSet:
        spec = pod_set.pod.spec
        for name in _SIDE_RESOURCES:
            if name in spec.requests:
                nodes = self._with_free(name, times * spec.requests[name], nodes)
        return nodes

    def _with_free(self, resource: str, amount: int, nodes: NodeSet) -> NodeSet:
        column = self._availability.free.get(resource)
        return column.at_least(amount, nodes) if column else 0

    def _groups(self, pod_set: PodSet, among: NodeSet, least: Amount | None = None) -> FreeGroups:
        """Return the nodes grouped by their free devices, leaving out those with fewer than `least`.

        By default, `least` is what the pod needs.
        """
        least, by_free = devices_needed(pod_set) if least is None else least, defaultdict[Amount, NodeSet](int)
        main = _main_item(pod_set)
        if main and not main.claim and (column := self._availability.free.get(main.name)):
            by_plugin = column.at_least(1, among) | (
                0 if least else among & self._availability.nodes.offering(main.name)
            )
            by_free.update(column.groups(by_plugin))
            among = among & ~by_plugin
        if main and pod_set.scope and (main.claim or self._cluster.class_for_resource(main.name)):
            for hardware, states in paced(self._availability.states.items(), self._pause):
                for state, nodes in paced(states.items(), self._pause):
                    if nodes := nodes & among:
                        by_free[self._free_cards(pod_set.scope, hardware, state)] |= nodes
        shared = self._may_be_shared(pod_set)
        groups = ((free, nodes if free >= least else nodes & shared) for free, nodes in sorted(by_free.items()))
        return [(free, nodes) for free, nodes in groups if nodes]

    def _may_be_shared(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes on which the number of free cards does not tell how many such pods fit."""
        main = _main_item(pod_set)
        if main is None or not main.claim:
            return 0
        if any(ref.resource_claim_name for ref in pod_set.pod.spec.claims):
            return -1
        claims = pod_set.requirements.claims
        if any(
            len(request.subrequests) > 1 or not request.subrequests[0].count
            for claim in claims
            for request in claim.spec.requests
        ):
            return -1
        equipped = self._availability.equipped.items()
        return union(nodes for hardware, nodes in equipped if _is_divisible(hardware))

    def _free_cards(self, scope: DeviceScope, hardware: HardwareProfile, state: AllocatedState) -> Amount:
        if (free := self._free.get((scope, hardware, state))) is None:
            if (scope, hardware) not in self._cards:
                self._cards[scope, hardware] = _cards_in(scope, hardware)
            total, sizes = self._cards[scope, hardware]
            shared = sum(Fraction(sizes.get(position, 0), 2) for position, _ in state.shares)
            free = total - sum(sizes.get(position, 0) for position in members(state.taken)) - shared
            self._free[scope, hardware, state] = free
        return free


def _main_item(pod_set: PodSet) -> Item | None:
    return max(pod_set.devices.items, key=attrgetter("devices"), default=None)


def devices_needed(pod_set: PodSet) -> Amount:
    """Return how many devices the pod needs, in the unit of free devices. For a device plugin, that is its own unit."""
    main = _main_item(pod_set)
    return (
        0
        if main is None
        else sum(item.devices for item in pod_set.devices.items if item.claim)
        if main.claim
        else main.devices
    )


def _cards_in(scope: DeviceScope, hardware: HardwareProfile) -> tuple[Amount, dict[int, Amount]]:
    """Return how many cards the hardware has, and what part of a card each device is, by its position."""
    total: Amount = 0
    sizes: dict[int, Amount] = {}
    for offset, pool_view in zip(hardware.offsets, hardware.pool_views, strict=True):
        layout = pool_view.layout
        if scope.devices_in(layout, Budget.unlimited()):
            total += layout.whole_cards + layout.partitioned_cards
            sizes |= dict(enumerate(layout.cards, offset))
    return total, sizes


@lru_cache(maxsize=512)
def _is_divisible(hardware: HardwareProfile) -> bool:
    is_partitioned = any(pool_view.layout.counters or pool_view.shared for pool_view in hardware.pool_views)
    return is_partitioned or any(device.properties.shareable for device in hardware.devices)
