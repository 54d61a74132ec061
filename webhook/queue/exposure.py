"""Works out which other shares' pods the scheduler could preempt for a released pod.

The scheduler preempts by priority alone, and knows nothing of shares.
"""

import math
from functools import cached_property

from webhook.model.bitsets import NodeSet, union
from webhook.placement.snapshot import Snapshot
from webhook.quota.tree import QuotaNode
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet


class Exposure:
    """Tells, for one cycle, on which nodes the scheduler could preempt one share's pod for another's."""

    def __init__(self, index: WorkloadIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        self._exposed: dict[tuple[QuotaNode, float], NodeSet] = {}
        self._wanted_nodes: dict[tuple[QuotaNode, float], NodeSet] = {}

    def outranks(self, pod_set: PodSet) -> bool:
        """Return whether the pod's priority is above that of another share's pod.

        Return False for a lone pod without a share, since the queue does not manage its preemption.
        """
        other_priorities = (priority for priority, share in self._lowest if share is not pod_set.share)
        return bool(pod_set.share.name or pod_set.group) and pod_set.preemption_priority > next(
            other_priorities, math.inf
        )

    def exposed_to(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes on which the scheduler could preempt another share's pod for this one."""
        if not self.outranks(pod_set):
            return 0
        pods_share, priority = key = pod_set.share, pod_set.preemption_priority
        if key not in self._exposed:
            shares = (pods for share, pods in self._index.running.items() if share.name and share is not pods_share)
            other_pods = [other for pods in shares for other in pods.values()]
            self._snapshot.checker.pace.spend(len(other_pods) // 4)
            other_pods += (
                other
                for other, _ in self._snapshot.placed.values()
                if other.share.name and other.share is not pods_share
            )
            self._exposed[key] = self._snapshot.nodes_of(
                other for other in other_pods if other.pod.spec.priority < priority
            )
        return self._exposed[key]

    def own_lower_nodes(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes on which the scheduler could preempt a pod of the same share for this one.

        The queue would stop such a pod at less cost than the scheduler.
        """
        share, priority = pod_set.share, pod_set.preemption_priority
        if not share.name or min(self._index.priorities[share], default=math.inf) >= priority:
            return 0
        self._snapshot.checker.pace.spend(len(self._index.running[share]) // 4)
        return self._snapshot.nodes_of(
            running for running in self._index.running[share].values() if running.pod.spec.priority < priority
        )

    def note_without_room(self, pod_set: PodSet) -> None:
        """Record that the pod is at the scheduler without room, so that `closed_to` keeps lower priorities off its
        nodes.

        The scheduler would preempt any pod of a lower priority that came to a node which could take this one.
        """
        if pod_set.share.name and pod_set.pod.spec.may_preempt:
            key = pod_set.share, pod_set.preemption_priority
            self._wanted_nodes[key] = self._wanted_nodes.get(key, 0) | self._snapshot.checker.large_enough_for(pod_set)

    @property
    def has_pods_without_room(self) -> bool:
        return bool(self._wanted_nodes)

    def closed_to(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes on which the scheduler would soon preempt this pod for another share's pod without room."""
        claims = self._wanted_nodes.items() if pod_set.share.name else ()
        pods_share, priority = pod_set.share, pod_set.pod.spec.priority
        return union(nodes for (share, higher), nodes in claims if share is not pods_share and priority < higher)

    @cached_property
    def _lowest(self) -> list[tuple[int, QuotaNode]]:
        """Return the two shares whose pods have the lowest priorities, each with that priority."""
        lowest = ((min(counts), share) for share, counts in self._index.priorities.items() if counts and share.name)
        return sorted(lowest, key=lambda pair: pair[0])[:2]
