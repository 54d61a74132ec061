"""The scheduler's filters about other pods: host ports, pod affinity and anti-affinity, and topology spread."""

from collections.abc import Sequence
from functools import partial

from webhook.allocator.node_filter import Distance, NodeFilter
from webhook.allocator.requirements import PodRequirements
from webhook.allocator.volume_binding import shared_volume_domains
from webhook.model.affinity.domain_counts import EACH_NODE, DomainCounts
from webhook.model.affinity.peers import HostPort, PodAffinityTerm, SpreadConstraint
from webhook.model.affinity.resident_index import port_lock
from webhook.model.affinity.residents import ResidentsWith, SelectedBy
from webhook.model.bitsets import union
from webhook.model.budget import Budget
from webhook.model.label_selectors import SELECTS_NOTHING
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import Requirement, spelled, tolerated_by
from webhook.model.text import shortened

_LONGEST_SELECTOR = 100


def repelled_by(
    requirements: PodRequirements, availability: Availability, budget: Budget | None = None
) -> frozenset[PodAffinityTerm]:
    """Return the required anti-affinity terms of other pods that select this pod. For most pods there are none.

    They are the one way in which `fit` reads the namespace and labels that `PodRequirements.shape` leaves out.
    """
    budget = budget or Budget.unlimited()
    return availability.residents.terms_against(requirements.namespace, requirements.labels, budget)


def affinity_domains(requirements: PodRequirements, availability: Availability) -> list[str]:
    """Return the topology keys for which the first of some pods like this one decides the domain of the rest.

    They are those of its required affinity terms that select the pod itself, and those by which a volume that the
    pods share has yet to be provisioned.
    """
    terms = requirements.peer_rules.affinity
    keys = [term.topology_key for term in terms if _selects_pod(term, requirements, availability)]
    return list(dict.fromkeys(keys + shared_volume_domains(requirements, availability.storage)))


def runs_alone(requirements: PodRequirements) -> bool:
    """Return whether a node takes at most one pod like this, for its host ports or its own anti-affinity."""
    rules, namespace = requirements.peer_rules, requirements.namespace
    return bool(rules.host_ports) or any(
        term.covers_namespace(namespace, requirements.namespace_labels) and term.selects(requirements.labels)
        for term in rules.anti_affinity
    )


def spread_counts(
    constraint: SpreadConstraint,
    all_constraints: Sequence[SpreadConstraint],
    requirements: PodRequirements,
    availability: Availability,
    budget: Budget,
) -> DomainCounts:
    """Return the matching pods in each domain, on the nodes that the constraint's policies take into account."""
    index, node_constraints = availability.nodes, requirements.node_constraints
    counted = index.meeting(
        Requirement(any_constraint.term.topology_key, "Exists") for any_constraint in all_constraints
    )
    if constraint.honors_node_affinity:
        counted &= index.allowed_by(node_constraints)
    if constraint.honors_node_taints:
        is_tolerated = tolerated_by(node_constraints.tolerations)
        counted &= ~union(nodes for taint, nodes in index.tainted.items() if not is_tolerated(taint))
    if not constraint.term.labels:  # Here, unlike in an affinity term, an empty selector counts no pod.
        return DomainCounts(constraint.term.topology_key, counted)
    pods = SelectedBy((constraint.term,), counts_terminating=False)
    return availability.residents.count(pods, constraint.term.topology_key, budget, counted)


