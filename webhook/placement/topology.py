"""Implements `keepTogether`: a group goes to the smallest domain that takes it whole, or else to as few as possible."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from webhook.allocator.peer_filter import affinity_domains, runs_alone
from webhook.allocator.volume_claims import awaits_provisioning
from webhook.model.bitsets import NodeSet, union
from webhook.placement.nodes import try_pod
from webhook.placement.snapshot import Snapshot
from webhook.workloads.workload import PodSet, Workload

MOST_PODS_PER_NODE = 256
ZONE_LABEL = "topology.kubernetes.io/zone"


class _Level(NamedTuple):
    key: str
    required: bool


class Topology:
    """Places one workload's pods by topology. A domain is the nodes that share a value of a label."""

    def __init__(self, snapshot: Snapshot, workload: Workload, pods: Sequence[PodSet]) -> None:
        """Prepare to place `pods`, which are the workload's pods with the largest first."""
        self._snapshot, self._workload, self._pods, self._index = snapshot, workload, pods, snapshot.availability.nodes
        self.levels = [_Level(level.key, level.required) for level in workload.first.keep_together]
        self.required = [level.key for level in self.levels if level.required]
        if len(pods) > 1 and (implied := [key for key in self._implied_keys() if key not in dict(self.levels)]):
            self.levels += (_Level(key, False) for key in implied)
            self.levels.sort(key=lambda level: -len(self._index.by_label(level.key)))
        self._capacity: list[NodeSet] = []

    def place_together(self, among: NodeSet) -> bool:
        """Place all the pods as close together as possible, and return whether they were placed.

        It tries one domain of the tightest level, then one of the next level, and then all the nodes.
        """
        preferred = among & self._snapshot.checker.preferred_by(self._pods[0])
        return any(self._place_among(nodes) for nodes in dict.fromkeys((preferred, among)))

    def domains_to_clear(self, among: NodeSet) -> list[NodeSet]:
        """Return the sets of nodes that the workload could be confined to. It must fit within one of them."""
        binding = {*self.required, *self._implied_keys()} if len(self._pods) > 1 else self.required
        depth = next((position for position, level in enumerate(self.levels) if level.key in binding), len(self.levels))
        return self._domains(among, depth) or ([] if self.required else [among])

    def _implied_keys(self) -> list[str]:
        """Return the topology keys whose value the first pod decides for the rest of the group.

        It does so by the pods' affinity to each other, or by the zone in which their shared volume is made.
        """
        requirements, snapshot = self._pods[0].requirements, self._snapshot
        shares_a_volume = awaits_provisioning(requirements, snapshot.checker.context.cluster)
        return [*affinity_domains(requirements, snapshot.availability), *[ZONE_LABEL] * shares_a_volume]

    def _place_among(self, among: NodeSet) -> bool:
        smallest = self._pods[-1]
        is_apart = all(runs_alone(pod_set.requirements) for pod_set in self._workload.pod_sets)
        usable = among & self._snapshot.checker.open_to(smallest)
        self._capacity = self._snapshot.packer.levels(smallest, usable, 1 if is_apart else MOST_PODS_PER_NODE)
        for depth in range(len(self.levels) + 1):
            tighter = [level.key for level in self.levels[:depth]]
            if set(tighter) & set(self.required):
                break
            for domain in self._best_first(self._domains(among, depth), len(self._pods)):
                with self._snapshot.transaction() as transaction:
                    if not self._unplaced_after_filling(list(self._pods), domain, tighter):
                        transaction.commit()
                        return True
        return False

    @cached_property
    def _begun_on(self) -> NodeSet:
        return self._snapshot.nodes_of(self._workload.peers)

    def _domains(self, among: NodeSet, depth: int) -> list[NodeSet]:
        domains = [among]
        for position, level in enumerate(self.levels[depth:]):
            domains = self._split(domains, level.key, keep_unlabelled=bool(position) and not level.required)
            if level.required and (begun := self._begun_on & union(self._index.by_label(level.key).values())):
                same = union(nodes for nodes in self._index.by_label(level.key).values() if nodes & begun)
                domains = [domain for domain in domains if domain & same]
        return domains

    def _split(self, domains: list[NodeSet], key: str, keep_unlabelled: bool) -> list[NodeSet]:
        values = [nodes for _, nodes in sorted(self._index.by_label(key).items())]
        values += [~union(values)] if keep_unlabelled else []
        self._snapshot.checker.pace.spend(len(domains) * len(values) // 4)
        return [part for domain in domains for nodes in values if (part := domain & nodes)]

    def _room_in(self, domain: NodeSet) -> int:
        """Return an upper bound on how many of the pods the domain has room for."""
        return sum((nodes & domain).bit_count() for nodes in self._capacity)

    def _best_first(self, domains: list[NodeSet], pods: int) -> list[NodeSet]:
        """Return the domains that might take all the pods, best first.

        Domains where the group has begun come first, and then those with the least to spare.
        """
        ranked = [
            (not domain & self._begun_on, self._room_in(domain), position) for position, domain in enumerate(domains)
        ]
        return [domains[position] for _, room, position in sorted(ranked) if room >= pods]

    def _unplaced_after_filling(self, pods: list[PodSet], nodes: NodeSet, keys: list[str]) -> list[PodSet]:
        """Place as many pods as fit, in as few domains of `keys` as possible. Return the pods that were not placed."""
        if not keys:
            unplaced: list[PodSet] = []
            for pod_set in pods:
                if (unplaced and unplaced[-1].pod.spec is pod_set.pod.spec) or not try_pod(
                    pod_set, self._snapshot, nodes, True
                ):
                    unplaced.append(pod_set)
            return unplaced
        domains = [domain for domain in self._split([nodes], keys[-1], keep_unlabelled=True) if self._room_in(domain)]
        domains.sort(key=self._room_in, reverse=True)
        while pods and domains:
            self._snapshot.checker.pace.spend(len(domains))
            domain = (self._best_first(domains, len(pods)) or domains)[0]
            domains.remove(domain)
            pods = self._unplaced_after_filling(pods, domain, keys[:-1])
        return pods
