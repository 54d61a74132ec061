"""CapacityCheck: the scheduler's answer at apply time."""

from collections.abc import Iterator
from dataclasses import replace

from webhook.allocator.demand import Demand, Wanted, demand_of
from webhook.allocator.fit import STEPS_PER_FIT, Fit, fit
from webhook.model.budget import Budget
from webhook.model.claims import SPEC_PATHS
from webhook.model.placement import Placement, Toleration
from webhook.policy.capacity_check import Action, CapacityCheck
from webhook.policy.common import Policy
from webhook.rules.case import Case, Finding
from webhook.rules.count import count_claim, count_pod
from webhook.rules.defaults import spec_after_defaults
from webhook.rules.reservation.marks import without_holds

STALE_SECONDS = 60

_MOST_REASONS = 4
_ANY_NODE = Placement(tolerations=(Toleration(operator="Exists"),))


def validate(case: Case) -> Iterator[Finding]:
    # A pod was checked with its template. Refusing its claim now would only hide the cause in an event.
    if case.claim and (case.claim.pod_claim_name or case.claim.made_by_scheduler):
        return
    judged: tuple[Demand, Fit] | None = None
    for policy in case.context.policies.capacity_checks:
        if case.matches(policy) and _concerns(policy, case):
            judged = judged or _judge(case)
            if finding := _finding(policy, case, *judged):
                yield finding


def pod_demand(case: Case) -> Demand:
    """What the pod under review will need, with the defaults that its generated claims will get."""
    assert case.pod
    demand = demand_of(case.pod, case.context.cluster, lambda template: spec_after_defaults(template, case))
    # Holds are the Reservation's to judge, which does not depend on whether the nodes are marked yet.
    return replace(demand, placement=without_holds(demand.placement)) if case.context.policies.reservations else demand


def _concerns(policy: Policy[CapacityCheck], case: Case) -> bool:
    scope = case.context.scope(policy.spec.devices)
    if case.claim:
        return bool(count_claim(case.claim, scope, case.budget).items)
    assert case.pod
    return bool(count_pod(case.pod, scope, case.budget).items or demand_of(case.pod, scope.cluster).missing)


def _judge(case: Case) -> tuple[Demand, Fit]:
    if claim := case.claim:
        spec = claim.spec if claim.kind == "ResourceClaim" else spec_after_defaults(claim, case)
        demand = Demand(claims=(Wanted(claim.name, "", spec),), placement=_ANY_NODE)
    else:
        demand = pod_demand(case)
    return demand, fit(demand, case.context.cluster, _budget(case))


def _finding(policy: Policy[CapacityCheck], case: Case, demand: Demand, result: Fit) -> Finding | None:
    spec, cluster = policy.spec, case.context.cluster
    if result.verdict == "fits":
        return None
    if result.verdict == "unknown" or result.cause == "invalid-pool":
        return _say(policy, case, result, "Warn", "capacity-unknown", "capacity could not be checked")
    if result.cause == "invalid-selector" and not case.offline:
        # The API server has accepted the expression, so it is this dialect that falls short.
        return _say(policy, case, result, "Warn", "capacity-unknown", "capacity could not be checked")
    if case.context.view_age() > STALE_SECONDS:
        return _say(policy, case, result, "Warn", "capacity-unknown", "capacity was checked against an old view")
    at_most_warn: Action = "Allow" if spec.when_busy == "Allow" else "Warn"
    if result.verdict != "error" and any(
        fit(demand, cluster, _budget(case), room=spare.cluster.vacant_room).verdict == "fits"
        for spare in spec.scaled_to_zero
    ):
        return _say(policy, case, result, at_most_warn, "needs-scale-up", "has to wait for room, or for a new node")
    if result.verdict == "busy":
        action = spec.when_busy if case.kind in ("Pod", "ResourceClaim") else at_most_warn
        return _say(policy, case, result, action, "busy", "has to wait for room")
    action = spec.when_selector_fails if result.cause else spec.when_never
    # A claim does not know its pod, whose node selector may keep it away from the devices that make it fail.
    if result.verdict == "error" and case.claim and action == "Deny":
        elsewhere = fit(demand, cluster, _budget(case), room=cluster.vacant_room)
        action = "Deny" if elsewhere.verdict == "never" or elsewhere.cause else "Warn"
    if result.cause:
        return _say(policy, case, result, action, "selector-fails", "cannot be scheduled")
    return _say(policy, case, result, action, "never-fits", "can never be scheduled")


def _say(
    policy: Policy[CapacityCheck], case: Case, result: Fit, action: Action, code: str, text: str
) -> Finding | None:
    if action == "Allow":
        return None
    reasons = result.reasons(False)
    shown = reasons[: _MOST_REASONS if action == "Deny" else 1]
    problem = f"{text}: {'. '.join(shown)}" if shown else text
    path = (*SPEC_PATHS[case.kind], "devices", "requests") if case.claim else ("spec",)
    remedy = "try again later" if code == "busy" else "change the request; `gpuwarden fit` gives all the reasons"
    return Finding(policy, code, problem, remedy if action == "Deny" else "", path, refuses=action == "Deny")


def _budget(case: Case) -> Budget:
    return Budget(STEPS_PER_FIT, case.budget.pause)
