"""Finds the running work that has what a waiting workload needs."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from webhook.forecast.forecast import known_end
from webhook.model.budget import Budget
from webhook.model.moments import FOREVER
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.placement.checker import FitChecker
from webhook.policy.common import Devices
from webhook.queue.reports.waiting import Lack
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.count import count_pod
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.names import name_for
from webhook.workloads.workload import Workload


class Blocker(NamedTuple):
    kind: str
    namespace: str
    name: str
    share: str
    cards: Amount
    ends_by: datetime | None


def lacking_quotas(workload: Workload, usage: ShareUsage) -> set[str]:
    """Return the names of the device quotas whose holders are in the workload's way.

    Those are the quotas that it is short of, or else all that it asks for. Every GPU workload holds resources such as
    CPU, so a shortage of one of those gives all the names.
    """
    leaf = workload.share
    costs = [usage.cost(leaf, option.charges) for option in workload.options or (workload,)]
    short = {shortage.name for cost in costs for shortage in usage.shortages(leaf, cost)}
    if short & leaf.resources.keys():
        return set(leaf.devices)
    return short or {name for cost in costs for name in cost if name in leaf.devices} or set(leaf.devices)


def blockers_of(
    workload: Workload, lack: Lack, index: WorkloadIndex, usage: ShareUsage, now: datetime
) -> list[Blocker]:
    """Return the workloads that hold what this one lacks: those that end first, and among equals the largest."""
    cluster, blockers = index.context.cluster, dict[tuple[str, ...], Blocker]()
    for pod, share, cards in _holders(workload, lack, index, lacking_quotas(workload, usage), now):
        end = known_end(cluster, pod, now) if pod.node else FOREVER
        kind, workload_name, namespace = name_for(pod, cluster)
        name = kind, namespace, workload_name
        if earlier := blockers.get(name):
            cards, end = cards + earlier.cards, max(end, earlier.ends_by or FOREVER)
        blockers[name] = Blocker(*name, share, cards, end if end < FOREVER else None)
    return sorted(blockers.values(), key=lambda blocker: (blocker.ends_by or FOREVER, -blocker.cards, blocker[:3]))


def _holders(
    workload: Workload, lack: Lack, index: WorkloadIndex, quota_names: set[str], now: datetime
) -> Iterator[tuple[Pod, str, Amount]]:
    """Yield the pods that are past the queue and hold what the workload lacks, each with its share and its cards."""
    cluster, leaf = index.context.cluster, workload.share
    pods: Iterable[Pod] = ()
    if lack in ("share", "tree"):
        shares = (share for share in index.running if share is leaf or (lack == "tree" and share.root is leaf.root))
        members = (member for share in shares for member in index.running[share].values())
        pods = (member.pod for member in members if not quota_names.isdisjoint(member.charge.cards))
    elif lack in ("namespace", "cluster"):
        pods = cluster.device_pods_in(workload.namespace) if lack == "namespace" else cluster.device_pods.values()
    elif lack == "room":
        checker = FitChecker(index.context, now, Budget.unlimited())
        allowed = {
            node.name
            for option in workload.options or (workload,)
            for node in cluster.nodes.nodes_in(checker.large_enough_for(option.first))
        }
        # A tenant's view has no nodes, so every bound pod counts there.
        pods = (
            pod
            for pod in cluster.device_pods.values()
            if pod.node in allowed or (pod.node and not cluster.nodes.everyone)
        )
    for pod in (pod for pod in pods if not pod.is_queued):
        member = index.members.get(pod.key)
        share: QuotaNode = member.share if member else index.no_share
        cards = (member and member.cards) or count_pod(
            pod, index.context.scope(Devices()), Budget(STEPS_PER_STORED_POD)
        ).cards
        if cards:
            yield pod, share.name, cards
