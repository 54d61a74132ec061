"""Lets a Reservation's owner go before every share while the window is open, for as many pods as it reserves."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

from webhook.model.bitsets import NodeSet
from webhook.placement.snapshot import Snapshot
from webhook.policy.reservation import Reservation
from webhook.queue.history import Observations
from webhook.rules.reservation.holds import Hold, HoldIndex, holds_at
from webhook.rules.reservation.role import devices_of
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.order_in_share import SortKey
from webhook.workloads.workload import PodSet, Workload, identity

WAIT_FOR_HELD_NODE_SECONDS = 120
"""A stopping pod is waited for only from this long before it is overdue until this long after."""


class OwnerAllowances:
    """How many more pods each open Reservation lets go first in one cycle.

    Create it after the released pods are counted, since those on their way use up the allowance too.
    """

    def __init__(self, index: WorkloadIndex, snapshot: Snapshot, before: Observations) -> None:
        self._index, self._snapshot = index, snapshot
        context, now = index.context, snapshot.checker.now
        holds = holds_at(context, now, snapshot.checker.pace.pause)
        self._open = [hold for hold in holds if hold.is_enforced and hold.window.start <= now]
        self._bound = context.index(HoldIndex, now).bound_by_hold if context.policies.of(Reservation) else {}
        self.ahead_of_quota = {
            pod: name
            for pod, name in before.ahead_of_quota.items()
            if name in self._bound and (member := index.by_id.get(pod)) and not member.waits
        }
        """The pods that went first, by id, each with its Reservation's name."""
        self._left = {hold.policy: self._unused_by(hold) for hold in self._open}

    def pods_on_reservations(self) -> set[str]:
        """Return the ids of the pods that run on a Reservation, which the queue never stops."""
        enforced = (bound for bound in self._bound.values() if bound.policy.is_enforced)
        return {identity(pod) for bound in enforced for pod in bound.running} | self.ahead_of_quota.keys()

    def waiting(self) -> list[Workload]:
        """Return the owners' waiting workloads, in the order of their turns."""
        if not any(left > 0 for left in self._left.values()):
            return []
        gated = (self._index.lines.of_pod[key] for key, pod_set in self._index.owners.items() if pod_set.waits)
        suspended = (workload for workload in self._index.objects.suspended.values() if workload.first.owns)
        by_share = defaultdict(list)
        for workload in sorted({*gated, *suspended}, key=attrgetter("sort_key")):
            by_share[workload.share].append(workload)
        return list(merge(*by_share.values(), key=_place_among_shares))

    def holds_for(self, workload: Workload) -> Iterator[tuple[Hold, int]]:
        """Yield the open holds whose owner the workload is, each with how many more pods its Reservation pays for."""
        for hold in self._open if workload.first.owns else ():
            if self._left[hold.policy] > 0 and all(hold.policy in pod_set.owns for pod_set in workload.pod_sets):
                yield hold, self._left[hold.policy]

    def nodes_for(self, workload: Workload, hold: Hold) -> NodeSet:
        """Return the nodes on which the Reservation pays for this workload.

        Those are the held nodes and, for pods no larger than the size that it names, the other nodes that it could
        hold.
        """
        spec, context = hold.policy.spec, self._index.context
        if spec.nodes or any(
            devices_of(pod_set.pod, spec, context) > spec.per_pod.devices for pod_set in workload.pod_sets
        ):
            return hold.nodes
        return hold.nodes | context.cluster.nodes.meeting(spec.node_requirements)

    def is_worth_waiting_for(self, hold: Hold) -> bool:
        """Return whether the owner should wait for the pods that are stopping on the held nodes.

        A hold that lasts to the window's end would keep its nodes empty if a retried workload went elsewhere.
        """
        if hold.policy.spec.ends_when_bound:
            return False
        now, named = self._snapshot.checker.now.timestamp(), self._index.context.cluster.nodes.named
        stopping = [member.pod for member in self._index.terminating.values() if named((member.pod.node,)) & hold.nodes]
        is_clearing = bool(stopping) or any(self._index.unused_claims.about_to_be_freed(self._snapshot.checker.now))
        return is_clearing and all(abs((pod.overdue_at or now) - now) < WAIT_FOR_HELD_NODE_SECONDS for pod in stopping)

    def use(self, workload: Workload, hold: Hold) -> None:
        left = self._left[hold.policy]
        self._left[hold.policy] -= workload.pod_count
        if workload.stage == "gated":
            self.ahead_of_quota.update((pod_set.id, hold.policy.name) for pod_set in workload.pod_sets[:left])

    def _unused_by(self, hold: Hold) -> int:
        """Return how many more of its owner's pods the hold's Reservation pays for."""
        if (bound := self._bound.get(hold.policy.name)) is None:
            return 0
        # A pod that went first counts wherever it has landed, or a tenant could steer one after another elsewhere.
        first = (self._index.by_id[pod] for pod, name in self.ahead_of_quota.items() if name == hold.policy.name)
        uncounted: set[PodSet] = {pod_set for pod_set in first if pod_set.pod not in bound and not pod_set.pod.deleting}
        for pod_set in self._index.owners.values():
            if not pod_set.waits and hold.nodes & self._snapshot.nodes_of((pod_set,)):
                uncounted.add(pod_set)
        return bound.lacking - len(uncounted)


def _place_among_shares(workload: Workload) -> SortKey:
    """Return the workload's sort key without the priority that its tenant states, which counts only in its share."""
    return workload.sort_key._replace(negated_priority=-workload.first.pod.spec.priority)
