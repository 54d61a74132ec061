"""What a pod says about other pods: host ports, pod affinity and anti-affinity, and topology spread."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from webhook.model.decoding import Partial, Value
from webhook.model.label_selectors import MOST_SELECTOR_VALUES, RawLabelSelector, read_label_selector, selector_size
from webhook.model.nodes.constraints import LabelRequirements, Requirement, Term, all_accept

MOST_TERMS = 16
MOST_PORTS = 64
"""What is past these limits is left to the scheduler."""

R = TypeVar("R")

HostPort = tuple[str, str, int]
"""Protocol, address and port. The address is empty for all of them."""


class RawPort(Partial):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = msgspec.field(default="", name="hostIP")


class _RawTerm(Partial):
    topology_key: str = ""
    label_selector: RawLabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: RawLabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _RawWeightedTerm(Partial):
    weight: int = 0
    pod_affinity_term: _RawTerm = msgspec.field(default_factory=_RawTerm)


class RawPodAffinity(Partial):
    preferred_during_scheduling_ignored_during_execution: tuple[_RawWeightedTerm, ...] = ()
    required_during_scheduling_ignored_during_execution: tuple[_RawTerm, ...] = ()


class RawSpreadConstraint(Partial):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: RawLabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class PreferredNodeTerm(Value, frozen=True):
    weight: int = 0
    preference: Term = Term()


class PodAffinityTerm(Value, frozen=True):
    """Selects pods. Nodes with the same value of the label `topology_key` form a domain."""

    topology_key: str
    labels: LabelRequirements
    namespaces: tuple[str, ...] = ()
    namespace_labels: LabelRequirements | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    @property
    def is_settled(self) -> bool:
        """Return False if labels that a controller gives a template's pods could make the term select fewer of them."""
        is_positive = all(requirement.operator in ("In", "Exists") for requirement in self.labels)
        return is_positive and not (self.match_label_keys or self.mismatch_label_keys)

    def label_keys(self) -> set[str]:
        """Return the keys of all pod labels that the term reads."""
        return {*(requirement.key for requirement in self.labels), *self.match_label_keys, *self.mismatch_label_keys}

    def of_pod_in(self, namespace: str) -> "PodAffinityTerm":
        """Return the term with its namespaces spelled out: one that names none means its pod's."""
        return self if self.namespaces or self.namespace_labels is not None else replace(self, namespaces=(namespace,))

    def with_label_keys(self, pod_labels: Mapping[str, str], is_stored: bool) -> "PodAffinityTerm":
        """Return the term with `matchLabelKeys` and `mismatchLabelKeys` merged into its selector.

        The API server does that once, when it stores a pod. What it merged stays, even if the label changes later.
        """
        if not (self.match_label_keys or self.mismatch_label_keys):
            return self
        merged = {(requirement.key, requirement.operator) for requirement in self.labels} if is_stored else set()
        added = (
            Requirement(key, operator, (pod_labels[key],))
            for operator, keys in (("In", self.match_label_keys), ("NotIn", self.mismatch_label_keys))
            for key in keys
            if key in pod_labels and (key, operator) not in merged
        )
        return replace(self, labels=(*self.labels, *added), match_label_keys=(), mismatch_label_keys=())

    def covers_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        if name in self.namespaces:
            return True
        return self.namespace_labels is not None and all_accept(self.namespace_labels, labels)

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all_accept(self.labels, labels)


class WeightedPodTerm(Value, frozen=True):
    weight: int
    """Negative for anti-affinity."""
    term: PodAffinityTerm


class SpreadConstraint(Value, frozen=True):
    term: PodAffinityTerm
    """The pods that are counted, and the domains that they are counted in."""
    max_skew: int
    min_domains: int
    honors_node_affinity: bool
    honors_node_taints: bool


class PeerRules(Value, frozen=True):
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    preferred_nodes: tuple[PreferredNodeTerm, ...] = ()
    preferred_pods: tuple[WeightedPodTerm, ...] = ()
    preferred_spread: tuple[SpreadConstraint, ...] = ()

    @property
    def has_hard_rules(self) -> bool:
        return bool(self.host_ports or self.affinity or self.anti_affinity or self.spread)

    @property
    def needs_scoring(self) -> bool:
        """Return whether the pod has preferred node or pod affinity or anti-affinity, or ScheduleAnyway spread."""
        return bool(self.preferred_nodes or self.preferred_pods or self.preferred_spread)

    def hard_terms(self) -> Iterator[PodAffinityTerm]:
        yield from self.affinity
        yield from self.anti_affinity
        yield from (constraint.term for constraint in self.spread)

    def soft_terms(self) -> Iterator[PodAffinityTerm]:
        yield from (weighted.term for weighted in self.preferred_pods)
        yield from (constraint.term for constraint in self.preferred_spread)

    def of_pod(self, namespace: str, labels: Mapping[str, str], is_stored: bool) -> "PeerRules":
        """Return the rules as the scheduler applies them to a pod with this namespace and these labels."""

        def resolved(term: PodAffinityTerm) -> PodAffinityTerm:
            return term.of_pod_in(namespace).with_label_keys(labels, is_stored)

        def resolved_spread(constraint: SpreadConstraint) -> SpreadConstraint:
            # The scheduler merges these keys again at every attempt.
            return replace(constraint, term=constraint.term.of_pod_in(namespace).with_label_keys(labels, False))

        return PeerRules(
            self.host_ports,
            tuple(map(resolved, self.affinity)),
            tuple(map(resolved, self.anti_affinity)),
            tuple(map(resolved_spread, self.spread)),
            self.preferred_nodes,
            tuple(replace(weighted, term=resolved(weighted.term)) for weighted in self.preferred_pods),
            tuple(map(resolved_spread, self.preferred_spread)),
        )


