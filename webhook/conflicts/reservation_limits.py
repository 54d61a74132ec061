"""The limits that stand in the way of a Reservation's owner. Nothing overrides them, so they are reported."""

from collections.abc import Iterator
from datetime import datetime

from webhook.model.bitsets import NodeSet, members
from webhook.model.budget import Budget
from webhook.model.quantity import Amount, format_amount, format_quantity
from webhook.model.resources import format_resource, in_units, is_extended
from webhook.model.text import plural
from webhook.policy.common import Policy
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.caps import LimitPolicy
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.rules.device_scope import DeviceScope
from webhook.rules.reservation.backfill import gone_by
from webhook.rules.reservation.bound_pods import BoundOwnerPods
from webhook.rules.reservation.node_capacity import NodeCapacity
from webhook.rules.reservation.owner_placements import owner_namespaces
from webhook.rules.reservation.role import devices_of, role_of
from webhook.rules.vendors import is_monitoring


def limits_in_the_way(
    policy: Policy[Reservation], bound_pods: BoundOwnerPods | None, context: PolicyContext, now: datetime, pace: Budget
) -> Iterator[str]:
    """Yield a message for each DeviceLimit, `stopPolicy` or ResourceQuota that stops the Reservation's owner.

    `bound_pods` is given once the hold has begun. What other pods use of a total then counts too.
    """
    for limit in context.policies.of(DeviceLimit):
        yield from against_limit(limit, policy.spec, bound_pods, context, now, pace)
    yield from _against_stop_policies(policy.spec, context, now, pace)
    if bound_pods is not None:
        yield from _against_resource_quotas(policy.spec, bound_pods, context, now, pace)


def against_limit(
    limit: LimitPolicy,
    spec: Reservation,
    bound_pods: BoundOwnerPods | None,
    context: PolicyContext,
    now: datetime,
    pace: Budget,
) -> Iterator[str]:
    """Yield a message for each field of the DeviceLimit that the Reservation's owner would exceed.

    An owner may have several namespaces, so a limit is in its way only if it applies in all of them.
    """
    if limit.spec.mode != "Enforce" or not (namespaces := owner_namespaces(spec, context, pace)):
        return
    if not all(limit.spec.applies_to(_owner_in(name, spec, context), now, on_error=True) for name in namespaces):
        return
    if (weight := _weight_under(context.scope(limit.spec.devices), spec, context, pace)) is None:
        return
    devices, name = spec.per_pod.devices, f'DeviceLimit "{limit.name}"'
    if not spec.nodes and limit.spec.max_per_pod is not None and devices > limit.spec.max_per_pod:
        cap = f"{name} has maxPerPod {limit.spec.max_per_pod}"
        yield f"each of the owner's pods needs {plural(devices, 'device')}, and {cap}"
    for resource, amount in spec.per_pod.requests.items() if devices and not spec.nodes else ():
        if (per_device := limit.spec.max_per_device.get(resource)) is not None and in_units(
            resource, amount
        ) > per_device * devices:
            needs = f"{format_resource(resource, amount)} {resource} with {plural(devices, 'device')}"
            yield f"each of the owner's pods needs {needs}, and {name} has maxPerDevice {format_quantity(per_device)}"
    totals = {"maxPerNamespace": limit.spec.max_per_namespace, "maxTotal": limit.spec.max_total}
    for field, total in totals.items():
        if total is None:
            continue
        if (cards := _devices_needed(spec, None, context, now, pace) * weight) > total:
            yield f"the owner needs {plural(cards, 'card')}, and {name} has {field} {format_amount(total)}"
        elif bound_pods is not None:
            scopes = namespaces if field == "maxPerNamespace" else [""]
            cards = _devices_needed(spec, bound_pods, context, now, pace) * weight
            used = (
                _used_by_other_pods(limit, scope, total - cards, bound_pods, context, now, pace) for scope in scopes
            )
            if cards > max(left := total - min(used), 0):
                leftover = f"other pods leave it {format_amount(max(left, 0))} of {name}'s {field}"
                yield f"the owner needs {plural(cards, 'more card')}, and {leftover}"


def _against_stop_policies(spec: Reservation, context: PolicyContext, now: datetime, pace: Budget) -> Iterator[str]:
    """Yield a message if a `stopPolicy` stops the owner's share in every one of the owner's namespaces.

    A Reservation lets its owner pass a share's quota, but not its `stopPolicy`.
    """
    trees = context.index(QuotaTrees, now)
    if not any(share.is_held for share in trees.shares):
        return
    stopped_shares = []
    for namespace in owner_namespaces(spec, context, pace):
        pace.spend(20)
        owner = _owner_in(namespace, spec, context)
        leaves = (leaf for leaf in trees.leaves_for(owner) if leaf.spec.applies_to(owner, now, on_error=True))
        if (share := next(leaves, None)) is None or not share.is_held:
            return
        stopped_shares.append(share)
    if stopped_shares:
        yield f'the owner\'s share "{stopped_shares[0].name}" has stopPolicy {stopped_shares[0].spec.stop_policy}'


