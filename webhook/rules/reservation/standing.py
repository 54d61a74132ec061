"""What a pod is to a Reservation, and how long it may run."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from webhook.allocator.demand import claim_behind
from webhook.model.budget import Budget
from webhook.model.pods import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import Subject
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import STEPS_PER_STORED_POD, Context
from webhook.rules.count import count_pod

Standing = Literal["owner", "outsider", "bystander"]
"""A bystander is a pod that the nodes are neither held for nor held against."""

NEVER = datetime.min.replace(tzinfo=UTC)
FOREVER = datetime.max.replace(tzinfo=UTC)

_LONGEST_RUN_SECONDS = 10**9


def standing_of(
    pod: Pod,
    policy: Policy[Reservation],
    context: Context,
    now: datetime,
    subject: Subject | None = None,
    in_doubt: bool = True,
) -> Standing:
    """`subject` is for a pod under review. `in_doubt` says whether a condition that fails makes an outsider."""
    spec = policy.spec
    if subject is None and context.is_exempt(pod):
        return "bystander"
    subject = subject or context.subject_of(pod)
    if spec.owner.holds(subject, not in_doubt):
        return "owner"
    if not spec.applies_to(subject, now, in_doubt):
        return "bystander"
    if spec.hold_against == "AllPods" and pod.controller_kind != "DaemonSet":
        return "outsider"
    unknown = in_doubt and any(claim_behind(pod, ref, context.cluster) is None for ref in pod.spec.claims)
    return "outsider" if unknown or devices_of(pod, spec, context) else "bystander"


def devices_of(pod: Pod, spec: Reservation, context: Context) -> int:
    """Those that it keeps from others, which admin access and monitoring do not."""
    if not pod.spec.wants_devices:
        return 0
    return count_pod(pod, context.scope(spec.devices), Budget(STEPS_PER_STORED_POD)).without_admin_access().devices


def runtime_of(pod: Pod) -> timedelta | None:
    """The longest that the pod can stay on a node, if it says."""
    if not pod.spec.deadline_seconds:
        return None
    seconds = pod.spec.deadline_seconds + max(pod.spec.grace_seconds, 0)
    return timedelta(seconds=seconds) if 0 < seconds < _LONGEST_RUN_SECONDS else None


def backfills_until(pod: Pod, window: Window) -> datetime:
    """An outsider that starts before this moment is gone when the window opens."""
    runtime = runtime_of(pod) if pod.spec.wants_devices else None
    return window.start - runtime if runtime else NEVER


def gone_by(pod: Pod, now: datetime) -> datetime:
    """When a bound pod will have left its node, at the latest."""
    runtime = runtime_of(pod)
    end = (pod.started or bound_at(pod) or now) + runtime if runtime else FOREVER
    grace = timedelta(seconds=min(max(pod.spec.grace_seconds, 0), _LONGEST_RUN_SECONDS))
    return min(end, now + grace) if pod.deleting else end


def bound_at(pod: Pod) -> datetime | None:
    return pod.scheduled or pod.started or pod.created


def stays(pod: Pod, context: Context) -> bool:
    """Whether the pod is part of its node: no hold drains it, and nothing evicts it."""
    return pod.controller_kind in ("DaemonSet", "Node") or context.is_exempt(pod)
