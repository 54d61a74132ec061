"""Which nodes one Reservation holds."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget
from webhook.model.moments import NEVER
from webhook.model.text import listed, plural
from webhook.policy.common import Policy
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.bound_pods import BoundOwnerPods
from webhook.rules.reservation.domains import (
    WHOLE_CLUSTER,
    TopologyDomain,
    describe_domain,
    domain_of,
    nodes_in_domain,
    split_by_domain,
)
from webhook.rules.reservation.keep_together import KeepTogether, keep_together_of
from webhook.rules.reservation.node_capacity import NodeCandidate, NodeCapacity
from webhook.rules.reservation.node_ranking import NodeRanking, fewest, room_on
from webhook.rules.reservation.owner_domains import OwnerDomains, owner_domains


class HeldNode(NamedTuple):
    """The room that a held node is credited with while it is given time to recover. After that it has none."""

    pods: int = 0
    domain: TopologyDomain = WHOLE_CLUSTER
    """The domain that it was held in, which it may have left by losing a label."""


class HoldRequest(NamedTuple):
    """A Reservation's current window, or its next if there is none or it is fulfilled."""

    policy: Policy[Reservation]
    window: Window
    guarded: Mapping[str, HeldNode] = {}
    """The nodes that it holds already."""
    remembered: Mapping[str, HeldNode] = {}
    """The nodes of its last selection that have no guard, or none yet."""
    served: BoundOwnerPods | None = None


class NodeSelection(NamedTuple):
    candidates: tuple[NodeCandidate, ...] = ()
    wanted: int = 0
    """Pods, or under `nodes: All`, nodes."""
    levels: KeepTogether = KeepTogether()
    domain: TopologyDomain = WHOLE_CLUSTER
    is_tied_to_owner: bool = False
    """The owner's pods run in this domain, so no other domain was considered."""

    @property
    def falls_short(self) -> bool:
        return self.pods < self.wanted

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(sorted(candidate.node for candidate in self.candidates))

    @property
    def pods(self) -> int:
        return room_on(self.candidates)


