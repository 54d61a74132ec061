"""What all policy kinds share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from webhook.cel.expressions import compile_condition
from webhook.model.decoding import Json
from webhook.model.errors import FieldError, FieldPath
from webhook.model.nodes.constraints import LabelRequirements
from webhook.policy.fields import DeviceSelector, Model, Name, Number
from webhook.policy.matching import Exclusion, LabelSelector, Match, MatchInput

API_VERSION = "gpuwarden.dev/v1"

Mode = Literal["Enforce", "Warn", "Audit"]


class Devices(Model):
    """What counts: the union of the parts. With none given, all Intel, NVIDIA and AMD GPUs."""

    resources: tuple[Name, ...] = ()
    """Extended resources such as `gpu.intel.com/i915`; `*` and `?` are wildcards."""
    device_classes: tuple[Name, ...] = ()
    """DeviceClass names, with wildcards. A request through another class counts if it can get only their devices."""
    selector: DeviceSelector | None = None
    """CEL over `device`. Counts any request that could get such a device, through any class."""
    node_selector: LabelSelector | None = None
    """Only devices on such nodes, as of one GPU model. A pod without a node counts if it could land on one."""
    weights: dict[str, Number] = Field(default_factory=dict)
    """Cards (GPU equivalents) for each device of a resource or class, in totals and FairShare quotas."""
    fractions: Literal["Whole", "Auto"] | None = None
    """`Auto` counts a MIG, time-sliced, MPS, Intel or HAMi unit as its part of a card, and `Whole` as one card.
    `weights` wins. Default: `Auto`, but `Whole` if `resources` is given."""

    @property
    def counts_fractions(self) -> bool:
        return self.fractions == "Auto" if self.fractions else not self.resources

    @cached_property
    def with_fractions(self) -> "Devices":
        """Return the same devices, with each unit counted as its part of a card."""
        if self.counts_fractions:
            return self
        fields = {name: getattr(self, name) for name in Devices.model_fields}
        fields["fractions"] = "Auto"
        return Devices.model_construct(**fields)

    @property
    def names_any(self) -> bool:
        return bool(self.resources or self.device_classes or self.selector)

    @property
    def node_requirements(self) -> LabelRequirements:
        return self.node_selector.requirements if self.node_selector else ()


class Spec(Model):
    mode: Mode = "Enforce"
    """`Warn` admits and tells the user. `Audit` admits and only records. Neither changes objects."""
    match: Match | None = None
    """Which objects the policy is about. Default: all."""
    exclude: tuple[Exclusion, ...] = ()
    """Objects that match any of these are left alone."""
    devices: Devices = Field(default_factory=Devices)
    """Which devices the policy is about."""
    message: Annotated[str, Field(max_length=1000)] | None = None
    """Added to this policy's refusals and warnings, such as whom to ask."""

    @property
    def note(self) -> str:
        """Return the policy's `message` on one line."""
        return " ".join(self.message.split()) if self.message else ""

    def applies_to(self, match_input: MatchInput, now: datetime, on_error: bool) -> bool:
        """Return whether the object matches and is not excluded. `on_error` decides where a condition fails."""
        if self.match and not self.match.matches(match_input, on_error):
            return False
        excluded = self.exclude and any(
            exclusion.in_force(now) and exclusion.matches(match_input, not on_error) for exclusion in self.exclude
        )
        return not excluded

    def covers_namespace(self, name: str, labels: Mapping[str, str], now: datetime) -> bool:
        """Return whether the policy may apply to some object in this namespace."""
        whole = (exclusion for exclusion in self.exclude if not exclusion.selector and not exclusion.condition)
        if any(exclusion.in_force(now) and exclusion.covers_namespace(name, labels) for exclusion in whole):
            return False
        return self.match is None or self.match.covers_namespace(name, labels)

    def stored_pod_matches(self) -> Mapping[FieldPath, Match | None]:
        """Return the matches that are evaluated again on pods that the cluster has stored."""
        return {}

    def own_matches(self) -> dict[FieldPath, Match | None]:
        return {("match",): self.match} | {("exclude", index): match for index, match in enumerate(self.exclude)}

    def unrepeatable_conditions(self, only: str = "") -> Iterator[FieldError]:
        """Yield an error for each condition that reads a part of the request that a stored pod no longer has.

        With `only`, just that part is looked for.
        """
        for path, match in self.stored_pod_matches().items():
            reads = compile_condition(match.condition).request_fields if match and match.condition else frozenset()
            if only in reads if only else reads - {"namespace", "operation"}:
                yield FieldError(
                    (*path, "condition"),
                    "may read only `object`, `request.namespace` and `request.operation`: it is evaluated again on "
                    "stored pods, where the rest is unknown; match on the namespace or object.spec.serviceAccountName",
                )


S_co = TypeVar("S_co", bound=Spec, covariant=True)


@dataclass(frozen=True, slots=True, eq=False)
class Policy(Generic[S_co]):
    kind: str
    name: str
    spec: S_co
    uid: str = ""
    """Empty for a policy from a file."""
    generation: int = 0
    written: Json = field(default_factory=dict)
    """The spec as its author gave it."""

    @property
    def is_enforced(self) -> bool:
        return self.spec.mode == "Enforce"
