"""The CapacityCheck rule, which predicts at apply time whether the scheduler can place a pod."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from webhook.allocator.fit import FailedSelector, Fit, fit
from webhook.allocator.requirements import PodRequirements, requirements_of
from webhook.allocator.selection import select
from webhook.allocator.volume_claims import unready_claim_reason
from webhook.model.budget import Exhausted, OutOfTime
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldPath
from webhook.policy.capacity_check import Action, CapacityCheck
from webhook.policy.common import Policy
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import adopter_of, serves_extended_resources
from webhook.rules.context import STALE_SECONDS
from webhook.rules.count import count_claim, count_pod
from webhook.rules.fit_under_review import (
    fit_budget,
    fit_under_review,
    requirements_under_review,
    tolerant_requirements,
)

_MOST_REASONS = 4


def validate(attrs: Attributes) -> Iterator[Finding]:
    # A pod was checked with its template. Refusing its claim now would only hide the cause in an event.
    claim, cluster = attrs.claim, attrs.context.cluster
    if claim and (adopter_of(claim, cluster) or serves_extended_resources(claim, cluster)):
        return
    for policy in checks_of(attrs):
        if finding := _finding(policy, attrs):
            yield finding


def checks_of(attrs: Attributes) -> Iterator[Policy[CapacityCheck]]:
    checks = attrs.context.policies.of(CapacityCheck)
    return (policy for policy in checks if attrs.matches(policy) and _concerns(policy, attrs))


def _concerns(policy: Policy[CapacityCheck], attrs: Attributes) -> bool:
    scope = attrs.context.scope(policy.spec.devices)
    if attrs.claim:
        return bool(count_claim(attrs.claim, scope, attrs.budget).items)
    assert attrs.pod
    if not scope.includes(attrs.pod):
        return False
    return bool(count_pod(attrs.pod, scope, attrs.budget).items or requirements_of(attrs.pod, scope.cluster).missing)


def _finding(policy: Policy[CapacityCheck], attrs: Attributes) -> Finding | None:
    requirements, result = requirements_under_review(attrs), fit_under_review(attrs)
    spec, cluster = policy.spec, attrs.context.cluster
    if result.verdict in ("fits", "busy") and (unready := _volume_wait_reason(attrs)):
        result = Fit("unknown", lambda detailed: [unready], cause="volume")
    report = partial(_capacity_finding, policy, attrs, result)
    if result.cause == "volume":
        return report("Warn", "capacity-unknown", "has to wait for a volume")
    if result.verdict == "fits":
        return report("Warn", "capacity-unknown", result.caveat) if result.caveat else None
    if result.verdict == "unknown" or result.cause == "invalid-pool":
        return report("Warn", "capacity-unknown", "capacity could not be checked")
    if result.cause == "invalid-selector" and not attrs.offline:
        # The API server has accepted the expression, so it is this dialect that falls short.
        return report("Warn", "capacity-unknown", "capacity could not be checked")
    if attrs.context.cache_age() > STALE_SECONDS:
        return report("Warn", "capacity-unknown", "capacity was checked against an outdated cache")
    at_most_warn: Action = "Allow" if spec.when_busy == "Allow" else "Warn"
    spares = (spare.cluster.availability_if_empty for spare in spec.scaled_to_zero if result.verdict != "error")
    if any(fit(requirements, cluster, fit_budget(attrs), availability=spare).verdict == "fits" for spare in spares):
        return report(at_most_warn, "needs-scale-up", "has to wait for free capacity, or for a new node")
    if spec.when_never == "Deny" and result.verdict == "never" and _may_fit_once_tolerated(attrs, requirements):
        return report("Warn", "capacity-unknown", "needs a toleration that may be added later")
    if result.verdict == "busy":
        action = spec.when_busy if attrs.kind in ("Pod", "ResourceClaim") and not result.caveat else at_most_warn
        return report(action, "busy", "has to wait for free capacity")
    action = spec.when_selector_fails if result.cause else spec.when_never
    # A node selector that is not known yet, as that of a claim's pod, may avoid the devices that make it fail.
    may_avoid_them = result.verdict == "error" and (attrs.claim or attrs.may_gain_selector)
    if may_avoid_them and action == "Deny" and not _has_hopeless_selector(requirements, attrs):
        elsewhere = fit(requirements, cluster, fit_budget(attrs), availability=cluster.availability_if_empty)
        action = "Deny" if elsewhere.verdict == "never" or elsewhere.cause else "Warn"
    if result.cause:
        return report(action, "selector-fails", "cannot be scheduled")
    return report(action, "never-fits", "can never be scheduled")


def _volume_wait_reason(attrs: Attributes) -> str:
    """Return why a PersistentVolumeClaim blocks the pod, or "". The requirements under review omit such claims."""
    pod, cluster = attrs.pod, attrs.context.cluster
    return unready_claim_reason(requirements_of(pod, cluster), cluster) if pod and pod.volumes.claims else ""


def _has_hopeless_selector(requirements: PodRequirements, attrs: Attributes) -> bool:
    """Return whether a selector fails on some devices and matches none, as a misspelled one does.

    A fallback request must not hide such a selector.
    """
    cluster, budget = attrs.context.cluster, fit_budget(attrs)
    subrequests = [subrequest for claim in requirements.claims for subrequest in claim.spec.subrequests]
    absent = (pool.layout for hardware in cluster.absent.restored.equipped for pool in hardware.pool_views)
    layouts = {*cluster.inventory.layouts, *absent}
    with suppress(Exhausted, OutOfTime):
        for subrequest in subrequests:
            if device_class := cluster.classes.get(subrequest.device_class):
                selectors = (*device_class.selectors, *subrequest.selectors)
                selections = [select(selectors, layout, budget) for layout in layouts]
                if any(selection.failures for selection in selections) and not any(
                    selection.matches | selection.by_unique_value for selection in selections
                ):
                    return True
    return False


def _may_fit_once_tolerated(attrs: Attributes, requirements: PodRequirements) -> bool:
    tolerant = tolerant_requirements(attrs)
    return tolerant is not requirements and fit(tolerant, attrs.context.cluster, fit_budget(attrs)).verdict != "never"


def _capacity_finding(
    policy: Policy[CapacityCheck], attrs: Attributes, result: Fit, action: Action, code: str, text: str
) -> Finding | None:
    if action == "Allow":
        return None
    # The DaemonSet controller gives up a round at the first refusal, so one unfit node would hold up the others.
    if attrs.pod and attrs.pod.controller_kind == "DaemonSet":
        action = "Warn"
    reasons = result.reasons(False)
    shown = reasons[: _MOST_REASONS if action == "Deny" else 1]
    problem = f"{text}: {'. '.join(shown)}" if shown else text
    path = _path_of(result.selector, attrs)
    remedy = "try again later" if code == "busy" else "change the request; `gpuwarden fit` gives all the reasons"
    return Finding(policy, code, problem, remedy if action == "Deny" else "", path, refuses=action == "Deny")


def _path_of(failed: FailedSelector | None, attrs: Attributes) -> FieldPath:
    """Return the field to blame: a claim's selector, the class that has it, or a pod's reference to that claim."""
    if attrs.claim is None:
        names = [ref.name for ref in attrs.pod.spec.claims] if attrs.pod else []
        return ("spec", "resourceClaims", names.index(failed.claim)) if failed and failed.claim in names else ("spec",)
    requests: FieldPath = (*SPEC_PATHS[attrs.kind], "devices", "requests")
    for index, request in enumerate(attrs.claim.spec.requests):
        if failed is None or request.name != failed.subrequest.name.partition("/")[0]:
            continue
        # A template is judged with the defaults that its claims will get, so its own subrequests may be fewer.
        selector = failed.failure.selector
        for choice, subrequest in enumerate(request.subrequests):
            if subrequest.name not in (failed.subrequest.name, request.name):
                continue
            way = ("exactly",) if subrequest.name == request.name else ("firstAvailable", choice)
            if selector in subrequest.selectors:
                return (*requests, index, *way, "selectors", subrequest.selectors.index(selector), "cel", "expression")
            if selector not in failed.subrequest.selectors:
                return (*requests, index, *way, "deviceClassName")
        return (*requests, index)
    return requests
