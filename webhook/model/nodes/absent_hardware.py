"""Hardware that nodes had, or show signs of having, and do not offer at the moment."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from webhook.model.bitsets import NodeSet, union
from webhook.model.dra.claims import Allocation, PoolId
from webhook.model.dra.hardware import NodeDevices
from webhook.model.dra.pools import Pool
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import NodeSelector
from webhook.model.nodes.node import Node
from webhook.model.nodes.replaced_resources import amount_by_labels, is_replaced
from webhook.model.resources import Resources, is_extended

ANY_AMOUNT = 1 << 40
"""Stands for a resource at 0 when nothing tells how much of it the node has."""


class AbsentHardware:
    """Remembers each node's devices for as long as its Node exists, so that a restarting driver refuses nothing."""

    def __init__(self, current: Availability) -> None:
        self.restored = Availability(
            current.nodes, current.inventory, current.storage, current.residents.namespaces, as_if_empty=True
        )
        """Only the nodes that lack something, as they would be with it back."""
        self._current = current
        self._pools: dict[str, tuple[Pool, ...]] = {}
        self._installed: dict[str, Resources] = {}
        self._unpublished: dict[PoolId, NodeSelector] = {}

    @property
    def nodes(self) -> NodeSet:
        return union(self.restored.equipped.values())

    def observe_node(self, node: Node, devices: NodeDevices) -> None:
        for pool in devices.pools:
            self._unpublished.pop(pool.id, None)
        lost = {pool.id: pool for pool in _lost(self._pools.get(node.name, ()), devices.pools)}
        self._pools[node.name] = (*lost.values(), *(pool for pool in devices.pools if pool.id not in lost))
        before = self._installed.get(node.name, {})
        zeros = (name for name, now in node.installed.items() if not now and is_extended(name))
        at_zero = {name: before.get(name, 0) for name in zeros if not is_replaced(name, node)}
        self._installed[node.name] = {**node.installed, **at_zero} if at_zero else node.installed
        if lost:
            devices = self._current.inventory.devices_from(self._pools[node.name], node)
        if lost or at_zero:
            amounts = {
                name: seen or amount_by_labels(node.labels, name) or ANY_AMOUNT for name, seen in at_zero.items()
            }
            self.restored.put_node(replace(node, installed={**node.installed, **amounts}), devices)
        else:
            self.restored.remove_node(node.name)

    def installed_on(self, name: str) -> Resources:
        """Return the node's installed resources, with the last known amount for any that is now at 0."""
        return self._installed.get(name, {})

    def forget_node(self, name: str) -> None:
        self._pools.pop(name, None)
        self._installed.pop(name, None)
        self.restored.remove_node(name)

    def observe_allocation(self, allocation: Allocation | None) -> None:
        """Record an allocation after it has been made or given back."""
        for pool_id in {device.pool for device in allocation.allocated_devices} if allocation else ():
            if pool_id in self._current.inventory.pools or not any(self._current.allocated_in(pool_id)):
                self._unpublished.pop(pool_id, None)
            elif allocation and allocation.nodes:
                self._unpublished[pool_id] = allocation.nodes

    def nodes_expecting(self, drivers: Collection[str]) -> NodeSet:
        """Return the nodes where a claim has unpublished devices of these drivers, or a label or taint names them."""
        index = self._current.nodes
        nodes = union(index.selected_by(where) for pool, where in self._unpublished.items() if pool[0] in drivers)
        for driver in drivers:
            # Beside gpu.nvidia.com and gpu.intel.com go nvidia.com/gpu.present and gpu.intel.com/product.
            kind, _, vendor = driver.partition(".")
            resources = [name for name in index.advertising if name.startswith((f"{vendor}/", f"{driver}/"))]
            with_plugin = union(map(index.offering, resources))
            nodes |= index.marked((f"{vendor}/{kind}", f"{driver}/")) & ~with_plugin
        return nodes


def _lost(before: tuple[Pool, ...], now: tuple[Pool, ...]) -> Iterator[Pool]:
    """Yield the complete pools that have since gone or shrunk. Other devices in their place are a hardware change."""
    by_id, earlier_ids = {pool.id: pool for pool in now}, {pool.id for pool in before}
    renamed = {pool.id[0] for pool in now if pool.id not in earlier_ids}
    for old in before:
        new = by_id.get(old.id)
        if new is old or not old.complete:
            continue
        if new is None:
            if old.id[0] not in renamed:
                yield old
        elif not new.complete or new.positions.keys() < old.positions.keys():
            yield old
