"""The policy kinds. Admission, audit, indexes, status, CRDs and RBAC all follow from this table."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from webhook.conflicts import held_rollout, rollout
from webhook.conflicts.reservation_warnings import review_limit, review_placement, review_reservation
from webhook.conflicts.share_tree import review_share
from webhook.kinds import columns
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.claim_defaults import ClaimDefaults
from webhook.policy.common import Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.policy.policies import Policies
from webhook.policy.reservation import Reservation
from webhook.queue.admission import (
    eviction_safety,
    gate,
    kueue,
    late_claims,
    node_name,
    protected,
    share_findings,
    withdrawn,
)
from webhook.quota import edits as share_edits
from webhook.quota import resize
from webhook.rules import capacity_check, claim_defaults
from webhook.rules.attributes import Attributes, ClaimDefaulter, Finding, KindHooks, LeftToKueue, RewriteCheck, Trigger
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.device_limit import caps, runtime, totals_admission, visible_devices
from webhook.rules.device_limit import edits as limit_edits
from webhook.rules.device_limit.booking import Booking
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.rules.reservation import admission as reservation
from webhook.rules.reservation.holds import HoldIndex
from webhook.workloads.index import WorkloadIndex

Validator = Callable[[Attributes], Iterable[Finding | Booking | LeftToKueue]]
Mutator = Callable[[Attributes, Json], Iterable[Finding]]
"""A mutator edits a draft copy of the object if its policy is enforced. Mutators run in the table's order."""
PolicyReviewer = Callable[[Policy[Any], PolicyContext, datetime, Pause], Iterable[Finding]]


@dataclass(frozen=True)
class PolicyKind:
    """One kind of policy, with its rules.

    A kind's functions run only while a policy of that kind exists. A function that two kinds share runs once.
    """

    spec: type[Spec]
    plural: str
    columns: Mapping[str, str] = field(default_factory=dict)
    """The columns of `kubectl get`, with their JSON paths."""
    status: Callable[[Policy[Any], PolicyContext, datetime, Budget], Json] = lambda *_: {}
    """Returns the status fields behind those columns, where no controller reports them."""
    mutate: Mapping[str, Mutator] = field(default_factory=dict)
    """The mutator for each kind of new object."""
    validate: Mapping[Trigger, tuple[Validator, ...]] = field(default_factory=dict)
    only_if: Mapping[Mutator | Validator, Callable[[Any], bool]] = field(default_factory=dict)
    """For a mutator or validator that only some policies need, whether one with this spec does."""
    review: PolicyReviewer | None = None
    """Warns about a policy of this kind that is being applied. It runs for the first one too."""
    default_claim: ClaimDefaulter | None = None
    permits_claim: RewriteCheck | None = None
    indexes: tuple[type[Index], ...] = ()
    """The indexes that the server keeps current between requests."""
    audit: Literal["always", "unless-running", "never"] = "always"


