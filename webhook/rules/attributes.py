"""The input of a rule, `Attributes`, and its output, `Finding`."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from webhook.adapters.templates import PodTemplate
from webhook.allocator.fit import Fit
from webhook.allocator.requirements import PodRequirements
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.dra.claims import Claim, ClaimSpec
from webhook.model.errors import FieldPath
from webhook.model.nodes.constraints import Toleration
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.model.text import with_note
from webhook.policy.common import Policy, Spec
from webhook.policy.matching import MatchInput
from webhook.rules.context import PolicyContext

MOST_OF_ONE_CODE = 100
"""The most findings of one code that a policy reports for one pod, which can have a hundred thousand containers."""
STORED = "STORED"
"""The `operation` for an object from the cache, which no request is about."""


class Finding(NamedTuple):
    """One problem that a policy found. Rules ignore the policy's mode, which admission applies in one place."""

    policy: Policy[Spec]
    code: str
    problem: str
    remedy: str = ""
    path: FieldPath = ()
    """For a workload, relative to its pod template."""
    refuses: bool = True
    retryable: bool = False
    """Argo Workflows and Tekton retry a 403 that says "exceeded quota", and fail the run on any other."""

    @property
    def message(self) -> str:
        return with_note(self._explanation, self.policy.spec.note)

    @property
    def without_note(self) -> str:
        return f'{self.policy.kind} "{self.policy.name}": [{self.code}] {self._explanation}'

    @property
    def _explanation(self) -> str:
        problem = f"exceeded quota: {self.problem}" if self.retryable else self.problem
        return f"{problem} ({self.remedy})" if self.remedy else problem

    def __str__(self) -> str:
        return with_note(self.without_note, self.policy.spec.note)


class LeftToKueue(NamedTuple):
    """A pod that this policy would queue if Kueue did not manage it."""

    policy: Policy[Spec]


Trigger = Literal["devices", "pod-update", "resize", "ephemeral", "binding", "template-edit", "stored"]
"""`devices` is a new pod, claim or template, a claim offered to a pod, or a workload whose devices have changed.
`resize` and `ephemeral` are a pod's subresources `resize` and `ephemeralcontainers`.
`template-edit` is a workload whose devices have not changed. Its rules can only warn.
`stored` is a pod, claim or template that the leader audits. Its rules must not go by what other pods use."""
POD_SUBRESOURCES: dict[str, Trigger] = {"resize": "resize", "ephemeralcontainers": "ephemeral", "status": "pod-update"}
"""The subresources whose updates the rules see. An update of `status` can change labels too."""
ClaimDefaulter = Callable[[Claim, "Attributes"], ClaimSpec]
"""Returns the spec that a claim generated from this template will end up with."""
RewriteCheck = Callable[[Claim, Claim, "Attributes"], bool]
"""Returns whether the first claim may be rewritten to the second without being refused for it."""


class KindHooks(NamedTuple):
    """Callbacks by which one policy kind learns what the others do to an object, without importing them."""

    defaulters: tuple[ClaimDefaulter, ...]
    rewrite_checks: tuple[RewriteCheck, ...]
    waits_in_queue: Callable[["Attributes"], bool]
    tolerations_to_come: Callable[["Attributes"], tuple[Toleration, ...]]
    default_deadline: Callable[["Attributes"], int | None]
    """The `activeDeadlineSeconds` that a pod which states none will be given."""


class Attributes(Struct):
    """One object under review, named as in the API server's admission chain."""

    context: PolicyContext
    now: datetime
    budget: Budget
    hooks: KindHooks
    request: Json
    """The AdmissionRequest."""
    trigger: Trigger
    kind: str
    operation: str
    namespace: str
    obj: Json
    """For a workload, the pod that it will create."""
    match_input: MatchInput
    pod: Pod | None = None
    """Set for pods and workloads."""
    claim: Claim | None = None
    """Set for claims and claim templates."""
    path: FieldPath = ()
    """For a workload, where the pod template stands."""
    offline: bool = False
    """No API server has looked at the object, so what it would refuse is ours to refuse."""
    template: PodTemplate | None = None
    """Set for workloads."""
    may_gain_tolerations: bool = False
    """An operator or a queue may add some to the template before a pod is created."""
    may_gain_selector: bool = False
    """A nodeSelector may be added too, by an operator, a queue or the namespace."""
    may_gain_labels: bool = False
    """The template will be merged with another."""
    is_managed: bool = False
    """The workload was made from another, and is only warned."""
    requirements: PodRequirements | None = None
    fit: Fit | None = None
    """`rules/fit_under_review.py` caches its results in `requirements` and `fit`."""

    @property
    def is_new_pod(self) -> bool:
        return self.kind == "Pod" and self.operation == "CREATE"

    @property
    def removes_gate(self) -> bool:
        """Return whether this update takes the queue's gate off the pod.

        The leader's own releases never get here, because the webhook configuration lets them pass.
        """
        if self.trigger != "pod-update" or self.pod is None or QUEUE_GATE in self.pod.spec.gates:
            return False
        return {"name": QUEUE_GATE} in (self.request["oldObject"].get("spec", {}).get("schedulingGates") or ())

    def matches(self, policy: Policy[Spec], on_error: bool = False) -> bool:
        return policy.spec.applies_to(self.match_input, self.now, on_error)
