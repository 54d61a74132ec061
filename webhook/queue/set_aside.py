"""Room and quota that are set aside: for a workload that waits for pods to stop, and for one that starves.

What is kept for a starving workload is lent to work that will have left before that workload could start: backfill.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from webhook.allocator.volume_claims import awaits_ephemeral_volume
from webhook.model.bitsets import NodeSet, union
from webhook.model.pods.pod import Pod
from webhook.placement.assign import Assignment, assign, pods_to_place, would_assign
from webhook.placement.nodes import try_pod
from webhook.placement.snapshot import Snapshot
from webhook.quota.charged import WaitReason
from webhook.quota.quotas import Quotas
from webhook.quota.resource_quotas import Booked, resource_quota_bookings, resource_quota_shortage
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.rules.reservation.role import FOREVER, NEVER
from webhook.workloads.workload import PodSet, Workload

PROMISED = WaitReason("kept", "the free room is promised to a workload that waits for other pods to stop")


class SetAside:
    """For one cycle. A workload starts only if it fits both now and in the future."""

    def __init__(self, present: Snapshot) -> None:
        self.present = present
        self._future: Snapshot | None = None
        self.promised_nodes: NodeSet = 0
        self.kept_nodes: NodeSet = 0
        """Nobody later in the order gets these, since they are draining for a workload that starves."""
        self.kept_trees: dict[str, WaitReason] = {}
        self._kept_quotas: Quotas | None = None
        self._kept_reason = WaitReason("kept", "")
        self._quota_lent_until: dict[QuotaNode, datetime] = {}
        self._room_lent_until: list[tuple[NodeSet, datetime]] = []
        """For each workload that has its quota. It also keeps what it needs of the totals."""
        self.kept_for: list[Workload] = []
        self.nodes_for: dict[Workload, NodeSet] = {}
        self.backfills: dict[str, datetime] = {}
        """By id, when each workload that was lent something must have left."""
        self._to_create: Booked = Counter()
        self.is_anyone_leaving = False

    def expect_departures(self, pods: Iterable[tuple[Pod, PodSet | None]], claims: Iterable[str] = ()) -> None:
        """These hold their place now, and not in the future. Each pod comes with what the index has of it."""
        for pod, member in pods:
            self.is_anyone_leaving = True
            self.future.remove(pod, member)
        for claim in claims:
            self.is_anyone_leaving = True
            self.future.availability.allocate(claim, None)

    @property
    def future(self) -> Snapshot:
        """The cluster once the pods that are stopping have left, and those who were promised room have come."""
        self._future = self._future or self.present.fork()
        return self._future

    @property
    def nodes(self) -> NodeSet:
        return self.promised_nodes | self.kept_nodes

    def usage(self) -> ShareUsage:
        """What the shares are ranked by."""
        return (self._future or self.present).quotas.usage

    def assign(self, workload: Workload, among: NodeSet = -1, free_pods: int = 0) -> Assignment:
        """`assign`, but leaving alone what is set aside."""
        present = self.present
        if reason := self.resource_quota_shortage(workload):
            return Assignment(reason)
        if reason := self._against(workload, free_pods):
            return Assignment(would_assign(workload, present, among).reason or reason)
        closed = self._kept_from(workload)
        for nodes in dict.fromkeys((among & ~self.nodes, among & ~closed & ~self.promised_nodes, among & ~closed)):
            with present.transaction() as transaction:
                assignment = assign(workload, present, nodes, free_pods)
                if assignment.fits and self._repeat_in_future(workload, assignment):
                    transaction.commit()
                    self._note_backfill(workload, assignment.nodes, free_pods)
                    self._note(workload)
                    return assignment
            if assignment.reason and assignment.reason.code not in ("room", "never", "reserved", "scale-up"):
                return assignment
        if not self.nodes:
            return assignment
        anywhere = would_assign(workload, present, among)
        return Assignment(anywhere.reason or (self._kept_reason if anywhere.nodes & closed else PROMISED))

    def would_assign(self, workload: Workload) -> Assignment:
        """Roughly what `assign` would answer, for choosing among GPU models."""
        reason, closed = self._against(workload, 0), self._kept_from(workload) | self.promised_nodes
        return Assignment(reason) if reason else would_assign(workload, self.present, ~closed)

    def promise(self, workload: Workload, among: NodeSet = -1, free_pods: int = 0, preempts: bool = False) -> bool:
        """Book the workload in the future, if it fits there. One that `preempts` takes even what is kept."""
        if not (preempts or (self.is_anyone_leaving and not self._kept_quota(workload, free_pods))):
            return False
        assignment = assign(workload, self.future, among if preempts else among & ~self.kept_nodes, free_pods)
        if assignment.fits:
            self.is_anyone_leaving = True
            self.promised_nodes |= assignment.nodes
            self.nodes_for[workload] = assignment.nodes
            self._note(workload)
        return assignment.fits

    def hold(self, workload: Workload) -> None:
        """Book its room, now or once that is free. If it has none, book at least its quota."""
        cluster = self.present.checker.context.cluster
        if any(awaits_ephemeral_volume(pod_set.requirements, cluster) for pod_set in workload.pod_sets):
            # Pods that do not exist are judged by their volumes' templates.
            pod_sets = tuple(pod_set.renamed(f"{pod_set.pod.name}#held") for pod_set in workload.pods)
            workload = replace(workload, pod_sets=pod_sets, stage="expected")
        if not (self.assign(workload).fits or self.promise(workload)):
            for snapshot in filter(None, (self.present, self._future)):
                snapshot.book(workload.pod_sets)

    def keep(self, workload: Workload, nodes: NodeSet, why: str, starts_at: datetime) -> None:
        """Set aside its quota and, once it has that, these nodes. `starts_at` is `FOREVER` if that is not known."""
        lent_until = self._lending_time(workload, starts_at)
        self.kept_for.append(workload)
        quotas, leaf = self._kept_quotas or (self._future or self.present).quotas.fork(), workload.share
        self._kept_quotas, reason = quotas, WaitReason("kept", why)
        exceeded = [share for share, _ in self.present.quotas.exceeded_shares(workload.pod_sets)]
        # Above a borrowing limit that stops it, quota would be kept in vain.
        lowest = min(exceeded, key=leaf.path.index, default=None)
        quotas.usage.add(leaf, quotas.usage.cost(leaf, workload.charges), up_to=lowest)
        for share in leaf.path[: leaf.path.index(lowest) + 1] if lowest else leaf.path:
            self._quota_lent_until[share] = min(self._quota_lent_until.get(share, FOREVER), lent_until)
        if leaf.name:
            self.kept_trees.setdefault(leaf.root.name, reason)
        if not exceeded:
            self._kept_reason = self._kept_reason if self._kept_reason.text else reason
            nodes = 0 if self.present.quotas.totals.shortage(workload.pod_sets) else nodes
            self.kept_nodes |= nodes
            self.nodes_for[workload] = nodes
            self._room_lent_until.append((nodes, lent_until))
            for pod_set in workload.pod_sets:
                quotas.totals.add(pod_set)
            self.book_creations(workload)

    def resource_quota_shortage(self, workload: Workload, freed: Booked | None = None) -> WaitReason | None:
        """Return why its pods could not be created, even with what is `freed`."""
        if workload.stage != "suspended" or not (workload.share.name or workload.first.placement):
            return None
        cluster = self.present.checker.context.cluster
        return resource_quota_shortage(
            workload.namespace, workload.to_create, self._to_create, freed or Booked(), cluster
        )

    def _against(self, workload: Workload, free_pods: int) -> WaitReason | None:
        if (kept := self._kept_quota(workload, free_pods)) and self._gone_by(workload) > kept[1]:
            return kept[0]
        return PROMISED if self._future and self._future.quotas.shortage(workload.pod_sets, free_pods) else None

    def _kept_quota(self, workload: Workload, free_pods: int) -> tuple[WaitReason, datetime] | None:
        """If it would take quota or totals that are kept: the reason to wait, and until when they are lent."""
        if (quotas := self._kept_quotas) is None:
            return None
        reason, times = self.kept_trees.get(workload.share.root.name), list[datetime]()
        if reason:
            exceeded = quotas.exceeded_shares(workload.pod_sets, free_pods)
            paths = (share.path for share, _ in exceeded)
            times += (min(self._quota_lent_until.get(above, FOREVER) for above in path) for path in paths)
        reason = reason if times else self._kept_reason
        if self._kept_reason.text and quotas.totals.shortage(workload.pod_sets):
            times += (until for _, until in self._room_lent_until)
        return (reason, min(times) if min(times) < FOREVER else NEVER) if reason and times else None

    def _kept_from(self, workload: Workload) -> NodeSet:
        gone_by = self._gone_by(workload) if self.kept_nodes else NEVER
        return union(nodes for nodes, until in self._room_lent_until if gone_by > until)

    def _gone_by(self, workload: Workload) -> datetime:
        """`FOREVER` for work that may not backfill. One with another gate may start at any time."""
        return FOREVER if workload.has_other_gates else workload.gone_by(self.present.checker.now)

    def _lending_time(self, workload: Workload, starts_at: datetime) -> datetime:
        """It cannot start before an earlier workload whose quota it needs, unless it backfills that."""
        earlier = self._kept_quota(workload, 0)
        if earlier and (starts_at == FOREVER or workload.gone_by(starts_at) > earlier[1]):
            return max(earlier[1], NEVER if starts_at == FOREVER else starts_at)
        return NEVER if starts_at == FOREVER else starts_at

    def _note_backfill(self, workload: Workload, nodes: NodeSet, free_pods: int) -> None:
        times = [until for kept, until in self._room_lent_until if kept & nodes]
        if kept_quota := self._kept_quota(workload, free_pods):
            times.append(kept_quota[1])
        if times:
            self.backfills[workload.id] = min(times)

    def _repeat_in_future(self, workload: Workload, assignment: Assignment) -> bool:
        if (future := self._future) is None:
            return True
        with future.transaction() as transaction:
            for key in (pod_set.pod.key for pod_set in pods_to_place(workload, future) if assignment.nodes):
                pod_set, found = self.present.placed[key]
                if not (here := future.availability.nodes.named((found.node,))) & self.promised_nodes:
                    future.place(pod_set, found)
                elif not try_pod(pod_set, future, here):
                    return False
            future.book(workload.pod_sets)
            transaction.commit()
        return True

    def _note(self, workload: Workload) -> None:
        if self._kept_quotas:
            for pod_set in workload.pod_sets:
                self._kept_quotas.add(pod_set)
        self.book_creations(workload)

    def book_creations(self, workload: Workload) -> None:
        """Keep its part of the namespace's ResourceQuotas from the suspended objects that come after it."""
        if workload.to_create:
            cluster = self.present.checker.context.cluster
            self._to_create.update(resource_quota_bookings(workload.namespace, workload.to_create, cluster))
