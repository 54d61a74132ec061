"""`Snapshot`, the quota and room as they would be if pods came and went. A transaction can undo every change."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self
from weakref import proxy

from webhook.allocator import whatif
from webhook.allocator.fit import Fit
from webhook.model.bitsets import NodeSet
from webhook.model.nodes.availability import Availability
from webhook.model.pods.pod import Pod
from webhook.placement.checker import FitChecker
from webhook.placement.packing import Packer
from webhook.quota.charged import Undo, WaitReason
from webhook.quota.quotas import Quotas
from webhook.workloads.workload import PodSet, Workload


class Transaction:
    def __init__(self) -> None:
        self.is_committed = False

    def commit(self) -> None:
        self.is_committed = True


class Snapshot:
    def __init__(self, checker: FitChecker, availability: Availability, quotas: Quotas) -> None:
        """Make a snapshot from a fork of `availability`. `quotas` is not copied, so the snapshot changes it."""
        self.checker, self.availability, self.quotas = checker, availability.fork(), quotas
        self.packer = Packer(checker.context.cluster, self.availability, checker.pace.pause)
        self.placed: dict[str, tuple[PodSet, Fit]] = {}
        """The unbound pods that the snapshot counts on a node, by key."""
        self._placed_on: dict[str, tuple[PodSet, ...]] = {}
        self.gone: dict[str, list[Undo]] = {}
        """The pods that were taken out, by key, each with the functions that put it back."""
        self.goes_without_room: Callable[[Workload, WaitReason], bool] = lambda workload, reason: False
        """Returns whether a workload that has no room, for this reason, may start on quota alone."""
        self._log: list[Undo] | None = None

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.availability, twin.quotas = self.availability.fork(), self.quotas.fork()
        twin.packer = Packer(self.checker.context.cluster, twin.availability, self.checker.pace.pause)
        twin.placed, twin.gone, twin._log = self.placed.copy(), {key: [] for key in self.gone}, None
        twin._placed_on = self._placed_on.copy()
        return twin

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Undo every change that is made inside, unless the transaction is committed. Transactions nest."""
        outer, log, transaction = self._log, list[Undo](), Transaction()
        self._log = log
        try:
            yield transaction
        finally:
            self._log = None
            while log and not transaction.is_committed:
                log.pop()()
            self._log = outer
            if outer is not None:
                outer += log

    def on_rollback(self, undo: Undo) -> None:
        if self._log is not None:
            self._log.append(undo)

    def book(self, pod_sets: Iterable[PodSet]) -> None:
        """Count these pod sets against their share and the totals."""
        for pod_set in pod_sets:
            self.on_rollback(self.quotas.add(pod_set))

    def place(self, pod_set: PodSet, fit: Fit) -> None:
        """Count one unbound pod on the node where it fits."""
        whatif.place(pod_set.requirements, fit, self.availability)
        self.placed[pod_set.pod.key] = pod_set, fit
        self._placed_on[fit.node] = *self.placed_on(fit.node), pod_set
        self.on_rollback(partial(self.unplace, pod_set.pod.key))

    def unplace(self, key: str) -> None:
        if placed := self.placed.pop(key, None):
            pod_set, fit = placed
            whatif.unplace(pod_set.requirements, fit, self.availability)
            self._placed_on[fit.node] = tuple(other for other in self.placed_on(fit.node) if other is not pod_set)
            self.on_rollback(partial(self.place, *placed))

    def placed_on(self, node: str) -> tuple[PodSet, ...]:
        """Return the unbound pods that the snapshot counts on this node."""
        return self._placed_on.get(node, ())

    def remove(self, pod: Pod, member: PodSet | None) -> None:
        """Take out a pod that is past the queue. `member` is the pod's entry in the workload index, if it has one."""
        if pod.key in self.gone:
            return
        self.checker.pace.spend(30)
        undos = self.gone[pod.key] = [self.quotas.remove(member)] if member else []
        if pod.node:
            vacated = whatif.vacate(pod, self.checker.context.cluster, self.availability)
            undos.append(partial(whatif.reinstate, vacated, self.availability))
        elif placed := self.placed.get(pod.key):
            with self._unlogged():
                self.unplace(pod.key)
            undos.append(partial(Snapshot.place, proxy(self), *placed))  # A bound method would make a cycle.
        self.on_rollback(partial(self.put_back, pod, member))

    def put_back(self, pod: Pod, member: PodSet | None) -> None:
        if (undos := self.gone.pop(pod.key, None)) is not None:
            with self._unlogged():
                for undo in undos:
                    undo()
            self.on_rollback(partial(self.remove, pod, member))

    def node_of(self, pod: Pod) -> str:
        """Return the node that the pod runs on or is counted on, or "" if there is none."""
        return pod.node or (self.placed[pod.key][1].node if pod.key in self.placed else "")

    def nodes_of(self, pod_sets: Iterable[PodSet]) -> NodeSet:
        return self.availability.nodes.named(self.node_of(pod_set.pod) for pod_set in pod_sets)

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        """Keep the changes made inside out of the undo log, because they are parts of a change that is undone whole."""
        log, self._log = self._log, None
        try:
            yield
        finally:
            self._log = log
