"""Sets room and quota aside for workloads that wait, and decides what may backfill them.

Room is *promised* to a workload that will fit once some pods have stopped. Room and quota are *kept* for a workload
that starves. What is kept is lent to work that will have left before the starving workload could start, which is called
backfill.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from webhook.allocator.volume_claims import awaits_ephemeral_volume
from webhook.model.bitsets import NodeSet, union
from webhook.model.moments import FOREVER, NEVER
from webhook.model.pods.pod import Pod
from webhook.placement.assign import Assignment, assign, pods_to_place, reason_against, would_assign
from webhook.placement.nodes import try_pod
from webhook.placement.snapshot import Snapshot
from webhook.quota.charged import WaitReason
from webhook.quota.quotas import Quotas
from webhook.quota.resource_quotas import Booked, resource_quota_bookings, resource_quota_shortage
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.workloads.workload import PodSet, Workload

PROMISED = WaitReason("kept", "the free room is promised to a workload that waits for other pods to stop")


class SetAside:
    """What is set aside in one cycle.

    A workload starts only if it fits both the `present` and the `future` snapshot.
    """

    def __init__(self, present: Snapshot) -> None:
        self.present = present
        self._future: Snapshot | None = None
        self.promised_nodes: NodeSet = 0
        self.kept_nodes: NodeSet = 0
        """The nodes that are draining for a starving workload. Later workloads may only backfill them."""
        self.kept_trees: dict[str, WaitReason] = {}
        self._kept_quotas: Quotas | None = None
        self._kept_reason = WaitReason("kept", "")
        self._quota_lent_until: dict[QuotaNode, datetime] = {}
        self._room_lent_until: list[tuple[NodeSet, datetime]] = []
        """The nodes kept for each starving workload that has its quota, and until when they are lent.

        What such a workload needs of the totals is kept and lent in the same way.
        """
        self.kept_for: list[Workload] = []
        self.nodes_for: dict[Workload, NodeSet] = {}
        self.backfills: dict[str, datetime] = {}
        """When each workload that backfills must have left, by its id."""
        self.to_create: Booked = Counter()
        """What is booked of the namespaces' ResourceQuotas for pods that do not exist yet."""
        self.is_anyone_leaving = False

    def expect_departures(self, pods: Iterable[tuple[Pod, PodSet | None]], claims: Iterable[str] = ()) -> None:
        """Take these pods and claims out of the future snapshot, and leave them in the present one.

        Each pod comes with its entry in the workload index, if it has one.
        """
        for pod, member in pods:
            self.is_anyone_leaving = True
            self.future.remove(pod, member)
        for claim in claims:
            self.is_anyone_leaving = True
            self.future.availability.allocate(claim, None)

    @property
    def future(self) -> Snapshot:
        """Return the cluster as it will be once stopping pods have left, and those who were promised room have come."""
        self._future = self._future or self.present.fork()
        return self._future

    @property
    def nodes(self) -> NodeSet:
        return self.promised_nodes | self.kept_nodes

    def usage(self) -> ShareUsage:
        """Return the usage by which the shares are ranked: that of the future snapshot, if there is one."""
        return (self._future or self.present).quotas.usage

    def assign(self, workload: Workload, among: NodeSet = -1, reserved_pods: int = 0) -> Assignment:
        """Book the workload if it fits now without taking what is set aside. Otherwise the result says why not."""
        present = self.present
        if reason := self.resource_quota_shortage(workload):
            return Assignment(reason)
        if reason := self._quota_reason_against(workload, reserved_pods):
            return Assignment(reason_against(workload, present, among) or reason)
        closed = self._kept_from(workload)
        for nodes in dict.fromkeys((among & ~self.nodes, among & ~closed & ~self.promised_nodes, among & ~closed)):
            with present.transaction() as transaction:
                assignment = assign(workload, present, nodes, reserved_pods)
                if assignment.fits and self._repeat_in_future(workload, assignment):
                    transaction.commit()
                    self._note_backfill(workload, assignment.nodes, reserved_pods)
                    self._note(workload)
                    return assignment
            if assignment.reason and assignment.reason.code not in ("room", "never", "reserved", "scale-up"):
                return assignment
        if not self.nodes:
            return assignment
        anywhere = would_assign(workload, present, among)
        return Assignment(anywhere.reason or (self._kept_reason if anywhere.nodes & closed else PROMISED))

    def would_assign(self, workload: Workload) -> Assignment:
        """Return roughly what `assign` would, without booking anything. It serves to choose among GPU models."""
        reason, closed = self._quota_reason_against(workload, 0), self._kept_from(workload) | self.promised_nodes
        return Assignment(reason) if reason else would_assign(workload, self.present, ~closed)

    def nodes_left_for(self, workload: Workload) -> NodeSet | None:
        """Return the nodes that are not kept from the workload, or None if it lacks quota beside what is set aside."""
        if self._quota_reason_against(workload, 0) or self.present.quotas.shortage(workload.pod_sets):
            return None
        return ~self._kept_from(workload)

    def would_fit_later(self, workload: Workload) -> bool:
        """Return whether the workload fits the future snapshot without taking what is kept for a starving one."""
        return not self._kept_quota(workload, 0) and would_assign(workload, self.future, ~self.kept_nodes).fits

    def promise(self, workload: Workload, among: NodeSet = -1, reserved_pods: int = 0, preempts: bool = False) -> bool:
        """Book the workload in the future snapshot if it fits there, and return whether it does.

        A workload that `preempts` may take even what is kept for a starving one.
        """
        if not (preempts or (self.is_anyone_leaving and not self._kept_quota(workload, reserved_pods))):
            return False
        assignment = assign(workload, self.future, among if preempts else among & ~self.kept_nodes, reserved_pods)
        if assignment.fits:
            self.is_anyone_leaving = True
            self.promised_nodes |= assignment.nodes
            self.nodes_for[workload] = assignment.nodes
            self._note(workload)
        return assignment.fits

    def book_for_later(self, workload: Workload) -> None:
        """Book the room of a workload that cannot start yet, now or once that room is free.

        If it has no room, book at least its quota.
        """
        cluster = self.present.checker.context.cluster
        if any(awaits_ephemeral_volume(pod_set.requirements, cluster) for pod_set in workload.pod_sets):
            # Pods that do not exist are judged by their volumes' templates.
            pod_sets = tuple(pod_set.renamed(f"{pod_set.pod.name}#held") for pod_set in workload.pods)
            workload = replace(workload, pod_sets=pod_sets, stage="expected")
        if not (self.assign(workload).fits or self.promise(workload)):
            for snapshot in filter(None, (self.present, self._future)):
                snapshot.book(workload.pod_sets)

    def keep(self, workload: Workload, nodes: NodeSet, why: str, starts_at: datetime) -> None:
        """Keep a starving workload's quota for it and, once it has that quota, these nodes too.

        `starts_at` is when it could start, or `FOREVER` if that is not known.
        """
        lent_until = self._lending_time(workload, starts_at)
        self.kept_for.append(workload)
        quotas, leaf = self._kept_quotas or (self._future or self.present).quotas.fork(), workload.share
        self._kept_quotas, reason = quotas, WaitReason("kept", why)
        exceeded = [share for share, _ in self.present.quotas.exceeded_shares(workload.pod_sets)]
        # If a borrowing limit stops the workload, quota that is kept higher up the tree would not help it.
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

    def keep_as_before(self, workload: Workload, nodes: NodeSet) -> None:
        """Record what an earlier cycle has kept for a workload that has had no turn. Call this after the turns."""
        self.kept_for.append(workload)
        if workload.share.name:
            self.kept_trees.setdefault(workload.share.root.name, self._kept_reason)
        if nodes:
            self.kept_nodes |= nodes
            self.nodes_for[workload] = nodes

    def resource_quota_shortage(self, workload: Workload, freed: Booked | None = None) -> WaitReason | None:
        """Return why the workload's pods could not be created even with what is `freed`, or None if they could."""
        if workload.stage != "suspended" or not (workload.share.name or workload.first.placement):
            return None
        cluster = self.present.checker.context.cluster
        return resource_quota_shortage(
            workload.namespace, workload.to_create, self.to_create, freed or Booked(), cluster
        )

    def _quota_reason_against(self, workload: Workload, reserved_pods: int) -> WaitReason | None:
        """Return why the workload must wait for quota that is kept or promised to another, or None."""
        if (kept_quota := self._kept_quota(workload, reserved_pods)) and self._gone_by(workload) > kept_quota[1]:
            return kept_quota[0]
        return PROMISED if self._future and self._future.quotas.shortage(workload.pod_sets, reserved_pods) else None

    def _kept_quota(self, workload: Workload, reserved_pods: int) -> tuple[WaitReason, datetime] | None:
        """Check whether the workload would take quota or totals that are kept for a starving one.

        If so, return the reason to wait and until when they are lent. Otherwise return None.
        """
        if (quotas := self._kept_quotas) is None:
            return None
        reason = self.kept_trees.get(workload.share.root.name)
        times: list[datetime] = []
        if reason:
            exceeded = quotas.exceeded_shares(workload.pod_sets, reserved_pods)
            paths = (share.path for share, _ in exceeded)
            times += (min(self._quota_lent_until.get(above, FOREVER) for above in path) for path in paths)
        reason = reason if times else self._kept_reason
        if self._kept_reason.text and quotas.totals.shortage(workload.pod_sets):
            times += (until for _, until in self._room_lent_until)
        return (reason, min(times) if min(times) < FOREVER else NEVER) if reason and times else None

    def _kept_from(self, workload: Workload) -> NodeSet:
        """Return the kept nodes that this workload may not backfill, because it would not leave in time."""
        gone_by = self._gone_by(workload) if self.kept_nodes else NEVER
        return union(nodes for nodes, until in self._room_lent_until if gone_by > until)

    def _gone_by(self, workload: Workload) -> datetime:
        """Return when the workload will have left if it starts now, or `FOREVER` if it may not backfill.

        A workload with another gate may not, since it could start at any time.
        """
        return FOREVER if workload.has_other_gates else workload.gone_by(self.present.checker.now)

    def _lending_time(self, workload: Workload, starts_at: datetime) -> datetime:
        """Return until when others may backfill what is kept for this workload, or `NEVER` if they may not.

        The workload cannot start before an earlier starving one whose quota it needs, unless it backfills that quota
        itself.
        """
        earlier = self._kept_quota(workload, 0)
        if earlier and (starts_at == FOREVER or workload.gone_by(starts_at) > earlier[1]):
            return max(earlier[1], NEVER if starts_at == FOREVER else starts_at)
        return NEVER if starts_at == FOREVER else starts_at

    def _note_backfill(self, workload: Workload, nodes: NodeSet, reserved_pods: int) -> None:
        times = [until for kept_nodes, until in self._room_lent_until if kept_nodes & nodes]
        if kept_quota := self._kept_quota(workload, reserved_pods):
            times.append(kept_quota[1])
        if times:
            self.backfills[workload.id] = min(times)

    def _repeat_in_future(self, workload: Workload, assignment: Assignment) -> bool:
        """Book a workload that fits now on the same nodes in the future snapshot. Return whether it fits there."""
        if (future := self._future) is None:
            return True
        with future.transaction() as transaction:
            for key in (pod_set.pod.key for pod_set in pods_to_place(workload, future) if assignment.nodes):
                pod_set, fit = self.present.placed[key]
                if not (here := future.availability.nodes.named((fit.node,))) & self.promised_nodes:
                    future.place(pod_set, fit)
                elif not try_pod(pod_set, future, here):
                    return False
            future.book(workload.pod_sets)
            transaction.commit()
        return True

    def _note(self, workload: Workload) -> None:
        """Count a workload that goes ahead against the kept quotas and its namespace's ResourceQuotas."""
        if self._kept_quotas:
            for pod_set in workload.pod_sets:
                self._kept_quotas.add(pod_set)
        self.book_creations(workload)

    def book_creations(self, workload: Workload) -> None:
        """Book a suspended workload's part of its namespace's ResourceQuotas, so that later objects cannot take it."""
        if workload.to_create and workload.stage == "suspended":
            cluster = self.present.checker.context.cluster
            self.to_create.update(resource_quota_bookings(workload.namespace, workload.to_create, cluster))
