"""Lists the waiting workloads with their order and reasons, for people to read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from webhook.model.budget import Budget
from webhook.model.pods.pod import WAIT_REASON, Pod
from webhook.policy.placement import Placement
from webhook.queue.cycle import run_cycle
from webhook.queue.order.tournament import Tournament
from webhook.queue.plan import ITS_TURN, Plan
from webhook.queue.record import SHORTEST_SECONDS, stored_history
from webhook.quota.charged import WaitReason
from webhook.quota.past_use import PastUse
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.order_in_share import SortKey
from webhook.workloads.workload import Workload

_GOING_AHEAD = ("turn", "reclaim", "clearing")
_BACKOFF = re.compile(r"it is tried again at (\d\d):(\d\d):(\d\d) UTC")

Lack = Literal["share", "tree", "namespace", "cluster", "room", "other"]
"""Whose pods have what a workload lacks. It is `other` if no pod's end would help the workload."""
_LACKS: dict[str, Lack] = {
    **dict.fromkeys(("kept", "ahead", "behind", "reclaim"), "tree"),
    **dict.fromkeys(("namespace-total", "resource-quota"), "namespace"),
    "protected": "share",
    "cluster-total": "cluster",
    "room": "room",
}


class GroupReport(NamedTuple):
    key: str
    """A key that tells runs of the same name apart."""
    name: str
    size: int


class QueueEntry(NamedTuple):
    """A pod at the gate, or a suspended workload object."""

    kind: str
    namespace: str
    name: str
    share: str
    """Empty if it belongs to no share."""
    pods: int = 1
    """How many pods must start together."""
    placement: str = ""
    group: GroupReport | None = None
    priority: int = 0
    """Its priority within its share."""
    is_bumped: bool = False
    reason: str = ""
    position: int | None = None
    """Its place among the workloads of its share, from 1. None if the leader has not published it."""
    id: str = ""
    job_id: str = ""
    """`id` and `job_id` are those of its Workload."""
    lack: Lack = "other"
    estimated_start: datetime | None = None


def queue_order(context: PolicyContext, now: datetime, namespace: str = "") -> list[QueueEntry]:
    """Return the queue's entries: those that can go now, then the rest as their turns would come if room kept
    appearing.

    With a `namespace`, only the shares in which that namespace has workloads are listed.
    """
    index = WorkloadIndex.current(context, now)
    plan = run_cycle(index, stored_history(context.cluster), now)
    positions = defaultdict[str, dict[str, int]](dict)

    def position_of(share: str, job_id: str) -> int:
        return positions[share].setdefault(job_id, len(positions[share]) + 1)

    entries = [
        entry._replace(
            reason=reason.text, position=position_of(entry.share, entry.job_id), lack=lack_of(workload, reason, index)
        )
        for workload, planned_reason in _in_order(index, plan, now, namespace)
        for reason in (_short_backoff(workload, now) or planned_reason,)
        for entry in entries_of(workload, index)
    ]
    for owner, obstacle, _ in index.objects.unsized.values():
        id, reason = owner.uid or owner.key, obstacle or plan.outcomes.get(owner.uid, ITS_TURN)
        entry = QueueEntry(owner.kind, owner.namespace, owner.name, "", reason=reason.text, id=id, job_id=id)
        entries.append(entry._replace(position=position_of("", id)))
    return entries


def _short_backoff(workload: Workload, now: datetime) -> WaitReason | None:
    """Return the back-off that the leader has written on the workload, if it is too short for the queue's record."""
    text = workload.subjects[0].annotations.get(WAIT_REASON, "")
    if not (found := _BACKOFF.match(text)):
        return None
    hours, minutes, seconds = map(int, found.groups())
    until_end = timedelta(hours=hours - now.hour, minutes=minutes - now.minute, seconds=seconds - now.second)
    return WaitReason("backoff", text) if until_end.seconds <= SHORTEST_SECONDS else None


def lack_of(workload: Workload, reason: WaitReason, index: WorkloadIndex) -> Lack:
    if reason.code != "quota":
        return _LACKS.get(reason.code, "other")
    leaf, usage = workload.share, index.usage
    shortages = usage.shortages(leaf, usage.cost(leaf, workload.charges))
    return "share" if any(share is leaf for share, _ in shortages) else "tree"


def waiting_by_share(index: WorkloadIndex, plan: Plan, pace: Budget) -> Iterator[Workload]:
    """Yield the workloads that the plan does not start.

    Those of one share come in the same order as in `queue_order`, but the shares are not ranked.
    """
    started = {start.workload.id for start in plan.starts}
    heap: list[tuple[int, SortKey, str, Workload]] = []
    for id, workload in list(index.lines.workloads.items()):
        pace.spend(8)
        if id not in started:
            code = plan.reason_for(workload).code
            rank = 0 if code in _GOING_AHEAD else 2 if workload.obstacle or code == "never" else 1
            heappush(heap, (rank, workload.sort_key, id, workload))
    while heap:
        pace.spend(5)
        yield heappop(heap)[-1]


def entries_of(workload: Workload, index: WorkloadIndex) -> Iterable[QueueEntry]:
    """Yield an entry for each of the workload's `subjects`, without a reason or position."""
    for subject, pod_set in zip(workload.subjects, workload.pod_sets, strict=False):
        placements = index.context.policies.of(Placement)
        placement = next((policy.name for policy in placements if policy.spec is pod_set.placement), "")
        entry = QueueEntry(
            "Pod",
            subject.namespace,
            subject.name,
            workload.share.name,
            placement=placement,
            priority=pod_set.priority,
            is_bumped=workload.is_bumped,
            id=workload.id,
            job_id=workload.job_id,
        )
        if not isinstance(subject, Pod):
            group = GroupReport(workload.id, subject.name, workload.group_size) if workload.group_size > 1 else None
            yield entry._replace(kind=subject.kind, pods=workload.pod_count, group=group)
        elif (run := index.groups.run_of.get(subject.key)) and run.group.size is not None:
            yield entry._replace(group=GroupReport(run.key, run.group.name, run.size))
        else:
            yield entry


def _in_order(index: WorkloadIndex, plan: Plan, now: datetime, namespace: str) -> Iterator[tuple[Workload, WaitReason]]:
    usage, rest = index.usage.fork(), dict(index.lines.workloads)
    if namespace:
        shares = {workload.share for workload in rest.values() if workload.namespace == namespace}
        rest = {id: workload for id, workload in rest.items() if workload.share in shares}
    chosen = {start.workload.id: start.workload for start in plan.starts}
    for id, reason in plan.outcomes.items():
        if reason.code in _GOING_AHEAD and (filed := rest.pop(id, None)):
            workload = chosen.get(id, filed)
            usage.book(workload.share, workload.charges)
            yield workload, reason
    reasons = {workload: plan.reason_for(workload) for workload in rest.values()}
    hopeful = [workload for workload, reason in reasons.items() if reason.code != "never" and not workload.obstacle]
    lines: dict[QuotaNode, list[list[Workload]]] = {share: [[]] for share in index.lines.by_share}
    for workload in sorted(hopeful, key=lambda workload: workload.sort_key):
        lines[workload.share][0].append(workload)
    order = Tournament(lines, lambda: usage, Budget.unlimited(), PastUse(index.context.cluster.past_usage, now))
    while following := order.next():
        usage.book(following.share, following.charges)
        yield following, reasons.pop(following)
    yield from sorted(reasons.items(), key=lambda pair: pair[0].sort_key)
