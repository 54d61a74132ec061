"""The pools that counts go by: those that are published, and those that a passing fault has taken away."""

from collections import Counter
from collections.abc import Iterable

from webhook.model.dra.claims import AllocatedDevice, Allocation, PoolId
from webhook.model.dra.inventory import Inventory
from webhook.model.dra.pools import Layout, Pool
from webhook.model.nodes.node import NodeIndex


class KnownPools:
    """A pool that is withdrawn or half published stands as it last was, while it has a node or an allocated device.

    Methods that change it return the keys of the claims whose devices may now count otherwise.
    """

    def __init__(self, inventory: Inventory, nodes: NodeIndex) -> None:
        self.layouts: Counter[Layout] = Counter()
        """Those from which a claim could get its devices."""
        self.revision = 0
        """Changes with the set of layouts, or with the drivers in `never_whole`."""
        self.never_whole: dict[str, set[PoolId]] = {}
        """By driver, half-published pools of which nothing better is known."""
        self.claims_in_doubt: set[str] = set()
        """Those with a device that has not been seen, or only without its counters."""
        self._inventory, self._nodes = inventory, nodes
        self._offered: dict[PoolId, tuple[Pool, ...]] = {}
        self._last_whole: dict[PoolId, Pool] = {}
        self._allocated: dict[PoolId, dict[str, tuple[str, ...]]] = {}
        """The names of each claim's devices."""
        self._withdrawn: dict[PoolId, dict[str, Pool]] = {}
        """For an allocated device that is no longer offered, the last pool that had it."""
        self._allocations: dict[str, Allocation] = {}
        self._pool_of_slice: dict[str, PoolId] = {}
        self._of_node: dict[str, set[PoolId]] = {}

    def pool_of(self, device: AllocatedDevice) -> Pool | None:
        offered = _pool_with(device.device, self._offered.get(device.pool, ()))
        return offered or self._withdrawn.get(device.pool, {}).get(device.device)

    def put_slice(self, name: str, pool_id: PoolId | None) -> set[str]:
        """Record a change of a slice that the inventory already has. Return the claims that may now count otherwise."""
        before = self._pool_of_slice.pop(name, None)
        if pool_id:
            self._pool_of_slice[name] = pool_id
        return set().union(*(self._update(changed) for changed in {before, pool_id} if changed))

    def remove_node(self, name: str) -> set[str]:
        return set().union(*map(self._update, list(self._of_node.get(name, ()))))

    def allocate(self, claim: str, allocation: Allocation | None) -> None:
        before = self._allocations.pop(claim, None)
        if allocation:
            self._allocations[claim] = allocation
        if before == allocation:
            return
        devices = allocation.allocated_devices if allocation else ()
        for pool_id in {device.pool for device in (*devices, *(before.allocated_devices if before else ()))}:
            by_claim = self._allocated.setdefault(pool_id, {})
            by_claim[claim] = tuple(device.device for device in devices if device.pool == pool_id)
            if not by_claim[claim]:
                del by_claim[claim]
            if not by_claim:
                del self._allocated[pool_id]
            if pool_id in self._withdrawn:
                self._keep_allocated(pool_id, ())
        self._judge(claim)

    def _update(self, pool_id: PoolId) -> set[str]:
        layouts, drivers = set(self.layouts), set(self.never_whole)
        published, before = self._inventory.pools.get(pool_id, ()), self._offered.pop(pool_id, ())
        whole = self._remember_whole(pool_id, published)
        usable = [pool for pool in published if not pool.layout.dangling]
        offered = (*usable, whole) if whole and whole not in usable else tuple(usable)
        if offered := offered or published:
            self._offered[pool_id] = offered
        self.layouts.update(pool.layout for pool in offered)
        self.layouts -= Counter(pool.layout for pool in before)
        _file(self.never_whole, pool_id[0], pool_id, bool(published) and not published[0].complete and not whole)
        self.revision += (layouts, drivers) != (set(self.layouts), set(self.never_whole))
        if offered == before:
            return set()
        self._keep_allocated(pool_id, before)
        claims = set(self._allocated.get(pool_id, ()))
        for claim in claims:
            self._judge(claim)
        return claims

    def _remember_whole(self, pool_id: PoolId, published: tuple[Pool, ...]) -> Pool | None:
        if whole := self._last_whole.pop(pool_id, None):
            _file(self._of_node, whole.slices[0].node, pool_id, False)
        if published and published[0].complete and published[0].names and not published[0].layout.dangling:
            whole = published[0]
        if whole is None or not (published or whole.slices[0].node in self._nodes.by_name):
            return None
        _file(self._of_node, whole.slices[0].node, pool_id, True)
        return self._last_whole.setdefault(pool_id, whole)

    def _keep_allocated(self, pool_id: PoolId, before: tuple[Pool, ...]) -> None:
        previous, offered = self._withdrawn.pop(pool_id, {}), self._offered.get(pool_id, ())
        names = (name for names in self._allocated.get(pool_id, {}).values() for name in names)
        gone = (name for name in names if not _pool_with(name, offered))
        if withdrawn := {name: pool for name in gone if (pool := _pool_with(name, before) or previous.get(name))}:
            self._withdrawn[pool_id] = withdrawn

    def _judge(self, claim: str) -> None:
        allocation = self._allocations.get(claim)
        pools = map(self.pool_of, allocation.allocated_devices if allocation else ())
        is_known = all(pool and not pool.layout.dangling for pool in pools)
        (self.claims_in_doubt.discard if is_known else self.claims_in_doubt.add)(claim)


def _pool_with(device: str, pools: Iterable[Pool]) -> Pool | None:
    return next((pool for pool in pools if device in pool.positions), None)


def _file(index: dict[str, set[PoolId]], key: str, pool_id: PoolId, present: bool) -> None:
    pools = index.setdefault(key, set())
    (pools.add if present else pools.discard)(pool_id)
    if not pools:
        del index[key]
