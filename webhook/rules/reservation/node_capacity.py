"""How many of the owner's pods a node can take, and from when."""

from collections.abc import Container
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from webhook.allocator.cards import cards_of
from webhook.allocator.node_filter import TRANSIENT_TAINTS
from webhook.model.bitsets import NodeSet, members, union
from webhook.model.budget import Budget
from webhook.model.dra.hardware import HardwareProfile, PoolView
from webhook.model.moments import FOREVER, NEVER
from webhook.model.nodes.node import HOLD_KEY, Node
from webhook.model.pods.pod import Pod
from webhook.policy.reservation import Reservation
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.reservation.backfill import gone_by
from webhook.rules.reservation.role import devices_of, is_part_of_node
from webhook.rules.vendors import is_monitoring

_DEVICES = "devices"
_MOST_SIZES = 64
"""A node that is large enough for so many pods is taken to be large enough for all, as an upper bound."""


class NodeCandidate(NamedTuple):
    """What one node has for a Reservation. The best sorts first."""

    free_at: datetime
    """When the pods now on it will have left room for all that it can take; the earliest time if they have."""
    unused_by_owner: bool
    devices_in_use: int
    node: str
    pods: int
    is_available: bool = True
    """False for a held node that cannot take these pods now, and is given time to recover."""


