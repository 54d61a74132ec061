"""Whom of other shares to evict so that an entry fits, by Kueue's two rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

from webhook.quota.tree import Cards, QuotaNode
from webhook.quota.usage import DominantShare, ShareCharge, total
from webhook.rules.queue.entries import PodInfo, identity
from webhook.rules.queue.preemption.victim_search import MOST_CANDIDATES, VictimSearch, put_back
from webhook.rules.queue.preemption.victims import Victim


class ReclaimSearch(VictimSearch):
    def _has_a_chance(self) -> bool:
        self._cost = self._usage.cost(self._leaf, self._entry.charges)
        shortages = self._snapshot.shortages(self._entry)
        self._contested = [name for _, name in shortages] or list(self._cost)
        self._owns = not self._usage.dominant_share_with(self._leaf, self._leaf, self._cost)[0]
        return not any(share is self._leaf for share, _ in shortages) and (self._owns or self._trails_anyone())

    def _search(self) -> bool:
        self._too_big: dict[QuotaNode, list[Victim]] = {}
        leaves = [share for share, running in self._index.running.items() if running and self._is_rival(share)]
        candidates = {leaf: self._borrowers_in(leaf) for leaf in leaves}
        if not (self._by_final_share(candidates) or self._by_initial_share(candidates)):
            return False
        self._spare_needless(len(self._taken) - 1, self._fits)
        return True

    @cached_property
    def _lost_to_past_use(self) -> dict[QuotaNode, Cards]:
        """By the leaf that holds it instead."""
        guard, held = self._guard, dict[QuotaNode, list[Cards]]()
        self._snapshot.checker.pace.spend(len(guard.overtook))
        for pod in guard.overtook:
            info = self._index.find(pod) if guard.has_overtaken(pod, self._leaf) else None
            if info and info not in self._doubtful and info.pod.key not in self._snapshot.gone:
                held.setdefault(info.share, []).append(info.charge.own)
        return {leaf: total(cards) for leaf, cards in held.items()}

    @contextmanager
    def _as_compared(self) -> Iterator[None]:
        """Usage as it would be if past use had played no part."""
        self._move_lost_cards(1)
        with self._without_doubtful():
            yield
        self._move_lost_cards(-1)

    def _move_lost_cards(self, sign: int) -> None:
        for holder, cards in () if self._owns else self._lost_to_past_use.items():
            self._usage.add(holder, cards, -sign)
            self._usage.add(self._leaf, cards, sign)

    def _trails_anyone(self) -> bool:
        """Settles most searches at little cost: in a fair pool, nobody does."""
        for share, parent in pairwise(self._leaf.path):
            self._snapshot.checker.pace.spend(len(parent.children))
            if self._dominant_share_with(share) < max(map(self._usage.dominant_share, parent.children)):
                return True
        return False

    def _by_final_share(self, candidates: dict[QuotaNode, Iterator[Victim]]) -> bool:
        for _ in range(MOST_CANDIDATES * len(self._entry.members)):
            if self._is_postponed() or (leaf := self._highest_share(candidates)) is None:
                return False
            if (victim := next(candidates[leaf], None)) is None:
                del candidates[leaf]
                continue
            undos = self._remove(victim)
            ours, theirs = self._sides(leaf)
            with self._as_compared():
                is_fair = self._owns or self._dominant_share_with(ours) <= self._usage.dominant_share(theirs)
            if is_fair:
                self._taken.append((victim, undos))
                if self._fits():
                    return True
            else:
                put_back(undos)
                self._too_big.setdefault(leaf, []).append(victim)
        return False

    def _by_initial_share(self, passed_over: dict[QuotaNode, Iterator[Victim]]) -> bool:
        """At most one victim from each share."""
        candidates = passed_over | {leaf: iter(victims) for leaf, victims in self._too_big.items()}
        while leaf := self._highest_share(candidates):
            if victim := next(candidates.pop(leaf), None):
                self._taken.append((victim, self._remove(victim)))
                if self._fits():
                    return True
        return False

    def _is_rival(self, leaf: QuotaNode) -> bool:
        return leaf is not self._leaf and leaf.root is self._leaf.root and leaf.queues and leaf.allows_eviction

    def _highest_share(self, candidates: dict[QuotaNode, Iterator[Victim]]) -> QuotaNode | None:
        """The leaf at the end of the path of highest shares.

        One that no longer borrows is dropped. One that is not ahead of the preemptor's side is only passed over:
        evicting from a share on that side may put it ahead.
        """
        with self._as_compared():
            ranks = self._ranks(candidates)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _ranks(self, candidates: dict[QuotaNode, Iterator[Victim]]) -> dict[QuotaNode, list[DominantShare]]:
        ours = {share: self._dominant_share_with(share) for share in self._leaf.path}
        ranks = {}
        for leaf in list(candidates):
            self._snapshot.checker.pace.spend(5)
            our_side, their_side = self._sides(leaf)
            below = leaf.path[: leaf.path.index(their_side) + 1]
            if not all(self._usage.borrows(share, self._contested) for share in below):
                del candidates[leaf]
            elif self._owns or ours[our_side] < self._usage.dominant_share(their_side):
                ranks[leaf] = [ours.get(share) or self._usage.dominant_share(share) for share in reversed(leaf.path)]
        return ranks

    def _sides(self, leaf: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
        """The children of the lowest common ancestor that hold the preemptor and this leaf."""
        pairs = zip(reversed(self._leaf.path), reversed(leaf.path), strict=False)
        return next((ours, theirs) for ours, theirs in pairs if ours is not theirs)

    def _dominant_share_with(self, share: QuotaNode) -> DominantShare:
        return self._usage.dominant_share_with(share, self._leaf, self._cost)[1]

    def _borrowers_in(self, leaf: QuotaNode) -> Iterator[Victim]:
        for victim in self._candidates.of(leaf, self._snapshot.gone):
            too_big = self._too_big.get(leaf)
            if too_big and _charges(victim) == _charges(too_big[-1]):
                continue
            is_immune = any(self._guard.covers(identity(peer.pod), self._leaf, self._owns) for peer in victim)
            if not is_immune and self._doubtful.isdisjoint(victim) and any(map(self._is_in_the_way, victim)):
                yield victim

    def _is_in_the_way(self, info: PodInfo) -> bool:
        borrows = self._usage.borrows(info.share, filter(info.charge.cards.get, self._contested))
        return borrows and super()._is_in_the_way(info)


def _charges(victim: Victim) -> list[ShareCharge]:
    return [info.charge for info in victim]
