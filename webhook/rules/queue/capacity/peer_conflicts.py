"""The nodes that a pod cannot share with the pods on them, for host ports and required anti-affinity."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from webhook.cluster.state import ClusterState
from webhook.model.availability import Availability
from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget
from webhook.model.peers import AntiAffinityTerm
from webhook.model.pods import Pod

MOST_TERMS_AGAINST = 256
STEPS_PER_NAMESPACE = 300_000
"""Past these, what is left of a namespace's rules is left to the scheduler."""


class _Rule(NamedTuple):
    """Pods that others must keep away from: those that use a port, have a term, or are selected by one."""

    relation: Literal["port", "holds", "selected"]
    about: Any


class _Occupants:
    def __init__(self) -> None:
        self._domains: dict[str, NodeSet] = {}
        self._nodes: NodeSet | None = 0

    @property
    def nodes(self) -> NodeSet:
        if self._nodes is None:
            self._nodes = union(self._domains.values())
        return self._nodes

    def add(self, key: str, domain: NodeSet) -> None:
        self._domains[key], self._nodes = domain, None if self._nodes is None else self._nodes | domain

    def discard(self, key: str) -> None:
        if self._domains.pop(key, 0):
            self._nodes = None


class PeerConflicts:
    """Follows a snapshot's pods as they are assumed and taken out. Each rule is looked up once."""

    def __init__(self, cluster: ClusterState, availability: Availability, pace: Budget) -> None:
        self._cluster, self._availability, self._pace = cluster, availability, pace
        self._moved: dict[str, tuple[Pod, str] | None] = {}
        self._assumed_terms: dict[AntiAffinityTerm, None] = {}
        self._occupants: dict[_Rule, _Occupants] = {}
        self._spent: Counter[str] = Counter()

    def fork(self, availability: Availability) -> "PeerConflicts":
        twin = PeerConflicts(self._cluster, availability, self._pace)
        twin._moved, twin._assumed_terms = self._moved.copy(), self._assumed_terms.copy()
        return twin

    def excluded(self, pod: Pod) -> NodeSet:
        own, holders = pod.spec.peer_rules, self._cluster.term_holders
        others = chain(self._assumed_terms, holders.get(pod.namespace, ()), holders.get("", ()))
        against = [_Rule("holds", term) for term in islice(others, MOST_TERMS_AGAINST) if self._selects(term, pod)]
        ports = (_Rule("port", port) for port in own.host_ports)
        terms = (_Rule("selected", term.of_pod_in(pod.namespace)) for term in own.anti_affinity)
        return union(self._occupied(rule, pod.namespace) for rule in (*against, *ports, *terms))

    def runs_alone(self, pod: Pod) -> bool:
        """Whether a node takes at most one pod like this."""
        own = pod.spec.peer_rules
        return bool(own.host_ports) or any(
            self._selects(term.of_pod_in(pod.namespace), pod) for term in own.anti_affinity
        )

    def add(self, pod: Pod, node: str) -> None:
        self._moved[pod.key] = pod, node
        self._assumed_terms.update((term.of_pod_in(pod.namespace), None) for term in pod.spec.peer_rules.anti_affinity)
        for rule, occupants in self._occupants.items():
            if self._falls_under(rule, pod):
                occupants.add(pod.key, self._domain(rule, node))

    def remove(self, pod: Pod) -> None:
        self._moved[pod.key] = None
        for occupants in self._occupants.values():
            occupants.discard(pod.key)

    def _occupied(self, rule: _Rule, asker: str) -> NodeSet:
        if rule not in self._occupants:
            if self._spent[asker] > STEPS_PER_NAMESPACE:
                return 0
            stored = [(pod, pod.node) for pod in self._stored_under(rule) if pod.key not in self._moved]
            occupants = _Occupants()
            for pod, node in (*stored, *filter(None, self._moved.values())):
                self._pace.spend(3)
                if self._falls_under(rule, pod):
                    occupants.add(pod.key, self._domain(rule, node))
            self._spent[asker] += 3 * (len(stored) + len(self._moved)) + 100
            self._occupants[rule] = occupants
        return self._occupants[rule].nodes

    def _stored_under(self, rule: _Rule) -> Iterable[Pod]:
        cluster, (relation, about) = self._cluster, rule
        if self._availability.as_if_empty:
            return ()
        if relation == "port":
            return cluster.port_holders.get(about, {}).values()
        if relation == "holds":
            buckets = (cluster.term_holders.get(name, {}) for name in ("", *about.namespaces[:1]))
            return chain.from_iterable(terms.get(about, {}).values() for terms in buckets)
        names = about.namespaces if about.namespace_labels is None else cluster.bound_in
        covered = (name for name in names if about.covers_namespace(name, cluster.labels_of_namespace(name)))
        return chain.from_iterable(cluster.bound_in.get(name, {}).values() for name in covered)

    def _falls_under(self, rule: _Rule, pod: Pod) -> bool:
        own = pod.spec.peer_rules
        if rule.relation == "port":
            return rule.about in own.host_ports
        if rule.relation == "holds":
            return any(term.of_pod_in(pod.namespace) == rule.about for term in own.anti_affinity)
        return self._selects(rule.about, pod)

    def _selects(self, term: AntiAffinityTerm, pod: Pod) -> bool:
        labels = self._cluster.labels_of_namespace(pod.namespace)
        return term.covers_namespace(pod.namespace, labels) and term.selects(pod.labels)

    def _domain(self, rule: _Rule, node: str) -> NodeSet:
        index = self._availability.nodes
        if rule.relation == "port" or node not in index.by_name:
            return index.named((node,))
        key = rule.about.topology_key
        return index.by_label(key).get(index.by_name[node].labels.get(key, "\0"), 0)
