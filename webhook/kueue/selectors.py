"""Label selectors for namespaces, and the sets of nodes that flavors stand for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from webhook.kueue.fields import LABEL, QUALIFIED, FieldReader
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import LabelRequirements, Requirement

NAME_LABEL = "kubernetes.io/metadata.name"
NodeLabels = Mapping[str, str]


def read_selector(parent: FieldReader, key: str) -> LabelRequirements | None:
    """Return the requirements of a label selector, or None if it is absent."""
    selector = parent.section(key)
    requirements = list(having(selector.labels("matchLabels")))
    for expression in selector.sections("matchExpressions"):
        label, values = expression.required_text("key", QUALIFIED), expression.texts("values", LABEL)
        if not (operator := expression.choice("operator", ("", "In", "NotIn", "Exists", "DoesNotExist"))):
            raise expression.missing("operator")
        if bool(values) != (operator in ("In", "NotIn")):
            raise expression.error("values", f"must {'' if values else 'not '}be empty with the operator {operator}")
        requirements.append(Requirement(label, operator, tuple(values)))
    return tuple(requirements) if parent.has(key) else None


def having(labels: NodeLabels) -> LabelRequirements:
    """Return the requirements that select the nodes with all these labels."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def written_selector(requirements: LabelRequirements) -> Json:
    """Return the selector as a policy states it."""
    labels: dict[str, str] = {}
    expressions = []
    for rule in dict.fromkeys(requirements):
        if rule.operator == "In" and len(rule.values) == 1 and rule.key not in labels:
            labels[rule.key] = rule.values[0]
        else:
            values = {"values": list(rule.values)} if rule.values else {}
            expressions.append({"key": rule.key, "operator": rule.operator, **values})
    return {name: part for name, part in (("matchLabels", labels), ("matchExpressions", expressions)) if part}


def are_disjoint(first: LabelRequirements, second: LabelRequirements) -> bool:
    """Return whether no set of labels can meet both selectors."""
    pairs = ((left, right) for left, right in product(first, second) if left.key == right.key)
    return any(_rules_out(left, right) or _rules_out(right, left) for left, right in pairs)


def _rules_out(rule: Requirement, other: Requirement) -> bool:
    if rule.operator == "In":
        return not any(other.accepts(value) for value in rule.values)
    return (rule.operator, other.operator) == ("Exists", "DoesNotExist")


def nodes_outside(labels: NodeLabels, excluded: Sequence[NodeLabels]) -> Iterator[LabelRequirements]:
    """Yield disjoint selectors that together pick the nodes that have `labels` and match none of `excluded`."""
    overlapping = (other for other in excluded if all(labels.get(key, value) == value for key, value in other.items()))
    rest = [{key: value for key, value in other.items() if key not in labels} for other in overlapping]
    if not rest:
        yield having(labels)
    elif all(rest):
        _, key = min((len(other), min(other)) for other in rest)
        values = tuple(sorted({other[key] for other in rest if key in other}))
        for selector in nodes_outside(labels, [other for other in rest if key not in other]):
            yield *selector, Requirement(key, "NotIn", values)
        for value in values:
            yield from nodes_outside({**labels, key: value}, rest)
