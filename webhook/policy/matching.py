"""The `match` and `exclude` fields, which say which objects a policy is about."""

from collections.abc import Callable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from webhook.cel import CelError, compile_condition
from webhook.model.budget import Budget, Exhausted
from webhook.model.nodes.constraints import Requirement, all_accept
from webhook.model.pods.pod import Pod
from webhook.policy.fields import ConditionText, Model, Moment, Name

STEPS_PER_CONDITION = 20_000
_STEPS_WORTH_KEEPING = 100
_PACKED_BYTES_PER_STEP = 64


class MatchInput(NamedTuple):
    """An object as a match sees it."""

    namespace: str
    namespace_labels: Mapping[str, str]
    labels: Mapping[str, str]
    variables: Callable[[], Mapping[str, Any]]
    """`object` and `request`, built only if a condition asks."""
    stored: Pod | None = None
    """The record that `object` comes from, which remembers costly verdicts."""
    budget: Budget | None = None
    """What all conditions may spend together. Once it is exhausted, they cannot be evaluated."""

    def verdict(self, condition: str) -> bool | None:
        """Return whether the condition holds for the object, or None if it cannot be evaluated."""
        pod, budget = self.stored, self.budget or Budget.unlimited()
        if pod and pod.costly_verdicts and condition in pod.costly_verdicts:
            return pod.costly_verdicts[condition]
        if (left := budget.left) < 0:
            return None
        with budget.portion(STEPS_PER_CONDITION) as steps:
            try:
                verdict: bool | None = compile_condition(condition).holds(self.variables(), steps)
            except (CelError, Exhausted):
                verdict = None
        was_cut_short = steps.left < 0 and left < STEPS_PER_CONDITION
        # Unpacking a large pod costs no steps, so that the verdict is the same as at admission, but it takes time.
        cost = left - budget.left + (len(pod.packed) // _PACKED_BYTES_PER_STEP if pod else 0)
        if pod and cost > _STEPS_WORTH_KEEPING and not was_cut_short:
            pod.costly_verdicts = (pod.costly_verdicts or {}) | {condition: verdict}
        return verdict


class LabelRequirement(Model):
    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class LabelSelector(Model):
    """A Kubernetes label selector."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[LabelRequirement, ...] = ()

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        labels = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return *labels, *(Requirement(given.key, given.operator, given.values) for given in self.match_expressions)

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return all_accept(self.requirements, labels)


class Match(Model):
    """All the parts that are given must hold."""

    namespaces: tuple[Name, ...] = ()
    """Namespace names; `*` and `?` are wildcards."""
    namespace_selector: LabelSelector | None = None
    """The namespace's labels."""
    selector: LabelSelector | None = None
    """The object's own labels, which tenants control. For a workload, those of its pod template."""
    condition: ConditionText | None = None
    """CEL over `object` and `request`. For a workload, `object` is the pod that it will create."""

    @cached_property
    def _wildcards(self) -> list[str]:
        return [pattern for pattern in self.namespaces if not set(pattern).isdisjoint("*?[")]

    def covers_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        is_named = not self.namespaces or name in self.namespaces
        if not (is_named or any(fnmatchcase(name, pattern) for pattern in self._wildcards)):
            return False
        return self.namespace_selector is None or self.namespace_selector.accepts(labels)

    def matches(self, match_input: MatchInput, on_error: bool) -> bool:
        """Return whether the object meets every part. `on_error` is the answer if the condition cannot be evaluated."""
        if not self.covers_namespace(match_input.namespace, match_input.namespace_labels):
            return False
        if self.selector and not self.selector.accepts(match_input.labels):
            return False
        if self.condition is None:
            return True
        verdict = match_input.verdict(self.condition)
        return on_error if verdict is None else verdict


class Exclusion(Match):
    """A match that a policy leaves alone."""

    until: Moment | None = None
    """When the exclusion ends, in RFC 3339."""

    def in_force(self, now: datetime) -> bool:
        return self.until is None or now < self.until
