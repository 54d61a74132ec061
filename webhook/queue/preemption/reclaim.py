"""Decides which other shares must give back what they borrow, by the two rules of Kueue's fair sharing.

By the first rule, a share may lose a victim if its weighted share is then still at least the preemptor's. If that frees
too little, the second rule lets one more victim go from each leaf whose weighted share is higher before the loss.
"""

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
    """Compares one preemptor's share with the others. Every answer is for the snapshot as it is at that moment."""

    def __init__(
        self,
        preemptor: Workload,
        snapshot: Snapshot,
        index: WorkloadIndex,
        standings: Standings,
        doubtful: Collection[PodSet],
    ) -> None:
        """Prepare to compare. The `doubtful` pods are counted at their worst case for now, and so are left out."""
        self._snapshot, self._index, self._standings, self._doubtful = snapshot, index, standings, doubtful
        self._leaf, self._usage = preemptor.share, snapshot.quotas.usage
        self._cost = self._usage.cost(self._leaf, preemptor.charges)
        exceeded = snapshot.quotas.exceeded_shares(preemptor.pod_sets)
        self._contested = [name for _, name in exceeded] or list(self._cost)
        self.is_within_own_quota = not self._usage.dominant_share_with(self._leaf, self._leaf, self._cost)[0]
        self.may_reclaim = not any(share is self._leaf for share, _ in exceeded) and (
            self.is_within_own_quota or self._trails_anyone()
        )
        """Whether any share might have to give way.

        This settles most searches cheaply, since in a fair pool none must.
        """

    def highest_first(self, leaves: Iterable[QuotaNode] | None = None) -> list[QuotaNode]:
        """Return the leaves that may lose a pod now, by the weighted shares from the root down, highest first."""
        ranks: dict[QuotaNode, list[DominantShare]] = {}
        with self._as_compared():
            preemptor_shares = {share: self._share_with_preemptor(share) for share in self._leaf.path}
            for leaf in self.rivals if leaves is None else leaves:
                self._snapshot.checker.pace.spend(5)
                if not self._usage.borrows(leaf, self._contested):
                    continue
                our_side, their_side = self._sides(leaf)
                below = leaf.path[: leaf.path.index(their_side) + 1]
                is_ahead = self.is_within_own_quota or preemptor_shares[our_side] < self._usage.dominant_share(
                    their_side
                )
                if is_ahead and all(self._usage.borrows(share, self._contested) for share in below):
                    ranks[leaf] = [
                        preemptor_shares.get(share) or self._usage.dominant_share(share)
                        for share in reversed(leaf.path)
                    ]
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def borrowing(self) -> set[QuotaNode]:
        """Return the other leaves that use more than their quota of what the preemptor lacks."""
        self._snapshot.checker.pace.spend(2 * len(self.rivals))
        return {leaf for leaf in self.rivals if self._usage.borrows(leaf, self._contested)}

    def may_lose(self, victim: Victim) -> bool:
        """Return whether the victim borrows what the preemptor lacks, and has no standing that shields it."""
        if victim.share is None or victim.share not in self.rivals:
            return False
        if self._standings.shields(victim, self._leaf, self.is_within_own_quota):
            return False
        held = {name for member in victim.members.values() for name, cards in member.charge.cards.items() if cards}
        return self._usage.borrows(victim.share, held.intersection(self._contested))

    def is_still_ahead(self, leaf: QuotaNode) -> bool:
        """Return whether the first rule allows the loss that this leaf has just had in the snapshot.

        It does if the weighted share of the leaf's side is still at least that of the preemptor's side.
        """
        our_side, their_side = self._sides(leaf)
        with self._as_compared():
            return self.is_within_own_quota or self._share_with_preemptor(our_side) <= self._usage.dominant_share(
                their_side
            )

    @cached_property
    def rivals(self) -> dict[QuotaNode, None]:
        leaves = (leaf for leaf, running in self._index.running.items() if running and leaf.root is self._leaf.root)
        return dict.fromkeys(leaf for leaf in leaves if leaf is not self._leaf and leaf.queues and leaf.allows_eviction)

    @cached_property
    def _lost_to_past_use(self) -> dict[QuotaNode, Cards]:
        """Return the cards that went to other leaves only because of this share's past use, by leaf."""
        held = dict[QuotaNode, list[Cards]]()
        for member in self._standings.overtakers_of(self._leaf):
            self._snapshot.checker.pace.spend()
            if member not in self._doubtful and member.pod.key not in self._snapshot.gone:
                held.setdefault(member.share, []).append(member.charge_of(member.count).per_pod)
        return {leaf: total(cards) for leaf, cards in held.items()}

    @contextmanager
    def _as_compared(self) -> Iterator[None]:
        """Temporarily adjust the usage to leave out the doubtful pods, and as if past use had played no part."""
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
            if self._share_with_preemptor(share) < self._usage.highest_below(parent):
                return True
        return False

    def _sides(self, leaf: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
        """Return the two children of the lowest common ancestor that contain the preemptor and this leaf."""
        pairs = zip(reversed(self._leaf.path), reversed(leaf.path), strict=False)
        return next((our_side, their_side) for our_side, their_side in pairs if our_side is not their_side)

    def _share_with_preemptor(self, share: QuotaNode) -> DominantShare:
        """Return the weighted share of the preemptor's leaf or one of its ancestors, with the preemptor counted."""
        return self._usage.dominant_share_with(share, self._leaf, self._cost)[1]