class PeerFilter:
    """Narrows a NodeFilter. Pods are counted on all nodes, not only on those that are still in the running."""

    def __init__(self, node_filter: NodeFilter, budget: Budget, is_spare: bool) -> None:
        """Create the filter.

        With `is_spare`, the nodes are ones that an autoscaler could add, with any topology label.
        """
        self._keep, self._budget, self._is_spare = node_filter.keep, budget, is_spare
        self._requirements, self._availability = node_filter.requirements, node_filter.availability
        self._rules, self._residents = self._requirements.peer_rules, self._availability.residents

    def check_host_ports(self) -> None:
        for port in self._rules.host_ports:
            in_use = self._residents.count(ResidentsWith(port_lock(port).conflicts), EACH_NODE, self._budget).occupied
            self._keep(~in_use, partial(_port_in_use, port))

    def check_affinity(self) -> None:
        """Keep the nodes that have, in the domain of each term, a pod that all the affinity terms select."""
        if not (terms := self._rules.affinity):
            return
        keys = list(dict.fromkeys(term.topology_key for term in terms))
        near = {key: self._residents.count(SelectedBy(terms), key, self._budget).occupied for key in keys}
        for key in keys:
            self._require_label(key, "pod affinity")
        # The first of some pods that attract each other may go anywhere. On an empty cluster a partner may yet come.
        is_own_partner = all(_selects_pod(term, self._requirements, self._availability) for term in terms)
        if not any(near.values()) and (is_own_partner or self._availability.as_if_empty):
            return
        for key, nodes in near.items():
            self._keep(nodes, partial(_no_partner, terms, key))

    def check_anti_affinity(self) -> None:
        for term in self._rules.anti_affinity:
            occupied = self._residents.count(SelectedBy((term,)), term.topology_key, self._budget).occupied
            self._keep(~occupied, partial(_too_near, term))

    def check_anti_affinity_of_others(self, terms: frozenset[PodAffinityTerm]) -> None:
        for key in sorted({term.topology_key for term in terms}):
            repelling_pods = ResidentsWith(frozenset(term for term in terms if term.topology_key == key))
            occupied = self._residents.count(repelling_pods, key, self._budget).occupied
            self._keep(~occupied, partial("another pod's anti-affinity keeps it out of the same {}".format, key))

    def check_spread(self) -> None:
        for constraint in self._rules.spread:
            self._require_label(constraint.term.topology_key, "topology spread")
        for constraint in self._rules.spread:
            counts = spread_counts(constraint, self._rules.spread, self._requirements, self._availability, self._budget)
            has_empty_domain = counts.counted & ~counts.occupied or len(counts.by_domain) < constraint.min_domains
            fewest = 0 if has_empty_domain else min(counts.by_count, default=0)
            most = fewest + constraint.max_skew - constraint.term.selects(self._requirements.labels)
            crowded = union(nodes for pods, nodes in counts.by_count.items() if pods > most)
            self._keep(~crowded, partial(_too_skewed, constraint))

    def _require_label(self, key: str, rule: str) -> None:
        if not self._is_spare:
            labelled = self._availability.nodes.meeting((Requirement(key, "Exists"),))
            self._keep(labelled, lambda: f"no label {key}, which the pod's {rule} needs", Distance.UNWANTED)


def _selects_pod(term: PodAffinityTerm, requirements: PodRequirements, availability: Availability) -> bool:
    return availability.residents.namespaces.is_selected(term, requirements.namespace, requirements.labels)


def _pods_of(*terms: PodAffinityTerm) -> str:
    if any(term.labels == SELECTS_NOTHING for term in terms):
        return "a term without a labelSelector"
    selector = spelled(dict.fromkeys(requirement for term in terms for requirement in term.labels))
    return shortened(selector, _LONGEST_SELECTOR) or "any labels"


def _port_in_use(port: HostPort) -> str:
    protocol, address, number = port
    return f"host port {f'{address}:' if address else ''}{number}/{protocol} is in use"


def _no_partner(terms: Sequence[PodAffinityTerm], key: str) -> str:
    return f"no pod in the same {key} matches its pod affinity ({_pods_of(*terms)})"


def _too_near(term: PodAffinityTerm) -> str:
    return f"a pod in the same {term.topology_key} matches its anti-affinity ({_pods_of(term)})"


def _too_skewed(constraint: SpreadConstraint) -> str:
    term = constraint.term
    return f"its spread over {term.topology_key} would exceed maxSkew {constraint.max_skew} ({_pods_of(term)})"
