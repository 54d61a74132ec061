"""Gives a new workload its first wait reason at admission, since the leader could not write thousands in time."""

from datetime import datetime

from webhook.adapters.stored import WorkloadObject
from webhook.model.budget import Pause
from webhook.model.pods.pod import Pod
from webhook.queue.order.stop_policy import stop_policy_reason
from webhook.queue.plan import AHEAD
from webhook.quota.membership import ShareMembership
from webhook.quota.quotas import share_shortage
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.suspended import expected_workload
from webhook.workloads.workload import PodSet, Workload

BACKLOG = 25
"""While fewer wait, admission reports only a lack of quota. The leader gives any other reason in a second or two."""


def reason_for_object(owner: WorkloadObject, context: PolicyContext, now: datetime, pause: Pause) -> str | None:
    return _reason(expected_workload(owner, owner, context, now, pause), context, now)


def reason_for_pod(pod: Pod, membership: ShareMembership | None, context: PolicyContext, now: datetime) -> str | None:
    return _reason(Workload.of(PodSet(pod, *membership)) if membership else None, context, now)


def _reason(workload: Workload | None, context: PolicyContext, now: datetime) -> str | None:
    """Return a reason that needs no search for nodes: the share's stop policy, its quota, or that others are ahead.

    It may be a moment old. Refreshing the index for each pod of a large group would regroup all its members each time.
    """
    index, reason = context.index(WorkloadIndex, now), AHEAD
    if workload and workload.share.name and workload.share.queues and not workload.first.options:
        reason = stop_policy_reason(workload) or share_shortage(index.usage, workload.pod_sets) or AHEAD
    return reason.text if reason.code == "quota" or len(index.lines.workloads) >= BACKLOG else None
