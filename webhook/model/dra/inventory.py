"""Everything that drivers have published, and which nodes reach it."""

from collections.abc import Iterable, Iterator
from itertools import chain
from weakref import WeakValueDictionary

from webhook.model.bitsets import DeviceSet, members
from webhook.model.dra.claims import PoolId
from webhook.model.dra.devices import TaintRule
from webhook.model.dra.hardware import HardwareProfile, NodeDevices, PoolView, unique_value_pattern
from webhook.model.dra.pools import Layout, Pool, assemble
from webhook.model.dra.slices import Slice
from webhook.model.indexes import put
from webhook.model.nodes.node import Node, NodeIndex


class Inventory:
    """The published pools and taint rules. Each change returns the nodes whose devices must be looked up again."""

    def __init__(self, nodes: NodeIndex) -> None:
        self.pools: dict[PoolId, tuple[Pool, ...]] = {}
        """The generations of each pool, newest first."""
        self.layouts: dict[Layout, int] = {}
        """How many pools have each layout. There are few, however large the cluster."""
        self.incomplete: dict[str, set[PoolId]] = {}
        """Half-published pools by driver."""
        self.revision = 0
        """Changes when a new sort of hardware appears or the last of one goes."""
        self._nodes = nodes
        self._slices: dict[str, Slice] = {}
        self._rules: dict[str, TaintRule] = {}
        self._local: dict[str, set[PoolId]] = {}
        self._shared: set[PoolId] = set()
        self._by_unique_value: dict[str, tuple[PoolId, ...]] = {}
        self._hardware: WeakValueDictionary[object, HardwareProfile] = WeakValueDictionary()

    def put_slice(self, name: str, new: Slice | None) -> set[str]:
        old = self._slices.pop(name, None)
        if new:
            self._slices[name] = new
        if old == new:
            return set()
        affected = set()
        for pool_id in {published.pool for published in (old, new) if published}:
            affected |= self.nodes_reaching(pool_id)
            slices = [published for published in self._slices_of(pool_id) if published.name != name]
            self._replace_pool(pool_id, [*slices, new] if new and new.pool == pool_id else slices)
            affected |= self.nodes_reaching(pool_id)
        return affected

    def put_rule(self, name: str, new: TaintRule | None) -> set[str]:
        old = self._rules.pop(name, None)
        if new:
            self._rules[name] = new
        changed = [rule for rule in (old, new) if rule and old != new]
        covered = (pool_id for rule in changed for pool_id in self.pools if rule.covers_pool(*pool_id))
        return set().union(*map(self.nodes_reaching, covered))

    def nodes_reaching(self, pool_id: PoolId) -> set[str]:
        names = set()
        for published in self._slices_of(pool_id):
            if published.node:
                names.add(published.node)
            else:
                nodes = self._nodes.selected_by(published.nodes) if published.nodes else self._nodes.everyone
                names.update(node.name for node in self._nodes.nodes_in(nodes))
        return names

    def pools_with_unique_value(self, value: str) -> tuple[PoolId, ...]:
        return self._by_unique_value.get(value, ())

    def owner_of(self, pool_id: PoolId) -> str:
        """Return the one node that a pool serves, or "" if the pool is shared or unknown."""
        generations = self.pools.get(pool_id)
        return generations[0].slices[0].node if generations and pool_id not in self._shared else ""

    def shared_pools(self) -> list[Pool]:
        """Return the newest generation of each pool that is not for one node alone."""
        return [self.pools[pool_id][0] for pool_id in self._shared]

    def devices_of(self, node: Node) -> NodeDevices:
        seen = []
        for pool_id in (*self._local.get(node.name, ()), *self._shared):
            # Generations compare only among the slices that this node can reach.
            for age, pool in enumerate(self.pools[pool_id]):
                if pool_view := self._pool_view(pool, node):
                    # An old generation still serves a node that has all of its slices.
                    is_obsolete = age and not pool_view.wholly_visible
                    seen.append((pool, pool_view._replace(complete=False) if is_obsolete else pool_view))
                    break
        return self._assemble(seen)

    def devices_from(self, pools: Iterable[Pool], node: Node) -> NodeDevices:
        """Return the devices that the node would have if just these pools were published."""
        return self._assemble((pool, pool_view) for pool in pools if (pool_view := self._pool_view(pool, node)))

    def _assemble(self, seen: Iterable[tuple[Pool, PoolView]]) -> NodeDevices:
        ordered = sorted(seen, key=lambda entry: (_binds_late(entry[0]), entry[0].id))
        pools, pool_views = tuple(pool for pool, _ in ordered), tuple(pool_view for _, pool_view in ordered)
        key = (pool_views, unique_value_pattern(pools))
        hardware = self._hardware.get(key)
        if hardware is None:
            hardware = self._hardware[key] = HardwareProfile(*key)
            self.revision += 1
        return NodeDevices(hardware, pools)

    def _pool_view(self, pool: Pool, node: Node) -> PoolView | None:
        reachable = offset = visible = 0
        for published in pool.slices:
            here = _reachable(published, node)
            if here is not None:
                reachable |= here << offset
                visible += 1
            offset += len(published.devices)
        if not visible:
            return None
        return PoolView(
            pool.id[0],
            pool.layout,
            reachable,
            tuple(self._rules_on(pool)),
            pool.complete,
            visible == len(pool.slices),
            pool.fault_among(members(reachable)),
            pool.unknown_fields,
            (pool.id, pool.names) if pool.id in self._shared else None,
        )

    def _rules_on(self, pool: Pool) -> Iterator[tuple[TaintRule, DeviceSet]]:
        for rule in self._rules.values():
            if rule.covers_pool(*pool.id) and (not rule.device or rule.device in pool.positions):
                devices = 1 << pool.positions[rule.device] if rule.device else (1 << len(pool.names)) - 1
                yield TaintRule(rule.taint, device_class=rule.device_class, selectors=rule.selectors), devices

    def _slices_of(self, pool_id: PoolId) -> Iterator[Slice]:
        return chain.from_iterable(pool.slices for pool in self.pools.get(pool_id, ()))

    def _replace_pool(self, pool_id: PoolId, slices: list[Slice]) -> None:
        before = set(self.layouts), set(self.incomplete)
        old = self.pools.pop(pool_id, ())
        self._index(pool_id, old, present=False)
        if slices:
            generations = sorted({published.generation for published in slices}, reverse=True)
            new = tuple(assemble(part for part in slices if part.generation == number) for number in generations)
            self.pools[pool_id] = new
            self._index(pool_id, new, present=True)
        self._index_unique_values(pool_id, _unique_values(old), _unique_values(self.pools.get(pool_id, ())))
        self.revision += before != (set(self.layouts), set(self.incomplete))

    def _index(self, pool_id: PoolId, generations: tuple[Pool, ...], present: bool) -> None:
        if not generations:
            return
        nodes = {published.node for pool in generations for published in pool.slices}
        if len(nodes) == 1 and "" not in nodes:
            _file(self._local, nodes.pop(), pool_id, present)
        else:
            (self._shared.add if present else self._shared.discard)(pool_id)
        if not generations[0].complete:
            _file(self.incomplete, pool_id[0], pool_id, present)
        for pool in generations:
            self.layouts[pool.layout] = self.layouts.get(pool.layout, 0) + (1 if present else -1)
            if not self.layouts[pool.layout]:
                del self.layouts[pool.layout]

    def _index_unique_values(self, pool_id: PoolId, before: set[str], after: set[str]) -> None:
        index, alone = self._by_unique_value, (pool_id,)
        for value in before - after:
            put(index, value, tuple(other_id for other_id in index[value] if other_id != pool_id) or None)
        for value in after - before:
            index[value] = index.get(value, ()) + alone


def _reachable(published: Slice, node: Node) -> DeviceSet | None:
    """Return the slice's devices that the node can use, or None if the slice is not for that node."""
    everything = (1 << len(published.devices)) - 1
    if published.node:
        return everything if published.node == node.name else None
    if published.nodes:
        return everything if published.nodes.accepts(node.name, node.labels) else None
    selectors = enumerate(device.nodes for device in published.devices)
    chosen = sum(
        1 << position for position, nodes in selectors if nodes is None or nodes.accepts(node.name, node.labels)
    )
    return chosen if chosen or not everything else None


def _binds_late(pool: Pool) -> bool:
    return any(device.binds_late for device in pool.layout.devices)


def _unique_values(generations: Iterable[Pool]) -> set[str]:
    return set().union(*(chain.from_iterable(pool.unique_values) for pool in generations))


def _file(index: dict[str, set[PoolId]], key: str, pool_id: PoolId, present: bool) -> None:
    if present:
        index.setdefault(key, set()).add(pool_id)
    else:
        index[key].discard(pool_id)
        if not index[key]:
            del index[key]
