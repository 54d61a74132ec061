"""What a rule is given, and what it gives back."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from webhook.allocator.demand import Demand
from webhook.allocator.fit import Fit
from webhook.model.budget import Budget
from webhook.model.claims import Claim
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath
from webhook.model.pods import Pod
from webhook.policy.common import Policy, Spec
from webhook.policy.matching import Subject
from webhook.rules.context import Context


class Finding(NamedTuple):
    """Something a policy has to say. Rules do not look at its mode; one place applies that."""

    policy: Policy[Spec]
    code: str
    problem: str
    remedy: str = ""
    path: FieldPath = ()
    """For a workload, relative to its pod template."""
    refuses: bool = True

    @property
    def message(self) -> str:
        return f"{self.problem} ({self.remedy})" if self.remedy else self.problem

    def __str__(self) -> str:
        return f'{self.policy.kind} "{self.policy.name}": [{self.code}] {self.message}'


class Case(Struct):
    """One object under review."""

    context: Context
    now: datetime
    budget: Budget
    request: Json
    """The AdmissionRequest."""
    kind: str
    operation: str
    namespace: str
    obj: Json
    """For a workload, the pod that it will create."""
    subject: Subject
    pod: Pod | None = None
    """Set for pods and workloads."""
    claim: Claim | None = None
    """Set for claims and claim templates."""
    offline: bool = False
    """No API server has looked at the object, so what it would refuse is ours to refuse."""
    demand: Demand | None = None
    fit: Fit | None = None
    """These two are filled in by the first rule that needs them."""

    @property
    def is_new_pod(self) -> bool:
        return self.kind == "Pod" and self.operation == "CREATE"

    def matches(self, policy: Policy[Spec], in_doubt: bool = False) -> bool:
        return policy.spec.applies_to(self.subject, self.now, in_doubt)


def devices(count: int) -> str:
    return "1 device" if count == 1 else f"{count} devices"