class NodeCapacity:
    """One Reservation's view of the nodes, which is valid for one selection."""

    def __init__(self, spec: Reservation, context: PolicyContext, now: datetime, served: Container[Pod] = ()) -> None:
        """Create the view. `served` are the owner's pods that the capacity is for, so they count as free room."""
        self._spec, self._context, self._now, self._served = spec, context, now, served
        self._scope = context.scope(spec.devices)
        self._needs = {**spec.per_pod.requests, "pods": 1}
        if spec.per_pod.devices:
            self._needs[_DEVICES] = spec.per_pod.devices
        self._published: dict[HardwareProfile, int] = {}
        self._positions: dict[HardwareProfile, int] = {}

    @cached_property
    def eligible(self) -> int:
        """Return the ready, matching nodes that are large enough for one pod. Under `nodes: All`, all that match."""
        index = self._context.cluster.nodes
        nodes = index.meeting(self._spec.node_requirements)
        if self._spec.nodes:
            return nodes
        nodes &= index.ready
        for taint, tainted in index.tainted.items():
            if taint.repels and taint.key != HOLD_KEY and taint.key.startswith(TRANSIENT_TAINTS):
                nodes &= ~tainted
        return self._large_enough_for(1, nodes)

    def room_at_most(self, nodes: NodeSet) -> int:
        """Return an upper bound on the pods that these nodes take together, without a look at any pod."""
        return sum(pods * (nodes & alike).bit_count() for pods, alike in self._by_size.items())

    @cached_property
    def _by_size(self) -> dict[int, NodeSet]:
        """Return the eligible nodes, by how many of the owner's pods each would take at most if it were empty."""
        by_size, nodes = {}, self.eligible
        for pods in range(1, min(self._spec.pods, _MOST_SIZES)):
            larger = self._large_enough_for(pods + 1, nodes)
            if nodes != larger:
                by_size[pods] = nodes & ~larger
            if not (nodes := larger):
                break
        return by_size | {self._spec.pods: nodes}

    def _large_enough_for(self, pods: int, nodes: NodeSet) -> NodeSet:
        """Return those of the nodes that would have the resources for so many of the owner's pods if empty."""
        availability = self._context.cluster.availability_if_empty
        for resource, amount in self._spec.per_pod.requests.items():
            nodes = availability.free[resource].at_least(pods * amount, nodes) if resource in availability.free else 0
        if not (devices := pods * self._spec.per_pod.devices):
            return nodes
        by_plugin = (free.at_least(devices, nodes) for name, free in availability.free.items() if self._is_device(name))
        equipped = availability.equipped.items()
        by_dra = (
            profile_nodes
            for profile, profile_nodes in equipped
            if profile_nodes & nodes and self._devices_in(profile) >= devices
        )
        return nodes & (union(by_plugin) | union(by_dra))

    def candidate(self, node: Node, most: int) -> NodeCandidate:
        """Return how many of the owner's pods the node can take, up to `most`, and from when."""
        if self._spec.nodes:
            return NodeCandidate(NEVER, True, 0, node.name, 1)
        free = {"pods": most, **node.allocatable, _DEVICES: self.devices_on(node)}
        leaving: list[tuple[datetime, dict[str, int]]] = []
        used_by_owner = False
        for pod in self._context.cluster.pods_on.get(node.name, {}).values():
            if pod in self._served:
                used_by_owner = True
                continue
            taken = {**pod.spec.requests, _DEVICES: devices_of(pod, self._spec, self._context)}
            if "pods" not in node.allocatable:
                taken["pods"] = 0
            if is_part_of_node(pod, self._context):
                self._take(free, taken)
            else:
                leaving.append((gone_by(pod, self._now), taken))
        pods = min(self._fitting(free), most)
        # From the last to leave back to the first, until one is found that the pods have to wait for.
        free_at = NEVER
        for moment, taken in sorted(leaving, key=lambda departure: departure[0], reverse=True):
            self._take(free, taken)
            if self._fitting(free) < pods:
                free_at = moment if moment > self._now else NEVER
                break
        in_use = max(sum(taken[_DEVICES] for _, taken in leaving), self._allocated_on(node))
        return NodeCandidate(free_at if pods else FOREVER, not used_by_owner, in_use, node.name, pods)

    def _take(self, free: dict[str, int], taken: dict[str, int]) -> None:
        for name in self._needs:
            free[name] = free.get(name, 0) - taken.get(name, 0)

    def _fitting(self, free: dict[str, int]) -> int:
        return max(min([free.get(name, 0) // amount for name, amount in self._needs.items()]), 0)

    def _is_device(self, resource: str) -> bool:
        if "/" not in resource or is_monitoring(resource):
            return False
        return bool(self._scope.resource_unit(resource, Budget(STEPS_PER_STORED_POD)).devices)

    def devices_on(self, node: Node) -> int:
        """Return the number of the Reservation's devices on the node.

        A plugin and a DRA driver may describe the same cards, and a pod uses one of them, so the larger count applies.
        """
        by_plugin = [count for resource, count in node.allocatable.items() if self._is_device(resource)]
        node_info = self._context.cluster.availability.node_infos.get(node.name)
        return max([*by_plugin, self._devices_in(node_info.node_devices.hardware) if node_info else 0])

    def _allocated_on(self, node: Node) -> int:
        """Return the node's allocated DRA devices. A claim may have devices without a pod on the node."""
        node_info = self._context.cluster.availability.node_infos.get(node.name)
        if node_info is None:
            return 0
        return (node_info.state.taken & self._usable_in(node_info.node_devices.hardware)).bit_count()

    def _devices_in(self, hardware: HardwareProfile) -> int:
        if hardware not in self._published:
            self._published[hardware] = _largest_together(hardware, self._usable_in(hardware))
        return self._published[hardware]

    def _usable_in(self, hardware: HardwareProfile) -> int:
        if hardware not in self._positions:
            pool_views = zip(hardware.offsets, hardware.pool_views, strict=True)
            self._positions[hardware] = union(self._usable(pool_view) << offset for offset, pool_view in pool_views)
        return self._positions[hardware]

    def _usable(self, pool_view: PoolView) -> int:
        if pool_view.shared:
            return 0  # Holding a node does not hold devices that other nodes reach too.
        devices = self._scope.devices_in(pool_view.layout, Budget.unlimited()) & pool_view.reachable
        for rule, named in pool_view.rules:
            if rule.taint.repels and not rule.selectors:
                devices &= ~named
        published = pool_view.layout.devices
        healthy = (
            position for position in members(devices) if not any(taint.repels for taint in published[position].taints)
        )
        return sum(1 << position for position in healthy)


def _largest_together(hardware: HardwareProfile, usable: int) -> int:
    """Return how many devices can be had at once, taking from each card its largest sort."""
    sizes = [size for pool_view in hardware.pool_views for size in pool_view.layout.cards]
    count = 0
    for card in cards_of(hardware):
        positions = list(members(card.devices & usable))
        largest, left = max((sizes[position] for position in positions), default=0), card.remaining_with(0)
        for position in positions:
            if sizes[position] == largest and not card.lacking_counter(left, position):
                count, left = count + 1, card.after(left, position)
    return count
