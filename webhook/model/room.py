"""What is free on each node."""

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from webhook.model.bitsets import Column, toggle
from webhook.model.claims import Allocation, Capacities, Grant, PoolId
from webhook.model.hardware import Hardware, Mount
from webhook.model.inventory import Inventory
from webhook.model.nodes import Node, NodeIndex
from webhook.model.quantity import Amount
from webhook.model.resources import Resources, added


class State(NamedTuple):
    """Which of some hardware's devices are taken whole, and how much of the shareable ones is consumed."""

    taken: int = 0
    shares: tuple[tuple[int, Capacities], ...] = ()

    def merged(self, other: "State") -> "State":
        return State(self.taken | other.taken, tuple(sorted(self.shares + other.shares)))


class Site(NamedTuple):
    node: Node
    slot: int
    mount: Mount
    state: State


class Room:
    """Groups nodes by hardware and state, so that alike nodes are judged once.

    `fork` gives a copy for asking what would happen if pods came or went.
    """

    def __init__(self, nodes: NodeIndex, inventory: Inventory, *, vacant: bool = False) -> None:
        self.nodes = nodes
        self.inventory = inventory
        self.vacant = vacant
        """A vacant room is the cluster on a good day: nothing runs, and every device is healthy."""
        self.sites: dict[str, Site] = {}
        self.names: dict[int, str] = {}
        self.free: dict[str, Column] = {}
        self.equipped: dict[Hardware, int] = {}
        self.states: dict[Hardware, dict[State, int]] = {}
        self.allocations: dict[str, Allocation] = {}
        # The values of these two are replaced, never changed, so that forks can share them.
        self._used: dict[str, Resources] = {}
        self._grants: dict[PoolId, tuple[Grant, ...]] = {}

    def fork(self) -> "Room":
        twin = copy.copy(self)
        twin.nodes = self.nodes.copy()
        twin.sites, twin.names, twin.equipped = self.sites.copy(), self.names.copy(), self.equipped.copy()
        twin.allocations, twin._used, twin._grants = self.allocations.copy(), self._used.copy(), self._grants.copy()
        twin.free = {resource: column.copy() for resource, column in self.free.items()}
        twin.states = {hardware: states.copy() for hardware, states in self.states.items()}
        return twin

    def put_node(self, node: Node, mount: Mount) -> None:
        self.remove_node(node.name)
        site = Site(node, self.nodes.slots[node.name], mount, self._local_state(mount))
        self.sites[node.name], self.names[site.slot] = site, node.name
        self._toggle(site)
        self._publish(site, node.installed)

    def remove_node(self, name: str) -> None:
        if site := self.sites.pop(name, None):
            del self.names[site.slot]
            self._toggle(site)
            for resource in site.node.installed:
                self.free[resource].set(site.slot, 0)

    def occupy(self, node: str, requests: Resources, sign: int = 1) -> None:
        """Count a pod's requests on a node; with `sign` -1, give them back."""
        used = self._used[node] = added(self._used.get(node, {}), requests, sign)
        if not any(used.values()):
            del self._used[node]
        if site := self.sites.get(node):
            self._publish(site, requests)

    def allocate(self, claim: str, allocation: Allocation | None) -> None:
        """Set what a claim holds; None gives its devices back."""
        old = self.allocations.pop(claim, None)
        if allocation:
            self.allocations[claim] = allocation
        if old == allocation:
            return
        released, granted = old.grants if old else (), allocation.grants if allocation else ()
        for pool_id in {grant.pool for grant in (*released, *granted)}:
            grants = list(self._grants.pop(pool_id, ()))
            for grant in released:
                if grant.pool == pool_id:
                    grants.remove(grant)
            if grants := grants + [grant for grant in granted if grant.pool == pool_id]:
                self._grants[pool_id] = tuple(grants)
            if site := self.sites.get(self.inventory.owner_of(pool_id)):
                self._restate(site)

    def grants_in(self, pool_id: PoolId) -> Iterable[Grant]:
        """The allocations that use up a pool, which admin access does not."""
        return (grant for grant in self._grants.get(pool_id, ()) if not grant.admin_access)

    def shared_state(self, hardware: Hardware) -> State:
        """The use of pools that serve several nodes. It is not in `states`, where one claim would touch them all."""
        return self._state(
            (offset, bay.shared[0], {name: position for position, name in enumerate(bay.shared[1])})
            for offset, bay in zip(hardware.offsets, hardware.bays, strict=True)
            if bay.shared and bay.shared[0] in self._grants
        )

    def _local_state(self, mount: Mount) -> State:
        bays = zip(mount.hardware.offsets, mount.hardware.bays, mount.pools, strict=True)
        return self._state((offset, pool.id, pool.positions) for offset, bay, pool in bays if not bay.shared)

    def _state(self, pools: Iterable[tuple[int, PoolId, Mapping[str, int]]]) -> State:
        taken = 0
        shares: dict[int, dict[str, Amount]] = {}
        for offset, pool_id, positions in pools:
            for grant in self.grants_in(pool_id):
                position = positions.get(grant.device)
                if position is None:
                    continue
                if grant.share is None:
                    taken |= 1 << offset + position
                    continue
                consumed = shares.setdefault(offset + position, {})
                for name, amount in grant.share:
                    consumed[name] = consumed.get(name, 0) + amount
        return State(taken, tuple((position, tuple(sorted(shares[position].items()))) for position in sorted(shares)))

    def _restate(self, site: Site) -> None:
        state = self._local_state(site.mount)
        states = self.states[site.mount.hardware]
        toggle(states, site.state, 1 << site.slot)
        toggle(states, state, 1 << site.slot)
        self.sites[site.node.name] = site._replace(state=state)

    def _toggle(self, site: Site) -> None:
        hardware = site.mount.hardware
        toggle(self.equipped, hardware, 1 << site.slot)
        toggle(self.states.setdefault(hardware, {}), site.state, 1 << site.slot)
        if hardware not in self.equipped:
            del self.states[hardware]

    def _publish(self, site: Site, resources: Iterable[str]) -> None:
        node = site.node
        total = node.installed if self.vacant else node.allocatable
        used = self._used.get(node.name, {})
        for resource in resources:
            if resource in node.installed:
                column = self.free.get(resource) or self.free.setdefault(resource, Column())
                column.set(site.slot, max(total.get(resource, 0) - used.get(resource, 0), 0))
