"""Works out which running pods a starving workload should wait for, and when they will reach their time limits."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from heapq import merge
from itertools import islice, takewhile
from operator import itemgetter

from webhook.model.bitsets import NodeSet, union
from webhook.model.moments import FOREVER, NEVER
from webhook.model.quantity import Amount
from webhook.placement.packing import devices_needed
from webhook.placement.snapshot import Snapshot
from webhook.queue.history import StarvationTimer
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.known_ends import End
from webhook.workloads.workload import PodSet, Workload

MOST_NODES_TRIED = 16
"""How many nodes are tried, beyond one for each pod of the workload."""
LONGEST_KNOWN_WAIT = timedelta(days=3)
"""A time limit that is further off than this counts as none, since GPUs would stand idle too long waiting for it."""


class Finishing:
    """The `Leavers` for one starving workload: the queue's running pods, which leave their nodes when they finish."""

    def __init__(self, workload: Workload, index: WorkloadIndex, snapshot: Snapshot, timer: StarvationTimer) -> None:
        self._workload, self._index, self._snapshot, self._timer = workload, index, snapshot, timer
        self._now = snapshot.checker.now
        self._horizon = self._now + LONGEST_KNOWN_WAIT
        self._leave_by = FOREVER
        self._places: dict[NodeSet, list[tuple[datetime, str]]] = {}
        self._gone_before = set(snapshot.gone)
        snapshot.checker.pace.spend(3 * len(snapshot.placed))
        self._unbound = sorted((self._end_of(pod_set), key, pod_set) for key, (pod_set, _) in snapshot.placed.items())
        self._on_their_way: dict[str, list[End]] = {}
        """The entries of `_unbound`, by the node that each pod is counted on."""
        self._node_of = {key: fit.node for key, (_, fit) in snapshot.placed.items()}
        for entry in self._unbound:
            self._on_their_way.setdefault(self._node_of[entry[1]], []).append(entry)
        self._left: dict[str, datetime] = {}
        self.has_drained = False

    def will_finish(self, pod_set: PodSet) -> bool:
        """Return False for a pod that has no known end and has outlasted a timeout, and so is taken to run for ever."""
        pod, outlasted_at = pod_set.pod, self._timer.outlasted_at
        began = pod.scheduled or pod.started or pod.created
        return not (outlasted_at and began and pod.node and began <= outlasted_at) or self._end_of(pod_set) < FOREVER

    def promise_of(self, domain: NodeSet) -> int:
        """Return a score for the domain: the sooner time limits free enough room in it, the higher.

        A domain where that time is known scores above any other.
        """
        places = self._first_places(self._workload.pods[0], domain)
        return int((FOREVER - places[-1][0]).total_seconds()) if places else domain.bit_count()

    def nodes_for(self, pod_set: PodSet, among: NodeSet) -> Iterable[str]:
        """Yield the nodes to clear for the pod, starting with those that time limits free first.

        In case those are not enough, go on with the emptiest of all the nodes that could take the pod.
        """
        checker = self._snapshot.checker
        if places := self._first_places(pod_set, among):
            self._leave_by = places[-1][0]
            yield from dict.fromkeys(node for moment, node in places if moment > NEVER)
        self._leave_by = FOREVER
        groups = [nodes for _, nodes in self._snapshot.packer.lacking(pod_set, among)]

        def large_enough(nodes: NodeSet) -> Iterator[str]:
            while nodes and (node := checker.fit(pod_set, checker.context.cluster.availability_if_empty, nodes).node):
                nodes &= ~checker.context.cluster.nodes.named((node,))
                yield node

        candidates = (node for nodes in (*groups, among & ~union(groups)) for node in large_enough(nodes))
        yield from islice(candidates, self._workload.pod_count + MOST_NODES_TRIED)

    def leave(self, node: str) -> Iterator[object]:
        members, snapshot = self._index.members, self._snapshot
        bound = filter(None, map(members.get, self._index.context.cluster.pods_on.get(node, ())))
        ends = [(self._end_of(member), member.pod.key, member) for member in bound]
        ends += (entry for entry in self._on_their_way.get(node, ()) if entry[0] < FOREVER or not entry[2].waits)
        self.has_drained = True
        yield None  # The node may have room already, if pods have left it for an earlier pod of the workload.
        for end, key, pod_set in sorted(ends, key=itemgetter(0, 1)):
            if end <= self._leave_by and self.will_finish(pod_set) and key not in snapshot.gone:
                snapshot.remove(pod_set.pod, pod_set)
                self._left[key] = end
                yield None

    def room_is_free_at(self) -> datetime:
        """Return when the cleared room will be free, or `FOREVER` if it needs a pod with no known end to leave.

        Call this after `clear_room`, while the pods are still out of the snapshot.
        """
        return max((end for key, end in self._left.items() if key in self._snapshot.gone), default=self._now)

    def quota_is_free_at(self) -> datetime:
        """Return when time limits will have freed the workload's quota, or `FOREVER` if they do not free enough.

        Call this while no room is cleared in the snapshot.
        """
        quotas, pod_sets, moment = self._snapshot.quotas.fork(), self._workload.pod_sets, self._now
        ends = self._ends()
        while reason := quotas.shortage(pod_sets):
            short = {share for share, _ in quotas.exceeded_shares(pod_sets)} if reason.code == "quota" else None
            for moment, _, pod_set in ends:  # noqa: B007
                self._snapshot.checker.pace.spend(10)
                quotas.remove(pod_set)
                if short is None or not short.isdisjoint(pod_set.share.path):
                    break
            else:
                return FOREVER
        return moment

    def _ends(self) -> Iterator[End]:
        """Return the ends of the pods that are bound or on their way, in order. The latter's may be `FOREVER`."""
        ends = merge(self._index.known_ends.between(self._now, self._horizon), self._unbound, key=itemgetter(0))
        return (entry for entry in ends if entry[1] not in self._gone_before)

    def _end_of(self, pod_set: PodSet) -> datetime:
        """Return when the pod reaches its time limit.

        Return `FOREVER` if it has no limit, a distant one, or one that should have stopped it by now.
        """
        known = self._index.known_ends.by_key.get(pod_set.pod.key)
        end = known[0] if known else pod_set.time_limit.end(self._now)
        return end if self._now <= end <= self._horizon else FOREVER

    def _first_places(self, pod_set: PodSet, among: NodeSet) -> list[tuple[datetime, str]]:
        """Return when and where each pod of the workload would get a place, judging by cards alone.

        Return an empty list if time limits free too few places.
        """
        if not (self._index.known_ends.in_order or self._on_their_way):
            return []
        if among not in self._places:
            wanted = self._workload.pod_count
            places = list(islice(self._all_places(pod_set, among), wanted))
            self._places[among] = places if len(places) == wanted else []
        return self._places[among]

    def _all_places(self, pod_set: PodSet, among: NodeSet) -> Iterator[tuple[datetime, str]]:
        """Yield the time and node of each place for such a pod, the earliest first.

        A free place has the time `NEVER`.
        """
        packer, nodes = self._snapshot.packer, self._snapshot.availability.nodes
        need, left_over = devices_needed(pod_set) or 1, dict[str, Amount]()
        groups = packer.by_free_devices(pod_set, among & self._snapshot.checker.large_enough_for(pod_set))
        for free, group in groups:
            for node in nodes.nodes_in(group if free >= need else 0):
                yield from [(NEVER, node.name)] * int(free // need)
        for end, key, ending in takewhile(lambda entry: entry[0] < FOREVER, self._ends()):
            self._snapshot.checker.pace.spend(6)
            if (name := ending.pod.node or self._node_of[key]) not in left_over:
                here = nodes.named((name,))
                left_over[name] = next((free % need for free, group in groups if group & here), -1)
            if left_over[name] >= 0:
                held = packer.held_by(ending.pod, pod_set) or ending.cards
                places, left_over[name] = divmod(left_over[name] + held, need)
                yield from [(end, name)] * int(places)
