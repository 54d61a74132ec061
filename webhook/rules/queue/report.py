"""The tree and the queue, for people to read."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from heapq import heappop, heappush
from itertools import chain, count
from typing import NamedTuple

from webhook.model.budget import Budget, Pause
from webhook.model.quantity import Amount
from webhook.policy.common import Policy
from webhook.policy.placement import Placement
from webhook.quota.links import TreeProblem
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.rules.queue.cycle import run_cycle
from webhook.rules.queue.entries import PodInfo, QueueEntry, SortKey, WaitReason
from webhook.rules.queue.groups import size_of_group
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.order import Tournament
from webhook.rules.queue.past_use import PastUse
from webhook.rules.queue.plan import RECLAIMING, CycleHistory, Plan

ITS_TURN = WaitReason("turn", "it is its turn, and there is room")


class QuotaReport(NamedTuple):
    usage: Amount
    """For a share with children, what they use beyond what they keep."""
    nominal: Amount
    quota: Amount
    """The nominal quota and what its children lend."""
    max_usable: Amount


class ShareReport(NamedTuple):
    name: str
    parent: str | None
    depth: int
    weight: Amount
    share: Amount | float
    """Exact, or `math.inf` for a borrower of weight 0."""
    quotas: dict[str, QuotaReport]
    waiting: int
    problem: TreeProblem | None


class GroupReport(NamedTuple):
    first: str
    """The key of one of its pods, which tells runs under one name apart."""
    name: str
    size: int


class PartlyBoundGroup(NamedTuple):
    namespace: str
    name: str
    size: int
    bound: int


class PlacementReport(NamedTuple):
    waiting: int
    waiting_groups: int
    partly_bound_groups: int


class WaitingPod(NamedTuple):
    namespace: str
    name: str
    share: str
    """Empty if it belongs to none."""
    reason: str
    placement: str = ""
    group: GroupReport | None = None
    position: int | None = None
    """From 1 within its share. None if the leader has not published it."""


def share_reports(context: PolicyContext, now: datetime, pause: Pause = None) -> list[ShareReport]:
    """Each share, followed by those below it."""
    index = QueueIndex.current(context, now, pause)
    return [report_on(share, index) for share in index.trees.shares]


def report_on(share: QuotaNode, index: QueueIndex) -> ShareReport:
    spec, usage = share.policy.spec, index.usage
    infinite, value = usage.dominant_share(share)
    quotas = {
        name: QuotaReport(usage.of(share, name), bounds.nominal, bounds.quota, bounds.max_usable)
        for name, bounds in share.bounds.items()
    }
    weighted = math.inf if infinite else value
    depth, waiting = len(share.path) - 1, _waiting_under(share, index)
    return ShareReport(share.name, spec.parent, depth, spec.weight, weighted, quotas, waiting, share.problem)


def waits_without_match(share: QuotaNode, index: QueueIndex) -> bool:
    return share.policy.spec.match is None and bool(index.waiting[share])


def queue_order(context: PolicyContext, now: datetime) -> list[WaitingPod]:
    """Every gated pod: those that can go now, then the rest as their turns would come if capacity kept appearing."""
    index = QueueIndex.current(context, now)
    plan = run_cycle(index, CycleHistory(), now)
    ordered = [(info, reason) for entry, reason in _in_order(index, plan, now) for info in entry.members]
    positions = defaultdict[str, Iterator[int]](lambda: count(1))
    pods = zip(described([info for info, _ in ordered], index), ordered, strict=True)
    return [pod._replace(reason=reason.text, position=next(positions[pod.share])) for pod, (_, reason) in pods]


def waiting_by_share(index: QueueIndex, plan: Plan, pace: Budget) -> Iterator[PodInfo]:
    """Those that the plan leaves gated. Each share's come as in `queue_order`, without ranking the shares."""
    released, preemptors = {entry.id for entry in plan.releases}, {entry.id for entry in plan.preemptors}
    heap: list[tuple[int, SortKey, QueueEntry]] = []
    for key, entry in list(index.entry_of.items()):
        pace.spend(8)
        if key == entry.id[0] and entry.id not in released and entry.id not in preemptors:
            is_hopeful = not entry.unready and plan.reason_for(entry).code != "never"
            heappush(heap, (int(not entry.completes_group) if is_hopeful else 2, entry.sort_key, entry))
    for entry in chain(plan.preemptors, (heappop(heap)[2] for _ in range(len(heap)))):
        pace.spend(5 * len(entry.members))
        yield from entry.members


