"""What is free on each node."""

import copy
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from webhook.model.affinity.resident_index import Resident
from webhook.model.affinity.residents import Residents
from webhook.model.bitsets import Column, DeviceSet, NodeSet, toggle, union
from webhook.model.budget import Pause
from webhook.model.dra.assumed_claims import AssumedClaims
from webhook.model.dra.claims import AllocatedDevice, Allocation, Capacities, PoolId
from webhook.model.dra.hardware import HardwareProfile, NodeDevices
from webhook.model.dra.inventory import Inventory
from webhook.model.namespaces.labels import NamespaceLabels
from webhook.model.nodes.node import Node, NodeIndex
from webhook.model.quantity import Amount
from webhook.model.resources import Resources, added
from webhook.model.storage.attach_slots import AttachSlots
from webhook.model.storage.index import Storage
from webhook.model.storage.volume_supply import VolumeSupplies


class AllocatedState(NamedTuple):
    """Which of some hardware's devices are taken whole, and how much of the shareable ones is consumed."""

    taken: DeviceSet = 0
    shares: tuple[tuple[int, Capacities], ...] = ()

    def merged(self, other: "AllocatedState") -> "AllocatedState":
        return AllocatedState(self.taken | other.taken, tuple(sorted(self.shares + other.shares)))


class NodeInfo(NamedTuple):
    node: Node
    slot: int
    node_devices: NodeDevices
    state: AllocatedState