def _devices_needed(
    spec: Reservation, bound_pods: BoundOwnerPods | None, context: PolicyContext, now: datetime, pace: Budget
) -> int:
    """Return how many devices the owner needs or, with `bound_pods`, how many it has yet to get.

    A Reservation with `nodes: All` books every device of its nodes.
    """
    if not spec.nodes:
        return (spec.pods if bound_pods is None else bound_pods.lacking) * spec.per_pod.devices
    capacity, booked = NodeCapacity(spec, context, now), 0
    for node in context.cluster.nodes.nodes_in(capacity.eligible):
        booked += capacity.devices_on(node)
        pace.spend(10)
    for pod in () if bound_pods is None else bound_pods.running:
        booked -= devices_of(pod, spec, context)
        pace.spend(10)
    return booked


def _used_by_other_pods(
    limit: LimitPolicy,
    namespace: str,
    harmless: Amount,
    bound_pods: BoundOwnerPods,
    context: PolicyContext,
    now: datetime,
    pace: Budget,
) -> Amount:
    """Return how much of the limit's total will not be free for the owner's remaining pods at the window's start.

    An empty `namespace` stands for all namespaces. Usage up to `harmless` is returned without looking at pods.
    """
    usage, policy, start = context.index(LimitUsageIndex, now), bound_pods.policy, max(bound_pods.window.start, now)
    usage.refresh(pace.pause)
    account = usage.accounts[limit.name]
    used = account.by_namespace.get(namespace, 0) if namespace else account.total
    if used <= harmless:
        return used
    for key, pod in list(context.cluster.device_pods.items()):
        pace.spend(3 if pod.node else 10)
        if namespace in ("", pod.namespace) and (
            gone_by(pod, now) <= start if pod.node else role_of(pod, policy, context, now) == "owner"
        ):
            used -= usage.cards_of(key, limit.name)
    return used


def _against_resource_quotas(
    spec: Reservation, bound_pods: BoundOwnerPods, context: PolicyContext, now: datetime, pace: Budget
) -> Iterator[str]:
    """Yield a message for each ResourceQuota that leaves too few devices to an owner with a single namespace."""
    if len(namespaces := owner_namespaces(spec, context, pace)) != 1:
        return
    if not (quotas := list(context.cluster.resource_quotas.get(namespaces[0], {}).items())):
        return
    needed = _devices_needed(spec, bound_pods, context, now, pace)
    # A ResourceQuota has counted the pods that exist.
    for pod in [pod for pod in context.cluster.unbound_device_pods.values() if pod.namespace in namespaces]:
        pace.spend(10)
        if role_of(pod, bound_pods.policy, context, now) == "owner":
            needed -= devices_of(pod, spec, context) if spec.nodes else spec.per_pod.devices
    resources = _plugin_resources(spec, context, pace)
    for key, (headroom, _, _) in quotas:
        left = max((headroom.get(f"requests.{resource}", needed) for resource in resources), default=needed)
        if max(left, 0) < needed:
            yield f"the owner needs {plural(needed, 'more device')}, and ResourceQuota {key} leaves it {max(left, 0)}"


def _owner_in(namespace: str, spec: Reservation, context: PolicyContext) -> MatchInput:
    """Return what is known of an owner's pod in this namespace, for matching. A CEL condition fails on it."""
    labels = spec.owner.selector.match_labels if spec.owner and spec.owner.selector else {}
    return MatchInput(namespace, context.cluster.labels_of_namespace(namespace), labels, dict)


def _plugin_resources(spec: Reservation, context: PolicyContext, pace: Budget) -> list[str]:
    """Return the extended resources through which the Reservation's nodes offer the reserved devices."""
    index, scope = context.cluster.nodes, context.scope(spec.devices)
    nodes = index.meeting(spec.node_requirements)
    offered = [name for name, advertising in index.advertising.items() if advertising & nodes and is_extended(name)]
    return [name for name in offered if not is_monitoring(name) and scope.resource_unit(name, pace).devices]


def _weight_under(limited: DeviceScope, spec: Reservation, context: PolicyContext, pace: Budget) -> Amount | None:
    """Return the fewest cards that a reserved device counts under a limit, or None if some do not count at all."""
    nodes = context.cluster.nodes.meeting(spec.node_requirements)
    if limited.nodes and nodes & ~limited.nodes.nodes:
        return None
    weights = [_least_unit(resource, nodes, limited, pace) for resource in _plugin_resources(spec, context, pace)]
    profiles = [profile for profile, equipped in context.cluster.availability.equipped.items() if equipped & nodes]
    for layout in {pool_view.layout for profile in profiles for pool_view in profile.pool_views}:
        if reserved := context.scope(spec.devices).devices_in(layout, pace):
            is_counted = not reserved & ~limited.devices_in(layout, pace)
            weights.append(max(layout.cards[position] for position in members(reserved)) if is_counted else None)
    counted = [weight for weight in weights if weight is not None]
    return min(counted) if counted and counted == weights else None


def _least_unit(resource: str, nodes: NodeSet, limited: DeviceScope, pace: Budget) -> Amount | None:
    """Return the fewest cards that one unit of the resource counts on these nodes.

    Return None if the resource does not count, or if a pod can choose the unit's size.
    """
    size = limited.resource_unit(resource, pace)
    if not size.devices:
        return None
    if not limited.counts_fractions or limited.is_weighed(resource):
        return size.cards
    offered = limited.cluster.shared_units.nodes_with.get(resource, {})
    units = [unit for unit, offering in offered.items() if offering & nodes]
    if any(unit.takes_amounts and unit.cards is None for unit in units):
        return None
    return min((unit.cards or 1 for unit in units), default=size.cards)