_QUEUE_CHECKS = (late_claims.validate, share_findings.validate, gate.validate)
"""What both a FairShare and a Placement check in pods and claims, new or stored."""
_KINDS = (
    PolicyKind(
        DeviceLimit,
        "devicelimits",
        mutate={"Pod": runtime.mutate},
        columns={
            "Per-Container": ".spec.maxPerContainer",
            "Per-Pod": ".spec.maxPerPod",
            "Per-Namespace": ".spec.maxPerNamespace",
            "Busiest": ".status.columns.busiest",
            "Total": ".spec.maxTotal",
            "Used": ".status.used",
        },
        status=columns.of_limit,
        validate={
            "devices": (caps.validate, runtime.validate, totals_admission.validate, rollout.validate),
            "pod-update": (caps.validate, runtime.validate, totals_admission.validate, limit_edits.validate),
            "resize": (resize.validate,),
            "ephemeral": (visible_devices.validate_ephemeral,),
            "template-edit": (caps.validate_template_edit, runtime.validate, rollout.validate),
            "stored": (caps.validate, runtime.validate, totals_admission.validate_stored),
        },
        only_if={runtime.mutate: runtime.is_limited, runtime.validate: runtime.is_limited},
        review=review_limit,
        permits_claim=totals_admission.permits_claim,
        indexes=(LimitUsageIndex,),
    ),
    PolicyKind(
        ClaimDefaults,
        "claimdefaults",
        columns={"Prefer": ".status.columns.prefer", "Fallback": ".status.columns.fallback"},
        status=columns.of_defaults,
        mutate={"ResourceClaim": claim_defaults.mutate},
        default_claim=claim_defaults.spec_after_defaults,
        audit="never",
    ),
    PolicyKind(
        CapacityCheck,
        "capacitychecks",
        columns={"When-Never": ".status.columns.whenNever", "When-Busy": ".status.columns.whenBusy"},
        status=columns.of_check,
        validate={
            "devices": (capacity_check.validate, rollout.validate),
            "template-edit": (rollout.validate,),
            "stored": (capacity_check.validate,),
        },
        audit="unless-running",
    ),
    PolicyKind(
        Reservation,
        "reservations",
        columns={
            "Owner": ".status.columns.owner",
            "Phase": ".status.phase",
            "Start": ".status.start",
            "End": ".status.end",
            "At-Risk": '.status.conditions[?(@.type=="AtRisk")].status',
            "Reason": '.status.conditions[?(@.type=="AtRisk")].reason',
        },
        status=columns.of_reservation,
        mutate={"Pod": reservation.mutate},
        validate={
            "resize": (resize.validate,),
            "devices": (reservation.validate, held_rollout.validate),
            "template-edit": (held_rollout.validate,),
            "binding": (reservation.validate_binding,),
        },
        review=review_reservation,
        indexes=(HoldIndex,),
        audit="never",
    ),
    PolicyKind(
        FairShare,
        "fairshares",
        columns={
            "Parent": ".spec.parent",
            "Quota": ".status.columns.quota",
            "Used": ".status.columns.used",
            "Share": ".status.share",
            "Waiting": ".status.waiting",
            "Stop-Policy": ".status.columns.stopPolicy",
        },
        mutate={"Pod": gate.mutate},
        validate={
            "devices": (*_QUEUE_CHECKS, node_name.validate, kueue.validate, rollout.validate, eviction_safety.validate),
            "pod-update": (gate.validate_update, share_edits.validate, protected.validate_update),
            "resize": (resize.validate,),
            "template-edit": (rollout.validate,),
            "binding": (withdrawn.validate_binding,),
            "stored": _QUEUE_CHECKS,
        },
        review=review_share,
        indexes=(WorkloadIndex,),
    ),
    PolicyKind(
        Placement,
        "placements",
        columns={
            "Strategy": ".status.columns.strategy",
            "Groups": ".status.columns.groups",
            "Waiting": ".status.waiting",
            "Waiting-Groups": ".status.waitingGroups",
        },
        status=columns.of_placement,
        mutate={"Pod": gate.mutate},
        validate={
            "devices": (*_QUEUE_CHECKS, node_name.validate, kueue.validate, rollout.validate),
            "template-edit": (rollout.validate,),
            "pod-update": (gate.validate_update,),
            "resize": (resize.validate,),
            "binding": (withdrawn.validate_binding,),
            "stored": _QUEUE_CHECKS,
        },
        review=review_placement,
        indexes=(WorkloadIndex,),
    ),
)
POLICY_KINDS = {kind.spec.__name__: kind for kind in _KINDS}
KIND_HOOKS = KindHooks(
    tuple(kind.default_claim for kind in _KINDS if kind.default_claim),
    tuple(kind.permits_claim for kind in _KINDS if kind.permits_claim),
    gate.waits_in_queue,
    gate.tolerations_to_come,
    runtime.default_under_review,
)


@lru_cache(maxsize=1)
def kinds_in(policies: Policies) -> list[PolicyKind]:
    return [kind for kind in POLICY_KINDS.values() if policies.of(kind.spec)]


@lru_cache(maxsize=8)
def validators_in(policies: Policies, trigger: Trigger) -> list[Validator]:
    rules = ((kind, rule) for kind in kinds_in(policies) for rule in kind.validate.get(trigger, ()))
    return list(dict.fromkeys(rule for kind, rule in rules if _is_needed(rule, kind, policies)))


@lru_cache(maxsize=8)
def mutators_in(policies: Policies, object_kind: str) -> list[Mutator]:
    rules = ((kind, kind.mutate[object_kind]) for kind in kinds_in(policies) if object_kind in kind.mutate)
    return list(dict.fromkeys(rule for kind, rule in rules if _is_needed(rule, kind, policies)))


def _is_needed(rule: Mutator | Validator, kind: PolicyKind, policies: Policies) -> bool:
    return rule not in kind.only_if or any(kind.only_if[rule](policy.spec) for policy in policies.of(kind.spec))
