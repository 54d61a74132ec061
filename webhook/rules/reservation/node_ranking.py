"""Which of the candidate nodes are best for a hold: few, close together, and free soon."""

from collections import deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.model.moments import NEVER
from webhook.model.nodes.node import NodeIndex
from webhook.rules.reservation.node_capacity import NodeCandidate

_Path = tuple[str, ...]
"""A node's value at each preferred level, the widest first. Each prefix of it names a domain."""


class NodeSetRank(NamedTuple):
    """How good a set of nodes is for a hold. The best sorts first."""

    is_late: bool
    """Some node is not known to be free when the window opens."""
    new_domains: tuple[int, ...]
    """For each preferred level, the widest first, how many domains the set adds to those of the held nodes."""
    nodes: int
    free_at: datetime
    unused_by_owner: int
    devices_in_use: int
    names: list[str]


class NodeRanking:
    """Picks nodes for a hold that has `keepTogether` levels, to join those that it holds already."""

    def __init__(
        self, preferred: Sequence[str], needed_at: datetime, held_nodes: Iterable[str], index: NodeIndex, pace: Budget
    ) -> None:
        """Create the ranking. `preferred` has the label keys of the preferred levels, the tightest first."""
        self._preferred, self._needed_at, self._index, self._pace = preferred, needed_at, index, pace
        self._paths: dict[str, _Path] = {}
        self._held_domains = self._domains_of(held_nodes)

    def pick(self, candidates: Sequence[NodeCandidate], pods: int) -> list[NodeCandidate]:
        """Return candidates with room for `pods` in as few preferred domains as possible, or all if they fall short."""
        # A preference must not cost the owner its start.
        on_time = [candidate for candidate in candidates if candidate.free_at <= self._needed_at]
        picked = self._fill(on_time if room_on(on_time) >= pods else candidates, pods, depth=0)
        # The last domain may have brought more room than was lacking.
        return fewest(picked, pods)

    def rank(self, candidates: Sequence[NodeCandidate]) -> NodeSetRank:
        names = sorted(candidate.node for candidate in candidates)
        depths = [len(domain) for domain in self._domains_of(names) - self._held_domains]
        free_at = max((candidate.free_at for candidate in candidates), default=NEVER)
        return NodeSetRank(
            free_at > self._needed_at,
            tuple(depths.count(depth + 1) for depth in range(len(self._preferred))),
            len(candidates),
            free_at,
            sum(candidate.unused_by_owner for candidate in candidates),
            sum(candidate.devices_in_use for candidate in candidates),
            names,
        )

    def _fill(self, candidates: Sequence[NodeCandidate], pods: int, depth: int) -> list[NodeCandidate]:
        """Take whole domains of one level, the largest first, until one can take the rest. Held domains go first."""
        self._pace.spend(10 + len(candidates))
        if depth == len(self._preferred):
            return fewest(candidates, pods)
        by_domain: dict[_Path, list[NodeCandidate]] = {}
        for candidate in candidates:
            by_domain.setdefault(self._path_of(candidate.node)[: depth + 1], []).append(candidate)
            self._pace.spend(3)
        picked: list[NodeCandidate] = []
        for is_held in (True, False):
            domains = [nodes for domain, nodes in by_domain.items() if (domain in self._held_domains) == is_held]
            if not any(room_on(nodes) >= pods for nodes in domains):
                domains.sort(key=self._largest_first, reverse=True)
                while domains and room_on(domains[-1]) < pods:
                    pods -= room_on(domains[-1])
                    picked += domains.pop()
            if domains:
                options = (self._fill(nodes, pods, depth + 1) for nodes in domains if room_on(nodes) >= pods)
                return picked + min(options, key=self.rank)
        return picked

    def _largest_first(self, candidates: Sequence[NodeCandidate]) -> tuple[int, NodeSetRank]:
        self._pace.spend(10 + len(candidates))
        return -room_on(candidates), self.rank(candidates)

    def _domains_of(self, names: Iterable[str]) -> set[_Path]:
        return {self._path_of(name)[: depth + 1] for name in names for depth in range(len(self._preferred))}

    def _path_of(self, name: str) -> _Path:
        """Return the node's domains. Where it lacks a level's label, the next tighter domain or the node stands in."""
        if name not in self._paths:
            labels = node.labels if (node := self._index.by_name.get(name)) else {}
            values = [name]
            for key in self._preferred:
                values.append(labels.get(key, f"/{values[-1]}"))  # No label value has a slash.
            self._paths[name] = tuple(reversed(values[1:]))
        return self._paths[name]


def room_on(candidates: Iterable[NodeCandidate]) -> int:
    """Return how many of the owner's pods the candidates take together."""
    return sum(candidate.pods for candidate in candidates)


def fewest(candidates: Iterable[NodeCandidate], pods: int) -> list[NodeCandidate]:
    """Return the best of the smallest sets of candidates with room for `pods`, or all if they fall short."""
    by_size: dict[int, deque[NodeCandidate]] = {}
    for candidate in sorted(candidates):
        by_size.setdefault(candidate.pods, deque()).append(candidate)
    picked: list[NodeCandidate] = []
    while pods > 0 and by_size:
        # The largest candidates set the count. One that is smaller by no more than their surplus will do as well.
        surplus, least = -pods, 0
        for least in sorted(by_size, reverse=True):
            surplus += least * min(len(by_size[least]), -(surplus // least))
            if surplus >= 0:
                break
        best = min(alike[0] for size, alike in by_size.items() if size >= least - max(surplus, 0))
        picked.append(by_size[best.pods].popleft())
        if not by_size[best.pods]:
            del by_size[best.pods]
        pods -= best.pods
    return picked
