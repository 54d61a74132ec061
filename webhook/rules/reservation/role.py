"""What a pod is to a Reservation: its owner, blocked by it, or unaffected."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.count import count_pod

PodRole = Literal["owner", "blocked", "unaffected"]
"""`unaffected` is a pod that the nodes are neither held for nor held against."""


def role_of(
    pod: Pod,
    policy: Policy[Reservation],
    context: PolicyContext,
    now: datetime,
    match_input: MatchInput | None = None,
    on_error: bool = True,
) -> PodRole:
    """Return whether the pod is the Reservation's owner, is blocked by it, or is unaffected.

    `match_input` is for a pod under review. `on_error` says whether a condition that fails makes a non-owner pod.
    """
    spec = policy.spec
    if match_input is None and context.is_exempt(pod):
        return "unaffected"
    match_input = match_input or context.match_input_of(pod)
    if spec.owner and spec.owner.matches(match_input, not on_error):
        return "owner"
    if not spec.applies_to(match_input, now, on_error):
        return "unaffected"
    if spec.hold_against == "AllPods" and not pod.is_daemon:
        return "blocked"
    unknown = on_error and any(resolve_claim(pod, ref, context.cluster) is None for ref in pod.spec.claims)
    unknown = unknown and context.scope(spec.devices).includes(pod)
    return "blocked" if unknown or devices_of(pod, spec, context) else "unaffected"


def devices_of(pod: Pod, spec: Reservation, context: PolicyContext) -> int:
    """Return the number of reserved devices that the pod keeps from others. Admin access and monitoring keep none."""
    if not pod.spec.wants_devices:
        return 0
    return count_pod(pod, context.scope(spec.devices), Budget(STEPS_PER_STORED_POD)).without_admin_access().devices


def is_part_of_node(pod: Pod, context: PolicyContext) -> bool:
    """Return whether the pod is part of its node: no hold drains it, and nothing evicts it."""
    # Tenants write owner references and DaemonSets, so being a daemon spares no pod that keeps reserved devices.
    reserved_devices = (devices_of(pod, policy.spec, context) for policy in context.policies.of(Reservation))
    return context.is_exempt(pod) or (pod.is_daemon and not pod.deleting and not any(reserved_devices))


def is_undersized(pod: Pod, spec: Reservation, context: PolicyContext) -> bool:
    """Return whether an owner's pod is so small that it would break up a node that was drained for a larger one."""
    return not spec.nodes and devices_of(pod, spec, context) < spec.per_pod.devices


def non_owners_on(
    nodes: Iterable[str], policy: Policy[Reservation], context: PolicyContext, now: datetime, pace: Budget
) -> Iterator[Pod]:
    """Yield the non-owner pods on the nodes that a hold may evict. A pod whose role is in doubt is left out."""
    for node in nodes:
        for pod in list(context.cluster.pods_on.get(node, {}).values()):
            pace.spend(10)
            if not is_part_of_node(pod, context) and role_of(pod, policy, context, now, on_error=False) == "blocked":
                yield pod
