"""Reports on the state of each share and Placement, for people to read."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Budget, Pause
from webhook.model.quantity import Amount
from webhook.model.summary_format import UnsharedUse
from webhook.policy.common import Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.quota.links import TreeProblem
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

CANNOT_EVICT = (
    "gpuwarden may not evict pods, so it preempts and drains nobody (grant that with the chart's eviction=true)"
)


class QuotaReport(NamedTuple):
    usage: Amount
    """For a share with children, what they use beyond their guaranteed quota."""
    nominal: Amount
    quota: Amount
    """The nominal quota and what its children lend."""
    max_usable: Amount
    resource: str = ""
    """Empty for a quota of cards."""


class ShareReport(NamedTuple):
    name: str
    parent: str | None
    depth: int
    weight: Amount
    share: Amount | float
    """The weighted share. It is exact, or `math.inf` for a borrower of weight 0."""
    quotas: dict[str, QuotaReport]
    waiting: int
    problem: TreeProblem | None
    stop_policy: str = "None"
    queueing_strategy: str = "BestEffortFIFO"


class PartlyBoundGroup(NamedTuple):
    namespace: str
    name: str
    size: int
    bound: int


class PlacementReport(NamedTuple):
    waiting: int
    waiting_groups: int
    partly_bound_groups: int


def share_reports(context: PolicyContext, now: datetime, pause: Pause = None) -> list[ShareReport]:
    """Return a report on each share, followed by the reports on its descendants."""
    index = WorkloadIndex.current(context, now, pause)
    return [report_on(share, index) for share in index.trees.shares]


def report_on(share: QuotaNode, index: WorkloadIndex) -> ShareReport:
    spec, usage = share.policy.spec, index.usage
    quotas = {
        name: QuotaReport(
            usage.of(share, name), bounds.nominal, bounds.quota, bounds.max_usable, share.resources.get(name, "")
        )
        for name, bounds in share.bounds.items()
    }
    weighted = usage.weighted_share(share)
    depth, waiting = len(share.path) - 1, _waiting_under(share, index)
    policies = share.spec.stop_policy or "None", share.spec.queueing_strategy or "BestEffortFIFO"
    return ShareReport(share.name, spec.parent, depth, spec.weight, weighted, quotas, waiting, share.problem, *policies)


def unshared_use(context: PolicyContext, now: datetime, pause: Pause = None) -> list[UnsharedUse]:
    """Return the namespaces whose pods hold a tree's GPUs outside every share, the largest first."""
    return WorkloadIndex.current(context, now, pause).unshared.by_namespace() if context.policies.of(FairShare) else []


def waits_without_match(share: QuotaNode, index: WorkloadIndex) -> bool:
    return share.policy.spec.match is None and bool(index.waiting_in(share))


def partly_bound_groups(index: WorkloadIndex) -> list[PartlyBoundGroup]:
    """Return the groups that have only some of their pods bound, even if the scheduler is still binding them."""
    runs = (run for run in index.groups.troubled.values() if run.is_partly_bound)
    return sorted(PartlyBoundGroup(run.members[0].pod.namespace, run.group.name, run.size, run.bound) for run in runs)


def placement_reports(index: WorkloadIndex, pace: Budget) -> dict[Policy[Placement], PlacementReport]:
    policies = index.context.policies.of(Placement)
    waiting, groups = Counter[int](), defaultdict[int, set[str]](set)
    for workload in list(index.lines.workloads.values()) if policies else ():
        pace.spend(3)
        first, run = workload.first, index.groups.run_of.get(workload.first.pod.key)
        waiting[id(first.placement)] += len(workload.subjects)
        if first.group and first.group.size is not None:
            groups[id(first.placement)].add(run.key if run else workload.id)
    partial = Counter(id(run.members[0].placement) for run in index.groups.troubled.values() if run.is_partly_bound)
    specs = {policy: id(policy.spec) for policy in policies}
    return {policy: PlacementReport(waiting[spec], len(groups[spec]), partial[spec]) for policy, spec in specs.items()}


def _waiting_under(share: QuotaNode, index: WorkloadIndex) -> int:
    return index.waiting_in(share) + sum(_waiting_under(child, index) for child in share.children)
