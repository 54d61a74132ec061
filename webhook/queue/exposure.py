"""The scheduler preempts by priority, and knows no shares. This says whose pods a released pod could cost that way."""

import math
from functools import cached_property

from webhook.model.bitsets import NodeSet, union
from webhook.placement.snapshot import Snapshot
from webhook.quota.tree import QuotaNode
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet


class Exposure:
    """For one cycle."""

    def __init__(self, index: WorkloadIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        self._exposed: dict[tuple[QuotaNode, float], NodeSet] = {}
        self._claimed: dict[tuple[QuotaNode, float], NodeSet] = {}

    def outranks(self, pod_set: PodSet) -> bool:
        """Whether its priority is above that of another share's pod. A lone pod without a share is not the queue's."""
        others = (priority for priority, share in self._lowest if share is not pod_set.share)
        return bool(pod_set.share.name or pod_set.group) and pod_set.preemption_priority > next(others, math.inf)

    def exposed_to(self, pod_set: PodSet) -> NodeSet:
        """The nodes on which the scheduler could preempt another share's pod for this one."""
        if not self.outranks(pod_set):
            return 0
        own, priority = key = pod_set.share, pod_set.preemption_priority
        if key not in self._exposed:
            shares = (pods for share, pods in self._index.running.items() if share.name and share is not own)
            others = [other for pods in shares for other in pods.values()]
            self._snapshot.checker.pace.spend(len(others) // 4)
            others += (
                other for other, _ in self._snapshot.placed.values() if other.share.name and other.share is not own
            )
            self._exposed[key] = self._snapshot.nodes_of(one for one in others if one.pod.spec.priority < priority)
        return self._exposed[key]

    def own_lower_nodes(self, pod_set: PodSet) -> NodeSet:
        """The nodes on which it could preempt its own share's pods, which the queue would stop at less cost."""
        share, priority = pod_set.share, pod_set.preemption_priority
        if not share.name or min(self._index.priorities[share], default=math.inf) >= priority:
            return 0
        self._snapshot.checker.pace.spend(len(self._index.running[share]) // 4)
        return self._snapshot.nodes_of(
            own for own in self._index.running[share].values() if own.pod.spec.priority < priority
        )

    def note_without_room(self, pod_set: PodSet) -> None:
        """It is at the scheduler, which would preempt whatever of a lower priority came to its nodes."""
        if pod_set.share.name and pod_set.pod.spec.may_preempt:
            key = pod_set.share, pod_set.preemption_priority
            self._claimed[key] = self._claimed.get(key, 0) | self._snapshot.checker.large_enough_for(pod_set)

    @property
    def has_claims(self) -> bool:
        return bool(self._claimed)

    def closed_to(self, pod_set: PodSet) -> NodeSet:
        """The nodes on which a pod of another share that has no room would soon take this one's place."""
        claims = self._claimed.items() if pod_set.share.name else ()
        own, priority = pod_set.share, pod_set.pod.spec.priority
        return union(nodes for (share, higher), nodes in claims if share is not own and priority < higher)

    @cached_property
    def _lowest(self) -> list[tuple[int, QuotaNode]]:
        """The two shares that have the lowest priorities."""
        lowest = ((min(counts), share) for share, counts in self._index.priorities.items() if counts and share.name)
        return sorted(lowest, key=lambda pair: pair[0])[:2]