class Availability:
    """Groups nodes by hardware and state, so that alike nodes are judged once.

    `fork` gives a copy for asking what would happen if pods came or went.
    """

    def __init__(
        self,
        nodes: NodeIndex,
        inventory: Inventory,
        storage: Storage,
        namespaces: NamespaceLabels,
        *,
        as_if_empty: bool = False,
    ) -> None:
        self.nodes = nodes
        self.inventory = inventory
        self.storage = storage
        self.residents = Residents(nodes, namespaces)
        self.attach_slots = AttachSlots()
        self.assumed = AssumedClaims()
        self.volume_supplies = VolumeSupplies(storage)
        self.as_if_empty = as_if_empty
        """The cluster on a good day: nothing runs, and every device is healthy."""
        self.revision = 0
        self.node_infos: dict[str, NodeInfo] = {}
        self.names: dict[int, str] = {}
        self._free: dict[str, Column] = {}
        self._unpublished: set[str] = set()
        """Nodes whose use has changed since `free` was last read. Listing a cluster changes each many times."""
        self.equipped: dict[HardwareProfile, NodeSet] = {}
        self.states: dict[HardwareProfile, dict[AllocatedState, NodeSet]] = {}
        self.allocations: dict[str, Allocation] = {}
        # The values of these two are replaced, never changed, so that forks can share them.
        self._used: dict[str, Resources] = {}
        self._allocated: dict[PoolId, tuple[AllocatedDevice, ...]] = {}

    @property
    def free(self) -> dict[str, Column]:
        if self._unpublished:
            self.publish()
        return self._free

    def publish(self, pause: Pause = None) -> None:
        """Bring `free` up to date, so that its next reader need not."""
        while self._unpublished:
            if node_info := self.node_infos.get(self._unpublished.pop()):
                self._publish(node_info)
            if pause:
                pause()
        self.attach_slots.publish(pause)

    def fork(self) -> "Availability":
        twin = copy.copy(self)
        twin._unpublished = set()
        twin.nodes = self.nodes.copy()
        twin.node_infos, twin.names, twin.equipped = self.node_infos.copy(), self.names.copy(), self.equipped.copy()
        twin.allocations, twin._used = self.allocations.copy(), self._used.copy()
        twin._allocated = self._allocated.copy()
        twin._free = {resource: column.copy() for resource, column in self.free.items()}
        twin.states = {hardware: states.copy() for hardware, states in self.states.items()}
        twin.residents, twin.attach_slots = self.residents.fork(twin.nodes), self.attach_slots.copy()
        twin.assumed = self.assumed.copy()
        return twin

    def put_node(self, node: Node, node_devices: NodeDevices) -> None:
        self.remove_node(node.name)
        node_info = NodeInfo(node, self.nodes.slots[node.name], node_devices, self._local_state(node_devices))
        self.node_infos[node.name], self.names[node_info.slot] = node_info, node.name
        self._toggle(node_info)
        self._publish(node_info)
        self.attach_slots.put_node(node.name, node_info.slot)

    def remove_node(self, name: str) -> None:
        self.revision += 1
        if node_info := self.node_infos.pop(name, None):
            del self.names[node_info.slot]
            self.attach_slots.put_node(name, None)
            self._toggle(node_info)
            for resource in node_info.node.installed:
                self._free[resource].set(node_info.slot, 0)

    def occupy(self, node: str, requests: Resources, sign: int = 1) -> None:
        """Count a pod's requests on a node; with `sign` -1, give them back."""
        self.revision += 1
        used = self._used[node] = added(self._used.get(node, {}), requests, sign)
        if not any(used.values()):
            del self._used[node]
        if node in self.node_infos:
            self._unpublished.add(node)

    def put_resident(self, namespace: str, key: str, new: Resident | None) -> Resident | None:
        """Set what a pod means for other pods, or with None take it off its node. Return the record before."""
        if (old := self.residents.put(namespace, key, new)) != new:
            self.revision += 1
            for resident, sign in ((old, -1), (new, 1)):
                if resident and resident.footprint and (volumes := resident.csi_volumes):
                    self.attach_slots.mount(resident.node, volumes, sign)
        return old

    def allocate(self, claim: str, allocation: Allocation | None) -> None:
        """Set what a claim holds; None gives its devices back."""
        old = self.allocations.pop(claim, None)
        if allocation:
            self.allocations[claim] = allocation
        if old == allocation:
            return
        self.revision += 1
        freed, taken = old.allocated_devices if old else (), allocation.allocated_devices if allocation else ()
        for pool_id in {device.pool for device in (*freed, *taken)}:
            devices = list(self._allocated.pop(pool_id, ()))
            for device in freed:
                if device.pool == pool_id:
                    devices.remove(device)
            if devices := devices + [device for device in taken if device.pool == pool_id]:
                self._allocated[pool_id] = tuple(devices)
            if node_info := self.node_infos.get(self.inventory.owner_of(pool_id)):
                self._restate(node_info)

    def allocated_in(self, pool_id: PoolId) -> Iterable[AllocatedDevice]:
        """Return the allocations that use up a pool, which admin access does not."""
        return (device for device in self._allocated.get(pool_id, ()) if not device.admin_access)

    def nodes_with_driver(self, drivers: Set[str]) -> NodeSet:
        return union(nodes for hardware, nodes in self.equipped.items() if hardware.drivers & drivers)

    def shared_state(self, hardware: HardwareProfile) -> AllocatedState:
        """Return the use of pools that serve several nodes.

        It is not in `states`, where one claim would touch them all.
        """
        return self._state(
            (offset, pool_view.shared[0], {name: position for position, name in enumerate(pool_view.shared[1])})
            for offset, pool_view in zip(hardware.offsets, hardware.pool_views, strict=True)
            if pool_view.shared and pool_view.shared[0] in self._allocated
        )

    def _local_state(self, node_devices: NodeDevices) -> AllocatedState:
        hardware = node_devices.hardware
        pools = zip(hardware.offsets, hardware.pool_views, node_devices.pools, strict=True)
        return self._state((offset, pool.id, pool.positions) for offset, seen, pool in pools if not seen.shared)

    def _state(self, pools: Iterable[tuple[int, PoolId, Mapping[str, int]]]) -> AllocatedState:
        taken = 0
        shares: dict[int, dict[str, Amount]] = {}
        for offset, pool_id, positions in pools:
            for device in self.allocated_in(pool_id):
                position = positions.get(device.device)
                if position is None:
                    continue
                if device.share is None:
                    taken |= 1 << offset + position
                    continue
                consumed = shares.setdefault(offset + position, {})
                for name, amount in device.share:
                    consumed[name] = consumed.get(name, 0) + amount
        ordered = ((position, tuple(sorted(shares[position].items()))) for position in sorted(shares))
        return AllocatedState(taken, tuple(ordered))

    def _restate(self, node_info: NodeInfo) -> None:
        state = self._local_state(node_info.node_devices)
        states = self.states[node_info.node_devices.hardware]
        toggle(states, node_info.state, 1 << node_info.slot)
        toggle(states, state, 1 << node_info.slot)
        self.node_infos[node_info.node.name] = node_info._replace(state=state)

    def _toggle(self, node_info: NodeInfo) -> None:
        hardware = node_info.node_devices.hardware
        toggle(self.equipped, hardware, 1 << node_info.slot)
        toggle(self.states.setdefault(hardware, {}), node_info.state, 1 << node_info.slot)
        if hardware not in self.equipped:
            del self.states[hardware]

    def _publish(self, node_info: NodeInfo) -> None:
        node = node_info.node
        total = node.installed if self.as_if_empty else node.allocatable
        used = self._used.get(node.name, {})
        for resource in node.installed:
            column = self._free.get(resource) or self._free.setdefault(resource, Column())
            column.set(node_info.slot, max(total.get(resource, 0) - used.get(resource, 0), 0))
