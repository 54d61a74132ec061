"""`queueingStrategy: StrictFIFO`: nothing in a share overtakes a workload that must wait."""

from webhook.queue.plan import Plan
from webhook.quota.charged import WaitReason
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

BEHIND = WaitReason("behind", "a workload ahead of it must wait, and its share is StrictFIFO")
_OUT_OF_LINE = ("turn", "never", "volume", "backoff", "broken")
"""It has started, or no other workload's end would start it. It must not stop its whole team."""


class StrictOrder:
    """For one cycle. Ask about each workload as its turn comes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._latest: dict[QuotaNode, Workload] = {}

    def reason_for(self, workload: Workload) -> WaitReason | None:
        if not workload.share.is_strict:
            return None
        ahead = self._latest.get(workload.share)
        if ahead and ahead.id != workload.id and self._plan.reason_for(ahead).code not in _OUT_OF_LINE:
            return BEHIND
        self._latest[workload.share] = workload
        return None
