"""The schema of FairShare."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal, Self

from pydantic import Field, model_validator

from webhook.model.errors import FieldError, FieldPath
from webhook.model.resources import is_requested
from webhook.policy.common import Devices, Spec
from webhook.policy.fields import SUBDOMAIN, Model, Name, Number, PositiveTimeSpan, Priority, TimeSpan
from webhook.policy.matching import Match

LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
QUALIFIED_NAME = re.compile(rf"((?=[^/]{{1,253}}/){SUBDOMAIN}/)?{LABEL_VALUE.pattern}", re.ASCII)
_SMALLEST_WEIGHT = Fraction(1, 10**9)


class QuotaToleration(Model):
    """As in a pod's spec."""

    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise FieldError(("value",), "must be empty with the operator Exists")
        if not (self.key or self.operator == "Exists"):
            raise FieldError(("key",), "is required with the operator Equal")
        for field, pattern in (("key", QUALIFIED_NAME), ("value", LABEL_VALUE)):
            if (text := getattr(self, field)) and not pattern.fullmatch(text):
                raise FieldError((field,), f'"{text}" is not a valid {field} of a taint')
        return self


class Quota(Model):
    """An amount of one sort of device, in cards, or of another resource that pods request."""

    name: Name
    """Quotas of the same name in one tree lend to each other."""
    nominal: Number = 0
    """What this FairShare owns: cards, or a quantity of its `resource` such as `4Ti`."""
    borrowing_limit: Number | None = None
    """How far above its quota it may go. Default: as far as others lend."""
    lending_limit: Number | None = None
    """How much of its quota others may use. Default: all."""
    devices: Devices | None = None
    """What counts. Default: the policy's `devices`, or else what this name means elsewhere in the tree."""
    resource: Name | None = None
    """Instead of `devices`, a resource such as `cpu` or `memory`. It counts all pods of workloads with devices."""
    tolerations: tuple[QuotaToleration, ...] | None = Field(default=None, max_length=32)
    """Added to the pods that count against this quota. Default: those of this name further up in the tree."""

    @model_validator(mode="after")
    def _counts_one_thing(self) -> Self:
        for field in ("devices", "tolerations"):
            if self.resource and getattr(self, field):
                raise FieldError((field,), "cannot be given together with `resource`")
        if self.resource and not is_requested(self.resource):
            raise FieldError(("resource",), f'"{self.resource}" is not a resource that pods request, such as cpu')
        return self


class FairShare(Spec):
    """One node in a tree of quotas that teams may borrow from each other."""

    parent: Name | None = None
    """The FairShare above this one. Only those without children match pods."""
    weight: Number = 1
    """Siblings borrow in proportion to their weights. At 0, it borrows only what no sibling wants."""
    quotas: tuple[Quota, ...] = Field(default=(), max_length=32)
    """What it owns. Of a name that it leaves out it owns nothing, and may borrow."""
    reclaim: Literal["Never", "Evict"] | None = None
    """Whether its waiting pods may preempt those of borrowers. Default: as its parent, and `Never` at a root."""
    preempt: Literal["Never", "LowerPriority"] | None = None
    """Whether its waiting pods may evict its own of lower priority. Default: as its parent, and `Never` at a root."""
    min_runtime: TimeSpan | None = None
    """The queue evicts none of its pods before they have run this long. Default: as its parent."""
    protected: Match | None = None
    """Pods that the queue never evicts, and that together never pass the share's own quota. Default: as its parent."""
    usage_half_life: TimeSpan | None = None
    """Of two that would borrow, the one with less past use for its weight goes first. Default: as its parent."""
    when_no_room: Literal["Auto", "Wait", "Release"] | None = None
    """`Auto` asks an autoscaler for nodes, `Release` goes by quota alone. Default: as its parent, or `Auto`."""
    stop_policy: Literal["None", "Hold", "HoldAndDrain"] | None = None
    """`Hold` starts nothing. `HoldAndDrain` also stops and requeues what runs. Default: as its parent, or `None`."""
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] | None = None
    """With `StrictFIFO`, no workload overtakes one that must wait. Default: as its parent, or `BestEffortFIFO`."""
    priority_classes: dict[str, Priority] | None = Field(default=None, max_length=256)
    """The priority for each value of a workload's label `kueue.x-k8s.io/priority-class`. Default: as its parent."""
    group_timeout: PositiveTimeSpan | None = None
    """How long a group may be broken before it is stopped and requeued. Default: as its parent, and `5m` at a root."""
    max_grace_period: TimeSpan | None = None
    """The longest that a preempted pod may take to stop. Default: as its parent, and `15m` at a root."""
    kueue_pods: Literal["Skip", "Queue"] | None = None
    """`Queue` also queues and counts the pods that Kueue admits. Default: as its parent, and `Skip` at a root."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if 0 < self.weight <= _SMALLEST_WEIGHT:
            raise FieldError(("weight",), "must be 0, or more than 0.000000001")
        names = [quota.name for quota in self.quotas]
        for position, name in enumerate(names):
            if name in names[:position]:
                raise FieldError(("quotas", position, "name"), f'"{name}" is given twice')
        for problem in self.unrepeatable_conditions():
            raise problem
        return self

    def stored_pod_matches(self) -> Mapping[FieldPath, Match | None]:
        return self.own_matches() | {("protected",): self.protected}
