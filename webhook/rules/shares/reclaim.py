"""Whom to evict so that an entry fits, by Kueue's two rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

from webhook.rules.shares.entries import Entry, Member, PodId, identity
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.outlook import Outlook, Undo
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Charge, Standing

MOST_CANDIDATES = 256
"""Looked at for each pod of the claimant."""
MOST_ATTEMPTS_IN_VAIN = 2
"""A disruption budget may allow each victim and never all of them, and those evicted come back."""

Victim = list[Member]
"""One pod, or all the pods of a group."""

_NOT_YET = datetime.max.replace(tzinfo=UTC)


@dataclass(slots=True)
class Protection:
    """Which pods may not be evicted, and for whom.

    With several resources, or pods that fill in behind a blocked one, the two rules alone can go round in circles.
    So a claimant is shielded from the shares it evicts, and from those that its victims were shielded from. Only a
    share within its own quota gets past a shield, and its pod is then final. Each eviction thus replaces pods with
    a better protected one, which cannot go on for ever.
    """

    spared: set[PodId] = field(default_factory=set)
    """Pods whose eviction has just been refused."""
    shields: dict[PodId, frozenset[str]] = field(default_factory=dict)
    final: set[PodId] = field(default_factory=set)
    evicted_in_vain: dict[PodId, int] = field(default_factory=dict)
    """For a claimant, how often some of its victims were evicted and the next was refused."""

    def covers(self, pod: PodId, claimant: Share, owns: bool) -> bool:
        return pod in self.spared or pod in self.final or (not owns and claimant.name in self.shields.get(pod, ()))

    def award(self, entry: Entry, victims: list[Member]) -> None:
        inherited = (self.shields.get(identity(victim.pod), ()) for victim in victims)
        shield = frozenset(victim.share.name for victim in victims).union(*inherited)
        for pod in (identity(member.pod) for member in entry.members):
            self.shields[pod] = shield | self.shields.get(pod, frozenset())
            if entry.share.name in shield:
                self.final.add(pod)

    def forget_those_gone(self, index: ShareIndex) -> None:
        self.shields = {pod: shield for pod, shield in self.shields.items() if index.find(pod)}
        self.final &= self.shields.keys()
        self.evicted_in_vain = {pod: times for pod, times in self.evicted_in_vain.items() if index.find(pod)}


class Reclaim:
    """One search for victims."""

    def __init__(self, entry: Entry, outlook: Outlook, index: ShareIndex, protection: Protection) -> None:
        self._entry, self._outlook, self._index, self._protection = entry, outlook, index, protection
        self._usage, self._leaf = outlook.usage, entry.share
        cost = self._usage.cost(self._leaf, entry.charges)
        self._shortages = outlook.shortages(entry)
        self._contested = [name for _, name in self._shortages] or list(cost)
        self._owns = not self._usage.prospect(self._leaf, self._leaf, cost)[0]
        self._cost = cost
        self._taken: list[tuple[Victim, list[Undo]]] = []
        self._too_big: dict[Share, list[Victim]] = {}

    def run(self) -> list[Member]:
        """The victims, already removed from the outlook; or nobody, if the entry would not fit even then."""
        if any(share is self._leaf for share, _ in self._shortages) or not (self._owns or self._trails_anyone()):
            return []
        if not (self._by_final_share() or self._by_initial_share()):
            for _, undos in self._taken:
                _put_back(undos)
            return []
        needed = [self._taken[-1][0]]
        for victim, undos in reversed(self._taken[:-1]):
            _put_back(undos)
            if not self._fits():
                self._remove(victim)
                needed.append(victim)
        return [member for victim in reversed(needed) for member in victim]

    def _trails_anyone(self) -> bool:
        """Settles most searches at little cost: in a fair pool, nobody does."""
        for share, parent in pairwise(self._leaf.path):
            self._outlook.judge.pace.spend(len(parent.children))
            if self._prospect(share) < max(map(self._usage.standing, parent.children)):
                return True
        return False

    def _by_final_share(self) -> bool:
        leaves = [share for share, running in self._index.running.items() if running and self._is_rival(share)]
        candidates = {leaf: self._candidates(leaf) for leaf in leaves}
        for _ in range(MOST_CANDIDATES * len(self._entry.members)):
            if (leaf := self._richest(candidates)) is None:
                return False
            if (victim := next(candidates[leaf], None)) is None:
                del candidates[leaf]
                continue
            undos = self._remove(victim)
            ours, theirs = self._sides(leaf)
            if self._owns or self._prospect(ours) <= self._usage.standing(theirs):
                self._taken.append((victim, undos))
                if self._fits():
                    return True
            else:
                _put_back(undos)
                self._too_big.setdefault(leaf, []).append(victim)
        return False

    def _by_initial_share(self) -> bool:
        candidates = {leaf: iter(victims) for leaf, victims in self._too_big.items()}
        while leaf := self._richest(candidates):
            victim = next(candidates.pop(leaf))
            self._taken.append((victim, self._remove(victim)))
            if self._fits():
                return True
        return False

    def _is_rival(self, leaf: Share) -> bool:
        return leaf is not self._leaf and leaf.root is self._leaf.root and leaf.queues

    def _richest(self, candidates: dict[Share, Iterator[Victim]]) -> Share | None:
        """The leaf at the end of the path of highest shares. Those that owe the claimant nothing are dropped."""
        ours = {share: self._prospect(share) for share in self._leaf.path}
        ranks = {}
        for leaf in list(candidates):
            self._outlook.judge.pace.spend(5)
            our_side, their_side = self._sides(leaf)
            below = leaf.path[: leaf.path.index(their_side) + 1]
            borrows = all(self._usage.borrows(share, self._contested) for share in below)
            if borrows and (self._owns or ours[our_side] < self._usage.standing(their_side)):
                ranks[leaf] = [ours.get(share) or self._usage.standing(share) for share in reversed(leaf.path)]
            else:
                del candidates[leaf]
        return max(ranks, key=ranks.__getitem__, default=None)

    def _sides(self, leaf: Share) -> tuple[Share, Share]:
        """The children of the lowest common ancestor that hold the claimant and this leaf."""
        pairs = zip(reversed(self._leaf.path), reversed(leaf.path), strict=False)
        return next((ours, theirs) for ours, theirs in pairs if ours is not theirs)

    def _prospect(self, share: Share) -> Standing:
        return self._usage.prospect(share, self._leaf, self._cost)[1]

    def _candidates(self, leaf: Share) -> Iterator[Victim]:
        running, seen = self._index.running[leaf], set[Member]()
        for member in sorted(running.values(), key=_dispensability, reverse=True):
            self._outlook.judge.pace.spend(5)
            if member in seen or member.pod.key in self._outlook.gone:
                continue
            group = self._index.group_of(member)
            victim = [each for each in group if not each.waits and each.pod.key not in self._outlook.gone]
            seen.update(victim)
            too_big = self._too_big.get(leaf)
            if too_big and _charges(victim) == _charges(too_big[-1]):
                continue
            is_protected = any(self._protection.covers(identity(each.pod), self._leaf, self._owns) for each in victim)
            if not is_protected and any(map(self._is_in_the_way, victim)):
                yield victim

    def _is_in_the_way(self, member: Member) -> bool:
        if not self._usage.borrows(member.share, filter(member.charge.cards.get, self._contested)):
            return False
        if not member.pod.node or self._outlook.shortages(self._entry):
            return True
        node = self._outlook.room.nodes.named((member.pod.node,))
        return self._outlook.judge.could_use(self._entry.members[0], node)

    def _remove(self, victim: Victim) -> list[Undo]:
        return [self._outlook.remove(member) for member in victim]

    def _fits(self) -> bool:
        return self._outlook.obstacle(self._entry) is None


def _charges(victim: Victim) -> list[Charge]:
    return [member.charge for member in victim]


def _put_back(undos: list[Undo]) -> None:
    for undo in undos:
        undo()


def _dispensability(member: Member) -> tuple[int, datetime, float, str]:
    """Highest for the lowest priority, and then for the latest to start."""
    lowness, created, key = member.turn
    pod = member.pod
    return lowness, (pod.scheduled or pod.started or pod.created or _NOT_YET) if pod.node else _NOT_YET, created, key
