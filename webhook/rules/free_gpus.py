"""How many GPUs of each model are free, and how many whole nodes, which is what a large pod or a group needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from webhook.allocator.utilization import cards_taken
from webhook.model.bitsets import members
from webhook.model.budget import Budget, Pause
from webhook.model.dra.pools import Layout
from webhook.model.nodes.node import CORDON
from webhook.model.quantity import Amount
from webhook.model.summary_format import ModelUse, WholeNodes
from webhook.policy.common import Devices
from webhook.rules.context import PolicyContext
from webhook.rules.coverage import all_devices
from webhook.rules.reservation.holds import holds_at
from webhook.rules.vendors import LONGEST_MODEL, is_monitoring, is_qualifier, model_by_attributes, model_by_labels


class FreeGpus(NamedTuple):
    models: list[ModelUse]
    nodes: WholeNodes


class _Offer(NamedTuple):
    """The devices of one model in one pool, or of one resource on one node."""

    source: str
    model: str
    node: str
    """Empty for a pool that several nodes share."""
    total: Amount
    used: Amount
    free: Amount
    is_gpu: bool
    """False for other devices that a policy names. They do not decide whether a node is whole."""


class _Part(NamedTuple):
    model: str
    positions: frozenset[int]
    cards: int
    is_gpu: bool


def free_gpus(context: PolicyContext, now: datetime, pause: Pause = None) -> FreeGpus:
    index, pace = context.cluster.nodes, Budget.unlimited(pause)
    holds = holds_at(context, now, pause)
    held_nodes = {node.name for hold in holds if hold.is_enforced for node in index.nodes_in(hold.nodes)}
    sums = defaultdict[tuple[str, str], list[Amount]](lambda: [0, 0, 0, 0])
    hosts = defaultdict[tuple[str, str], set[str]](set)
    equipped, taken = set[str](), set[str]()
    offers = _Offers(context, pace)
    for offer in (*offers.of_plugins(), *offers.of_pools()):
        pace.spend(5)
        key, node = (offer.source, offer.model[:LONGEST_MODEL]), index.by_name.get(offer.node)
        is_open = not offer.node or (node is not None and node.ready and CORDON not in node.taints)
        free = offer.free if is_open else 0
        for column, amount in enumerate((offer.total, offer.used, free, free if offer.node in held_nodes else 0)):
            sums[key][column] += amount
        if node:
            hosts[key].add(node.name)
        if node and offer.is_gpu:
            equipped.add(node.name)
            if free < offer.total:
                taken.add(node.name)
    whole = equipped - taken
    models = [
        ModelUse(
            *key,
            _figure(total),
            _figure(used),
            _figure(free),
            _figure(free_but_held),
            len(hosts[key]),
            len(hosts[key] & whole),
        )
        for key, (total, used, free, free_but_held) in sorted(sums.items())
    ]
    return FreeGpus(models, WholeNodes(len(equipped), len(whole), len(whole & held_nodes)))


class _Offers:
    def __init__(self, context: PolicyContext, pace: Budget) -> None:
        self._cluster, self._pace = context.cluster, pace
        self._gpus = context.scope(Devices())
        named = (devices for policy in context.policies for devices in all_devices(policy.spec) if devices.names_any)
        self._scopes = [*dict.fromkeys((self._gpus, *map(context.scope, named)))]
        self._parts: dict[Layout, list[_Part]] = {}

    def of_plugins(self) -> Iterator[_Offer]:
        cluster, pace = self._cluster, self._pace
        used = Counter[tuple[str, str]]()
        for pod in list(cluster.device_pods.values()):
            pace.spend(2 + len(pod.spec.extended))
            for resource, count in pod.spec.extended.items() if pod.node else ():
                used[pod.node, resource] += count
        for resource, nodes in list(cluster.nodes.advertising.items()):
            if "/" not in resource or is_monitoring(resource) or is_qualifier(resource):
                continue
            if not any(scope.resource_unit(resource, pace).devices for scope in self._scopes):
                continue
            is_gpu = bool(self._gpus.resource_unit(resource, pace).devices)
            for node in cluster.nodes.nodes_in(nodes):
                pace.spend(10)
                if total := node.installed.get(resource, 0):
                    model, in_use = self._model_of(node.name, resource), used[node.name, resource]
                    free = max(node.allocatable.get(resource, 0) - in_use, 0)
                    yield _Offer(resource, model, node.name, total, in_use, free, is_gpu)

    def of_pools(self) -> Iterator[_Offer]:
        inventory = self._cluster.inventory
        for pool_id, (pool, *_) in list(inventory.pools.items()):
            self._pace.spend(30)
            parts = self._parts_of(pool.layout)
            if pool_id not in inventory.pools:
                continue
            node, allocated = inventory.owner_of(pool_id), self._cluster.availability.allocated_in(pool_id)
            in_use = {
                pool.positions[allocation.device] for allocation in allocated if allocation.device in pool.positions
            }
            for part in parts:
                used = cards_taken(pool.layout, in_use & part.positions)
                model, free = part.model or self._model_of(node, pool_id[0]), part.cards - used if pool.complete else 0
                yield _Offer(pool_id[0], model, node, part.cards, used, free, part.is_gpu)

    def _model_of(self, node: str, source: str) -> str:
        return model_by_labels(self._cluster.known_labels.of(node) or {}, source)

    def _parts_of(self, layout: Layout) -> list[_Part]:
        if layout not in self._parts:
            by_model = defaultdict[str, set[int]](set)
            for scope in self._scopes:
                for position in members(scope.devices_in(layout, self._pace)):
                    self._pace.spend(3)
                    by_model[model_by_attributes(layout.devices[position].properties)].add(position)
            is_gpu = bool(self._gpus.devices_in(layout, self._pace))
            self._parts[layout] = [
                _Part(model, frozenset(positions), _cards_among(layout, positions), is_gpu)
                for model, positions in by_model.items()
            ]
        return self._parts[layout]


def _cards_among(layout: Layout, positions: set[int]) -> int:
    draws = [layout.draws[position] for position in positions]
    return sum(not draw for draw in draws) + len({layout.counters[index].card for draw in draws for index in draw})


def _figure(amount: Amount) -> float:
    return int(amount) if amount == int(amount) else round(float(amount), 3)
