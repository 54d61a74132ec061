"""The rule for `fractions: Auto`: how many cards a pod's units of a shared GPU amount to."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.nodes.shared_units import (
    HAMI_CORES,
    HAMI_MEMORY,
    HAMI_PERCENTAGE,
    INTEL_GPUS,
    MILLICORES,
    MILLICORES_PER_CARD,
    NVIDIA_GPU,
    Unit,
    unit_by_name,
)
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.model.resources import Resources
from webhook.rules.device_scope import DeviceScope
from webhook.rules.node_scope import nodes_with_slices


def shared_cards(pod: Pod, resource: str, otherwise: Amount, scope: DeviceScope) -> Amount:
    """Return the cards that the pod's units take on its node, or on the costliest node that it could get.

    `otherwise` is the count to use where DRA serves the resource.
    """
    cluster = scope.cluster
    if _gets_whole_cards(pod, resource, scope):
        return pod.spec.extended[resource]
    if pod.node:
        return _shared_cards(pod, resource, otherwise, scope)
    revision = cluster.known_labels.revision, cluster.shared_units.revision, cluster.hardware_revision
    if (cached := scope.shared_cards.get(pod.spec)) is None or cached[0] != revision:
        cached = scope.shared_cards[pod.spec] = revision, {}
    if (key := (resource, otherwise, pod.model)) not in cached[1]:
        cached[1][key] = _shared_cards(pod, resource, otherwise, scope)
    return cached[1][key]


def _gets_whole_cards(pod: Pod, resource: str, scope: DeviceScope) -> bool:
    """Return True if a quick test proves that the pod gets whole cards, as most do. False proves nothing."""
    units = scope.cluster.shared_units
    if pod.node:
        unit = (units.on(pod.node) or {}).get(resource)
        return unit is not None and unit.is_whole
    is_by_plugin = resource in units.nodes_with and scope.cluster.class_for_resource(resource) is None
    is_plain = resource == NVIDIA_GPU and len(pod.spec.extended) == 1
    return is_by_plugin and is_plain and not scope.spares and units.are_all_whole


def _shared_cards(pod: Pod, resource: str, otherwise: Amount, scope: DeviceScope) -> Amount:
    spec, cluster = pod.spec, scope.cluster
    is_served = cluster.class_for_resource(resource) is not None
    if pod.node and (on_node := cluster.shared_units.on(pod.node)) is not None:
        units, may_get_claim = [on_node[resource]] if resource in on_node else [], is_served and resource not in on_node
    else:
        units = [*{*_units_within_reach(pod, resource, scope)}]
        dra_nodes = nodes_with_slices(cluster) & ~cluster.nodes.offering(resource) if is_served else 0
        may_get_claim = is_served and (not units or bool(dra_nodes & _within_reach(pod, scope, cluster)))
    units = units or ([] if may_get_claim else [unit_by_name(resource)])
    # Only a scheduler that knows these amounts would find it a node.
    units = units if pod.node else [unit._replace(takes_amounts=True) for unit in units]
    in_overhead = spec.extended[resource] - spec.reserved(lambda asked: asked.get(resource, 0))
    sizes = [spec.reserved(partial(_cards_of, resource, unit)) + in_overhead for unit in units]
    return max([*sizes, otherwise] if may_get_claim else sizes)


def _units_within_reach(pod: Pod, resource: str, scope: DeviceScope) -> Iterator[Unit]:
    for cluster in (
        candidate for candidate in (scope.cluster, *scope.spares) if candidate.shared_units.nodes_with.get(resource)
    ):
        nodes = _within_reach(pod, scope, cluster)
        # A node that has been given another name for its GPUs goes on listing the old one, at 0.
        nodes &= cluster.nodes.offering(resource) | ~cluster.nodes.offering(f"{resource}.shared")
        yield from (
            unit for unit, unit_nodes in cluster.shared_units.nodes_with[resource].items() if unit_nodes & nodes
        )


def _within_reach(pod: Pod, scope: DeviceScope, cluster: ClusterState) -> NodeSet:
    nodes = cluster.nodes.allowed_by(pod.spec.node_constraints) & (scope.nodes.nodes_in(cluster) if scope.nodes else -1)
    for selector in pod.model.inside if pod.model else ():
        nodes &= cluster.known_labels.meeting(selector)
    for selector in pod.model.outside if pod.model else ():
        nodes &= ~cluster.known_labels.meeting(selector)
    return nodes


def _cards_of(resource: str, unit: Unit, asked: Resources) -> Amount:
    """Return the cards that one container's request for the resource amounts to."""
    if not (units := asked.get(resource, 0)):
        return 0
    if unit.takes_amounts and resource in INTEL_GPUS and MILLICORES in asked:
        # Millicores are for all of its cards together. It also keeps its units from others.
        return max(min(Fraction(asked[MILLICORES], MILLICORES_PER_CARD), Fraction(units)), units * (unit.cards or 0))
    if unit.takes_amounts and resource == NVIDIA_GPU and unit.cards is None:
        return units * _hami_part(asked, unit.memory)
    return units * (unit.cards or 1)


def _hami_part(asked: Resources, card_memory: int) -> Amount:
    """Return the part of each card that a container gets from HAMi.

    Without an amount of memory HAMi gives all of it, and megabytes win over a percentage.
    """
    if HAMI_MEMORY in asked:
        memory = Fraction(asked[HAMI_MEMORY], card_memory) if card_memory else Fraction(1)
    else:
        memory = Fraction(asked.get(HAMI_PERCENTAGE, 100), 100)
    return min(max(memory, Fraction(asked.get(HAMI_CORES, 0), 100)), Fraction(1))
