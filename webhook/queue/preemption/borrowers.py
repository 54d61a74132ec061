"""Which other shares must give back what they borrow, by Kueue's two rules."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

from webhook.placement.snapshot import Snapshot
from webhook.queue.preemption.standing import Standings
from webhook.queue.preemption.victims import Victim
from webhook.quota.tree import Cards, QuotaNode
from webhook.quota.usage import DominantShare, total
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet, Workload


class Borrowers:
    """For one preemptor. Every answer is for the snapshot as it is at that moment."""

    def __init__(
        self,
        preemptor: Workload,
        snapshot: Snapshot,
        index: WorkloadIndex,
        standings: Standings,
        doubtful: Collection[PodSet],
    ) -> None:
        """The `doubtful` pods count their worst case for now, and so are left out of the comparisons."""
        self._snapshot, self._index, self._standings, self._doubtful = snapshot, index, standings, doubtful
        self._leaf, self._usage = preemptor.share, snapshot.quotas.usage
        self._cost = self._usage.cost(self._leaf, preemptor.charges)
        exceeded = snapshot.quotas.exceeded_shares(preemptor.pod_sets)
        self._contested = [name for _, name in exceeded] or list(self._cost)
        self.is_within_own_quota = not self._usage.dominant_share_with(self._leaf, self._leaf, self._cost)[0]
        self.may_lose_any = not any(share is self._leaf for share, _ in exceeded) and (
            self.is_within_own_quota or self._trails_anyone()
        )
        """Settles most searches at little cost: in a fair pool, nobody trails."""

    def highest_first(self, leaves: Iterable[QuotaNode] | None = None) -> list[QuotaNode]:
        """The leaves that may lose a pod now, along the path of the highest weighted shares."""
        ranks: dict[QuotaNode, list[DominantShare]] = {}
        with self._as_compared():
            ours = {share: self._preemptors(share) for share in self._leaf.path}
            for leaf in self.rivals if leaves is None else leaves:
                self._snapshot.checker.pace.spend(5)
                if not self._usage.borrows(leaf, self._contested):
                    continue
                our_side, their_side = self._sides(leaf)
                below = leaf.path[: leaf.path.index(their_side) + 1]
                is_ahead = self.is_within_own_quota or ours[our_side] < self._usage.dominant_share(their_side)
                if is_ahead and all(self._usage.borrows(share, self._contested) for share in below):
                    ranks[leaf] = [
                        ours.get(share) or self._usage.dominant_share(share) for share in reversed(leaf.path)
                    ]
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def borrowing(self) -> set[QuotaNode]:
        """Return the other leaves that use more than their quota of what is contested."""
        self._snapshot.checker.pace.spend(2 * len(self.rivals))
        return {leaf for leaf in self.rivals if self._usage.borrows(leaf, self._contested)}

    def may_lose(self, victim: Victim) -> bool:
        """Whether it holds what is contested, and has no standing against the preemptor."""
        if victim.share is None or victim.share not in self.rivals:
            return False
        if self._standings.shields(victim, self._leaf, self.is_within_own_quota):
            return False
        held = {name for member in victim.members.values() for name, cards in member.charge.cards.items() if cards}
        return self._usage.borrows(victim.share, held.intersection(self._contested))

    def is_still_ahead(self, leaf: QuotaNode) -> bool:
        """The first rule: after its loss, the victim's side has no lower a weighted share than the preemptor's."""
        ours, theirs = self._sides(leaf)
        with self._as_compared():
            return self.is_within_own_quota or self._preemptors(ours) <= self._usage.dominant_share(theirs)

    @cached_property
    def rivals(self) -> dict[QuotaNode, None]:
        leaves = (leaf for leaf, running in self._index.running.items() if running and leaf.root is self._leaf.root)
        return dict.fromkeys(leaf for leaf in leaves if leaf is not self._leaf and leaf.queues and leaf.allows_eviction)

    @cached_property
    def _lost_to_past_use(self) -> dict[QuotaNode, Cards]:
        """By the leaf that holds it instead."""
        held = dict[QuotaNode, list[Cards]]()
        for member in self._standings.overtakers_of(self._leaf):
            self._snapshot.checker.pace.spend()
            if member not in self._doubtful and member.pod.key not in self._snapshot.gone:
                held.setdefault(member.share, []).append(member.charge_of(member.count).per_pod)
        return {leaf: total(cards) for leaf, cards in held.items()}

    @contextmanager
    def _as_compared(self) -> Iterator[None]:
        """Usage without the doubtful pods, and as it would be if past use had played no part."""
        self._adjust(1)
        try:
            yield
        finally:
            self._adjust(-1)

    def _adjust(self, sign: int) -> None:
        for holder, cards in () if self.is_within_own_quota else self._lost_to_past_use.items():
            self._usage.add(holder, cards, -sign)
            self._usage.add(self._leaf, cards, sign)
        for member in self._doubtful:
            self._usage.book(member.share, (member.charge,), -sign)

    def _trails_anyone(self) -> bool:
        for share, parent in pairwise(self._leaf.path):
            self._snapshot.checker.pace.spend(5 + len(parent.children) // 8)
            if self._preemptors(share) < self._usage.highest_below(parent):
                return True
        return False

    def _sides(self, leaf: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
        """The children of the lowest common ancestor that hold the preemptor and this leaf."""
        pairs = zip(reversed(self._leaf.path), reversed(leaf.path), strict=False)
        return next((ours, theirs) for ours, theirs in pairs if ours is not theirs)

    def _preemptors(self, share: QuotaNode) -> DominantShare:
        """The weighted share of one of the preemptor's ancestors, with the preemptor counted."""
        return self._usage.dominant_share_with(share, self._leaf, self._cost)[1]
