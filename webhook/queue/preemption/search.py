"""The search for a preemptor's victims among pods outside every share, borrowers, and its share's lower priorities.

Each attempt allows more of those sorts. An attempt clears nodes for the preemptor's pods, then frees the quota that is
still lacking, and finally puts back every victim that need not go.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from webhook.model.bitsets import NodeSet, union
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.placement.assign import assign_nodes, would_assign
from webhook.placement.clearing import clear_room
from webhook.placement.snapshot import Snapshot
from webhook.queue.preemption.reclaim import Borrowers
from webhook.queue.preemption.standing import Standings
from webhook.queue.preemption.victims import Candidates, Victim, is_free
from webhook.quota.tree import QuotaNode
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet, Workload

MOST_CANDIDATES = 256
"""The most victims, or nodes, that are tried for each pod of the preemptor."""
NODES_COMPARED = 64
LONGEST_WAIT_FOR_COUNTS_SECONDS = 10
"""How long a preemptor waits for the exact count of running pods whose costly selectors were only estimated."""
_FREE, _OUTSIDER, _BORROWER, _OWN = range(4)
"""The sorts of victim, in the order in which they go. A stand-in, or a pod that is stopping anyway, costs nothing."""


def could_preempt(workload: Workload, index: WorkloadIndex, may_evict: bool) -> bool:
    """Return whether a search for victims is worth running. This quick test rules out most searches."""
    lowest = min(index.context.cluster.lowest_bound_priority, min(index.priorities[workload.share], default=math.inf))
    outranks = lowest < workload.preemption_priority or _outranks_own(workload, index)
    return bool(index.stand_ins) or (may_evict and (workload.share.reclaims or outranks))


def _outranks_own(workload: Workload, index: WorkloadIndex) -> bool:
    return min(index.ranks[workload.share], default=math.inf) < preempts_below(workload)


def preempts_below(preemptor: Workload) -> float:
    """Return the priority below which the preemptor may take the place of its own share's pods."""
    return min(pod_set.priority if pod_set.pod.spec.may_preempt else -math.inf for pod_set in preemptor.pod_sets)


