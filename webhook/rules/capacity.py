"""CapacityCheck: the scheduler's answer at apply time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from webhook.allocator.demand import Demand, Wanted, demand_of
from webhook.allocator.fit import STEPS_PER_FIT, Fit, fit
from webhook.allocator.selection import select
from webhook.model.budget import Budget, Exhausted
from webhook.model.claims import SPEC_PATHS
from webhook.model.placement import Placement, Toleration
from webhook.model.pods import QUEUE_GATE
from webhook.policy.capacity_check import Action, CapacityCheck
from webhook.policy.common import Policy
from webhook.rules.case import Case, Finding
from webhook.rules.count import count_claim, count_pod
from webhook.rules.defaults import spec_after_defaults
from webhook.rules.reservation.marks import without_holds

STALE_SECONDS = 60

_MOST_REASONS = 4
_ANY_TAINT = (Toleration(operator="Exists"),)
_ANY_NODE = Placement(tolerations=_ANY_TAINT)
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def validate(case: Case) -> Iterator[Finding]:
    # A pod was checked with its template. Refusing its claim now would only hide the cause in an event.
    if case.claim and (case.claim.pod_claim_name or case.claim.made_by_scheduler):
        return
    for policy in case.context.policies.capacity_checks:
        if case.matches(policy) and _concerns(policy, case) and (finding := _finding(policy, case, *_judge(case))):
            yield finding


def pod_demand(case: Case) -> Demand:
    """What the pod under review will need, with the defaults that its generated claims will get."""
    assert case.pod
    if case.demand is None:
        demand = demand_of(case.pod, case.context.cluster, lambda template: spec_after_defaults(template, case))
        # Holds are the Reservation's to judge, which does not depend on whether the nodes are marked yet.
        has_holds = case.context.policies.reservations
        case.demand = replace(demand, placement=without_holds(demand.placement)) if has_holds else demand
    return case.demand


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
    case.fit = case.fit or fit(demand, case.context.cluster, _budget(case))
    return demand, case.fit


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
    if spec.when_never == "Deny" and result.verdict == "never" and _may_fit_once_tolerated(case, demand):
        return _say(policy, case, result, "Warn", "capacity-unknown", "needs a toleration that may be added later")
    if result.verdict == "busy":
        action = spec.when_busy if case.kind in ("Pod", "ResourceClaim") else at_most_warn
        return _say(policy, case, result, action, "busy", "has to wait for room")
    action = spec.when_selector_fails if result.cause else spec.when_never
    # A claim does not know its pod, whose node selector may keep it away from the devices that make it fail.
    if result.verdict == "error" and case.claim and action == "Deny" and not _has_hopeless_selector(demand, case):
        elsewhere = fit(demand, cluster, _budget(case), room=cluster.vacant_room)
        action = "Deny" if elsewhere.verdict == "never" or elsewhere.cause else "Warn"
    if result.cause:
        return _say(policy, case, result, action, "selector-fails", "cannot be scheduled")
    return _say(policy, case, result, action, "never-fits", "can never be scheduled")


def _has_hopeless_selector(demand: Demand, case: Case) -> bool:
    """One that fails on some devices and matches none, as a misspelling does. A fallback must not hide it."""
    cluster, budget = case.context.cluster, _budget(case)
    alternatives = [each for claim in demand.claims for request in claim.spec.requests for each in request.alternatives]
    with suppress(Exhausted):
        for each in alternatives:
            if served := cluster.classes.get(each.device_class):
                selectors = (*served.selectors, *each.selectors)
                found = [select(selectors, layout, budget) for layout in list(cluster.inventory.layouts)]
                if any(one.failures for one in found) and not any(one.matches | one.by_serial for one in found):
                    return True
    return False


def _may_fit_once_tolerated(case: Case, demand: Demand) -> bool:
    if not (later := _later_tolerations(case)):
        return False
    placement = msgspec.structs.replace(demand.placement, tolerations=(*demand.placement.tolerations, *later))
    return fit(replace(demand, placement=placement), case.context.cluster, _budget(case)).verdict != "never"


def _later_tolerations(case: Case) -> tuple[Toleration, ...]:
    """What others commonly add between this review and scheduling."""
    if (pod := case.pod) is None:
        return ()
    suspended = case.kind == "Job" and case.request["object"]["spec"].get("suspend")
    if suspended or _KUEUE_LABEL in pod.labels or any(gate != QUEUE_GATE for gate in pod.spec.gates):
        return _ANY_TAINT
    if case.kind == "Pod":
        return ()
    # The ExtendedResourceToleration admission plugin edits pods, but not their templates.
    return tuple(Toleration(resource, "Exists", effect="NoSchedule") for resource in pod.spec.extended)


def _say(
    policy: Policy[CapacityCheck], case: Case, result: Fit, action: Action, code: str, text: str
) -> Finding | None:
    if action == "Allow":
        return None
    # The DaemonSet controller gives up a round at the first refusal, so one unfit node would hold up the others.
    if case.pod and case.pod.controller_kind == "DaemonSet":
        action = "Warn"
    reasons = result.reasons(False)
    shown = reasons[: _MOST_REASONS if action == "Deny" else 1]
    problem = f"{text}: {'. '.join(shown)}" if shown else text
    path = (*SPEC_PATHS[case.kind], "devices", "requests") if case.claim else ("spec",)
    remedy = "try again later" if code == "busy" else "change the request; `gpuwarden fit` gives all the reasons"
    return Finding(policy, code, problem, remedy if action == "Deny" else "", path, refuses=action == "Deny")


def _budget(case: Case) -> Budget:
    return Budget(STEPS_PER_FIT, case.budget.pause)
