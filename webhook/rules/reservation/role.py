"""What a pod is to a Reservation, and how long it may run."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.count import count_pod

PodRole = Literal["owner", "blocked", "unaffected"]
"""`unaffected` is a pod that the nodes are neither held for nor held against."""

NEVER = datetime.min.replace(tzinfo=UTC)
FOREVER = datetime.max.replace(tzinfo=UTC)

_LONGEST_RUN_SECONDS = 10**9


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


def runtime_of(pod: Pod) -> timedelta | None:
    """Return the longest that the pod can stay on a node, or None if it has no deadline."""
    if not pod.spec.deadline_seconds:
        return None
    seconds = pod.spec.deadline_seconds + max(pod.spec.grace_seconds, 0)
    return timedelta(seconds=seconds) if 0 < seconds < _LONGEST_RUN_SECONDS else None


def backfills_until(pod: Pod, window: Window) -> datetime:
    """Return the moment before which a non-owner pod must start in order to be gone when the window opens."""
    runtime = runtime_of(pod) if pod.spec.wants_devices else None
    return window.start - runtime if runtime else NEVER


def gone_by(pod: Pod, now: datetime) -> datetime:
    """Return when a bound pod will have left its node, at the latest."""
    runtime = runtime_of(pod)
    end = (pod.started or bound_at(pod) or now) + runtime if runtime else FOREVER
    grace = timedelta(seconds=min(max(pod.spec.grace_seconds, 0), _LONGEST_RUN_SECONDS))
    return min(end, now + grace) if pod.deleting else end


def bound_at(pod: Pod) -> datetime | None:
    return pod.scheduled or pod.started or pod.created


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