class VictimSearch:
    """One search for the victims of one preemptor, on the future snapshot."""

    def __init__(
        self,
        preemptor: Workload,
        snapshot: Snapshot,
        index: WorkloadIndex,
        candidates: Candidates,
        standings: Standings,
        may_evict: bool,
    ) -> None:
        self._preemptor, self._snapshot, self._index, self._candidates = preemptor, snapshot, index, candidates
        self._standings, self._may_evict, self._leaf = standings, may_evict, preemptor.share
        self._taken: list[Victim] = []
        self._doubtful: set[PodSet] = set()
        self._removed: set[str] = set()
        """The pods that this search has taken out of the snapshot, as opposed to those that were leaving before."""
        self._borrowers: Borrowers | None = None
        self._leaves: dict[QuotaNode, int] = {}
        """The borrowers that may lose pods in this attempt, each with its place in the order."""
        self._borrowing: Container[QuotaNode] = ()
        """All the leaves that borrow, including those whose weighted share is not above the preemptor's."""
        self._too_big: set[QuotaNode] | None = None
        """If the second rule applies in this attempt, the leaves that have lost their one victim under it."""
        self._takes_own = self._has_met_too_big = False

    def run(self) -> list[Victim]:
        """Return the victims, already taken out of the snapshot.

        Return none if no victims would make the preemptor fit.
        """
        is_barred = self._standings.of(self._preemptor.id).is_barred(self._snapshot.checker.now)
        if self._is_postponed() or self._preemptor.has_other_gates or is_barred:
            return []
        for attempt in self._attempts():
            with self._snapshot.transaction() as transaction:
                # If a question was put off, some of the victims may not be needed.
                if attempt() and self._taken and not self._is_postponed():
                    transaction.commit()
                    return self._taken
        return []

    def _attempts(self) -> Iterator[Callable[[], bool]]:
        """Yield the attempts to make, the least disruptive first. Each returns whether the preemptor then fits."""
        leaf, shortage = self._leaf, self._snapshot.quotas.shortage(self._preemptor.pod_sets)
        is_outranking = self._index.context.cluster.lowest_bound_priority < self._preemptor.preemption_priority
        if not shortage and ((is_outranking and self._may_evict) or self._index.stand_ins):
            yield self._attempt
        if not (leaf.name and leaf.allows_eviction and self._may_evict):
            return
        # Without `preempt`, a higher priority within a share wins room, as it would at the scheduler, but no quota.
        takes_own = _outranks_own(self._preemptor, self._index) and (leaf.preempts or not shortage)
        reclaims = leaf.reclaims and not (shortage and shortage.code == "namespace-total")
        borrowers = self._find_borrowers() if reclaims else None
        if not (borrowers or takes_own) or self._fits_without_doubtful():
            return
        if borrowers:
            yield partial(self._attempt, borrowers)
        if borrowers and self._has_met_too_big:
            yield partial(self._attempt, borrowers, second_rule=True)
        if takes_own:
            yield partial(self._attempt, borrowers, takes_own=True)
        if takes_own and leaf.preempts and leaf.reclaims:
            yield self._attempt_within_own_quota

    def _attempt(self, borrowers: Borrowers | None = None, second_rule: bool = False, takes_own: bool = False) -> bool:
        if not self._take_enough(borrowers, second_rule, takes_own):
            return False
        self._spare_needless(self._taken[:-1], self._fits)
        # After evicting a final pod, the preemptor would be final too, and nobody could reclaim what it borrows.
        return self._is_within_own_quota() or not any(map(self._standings.is_final, self._taken))

    def _attempt_within_own_quota(self) -> bool:
        """Take the share's own lower priorities first, and then borrowers.

        Return whether the preemptor then fits. This applies only if it is within its share's own quota once the lower
        priorities are gone.
        """
        for victim in islice(self._own_victims(), MOST_CANDIDATES * self._preemptor.pod_count):
            self._take(victim)
        lower_victims = list(self._taken)
        if not (lower_victims and self._is_within_own_quota() and (borrowers := self._find_borrowers())):
            return False
        if not self._take_enough(borrowers, second_rule=False, takes_own=False):
            return False
        self._spare_needless(self._taken[len(lower_victims) : -1], self._fits)
        self._spare_needless(lower_victims, lambda: self._is_within_own_quota() and self._fits())
        return True

    def _take_enough(self, borrowers: Borrowers | None, second_rule: bool, takes_own: bool) -> bool:
        self._borrowers, self._takes_own, self._too_big = borrowers, takes_own, set() if second_rule else None
        self._leaves = {leaf: place for place, leaf in enumerate(borrowers.highest_first())} if borrowers else {}
        self._borrowing = borrowers.borrowing() if borrowers else ()
        has_room = clear_room(self._preemptor, self._snapshot, self) is not None or self._needs_no_room()
        return has_room and self._free_quota() and self._fits()

    # Room. The next three methods implement `Leavers` for `clear_room`.

    def promise_of(self, domain: NodeSet) -> int:
        free = self._snapshot.packer.with_devices_for(self._preemptor.pods[-1], domain)
        return (domain & (free | self._snapshot.availability.nodes.named(self._nodes_with_victims()))).bit_count()

    def nodes_for(self, pod_set: PodSet, among: NodeSet) -> Iterator[str]:
        """Yield the nodes to clear for the pod, the cheapest first within each batch.

        Ranking every node of a large cluster at once would cost more than it gains.
        """
        packer, nodes = self._snapshot.packer, self._snapshot.availability.nodes
        lacking = packer.lacking(pod_set, among)
        with_devices = union(group for devices, group in lacking if not devices)
        promised = (fit.node for _, fit in list(self._snapshot.placed.values()))
        names = chain(promised, self._nodes_with_victims(), (node.name for node in nodes.nodes_in(with_devices)))

        def rank(node: str) -> tuple[object, ...] | None:
            here = nodes.named((node,))
            self._snapshot.checker.pace.spend(2)
            short = next((devices for devices, group in lacking if group & here), 0) if here & among else None
            return None if short is None else self._cost_of_clearing(node, pod_set, float(short))

        clearable = ((cost, node) for node in _distinct(names) if (cost := rank(node)))
        ranked = islice(clearable, MOST_CANDIDATES + self._preemptor.pod_count)
        while batch := sorted(islice(ranked, NODES_COMPARED + self._preemptor.pod_count)):
            yield from (node for _, node in batch)

    def leave(self, node: str) -> Iterator[object]:
        return (victim for victim in self._victims_on(node) if self._take_if_fair(victim, self._too_big))

    def _nodes_with_victims(self) -> Iterator[str]:
        stand_ins = (pod.node for pod in list(self._index.stand_ins.values()))
        below = self._preemptor.preemption_priority
        outsiders = (pod.node for pod in self._index.outside.values() if pod.spec.priority < below)
        shares = (*self._leaves, *[self._leaf] * self._takes_own)
        victims = (victim for share in shares for victim in self._candidates.of_share(share))
        return chain(stand_ins, outsiders, (self._snapshot.node_of(pod) for victim in victims for pod in victim.pods))

    def _victims_on(self, node: str) -> list[Victim]:
        bound = list(self._index.context.cluster.pods_on.get(node, {}).values())
        on_their_way = [pod_set.pod for pod_set in self._snapshot.placed_on(node) if not pod_set.waits]
        pods = [pod for pod in (*bound, *on_their_way) if self._is_worth_a_look(pod)]
        self._snapshot.checker.pace.spend(5 + len(bound) + 15 * len(pods))
        candidates = dict.fromkeys(filter(None, map(self._candidates.of_pod, pods)))
        victims = [victim for victim in candidates if self._sort_of(victim) is not None]
        victims.sort(key=lambda victim: (victim.began, victim.pods[0].key), reverse=True)
        return sorted(victims, key=self._cost_of)

    def _is_worth_a_look(self, pod: Pod) -> bool:
        """Return whether the pod might be a victim. This quick test leaves out other shares that do not borrow."""
        member = self._index.members.get(pod.key)
        if member and member.share.name and member.share.queues and member.share is not self._leaf:
            return member.share in self._borrowing and pod.key not in self._snapshot.gone
        return pod.key not in self._snapshot.gone

    def _cost_of_clearing(self, node: str, pod_set: PodSet, short: float) -> tuple[object, ...] | None:
        """Return a sort key for the cost of freeing `short` devices on the node, or None if its victims have too few.

        It judges by devices alone. Among equal nodes, one that could not be emptied anyway sorts first, which keeps
        whole nodes whole.
        """
        victims, needed, snapshot = self._victims_on(node), list[Victim](), self._snapshot
        lost = Counter[QuotaNode | None]()
        for victim in victims:
            if (short > 0 or not needed) and self._still_borrows(victim.share, lost[victim.share]):
                needed.append(victim)
                lost[victim.share] += sum(member.cards for member in victim.members.values())  # type: ignore[assignment]
                short -= sum(
                    snapshot.packer.held_by(pod, pod_set) for pod in victim.pods if snapshot.node_of(pod) == node
                )
        if short > 0 or not needed:
            return None
        could_go = {pod.key for victim in victims for pod in victim.pods}
        residents = (
            pod for pod in self._index.context.cluster.pods_on.get(node, {}).values() if pod.spec.wants_devices
        )
        newcomers = (placed.pod for placed in snapshot.placed_on(node))
        is_whole = all(pod.key in could_go or pod.key in snapshot.gone for pod in chain(residents, newcomers))
        cards = sum(member.cards for victim in needed for member in victim.members.values())
        return max(map(self._cost_of, needed)), cards, is_whole, -min(victim.began for victim in needed).timestamp()

    def _still_borrows(self, share: QuotaNode | None, lost: Amount) -> bool:
        """Return whether a share would still borrow after losing these cards, and so could lose another victim.

        Return True if it has several quota names.
        """
        if not (lost and share and share is not self._leaf) or len(share.bounds) != 1:
            return True
        ((name, bounds),) = share.bounds.items()
        return name not in share.devices or self._snapshot.quotas.usage.of(share, name) - lost > bounds.quota

    # Quota.

    def _free_quota(self) -> bool:
        """Take victims until the preemptor has its quota, and return whether it has.

        Borrowers go first by the first rule, then one victim of each by the second rule, and then the share's own pods.
        """
        untried = {leaf: iter(self._candidates.of_share(leaf)) for leaf in self._rival_leaves()}
        too_big: dict[QuotaNode, Victim] = {}
        for _ in range(MOST_CANDIDATES * self._preemptor.pod_count):
            if self._has_quota() or not (leaf := self._highest(untried)):
                break
            if (victim := next(filter(self._is_borrower, untried[leaf]), None)) is None:
                del untried[leaf]
            elif not self._take_if_fair(victim, None):
                too_big.setdefault(leaf, victim)
        spent = set() if self._too_big is None else self._too_big
        left = untried | {leaf: iter((victim,)) for leaf, victim in too_big.items()}
        while not self._has_quota() and (leaf := self._highest([leaf for leaf in left if leaf not in spent])):
            if victim := next(filter(self._is_borrower, left.pop(leaf)), None):
                self._take_if_fair(victim, spent)
        lower_victims = self._own_victims() if self._takes_own and self._leaf.preempts else ()
        for victim in islice(lower_victims, MOST_CANDIDATES * self._preemptor.pod_count):
            if self._has_quota():
                break
            self._take(victim)
        return self._has_quota()

    def _rival_leaves(self) -> Iterable[QuotaNode]:
        """Return the leaves that quota might be reclaimed from, including those not above the preemptor's share yet.

        Evicting from a share on the preemptor's side may put one of those above it.
        """
        return self._borrowers.rivals if self._borrowers and not self._has_quota() else ()

    def _highest(self, leaves: Iterable[QuotaNode]) -> QuotaNode | None:
        return next(iter(self._borrowers.highest_first(leaves)), None) if self._borrowers else None

    # Who may go.

    def _sort_of(self, victim: Victim) -> int | None:
        """Return which sort of victim this is, such as `_BORROWER`, or None if it may not go in this attempt."""
        if is_free(victim, self._index):
            return _FREE
        is_lower = victim.priority < self._preemptor.preemption_priority
        if not self._may_evict or not self._doubtful.isdisjoint(victim.members.values()):
            return None
        if victim.share is None:
            return _OUTSIDER if is_lower else None
        if victim.share is self._leaf:
            return _OWN if self._takes_own and self._is_lower_in_share(victim) else None
        return _BORROWER if self._borrowers and self._borrowers.may_lose(victim) else None

    def _cost_of(self, victim: Victim) -> tuple[object, ...]:
        place = self._leaves.get(victim.share, len(self._leaves)) if victim.share else 0
        return (
            self._sort_of(victim),
            place,
            self._standings.is_final(victim),
            victim.breaks_budget,
            victim.eviction_order,
        )

    def _is_borrower(self, victim: Victim) -> bool:
        return self._is_there(victim) and self._sort_of(victim) == _BORROWER

    def _own_victims(self) -> Iterator[Victim]:
        candidates = self._candidates.of_share(self._leaf)
        lower = (
            victim
            for victim in candidates
            if self._is_lower_in_share(victim) and self._doubtful.isdisjoint(victim.members.values())
        )
        return filter(self._is_there, sorted(lower, key=self._standings.is_final))

    def _is_lower_in_share(self, victim: Victim) -> bool:
        """Return whether a victim in the preemptor's own share ranks low enough to go.

        Without `preempt`, it must also be a pod that the scheduler would have preempted.
        """
        is_allowed = self._leaf.preempts or victim.priority < self._preemptor.preemption_priority
        # A bumped victim has started before the preemptor on purpose.
        is_ahead = victim.is_bumped and not self._preemptor.is_bumped
        return is_allowed and not is_ahead and victim.priority_in_share < preempts_below(self._preemptor)

    def _is_there(self, victim: Victim) -> bool:
        return any(key not in self._snapshot.gone for key in victim.members)

    def _find_borrowers(self) -> Borrowers | None:
        self._doubtful = self._find_doubtful()
        borrowers = Borrowers(self._preemptor, self._snapshot, self._index, self._standings, self._doubtful)
        return borrowers if borrowers.may_reclaim else None

    def _find_doubtful(self) -> set[PodSet]:
        """Return the running pods that are counted at their worst case for now.

        Nobody is evicted over devices that those pods may not be using.
        """
        checker, index, cluster = self._snapshot.checker, self._index, self._index.context.cluster

        def running(keys: Iterable[str]) -> set[PodSet]:
            members = (index.members.get(key) for key in keys if key not in self._snapshot.gone)
            return {
                member for member in members if member and not member.waits and member.share.root is self._leaf.root
            }

        unseen = [
            pod.key for key in cluster.known_pools.claims_in_doubt for pod in cluster.pods_naming("ResourceClaim", key)
        ]
        estimated = running(index.estimated)
        checker.pace.spend(len(unseen) + len(index.estimated) // 4)
        # A tenant can keep its own counts estimated, so those are waited for only so long.
        if estimated and checker.allowance.wait(("counts", self._preemptor.id)) >= LONGEST_WAIT_FOR_COUNTS_SECONDS:
            estimated = set()
        return running(unseen) | estimated

    def _fits_without_doubtful(self) -> bool:
        self._doubtful = self._find_doubtful()
        with self._snapshot.transaction():
            for member in self._doubtful:
                self._snapshot.on_rollback(self._snapshot.quotas.remove(member))
            return bool(self._doubtful) and self._fits()

    # Taking victims, and putting them back.

    def _take_if_fair(self, victim: Victim, too_big: set[QuotaNode] | None) -> bool:
        """Take the victim, unless its share would then have less than its fair part.

        Return whether it was taken. Under the second rule, `too_big` is a set, and each leaf that is not in it yet may
        lose one such victim.
        """
        borrowers, leaf = self._borrowers, victim.share
        if borrowers is None or leaf is None or leaf is self._leaf:
            self._take(victim)
            return True
        if not (borrowers.may_lose(victim) and borrowers.highest_first((leaf,))):
            return False
        with self._snapshot.transaction() as transaction:
            self._take(victim)
            if borrowers.is_still_ahead(leaf):
                transaction.commit()
            elif too_big is not None and leaf not in too_big:
                too_big.add(leaf)
                self._snapshot.on_rollback(partial(too_big.discard, leaf))
                transaction.commit()
        self._has_met_too_big |= not transaction.is_committed
        return transaction.is_committed

    def _take(self, victim: Victim) -> None:
        """Take the victim out of the snapshot. A whole group replaces any of its surplus members among the victims."""
        self._set_taken([*(other for other in self._taken if other.pods[0].key not in victim.members), victim])
        for pod in (pod for pod in victim.pods if pod.key not in self._snapshot.gone):
            self._removed.add(pod.key)
            self._snapshot.remove(pod, victim.members.get(pod.key))

    def _spare_needless(self, victims: list[Victim], is_enough: Callable[[], bool]) -> None:
        """Put back each victim without which `is_enough` still holds, trying the most valuable first."""
        for victim in reversed(victims):
            with self._snapshot.transaction() as transaction:
                self._set_taken([other for other in self._taken if other is not victim])
                for pod in victim.pods:
                    if pod.key in self._removed:
                        self._snapshot.put_back(pod, victim.members.get(pod.key))
                if is_enough():
                    transaction.commit()

    def _set_taken(self, victims: list[Victim]) -> None:
        self._snapshot.on_rollback(partial(setattr, self, "_taken", self._taken))
        self._taken = victims

    def _has_quota(self) -> bool:
        return self._snapshot.quotas.shortage(self._preemptor.pod_sets) is None

    def _needs_no_room(self) -> bool:
        with self._snapshot.transaction():
            reason = assign_nodes(self._preemptor, self._snapshot).reason
        return reason is None or self._snapshot.goes_without_room(self._preemptor, reason)

    def _fits(self) -> bool:
        return would_assign(self._preemptor, self._snapshot).fits

    def _is_within_own_quota(self) -> bool:
        return not self._snapshot.quotas.usage.past_own_quota(self._leaf, self._preemptor.charges)

    def _is_postponed(self) -> bool:
        postponed = self._snapshot.checker.postponed
        return bool(postponed) and any(pod_set.pod.key in postponed for pod_set in self._preemptor.pods)


def _distinct(names: Iterable[str]) -> Iterator[str]:
    seen = {""}
    for name in names:
        if name not in seen:
            seen.add(name)
            yield name