NO_PEER_RULES = PeerRules()


def read_peer_rules(
    ports: Sequence[RawPort],
    host_network: bool,
    affinity: RawPodAffinity,
    anti_affinity: RawPodAffinity,
    spread: Sequence[RawSpreadConstraint],
    preferred_nodes: Sequence[PreferredNodeTerm],
) -> PeerRules:
    """Return the rules as they are written, without those that are too large or lack a topology key."""
    host_ports = (
        (port.protocol or "TCP", port.host_ip.removeprefix("0.0.0.0"), number)
        for port in ports[:MOST_PORTS]
        if (number := port.host_port or (port.container_port if host_network else 0)) > 0
    )
    attracting = affinity.required_during_scheduling_ignored_during_execution[: MOST_TERMS + 1]
    repelling = anti_affinity.required_during_scheduling_ignored_during_execution[:MOST_TERMS]
    hard_spread = [raw for raw in spread[: 2 * MOST_TERMS + 1] if raw.when_unsatisfiable == "DoNotSchedule"]
    soft_spread = [raw for raw in spread[: 2 * MOST_TERMS + 1] if raw.when_unsatisfiable != "DoNotSchedule"]
    rules = PeerRules(
        tuple(host_ports),
        _all_or_none([_term(raw) for raw in attracting]),
        tuple(term for raw in repelling if raw.label_selector and (term := _term(raw))),
        _all_or_none([_spread_constraint(raw) for raw in hard_spread]),
        tuple(filter(_is_small, preferred_nodes[:MOST_TERMS])),
        (*_weighted_terms(affinity, 1), *_weighted_terms(anti_affinity, -1)),
        _all_or_none([_spread_constraint(raw) for raw in soft_spread]),
    )
    return NO_PEER_RULES if rules == NO_PEER_RULES else rules


def _all_or_none(rules: Sequence[R | None]) -> tuple[R, ...]:
    """Return the rules if all of them are readable and few enough, or else none.

    Affinity terms depend on each other, as do spread constraints. A part of them could be stricter than all.
    """
    readable = tuple(rule for rule in rules if rule is not None)
    return readable if len(readable) == len(rules) <= MOST_TERMS else ()


def _term(raw: _RawTerm) -> PodAffinityTerm | None:
    labels = read_label_selector(raw.label_selector)
    namespace_labels = read_label_selector(raw.namespace_selector) if raw.namespace_selector else None
    names = len(raw.namespaces) + len(raw.match_label_keys) + len(raw.mismatch_label_keys)
    if not raw.topology_key or names + selector_size(labels + (namespace_labels or ())) > MOST_SELECTOR_VALUES:
        return None
    keys = raw.match_label_keys, raw.mismatch_label_keys
    return PodAffinityTerm(raw.topology_key, labels, raw.namespaces, namespace_labels, *keys)


def _spread_constraint(raw: RawSpreadConstraint) -> SpreadConstraint | None:
    term = _term(_RawTerm(raw.topology_key, raw.label_selector, match_label_keys=raw.match_label_keys))
    if term is None or raw.max_skew < 1:
        return None
    policies = raw.node_affinity_policy != "Ignore", raw.node_taints_policy == "Honor"
    return SpreadConstraint(term, raw.max_skew, raw.min_domains, *policies)


def _weighted_terms(affinity: RawPodAffinity, sign: int) -> Iterator[WeightedPodTerm]:
    for raw in affinity.preferred_during_scheduling_ignored_during_execution[:MOST_TERMS]:
        if term := _term(raw.pod_affinity_term):
            yield WeightedPodTerm(sign * raw.weight, term)


def _is_small(preferred: PreferredNodeTerm) -> bool:
    requirements = preferred.preference.match_expressions + preferred.preference.match_fields
    return selector_size(requirements[: MOST_SELECTOR_VALUES + 1]) <= MOST_SELECTOR_VALUES
