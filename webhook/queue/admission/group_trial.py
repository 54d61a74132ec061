"""Places a group whose pods do not exist yet with the queue's own `assign`, on a fork of the cluster."""

from collections.abc import Sequence
from dataclasses import replace

from webhook.allocator.fit import Fit
from webhook.allocator.peer_filter import runs_alone
from webhook.cluster.groups import Group
from webhook.model.nodes.availability import Availability
from webhook.placement.assign import assign_nodes
from webhook.placement.checker import WhatIfChecker
from webhook.placement.snapshot import Snapshot
from webhook.quota.quotas import Quotas
from webhook.quota.totals import RemainingTotals
from webhook.quota.usage import ShareUsage
from webhook.workloads.workload import PodSet, Workload

_GROUP = Group("", "", 0)


class GroupTrial:
    """One attempt to place one group. It raises Exhausted when the checker's budget is spent."""

    def __init__(self, checker: WhatIfChecker, availability: Availability) -> None:
        totals = RemainingTotals(checker.context, checker.now, checker.pace.pause)
        self.snapshot = Snapshot(checker, availability, Quotas(ShareUsage(), ShareUsage(), totals))
        self.placed: list[tuple[PodSet, Fit]] = []
        """Once every pod has a node, the first pod of each part and where it is."""
        self.room = 0
        """If the trial fails, how many pods were placed together."""
        self.shortage = ""
        self.doubt = ""
        """Why it is not known where some pod could run."""

    def run(self, parts: Sequence[PodSet]) -> bool:
        """Try to place the group, and return whether every pod has a node."""
        self.snapshot.checker.pace.spend(sum(part.count * (10 + len(part.requirements.claims)) for part in parts))
        members = [
            replace(part.renamed(f"{part.pod.name}#{position}"), count=part.count, group=_GROUP, model=None, options=())
            for position, part in enumerate(parts)
        ]
        assignment = assign_nodes(workload := Workload.of(*members), self.snapshot)
        reason, self.room = assignment.reason, assignment.placed
        if reason is None:
            self.placed = [
                self.snapshot.placed[member.pod.key + ("#0" if member.count > 1 else "")] for member in members
            ]
        elif reason.code == "unknown":
            self.doubt = assignment.detail or "the search was not settled"
        else:
            self.shortage = self._explain(workload)
        return reason is None

    def _explain(self, workload: Workload) -> str:
        required, pods = [level.key for level in workload.first.keep_together if level.required], workload.pod_count
        if required and self.room == pods:
            self.room -= 1
            return f"no one value of {required[0]} has room for its {pods} pods"
        are_apart = all(runs_alone(pod_set.requirements) for pod_set in workload.pod_sets)
        why = ", which host ports or anti-affinity keep apart" if are_apart else ""
        return f"there is room for {f'only {self.room}' if self.room else 'none'} of its {pods} pods{why}"
