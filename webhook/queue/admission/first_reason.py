"""Gives a new workload its first wait reason at admission, since the leader could not write thousands in time."""

from datetime import datetime

from webhook.adapters.stored import WorkloadObject
from webhook.model.budget import Pause
from webhook.model.pods.pod import Pod
from webhook.queue.order.stop_policy import stop_policy_reason
from webhook.queue.plan import AHEAD
from webhook.quota.charged import WaitReason
from webhook.quota.membership import ShareMembership
from webhook.quota.quotas import share_shortage
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.suspended import expected_workload
from webhook.workloads.workload import PodSet, Workload

BACKLOG = 25
"""Admission gives a reason only if this many wait. With fewer, the leader gives the exact one in a second or two."""


def reason_for_object(owner: WorkloadObject, context: PolicyContext, now: datetime, pause: Pause) -> str | None:
    if (index := _index_with_backlog(context, now)) is None:
        return None
    return _reason(expected_workload(owner, owner, context, now, pause), index).text


def reason_for_pod(pod: Pod, membership: ShareMembership | None, context: PolicyContext, now: datetime) -> str | None:
    if (index := _index_with_backlog(context, now)) is None:
        return None
    return _reason(Workload.of(PodSet(pod, *membership)) if membership else None, index).text


def _index_with_backlog(context: PolicyContext, now: datetime) -> WorkloadIndex | None:
    """Return the workload index as the server last refreshed it, or None if few workloads wait.

    A reason may be a moment old. Refreshing for each pod of a large group would regroup all its members each time.
    """
    index = context.index(WorkloadIndex, now)
    return index if len(index.lines.workloads) >= BACKLOG else None


def _reason(workload: Workload | None, index: WorkloadIndex) -> WaitReason:
    """Return a reason that needs no search for nodes: the share's stop policy, its quota, or that others are ahead."""
    if workload is None or workload.first.options or not workload.share.name:
        return AHEAD
    return stop_policy_reason(workload) or share_shortage(index.usage, workload.pod_sets) or AHEAD
