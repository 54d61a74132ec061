"""Reports on each share and Placement, and notes the order of the queue for the tenants' summary."""

import math
from time import monotonic, process_time

from webhook.controller.status import StatusCondition, StatusWriter
from webhook.controller.tenant_summary import REST_PER_CPU_SECOND
from webhook.kinds.columns import of_share
from webhook.model.budget import Budget, Pause
from webhook.model.quantity import format_amount
from webhook.model.summary_format import Place, short_uid
from webhook.policy.placement import Placement
from webhook.queue.plan import Plan
from webhook.queue.reports.shares import CANNOT_EVICT, placement_reports, report_on, waits_without_match
from webhook.queue.reports.waiting import lack_of, waiting_by_share
from webhook.workloads.index import WorkloadIndex

STATUS_WRITES_PER_SECOND = 10
SHORTEST_ORDER_AGE_SECONDS, LONGEST_ORDER_AGE_SECONDS = 0.5, 10


class QueueStatusReporter:
    def __init__(self, status: StatusWriter) -> None:
        self._status = status
        self._reported: tuple[WorkloadIndex | None, float] = None, -math.inf
        self._order_due_at = -math.inf
        self.order: dict[str, list[Place]] = {}
        """The waiting workloads of each share, in the order of their turns.

        This is replaced whole, and never changed.
        """

    def report(self, index: WorkloadIndex, plan: Plan, pause: Pause) -> None:
        policies = len(index.trees.shares) + len(index.context.policies.of(Placement))
        if self._reported[0] is not index or monotonic() - self._reported[1] >= policies / STATUS_WRITES_PER_SECOND:
            self._reported = index, monotonic()
            self._report_policies(index, Budget.unlimited(pause))
        if monotonic() >= self._order_due_at and not plan.has_ended_early:
            self._note_order(index, plan, Budget.unlimited(pause))

    def _report_policies(self, index: WorkloadIndex, pace: Budget) -> None:
        shares, can_evict = index.trees.shares, StatusCondition("CanEvict", True, "Allowed")
        if "Pod" in index.context.cluster.forbidden:
            can_evict = StatusCondition("CanEvict", False, "Forbidden", CANNOT_EVICT)
        self._status.waiting_without_match = {share.policy.uid: waits_without_match(share, index) for share in shares}
        for share in shares:
            pace.spend(30)
            report = report_on(share, index)
            weighted = "infinite" if isinstance(report.share, float) else format_amount(report.share)
            usage = {name: format_amount(quota.usage) for name, quota in report.quotas.items()}
            fields = {"share": weighted, "usage": usage, "waiting": report.waiting, "columns": of_share(report)}
            conditions = [can_evict] if share.needs_eviction_right else []
            if problem := share.problem:
                conditions.append(StatusCondition("Ready", False, problem.reason, str(problem)))
            elif not (share.is_leaf or share.children):
                message = "its last child is gone, so it matches no pods; edit its spec to make it a leaf"
                conditions.append(StatusCondition("Matched", False, "NoChildren", message))
            self._status.report(share.policy, fields, conditions)
        for policy, placement_report in placement_reports(index, pace).items():
            groups = {
                "waitingGroups": placement_report.waiting_groups,
                "partlyBoundGroups": placement_report.partly_bound_groups,
            }
            self._status.report(policy, {"waiting": placement_report.waiting, **groups})

    def _note_order(self, index: WorkloadIndex, plan: Plan, pace: Budget) -> None:
        started, order = process_time(), dict[str, list[Place]]()
        seen = set[tuple[str, str]]()
        for workload in waiting_by_share(index, plan, pace):
            if (job := (workload.share.name, workload.job_id)) not in seen:
                seen.add(job)
                lack = lack_of(workload, plan.reason_for(workload), index)
                order.setdefault(workload.share.name, []).append(Place(short_uid(workload.id), lack[0]))
        self.order = self.order if order == self.order else order
        rest = REST_PER_CPU_SECOND * (process_time() - started)
        self._order_due_at = monotonic() + min(max(rest, SHORTEST_ORDER_AGE_SECONDS), LONGEST_ORDER_AGE_SECONDS)
