"""Node selectors, taints and tolerations."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, product

from webhook.model.decoding import Value

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_FEW = 8
_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}

NODE_NAME = "metadata.name"
"""The one key of `matchFields`."""


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Return whether a label's value, or None for its absence, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return len(self.values) == 1 and _compares(value, self.operator, self.values[0])


LabelRequirements = tuple[Requirement, ...]
"""All of them must hold."""


def all_accept(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in requirements)


def opposite(requirement: Requirement) -> Requirement:
    """Return the negation of a requirement that has one of a label selector's operators."""
    return Requirement(requirement.key, _OPPOSITE[requirement.operator], requirement.values)


def spelled(requirements: Iterable[Requirement]) -> str:
    """Return the requirements as a selector for `kubectl get nodes -l`."""

    def spell(requirement: Requirement) -> str:
        if not requirement.values:
            return requirement.key if requirement.operator == "Exists" else f"!{requirement.key}"
        if len(requirement.values) == 1:
            return f"{requirement.key}{'=' if requirement.operator == 'In' else '!='}{requirement.values[0]}"
        return f"{requirement.key} {requirement.operator.lower()} ({','.join(requirement.values)})"

    return ",".join(map(spell, requirements))


class GpuModel(Value, frozen=True):
    """The nodes that meet some of the policies' node selectors, and none of the others."""

    inside: tuple[LabelRequirements, ...]
    outside: tuple[LabelRequirements, ...]

    def is_inside(self, selector: LabelRequirements) -> bool | None:
        return True if selector in self.inside else False if selector in self.outside else None

    def __str__(self) -> str:
        return ",".join(map(spelled, self.inside)) or "other nodes"


class Term(Value, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def accepts(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all_accept(self.match_expressions, labels)
            and all(requirement.accepts(name) for requirement in self.match_fields)
        )


class NodeSelector(Value, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()

    def accepts(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.accepts(name, labels) for term in self.node_selector_terms)

    @classmethod
    def naming(cls, node: str) -> "NodeSelector":
        return cls((Term(match_fields=(Requirement(NODE_NAME, "In", (node,)),)),))


class Taint(Value, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def repels(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists" or _compares(taint.value, self.operator, self.value)


class NodeConstraints(Value, frozen=True):
    """What a pod says about the nodes it may run on."""

    node_selector: tuple[Requirement, ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()

    @property
    def names_nodes(self) -> bool:
        return bool(self.node_selector or self.affinity)


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return not taint.repels or any(toleration.tolerates(taint) for toleration in tolerations)


def tolerated_by(tolerations: Sequence[Toleration]) -> Callable[[Taint], bool]:
    """Return a test like `tolerated` for many taints, which looks only at the tolerations that could match."""
    if len(tolerations) <= _FEW:
        return lambda taint: tolerated(taint, tolerations)
    by_value: dict[tuple[str, str | None], set[Toleration]] = {}
    for toleration in tolerations:
        exact = toleration.operator in ("", "Equal")
        by_value.setdefault((toleration.key, toleration.value if exact else None), set()).add(toleration)

    def is_tolerated(taint: Taint) -> bool:
        places = product((taint.key, ""), (taint.value, None))
        return tolerated(taint, chain.from_iterable(by_value.get(place, ()) for place in places))

    return is_tolerated


def as_integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _compares(value: str | None, operator: str, bound: str) -> bool:
    number, limit = as_integer(value or ""), as_integer(bound)
    if number is None or limit is None:
        return False
    return (operator == "Gt" and number > limit) or (operator == "Lt" and number < limit)
