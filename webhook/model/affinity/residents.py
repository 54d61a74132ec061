"""The pods on the nodes of an Availability, and how many of those that a rule selects are in each topology domain."""

from collections import Counter, deque
from collections.abc import Mapping
from itertools import chain, islice
from typing import NamedTuple

from webhook.model.affinity.domain_counts import DomainCounts
from webhook.model.affinity.peers import PodAffinityTerm
from webhook.model.affinity.resident_index import FootprintItem, Resident, ResidentIndex
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget
from webhook.model.decoding import Value
from webhook.model.memo import weigh
from webhook.model.namespaces.labels import NamespaceLabels
from webhook.model.nodes.node import NodeIndex

MOST_TERMS_AGAINST = 4096
"""How many of other pods' anti-affinity terms one pod is compared with. The rest are left to the scheduler."""
_MOST_BYTES_LOGGED, _BYTES_PER_ITEM = 8 << 20, 200
"""The log holds some thousands of changes."""
_MOST_WEIGHT_KEPT = 2048
"""Each kept count must look at every pod that comes or goes, so their selectors' total size is bounded."""
_LEAST_WEIGHT = 8
_NO_TERMS: frozenset[PodAffinityTerm] = frozenset()


class ResidentsWith(Value, frozen=True):
    """The residents that have any of these items in their footprint."""

    footprint: frozenset[FootprintItem]

    @property
    def weight(self) -> int:
        return 1

    def includes(self, resident: Resident, namespaces: NamespaceLabels) -> bool:
        return not self.footprint.isdisjoint(resident.footprint)


class SelectedBy(Value, frozen=True):
    """The residents that all of these terms select."""

    terms: tuple[PodAffinityTerm, ...]
    counts_terminating: bool = True

    @property
    def weight(self) -> int:
        return sum(1 + len(term.labels) + len(term.namespace_labels or ()) for term in self.terms)

    def includes(self, resident: Resident, namespaces: NamespaceLabels) -> bool:
        for term in self.terms:
            if not namespaces.is_selected(term, resident.namespace, resident.labels):
                return False
        return self.counts_terminating or not resident.is_terminating


class _Question(NamedTuple):
    pods: ResidentsWith | SelectedBy
    topology_key: str
    counted: NodeSet


