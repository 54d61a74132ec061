"""PodDisruptionBudgets, which steer the queue's choice of victims."""

from typing import NamedTuple

import msgspec

from webhook.model.decoding import Json, Partial, decode
from webhook.model.nodes.constraints import LabelRequirements, Requirement


class DisruptionBudget(NamedTuple):
    selector: LabelRequirements
    disruptions_allowed: int


class _Selector(Partial):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class _Spec(Partial):
    selector: _Selector | None = None


class _Status(Partial):
    disruptions_allowed: int = 0


class _Budget(Partial):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_disruption_budget(raw: Json) -> DisruptionBudget | None:
    """Return the budget, or None if it has no selector and so covers no pod."""
    budget = decode(raw, _Budget)
    if (selector := budget.spec.selector) is None:
        return None
    equal = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    return DisruptionBudget((*equal, *selector.match_expressions), budget.status.disruptions_allowed)
