"""Whether the scheduler would make room for an entry, by preempting pods of lower priority.

It frees no claimed device, and of the nodes that would do, it takes the one whose victims have the lowest priority.
"""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import chain, islice, takewhile

from webhook.model.bitsets import NodeSet, lowest, union
from webhook.model.node_constraints import Requirement
from webhook.model.nodes import HOSTNAME_LABEL
from webhook.model.pods import Pod
from webhook.quota.tree import QuotaNode
from webhook.rules.queue.capacity.snapshot import Snapshot
from webhook.rules.queue.entries import QueueEntry
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.preemption.victims import Candidates

MOST_SPARE_NODES = 32
"""Looked at for one entry, beyond one for each of its pods."""
MOST_PRIORITIES = 4
MOST_NAMES_IN_A_PIN = 64


class SchedulerPreemption:
    """For one cycle, and the entries of one priority."""

    def __init__(
        self, priority: float, own: QuotaNode | None, snapshot: Snapshot, index: QueueIndex, candidates: Candidates
    ) -> None:
        """The pods outside every share may go, and those of the share `own`."""
        self._priority, self._own = priority, own
        self._snapshot, self._index, self._candidates = snapshot, index, candidates
        self._cluster, self._pace = index.context.cluster, snapshot.checker.pace
        self._exposed: dict[int, tuple[NodeSet, NodeSet]] = {}
        # It starts elsewhere every second, so that all the nodes are looked at in time.
        slots = self._cluster.nodes.everyone.bit_length() or 1
        self._first_slot = int(snapshot.checker.now.timestamp()) * MOST_SPARE_NODES % slots

    def assume(self, entry: QueueEntry, among: NodeSet) -> tuple[Requirement, ...] | None:
        """Book the entry's capacity on top of its victims'. Gives the pins that keep other pods safe, or None."""
        if self._cluster.lowest_bound_priority >= self._priority:
            return None
        usable = self._usable(entry, among)
        nodes, before = self._with_enough_devices(entry, usable), (1 << self._first_slot) - 1
        in_turn = chain(*map(self._cluster.nodes.nodes_in, (nodes & ~before, nodes & before)))
        looked_at = islice(in_turn, len(entry.members) + MOST_SPARE_NODES)
        on_them = (pod for node in looked_at for pod in self._cluster.pods_on.get(node.name, {}).values())
        pods = [pod for pod in on_them if self._may_go(pod)]
        self._pace.spend(len(pods))
        levels = sorted({pod.spec.priority for pod in pods})
        for level in dict.fromkeys((*levels[: MOST_PRIORITIES - 1], *levels[-1:])):
            leaving = [pod for pod in pods if pod.spec.priority <= level]
            self._occupy(leaving, -1)
            pins = self._assume_safely(entry, level, among, usable)
            self._occupy(leaving, 1)
            if pins is not None:
                self._first_slot = max(lowest(self._snapshot.nodes_of(entry)), 0)
                return pins
        return None

    def _assume_safely(
        self, entry: QueueEntry, level: int, among: NodeSet, usable: NodeSet
    ) -> tuple[Requirement, ...] | None:
        """Away from the shares' pods that the scheduler could take instead, or at least from those that must stay."""
        if self._snapshot.assume(entry, among):
            return None
        self._snapshot.forget(entry.members)
        exposed, shielded = self._exposed_at(level)
        for excluded in (exposed, shielded):
            if self._snapshot.assume(entry, among & ~excluded) is None:
                avoided = exposed & ~self._snapshot.nodes_of(entry)
                return self._pins(entry, usable & avoided, usable & ~exposed)
        return None

    def _exposed_at(self, level: int) -> tuple[NodeSet, NodeSet]:
        if level not in self._exposed:
            queues = (self._candidates.in_order(share) for share in self._index.trees.shares)
            low = (info for queue in queues for info in takewhile(lambda info: info.pod.spec.priority <= level, queue))
            staying = [info for info in low if info.pod.node and not self._may_go(info.pod)]
            shielded = (info for info in staying if not self._candidates.may_evict([info]))
            named = self._cluster.nodes.named
            self._exposed[level] = named(info.pod.node for info in staying), named(info.pod.node for info in shielded)
            self._pace.spend(len(staying))
        return self._exposed[level]

    def _pins(self, entry: QueueEntry, avoided: NodeSet, others: NodeSet) -> tuple[Requirement, ...]:
        """A kubelet sets this label itself, so they stay true."""
        if avoided.bit_count() <= MOST_NAMES_IN_A_PIN:
            operator, nodes = "NotIn", [*self._cluster.nodes.nodes_in(avoided)]
        else:
            spare = islice(self._cluster.nodes.nodes_in(others), MOST_NAMES_IN_A_PIN)
            operator, nodes = "In", [*self._cluster.nodes.nodes_in(self._snapshot.nodes_of(entry)), *spare]
        names = tuple(dict.fromkeys(node.labels[HOSTNAME_LABEL] for node in nodes if HOSTNAME_LABEL in node.labels))
        return (Requirement(HOSTNAME_LABEL, operator, names),) if names else ()

    def _usable(self, entry: QueueEntry, among: NodeSet) -> NodeSet:
        distinct = {info.pod.spec: info for info in entry.members}.values()
        return among & union(map(self._snapshot.checker.allowed_nodes, distinct))

    def _with_enough_devices(self, entry: QueueEntry, nodes: NodeSet) -> NodeSet:
        """For its smallest pod, once those that may go have gone."""
        info, free = min(entry.members, key=lambda info: info.count.cards), self._snapshot.availability.free
        if not (wanted := {name: need for name, need in info.pod.spec.extended.items() if name in free}):
            return self._snapshot.packer.with_devices_for(info, nodes)
        for name, need in wanted.items():
            groups = ((0, nodes), *self._freed.get(name, {}).items())
            nodes = union(free[name].at_least(max(need - amount, 0), nodes & group) for amount, group in groups)
        return nodes

    @cached_property
    def _freed(self) -> dict[str, dict[int, NodeSet]]:
        """For each resource, the nodes by how much of it the pods that may go hold."""
        own = (info.pod for info in self._index.running[self._own].values()) if self._own else ()
        held: Counter[tuple[str, str]] = Counter()
        for pod in [*self._index.outside.values(), *own]:
            self._pace.spend()
            if pod.node and self._may_go(pod):
                held.update({(name, pod.node): amount for name, amount in pod.spec.extended.items()})
        freed: dict[str, dict[int, NodeSet]] = defaultdict(lambda: defaultdict(int))
        for (name, node), amount in held.items():
            freed[name][amount] |= self._cluster.nodes.named((node,))
        return freed

    def _may_go(self, pod: Pod) -> bool:
        if pod.spec.priority >= self._priority:
            return False
        if (info := self._index.members.get(pod.key)) is None or pod.key in self._index.outside:
            return True
        return info.share is self._own and not info.gang and self._candidates.may_evict([info])

    def _occupy(self, pods: list[Pod], sign: int) -> None:
        for pod in pods:
            self._pace.spend(5)
            self._snapshot.availability.occupy(pod.node, pod.spec.requests, sign)