def described(members: Iterable[PodInfo], index: QueueIndex) -> list[WaitingPod]:
    """Without reasons or positions."""
    names, groups = _placement_names(index.context), dict[str, GroupReport]()

    def waiting(info: PodInfo) -> WaitingPod:
        pod, first = info.pod, _first_of_group(info, index)
        if info.gang and first and first not in groups:
            groups[first] = GroupReport(first, info.gang.name, size_of_group(index.group_of(info)))
        return WaitingPod(
            pod.namespace, pod.name, info.share.name, "", names.get(id(info.placement), ""), groups.get(first)
        )

    return [waiting(info) for info in members]


def partly_bound_groups(index: QueueIndex) -> list[PartlyBoundGroup]:
    """Also those that the scheduler is still binding."""
    return sorted(
        PartlyBoundGroup(own[0].pod.namespace, gang.name, size_of_group(own), sum(bool(info.pod.node) for info in own))
        for runs in index.partly_bound.values()
        for own in runs
        if (gang := own[0].gang)
    )


def placement_reports(index: QueueIndex, pace: Budget) -> dict[Policy[Placement], PlacementReport]:
    pods, groups = Counter[int](), defaultdict[int, set[str]](set)
    for info in [info for waiting in index.waiting.values() for info in waiting.values()]:
        pace.spend(2)
        pods[id(info.placement)] += 1
        if first := _first_of_group(info, index):
            groups[id(info.placement)].add(first)
    partial = Counter(id(own[0].placement) for runs in index.partly_bound.values() for own in runs)
    return {
        policy: PlacementReport(pods[id(policy.spec)], len(groups[id(policy.spec)]), partial[id(policy.spec)])
        for policy in index.context.policies.of(Placement)
    }


def _first_of_group(info: PodInfo, index: QueueIndex) -> str:
    """Empty for a pod that is not known to be in one."""
    return next(iter(index.group_of(info))).pod.key if info.gang and info.gang.size is not None else ""


def _placement_names(context: PolicyContext) -> dict[int, str]:
    """By the identity of their specs, which is all that a pod keeps."""
    return {id(policy.spec): policy.name for policy in context.policies.of(Placement)}


def _in_order(index: QueueIndex, plan: Plan, now: datetime) -> Iterator[tuple[QueueEntry, WaitReason]]:
    usage = index.usage.fork()
    settled = dict.fromkeys(plan.releases, ITS_TURN) | dict.fromkeys(plan.preemptors, RECLAIMING)
    for entry, reason in settled.items():
        usage.book(entry.share, entry.charges)
        yield entry, reason
    done = {entry.id for entry in settled}
    rest = {entry: plan.reason_for(entry) for entry in index.entry_of.values() if entry.id not in done}
    hopeful = {entry for entry, reason in rest.items() if reason.code != "never"}
    shape_queues = {
        share: [filter(hopeful.__contains__, queue) for queue in own.values()]
        for share, own in index.shape_queues.items()
    }
    turns = Tournament(shape_queues, usage, Budget.unlimited(), PastUse(index.context.cluster.past_usage, now))
    while following := turns.next():
        usage.book(following.share, following.charges)
        yield following, rest.pop(following)
    yield from sorted(rest.items(), key=lambda pair: pair[0].sort_key)


def _waiting_under(share: QuotaNode, index: QueueIndex) -> int:
    return len(index.waiting[share]) + sum(_waiting_under(child, index) for child in share.children)