class HoldSelector:
    """Selects the nodes for one hold. An instance is valid for one selection."""

    def __init__(
        self,
        request: HoldRequest,
        placements: Sequence[Policy[Placement]],
        context: PolicyContext,
        now: datetime,
        pace: Budget,
    ) -> None:
        self.request = request
        self._context, self._index, self._now, self._pace = context, context.cluster.nodes, now, pace
        self._spec, self._needed_at = request.policy.spec, max(request.window.start, now)
        self.capacity = NodeCapacity(self._spec, context, now, () if request.served is None else request.served)
        self.levels = keep_together_of(self._spec, placements, context, self._needed_at, pace)
        pace.spend(100)

    @property
    def held(self) -> NodeSet:
        return self._index.named((*self.request.guarded, *self.request.remembered))

    @cached_property
    def wanted(self) -> int:
        """Return the number of pods to make room for, or under `nodes: All`, the number of nodes."""
        if not self._spec.nodes:
            return self._spec.pods
        in_grace = (name for name, node in self._held_nodes() if node.pods)
        return max((self.capacity.eligible | self._index.named(in_grace)).bit_count(), 1)

    def select(self, taken: NodeSet, ranked: bool = True) -> NodeSelection:
        """Return the nodes to hold, none of them `taken`. Unless `ranked`, any that have the room will do."""
        # Before a hold starts, only whether there are enough nodes matters.
        ranked = ranked and self.request.window.hold_start <= self._now
        if not self.levels.required:
            return self._select_in(WHOLE_CLUSTER, taken, ranked)
        owner, held_domains = self._owner_domains, self._held_domains(taken)
        in_use = [self._select_in(domain, taken, ranked) for domain in held_domains | owner.running]
        in_use = sorted((selection for selection in in_use if selection.candidates), key=self._most_held_first)
        # The rest of a group can start only beside its members, and a hold does not leave the pods that run on it.
        for domains in (owner.pinned, owner.running & held_domains):
            if tied := [selection for selection in in_use if selection.domain in domains]:
                return min(tied, key=lambda selection: selection.falls_short)._replace(is_tied_to_owner=True)
        if enough := [selection for selection in in_use if not selection.falls_short]:
            return enough[0]
        # A move throws away what has drained, so only room for every pod is worth one.
        staying = [selection for selection in in_use if selection.domain in held_domains]
        best = self._select_in_best_domain(taken, ranked, least_pods=self.wanted if staying else 1)
        return best or next(iter(staying), NodeSelection((), self.wanted, self.levels))

    def _select_in_best_domain(self, taken: NodeSet, ranked: bool, least_pods: int) -> NodeSelection | None:
        """Return the selection with the most room, up to what is wanted, or None if none has room for `least_pods`."""
        bounds = []
        for domain, nodes in self._domains.items():
            bounds.append((self.capacity.room_at_most(nodes & ~taken), domain))
            self._pace.spend(3)
        # The smallest domain that may do comes first, which leaves the larger ones to other Reservations.
        bounds.sort(key=lambda bound: (-min(bound[0], self.wanted), bound[0], describe_domain(bound[1])))
        best: list[NodeSelection] = []
        for room_at_most, domain in bounds:
            if min(room_at_most, self.wanted) < least_pods:
                break
            selection = self._select_in(domain, taken, ranked)
            if (pods := min(selection.pods, self.wanted)) >= least_pods:
                if pods > least_pods or not ranked:
                    best.clear()
                best.append(selection)
                least_pods = pods if ranked else pods + 1
        ranking = self._ranking(())
        return min(best, key=lambda selection: ranking.rank(selection.candidates), default=None)

    def _select_in(self, domain: TopologyDomain, taken: NodeSet, ranked: bool) -> NodeSelection:
        """Keep the nodes that are held in a domain, and add others of that domain for the pods that lack room."""
        in_domain, picked = nodes_in_domain(domain, self._index), list[NodeCandidate]()
        for held_nodes in (self.request.guarded, self.request.remembered):
            picked += fewest(self._still_held(held_nodes, domain, in_domain, taken), self.wanted - room_on(picked))
        if (lacking := self.wanted - room_on(picked)) > 0:
            other_nodes = self.capacity.eligible & in_domain & ~(taken | self.held)
            candidates = self._candidates(other_nodes, lacking, ranked)
            if ranked and (self.levels.required or self.levels.preferred):
                picked += self._ranking(picked).pick(candidates, lacking)
            else:
                picked += fewest(candidates, lacking)
        self._pace.spend(20 + len(self.request.guarded) + len(self.request.remembered))
        return NodeSelection(tuple(picked), self.wanted, self.levels, domain)

    def _still_held(
        self, held_nodes: Mapping[str, HeldNode], domain: TopologyDomain, in_domain: NodeSet, taken: NodeSet
    ) -> list[NodeCandidate]:
        """Return the held nodes of a domain. One that has lost room or left the domain counts during its grace."""
        has_been_in_domain = self._index.named(name for name, node in held_nodes.items() if node.domain == domain)
        nodes = self._index.named(held_nodes) & (in_domain | has_been_in_domain) & ~taken
        names = [node.name for node in self._index.nodes_in(nodes)]
        usable = self._candidates(nodes & in_domain & self.capacity.eligible, self.wanted)
        by_node = {candidate.node: candidate for candidate in usable}
        for name in names:
            if (pods := min(held_nodes[name].pods, self.wanted)) > (by_node[name].pods if name in by_node else 0):
                by_node[name] = NodeCandidate(NEVER, True, 0, name, pods, is_available=False)
        return list(by_node.values())

    def _candidates(self, nodes: NodeSet, pods: int, ranked: bool = True) -> list[NodeCandidate]:
        candidates, covered = [], 0
        for node in self._index.nodes_in(nodes):
            if (candidate := self.capacity.candidate(node, pods)).pods:
                candidates.append(candidate)
                covered += candidate.pods
            if covered >= pods and not ranked:
                break
            self._pace.spend(20 + 5 * len(self._context.cluster.pods_on.get(node.name, ())))
        return candidates

    def _held_domains(self, taken: NodeSet) -> set[TopologyDomain]:
        """Return the domains that the held nodes are in, or were held in. During a move there are two."""
        domains = set()
        for name, held_node in self._held_nodes():
            if (node := self._index.by_name.get(name)) and not self._index.named((name,)) & taken:
                domains.add(domain_of(node, self.levels))
                # A domain of other keys is from before an edit of `keepTogether`, which earns no grace.
                if tuple(key for key, _ in held_node.domain) == self.levels.domain_keys:
                    domains.add(held_node.domain)
            self._pace.spend(5)
        return {domain for domain in domains if domain is not None}

    def _most_held_first(self, selection: NodeSelection) -> tuple[object, ...]:
        """Return a sort key. Guards come before this replica's memory, so that all replicas agree."""
        guarded = [candidate for candidate in selection.candidates if candidate.node in self.request.guarded]
        available = (candidate for candidate in guarded if candidate.is_available)
        remembered = (candidate for candidate in selection.candidates if candidate.node in self.request.remembered)
        pods = (room_on(guarded), room_on(available), room_on(remembered), selection.pods)
        rank = self._ranking(()).rank(selection.candidates)
        return *(-min(count, self.wanted) for count in pods), rank, describe_domain(selection.domain)

    def _ranking(self, held_nodes: Sequence[NodeCandidate]) -> NodeRanking:
        names = (candidate.node for candidate in held_nodes)
        return NodeRanking(self.levels.preferred, self._needed_at, names, self._index, self._pace)

    def _held_nodes(self) -> Iterator[tuple[str, HeldNode]]:
        return chain(self.request.guarded.items(), self.request.remembered.items())

    @cached_property
    def _domains(self) -> dict[TopologyDomain, NodeSet]:
        return split_by_domain(self.capacity.eligible, self.levels, self._index, self._pace)

    @cached_property
    def _owner_domains(self) -> OwnerDomains:
        running = () if self.request.served is None else self.request.served.running
        return owner_domains(running, self._spec.pods, self.levels, self._context.cluster, self._pace)


def describe_shortfall(spec: Reservation, selection: NodeSelection) -> str:
    """Return why a selection falls short, for a warning or a condition. It names no pod."""
    if spec.nodes:
        matching = f"{selection.pods} of {plural(selection.wanted, 'node')}"
        return f"only {matching} match and are not held by another reservation"
    nodes, levels = "ready, matching nodes that no other reservation needs", selection.levels
    room = f"{nodes} have room for {selection.pods} of {spec.pods} pods"
    if not levels.required:
        return room
    placements = listed(f'"{name}"' for name in levels.required_by)
    source = f"keepTogether of Placement {placements}" if placements else "keepTogether"
    rule = f"{source} requires one value of {' and '.join(levels.required)}"
    if not selection.candidates:
        return f"{rule}, and no node that is labelled so is ready, matching, large enough and not otherwise reserved"
    why_no_other = (
        "the owner's pods already run there" if selection.is_tied_to_owner else "no other value has room for all"
    )
    return f"{rule}: in {describe_domain(selection.domain)}, {room}, and {why_no_other}"
