"""Which Placements may apply to a Reservation's owner, judged before its pods exist."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget
from webhook.model.resources import is_extended
from webhook.policy.common import Devices, Policy
from webhook.policy.matching import Match
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.rules.context import PolicyContext
from webhook.rules.vendors import is_monitoring


def placements_of_owner(
    spec: Reservation, placements: Sequence[Policy[Placement]], context: PolicyContext, now: datetime, pace: Budget
) -> list[Policy[Placement]]:
    """Return the enforced Placements that some pod of the owner could get on the matching nodes, in their order.

    A pod gets the first Placement that matches it. So in each namespace, one that is sure to match hides the rest.
    """
    if (owner := spec.owner) is None:
        return []
    reserved = _nodes_with(spec.devices, context, pace) & context.cluster.nodes.meeting(spec.node_requirements)
    covered = {policy: _nodes_with(policy.spec.devices, context, pace) for policy in placements if policy.is_enforced}
    applying: set[Policy[Placement]] = set()
    # If none of the owner's namespaces exists yet, a nameless one finds the Placements that are for all namespaces.
    for namespace in owner_namespaces(spec, context, pace) or [""]:
        namespace_labels = context.cluster.labels_of_namespace(namespace)
        for policy, nodes in covered.items():
            pace.spend(5)
            applies = _applies(policy.spec, owner, namespace, namespace_labels, now)
            if applies is False or (reserved and not reserved & nodes):
                continue
            applying.add(policy)
            if applies and not reserved & ~nodes:
                break
    return [policy for policy in placements if policy in applying]


def owner_namespaces(spec: Reservation, context: PolicyContext, pace: Budget) -> list[str]:
    """Return the namespaces that `for` covers, exempt ones aside. One that it names in full need not exist yet."""
    if (owner := spec.owner) is None:
        return []
    names = {name for name in owner.namespaces if not set(name) & set("*?[")}
    if not names or len(names) < len(owner.namespaces):
        names.update(context.cluster.namespace_labels)
    covered = []
    for name in sorted(names):
        pace.spend(3)
        if not context.exempts(name) and owner.covers_namespace(name, context.cluster.labels_of_namespace(name)):
            covered.append(name)
    return covered


def _applies(
    placement: Placement, owner: Match, namespace: str, namespace_labels: Mapping[str, str], now: datetime
) -> bool | None:
    """Return whether the Placement matches the owner's pods in a namespace, or None if that depends on the pod."""

    def matches(match: Match) -> bool | None:
        if not match.covers_namespace(namespace, namespace_labels):
            return False
        answers = set(_answers(match, owner))
        return False if False in answers else None if None in answers else True

    matched = matches(placement.match) if placement.match else True
    excluded = {matches(exclusion) for exclusion in placement.exclude if exclusion.in_force(now)}
    if matched is False or True in excluded:
        return False
    return None if None in excluded else matched


def _answers(match: Match, owner: Match) -> Iterator[bool | None]:
    """Yield, for each demand that a match makes of a pod, whether the owner's pods meet it. None is unknown."""
    known_labels = owner.selector.match_labels if owner.selector else {}
    owner_requirements = owner.selector.requirements if owner.selector else ()
    for requirement in match.selector.requirements if match.selector else ():
        if requirement.key in known_labels:
            yield requirement.accepts(known_labels[requirement.key])
        else:
            yield True if requirement in owner_requirements else None
    if match.condition:
        yield True if match.condition == owner.condition else None


def _nodes_with(devices: Devices, context: PolicyContext, pace: Budget) -> NodeSet:
    """Return the nodes that have any of these devices, from a device plugin or through DRA."""
    index, scope = context.cluster.nodes, context.scope(devices)
    by_plugin = union(
        nodes
        for resource, nodes in list(index.advertising.items())
        if is_extended(resource) and not is_monitoring(resource) and scope.resource_unit(resource, pace).devices
    )
    by_dra = union(
        nodes
        for hardware, nodes in list(context.cluster.availability_if_empty.equipped.items())
        if any(scope.devices_in(pool_view.layout, pace) for pool_view in hardware.pool_views)
    )
    return (by_plugin | by_dra) & index.meeting(devices.node_requirements)