class Residents:
    """The cluster's own instance holds the bound pods. A fork holds only how it differs from that one.

    So a fork costs nothing for each bound pod. To stay as it was while the cluster changes, it reads the cluster's
    log of changes before each use, and keeps the old record of every pod that has changed.
    """

    def __init__(self, nodes: NodeIndex, namespaces: NamespaceLabels, origin: "Residents | None" = None) -> None:
        self.nodes, self.namespaces = nodes, namespaces
        self._index = ResidentIndex()
        self._origin = origin
        self._hidden: set[str] = set()
        """The keys of the origin's residents that this fork does not see."""
        self._log: deque[tuple[str, Resident | None]] = deque()
        """The key of each pod that changed lately, with its record before."""
        self._bytes_logged = 0
        self._has_been_forked = False
        """Until then nobody would read the log, which spares a first list the cost."""
        self._changes = 0
        """How many changes the origin has logged. For a fork, how many of them it has read."""
        self._counts: dict[_Question, DomainCounts] = {}
        """Kept current as residents come and go. The one used longest ago is first."""
        self._unshared: set[_Question] = set()
        """The counts that no other fork has, and that may be changed in place."""
        self._unfinished: list[tuple[_Question, DomainCounts]] = []
        self._counted_at = nodes.revision, namespaces.revision

    def fork(self, nodes: NodeIndex) -> "Residents":
        """Return an independent copy. `nodes` is the fork's copy of the NodeIndex."""
        self._catch_up()
        self._has_been_forked = True
        twin = Residents(nodes, self.namespaces, self._origin or self)
        twin._changes, twin._counts = self._changes, self._counts.copy()
        self._unshared.clear()
        if self._origin:
            twin._index, twin._hidden = self._index.copy(), self._hidden.copy()
        return twin

    def get(self, namespace: str, key: str) -> Resident | None:
        self._catch_up()
        if self._origin and key not in self._hidden:
            return self._origin._index.get(namespace, key)
        return self._index.get(namespace, key)

    def put(self, namespace: str, key: str, new: Resident | None) -> Resident | None:
        """Set a resident, or remove it if `new` is None. Return the one before."""
        if (old := self.get(namespace, key)) == new:
            return old
        if old and (self._origin is None or key in self._hidden):
            self._index.remove(key, old)
        if new:
            self._index.add(key, new)
        if self._origin:
            self._hidden.add(key)
        elif self._has_been_forked:
            self._log_change(key, old)
        if self._counts or self._unfinished:
            for resident, sign in ((old, -1), (new, 1)):
                if resident:
                    self._recount(resident, sign)
        return old

    def keys_with(self, item: FootprintItem) -> list[str]:
        """Return the keys of the residents that have an item in their footprint."""
        return [key for key, _ in self._candidates(ResidentsWith(frozenset((item,))), [])]

    def terms_against(self, namespace: str, labels: Mapping[str, str], budget: Budget) -> frozenset[PodAffinityTerm]:
        """Return the residents' required anti-affinity terms that select a pod with this namespace and these labels."""
        if not namespace:  # The question is about a claim or a node selector, and not about a whole pod.
            return _NO_TERMS
        if self._origin:
            self._catch_up()
        terms = self._index.terms_about(namespace, labels, MOST_TERMS_AGAINST)
        if self._origin:
            terms += self._origin._index.terms_about(namespace, labels, MOST_TERMS_AGAINST)
        if not terms:
            return _NO_TERMS
        selecting = []
        for term in terms:
            budget.spend(1 + len(term.labels) // 4)
            if self.namespaces.is_selected(term, namespace, labels):
                selecting.append(term)
        return frozenset(selecting)

    def count(
        self, pods: ResidentsWith | SelectedBy, topology_key: str, budget: Budget, counted: NodeSet = -1
    ) -> DomainCounts:
        """Return how many of these pods each domain has on the nodes in `counted`. Read it before the next pause."""
        self._catch_up()
        question = _Question(pods, topology_key, counted)
        if (counts := self._counts.pop(question, None)) is not None:
            self._counts[question] = counts
            return counts
        namespaces = self._prepare(pods, budget) if isinstance(pods, SelectedBy) else []
        # From here on `put` counts what changes, so a busy cluster cannot keep a long count from being finished.
        candidates, started_at = self._candidates(pods, namespaces), self._counted_at
        self._unfinished.append(entry := (question, counts := DomainCounts(topology_key, counted)))
        try:
            self._count_into(counts, pods, [resident for _, resident in candidates], budget)
        finally:
            self._unfinished.remove(entry)
        self._catch_up()
        if started_at == self._counted_at:
            self._keep(question, counts)
        return counts

    def _prepare(self, pods: SelectedBy, budget: Budget) -> list[str]:
        """Index the label by which the pods are looked up. Return the namespaces that they can be in."""
        term, indexes = pods.terms[0], [self._index, *([self._origin._index] if self._origin else ())]
        names = list(term.namespaces)
        if term.namespace_labels is not None:
            # Also those without pods, since one may come during a pause.
            names += chain(self.namespaces.by_name, *(index.by_namespace for index in indexes))
        covered = []
        for name in dict.fromkeys(names):
            budget.spend(2 + len(term.namespace_labels or ()))
            if term.covers_namespace(name, self.namespaces.labels_of(name)):
                covered.append(name)
                budget.spend(sum(index.index_label(name, term.labels) for index in indexes) // 4)
        return covered

    def _candidates(self, pods: ResidentsWith | SelectedBy, namespaces: list[str]) -> list[tuple[str, Resident]]:
        self._catch_up()
        candidates = list(_look_up(self._index, pods, namespaces).items())
        if self._origin:
            inherited = _look_up(self._origin._index, pods, namespaces)
            candidates += [(key, resident) for key, resident in inherited.items() if key not in self._hidden]
        return candidates

    def _count_into(
        self, counts: DomainCounts, pods: ResidentsWith | SelectedBy, candidates: list[Resident], budget: Budget
    ) -> None:
        by_node, steps = Counter[str](), 1 + pods.weight // 4
        for resident in candidates:
            budget.spend(steps)
            if pods.includes(resident, self.namespaces):
                by_node[resident.node] += 1
        for node, number in by_node.items():
            budget.spend(2)
            counts.add(node, number, self.nodes)

    def _keep(self, question: _Question, counts: DomainCounts) -> None:
        self._counts[question] = counts
        self._unshared.add(question)
        weight = sum(max(cached.pods.weight, _LEAST_WEIGHT) for cached in self._counts)
        while weight > _MOST_WEIGHT_KEPT:
            oldest = next(iter(self._counts))
            weight -= max(oldest.pods.weight, _LEAST_WEIGHT)
            del self._counts[oldest]
            self._unshared.discard(oldest)

    def _recount(self, resident: Resident, sign: int) -> None:
        for question, counts in self._counts.items():
            if question.pods.includes(resident, self.namespaces):
                if question not in self._unshared:
                    counts = self._counts[question] = counts.copy()
                    self._unshared.add(question)
                counts.add(resident.node, sign, self.nodes)
        for question, counts in self._unfinished:
            if question.pods.includes(resident, self.namespaces):
                counts.add(resident.node, sign, self.nodes)

    def _log_change(self, key: str, old: Resident | None) -> None:
        self._changes += 1
        self._log.append((key, old))
        self._bytes_logged += _bytes_of(old)
        while self._bytes_logged > _MOST_BYTES_LOGGED:
            self._bytes_logged -= _bytes_of(self._log.popleft()[1])

    def _catch_up(self) -> None:
        """Drop the counts if nodes or namespaces have changed. In a fork, undo what has changed in the origin."""
        if self._counted_at != (revisions := (self.nodes.revision, self.namespaces.revision)):
            self._counted_at, self._counts, self._unshared = revisions, {}, set()
        if self._origin is None or not (unread := self._origin._changes - self._changes):
            return
        if unread > len(self._origin._log):  # The older changes cannot be undone, so the fork sees them.
            self._counts, self._unshared = {}, set()
        self._changes = self._origin._changes
        for key, old in reversed(list(islice(reversed(self._origin._log), unread))):
            if key not in self._hidden:
                self._hidden.add(key)
                if old:
                    self._index.add(key, old)


def _bytes_of(logged: Resident | None) -> int:
    if logged is None:
        return _BYTES_PER_ITEM
    return _BYTES_PER_ITEM * (1 + len(logged.labels)) + (weigh(logged.footprint) if logged.footprint else 0)


def _look_up(index: ResidentIndex, pods: ResidentsWith | SelectedBy, namespaces: list[str]) -> dict[str, Resident]:
    """Return residents by key, among them all of these pods that the index has."""
    if isinstance(pods, ResidentsWith):
        groups = [index.by_item[item] for item in pods.footprint if item in index.by_item]
    else:
        groups = [group for name in namespaces for group in index.candidates(name, pods.terms[0].labels)]
    residents: dict[str, Resident] = {}
    for group in groups:
        residents.update(group)
    return residents
