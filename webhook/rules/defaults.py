"""ClaimDefaults: rewrite `exactly` to `firstAvailable`, but never turn a working claim into a broken one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from webhook.allocator.selection import select
from webhook.model.budget import Exhausted
from webhook.model.claims import (
    MOST_DEVICES_PER_CLAIM,
    MOST_SUBREQUESTS,
    Alternative,
    Claim,
    ClaimSpec,
    Request,
    as_exactly,
    read_subrequest,
)
from webhook.model.decoding import Json, section
from webhook.model.memo import Memo
from webhook.policy.claim_defaults import REQUESTED, ClaimDefaults, Subrequest
from webhook.policy.common import Policy
from webhook.rules.case import Case, Finding
from webhook.rules.limits.caps import check_claim
from webhook.rules.limits.totals import has_room_for

ORIGINAL_REQUESTS = "gpuwarden.dev/original-requests"

_MOST_SELECTORS = 32
_LARGEST_ANNOTATION = 64 << 10

_alternatives: Memo[tuple[Alternative, int], tuple[Subrequest, Alternative]] = Memo(1024)


class Rewrite(NamedTuple):
    policy: Policy[ClaimDefaults]
    position: int
    request: Request
    prefer: tuple[Subrequest, ...]
    fallback: tuple[Subrequest, ...]


def mutate(case: Case, draft: Json) -> Iterator[Finding]:
    claim = case.claim
    if claim is None or claim.kind != "ResourceClaim" or claim.made_by_scheduler:
        return
    requests = (draft["spec"].get("devices") or {}).get("requests") or []
    original = msgspec.json.encode(requests, order="sorted")
    if len(original) > _LARGEST_ANNOTATION:
        return
    for policy, position, request, prefer, fallback in plan(claim, case):
        if policy.spec.mode == "Enforce":
            exactly = requests[position].pop("exactly")
            exactly.pop("adminAccess", None)
            requests[position]["firstAvailable"] = [
                *(_subrequest(exactly, each, narrows=True) for each in prefer),
                {"name": REQUESTED} | exactly,
                *(_subrequest(exactly, each, narrows=False) for each in fallback),
            ]
            _annotate(draft, original.decode())
        order = ", ".join(each.name.partition("/")[2] for each in request.alternatives)
        problem = f'request "{request.name}" {"now tries" if policy.spec.mode == "Enforce" else "would try"} {order}'
        path = ("spec", "devices", "requests", position)
        yield Finding(policy, "defaults-added", f"{problem}, in that order", path=path, refuses=False)


def restore(old: Json, draft: Json) -> None:
    """A claim's spec is immutable, so applying the original manifest again must become a change of nothing."""
    original = ((old.get("metadata") or {}).get("annotations") or {}).get(ORIGINAL_REQUESTS)
    if original is None:
        return
    _annotate(draft, original)
    devices = draft["spec"].get("devices") or {}
    try:
        if msgspec.json.decode(original) == devices.get("requests"):
            devices["requests"] = old["spec"]["devices"]["requests"]
    except (msgspec.DecodeError, RecursionError):
        return


def spec_after_defaults(template: Claim, case: Case) -> ClaimSpec:
    """The spec that a claim generated from a template will end up with."""
    if not case.context.policies.defaults:
        return template.spec
    claim = replace(template, kind="ResourceClaim", name="")
    as_claim = msgspec.structs.replace(case, subject=case.subject._replace(labels=template.labels))
    spec = template.spec
    for rewrite in plan(claim, as_claim):
        if rewrite.policy.spec.mode == "Enforce":
            spec = _with_request(spec, rewrite.position, rewrite.request)
    return spec


def plan(claim: Claim, case: Case) -> list[Rewrite]:
    """For each request, the first enforced policy by name that has something to add, and others before it."""
    rewrites = []
    policies = [policy for policy in case.context.policies.defaults if case.matches(policy)]
    try:
        for position, request in enumerate(claim.spec.requests if not claim.spec.unknown_fields else ()):
            asked = request.alternatives[0]
            for policy in policies if asked.name == request.name and not asked.admin_access else ():
                if _is_for(policy.spec, asked, case) and (rewrite := _rewrite(policy, claim, position, case)):
                    rewrites.append(rewrite)
                    if policy.spec.mode == "Enforce":
                        claim = replace(claim, spec=_with_request(claim.spec, position, rewrite.request))
                        break
    except Exhausted:
        return []
    return rewrites


def _is_for(spec: ClaimDefaults, asked: Alternative, case: Case) -> bool:
    wanted = spec.requests
    if wanted.device_class_name not in (None, asked.device_class):
        return False
    by_scope = spec.devices.names_any or wanted.device_class_name is None
    if by_scope and not case.context.scope(spec.devices).size_of(asked, case.budget).devices:
        return False
    if wanted.selecting is None:
        return True
    selectors, found = _selectors(asked, case), False
    for layout in list(case.context.cluster.inventory.layouts):
        selection = select(selectors, layout, case.budget)
        if devices := selection.matches | selection.by_serial:
            if devices & ~select((wanted.selecting,), layout, case.budget).matches:
                return False
            found = True
    return found


def _rewrite(policy: Policy[ClaimDefaults], claim: Claim, position: int, case: Case) -> Rewrite | None:
    request = claim.spec.requests[position]
    asked = request.alternatives[0]
    before: list[tuple[Subrequest, Alternative]] = []
    after: list[tuple[Subrequest, Alternative]] = []
    # Kubernetes 1.34 cannot allocate `All` in any subrequest but the first, so nothing may go before it.
    offers = [(each, before) for each in policy.spec.prefer if asked.count] + [
        (each, after) for each in policy.spec.fallback
    ]
    requested = msgspec.structs.replace(asked, name=f"{request.name}/{REQUESTED}")
    for subrequest, kept in offers:
        alternative = _alternative(asked, subrequest, narrows=kept is before)
        trial = replace(
            claim, spec=_with_request(claim.spec, position, Request(request.name, (requested, alternative)))
        )
        if len(before) + len(after) < MOST_SUBREQUESTS - 1 and _is_safe(alternative, claim, trial, case):
            kept.append((subrequest, alternative))
    if not before and not after:
        return None
    alternatives = (*(each for _, each in before), requested, *(each for _, each in after))
    prefer, fallback = (tuple(subrequest for subrequest, _ in kept) for kept in (before, after))
    return Rewrite(policy, position, Request(request.name, alternatives), prefer, fallback)


def _is_safe(alternative: Alternative, claim: Claim, trial: Claim, case: Case) -> bool:
    cluster = case.context.cluster
    # One missing class makes the whole claim unschedulable. With no cluster to look at, assume that it exists.
    if alternative.device_class not in cluster.classes and (cluster.classes or cluster.nodes.everyone):
        return False
    if len(alternative.selectors) > _MOST_SELECTORS:
        return False
    # The scheduler aborts, rather than moves on, where `All` breaks a constraint.
    if alternative.count is None and any(each.covers(alternative.name) for each in claim.spec.constraints):
        return False
    selectors = _selectors(alternative, case)
    if any(select(selectors, layout, case.budget).failures for layout in list(cluster.inventory.layouts)):
        return False
    for headroom in cluster.quota_headroom.get(claim.namespace, {}).values():
        before, after = _quota_charges(claim.spec), _quota_charges(trial.spec)
        if any(charge > max(before[name], headroom.get(name, charge)) for name, charge in after.items()):
            return False
    if not has_room_for(claim, trial, case):
        return False
    limits = (policy for policy in case.context.policies.limits if policy.spec.mode == "Enforce")
    return not any(finding for policy in limits for finding in check_claim(policy, trial, case, for_any_pod=True))


def _quota_charges(spec: ClaimSpec) -> Counter[str]:
    """A ResourceQuota charges each class the largest alternative that names it."""
    charges: Counter[str] = Counter()
    for request in spec.requests:
        largest: Counter[str] = Counter()
        for each in request.alternatives:
            name = f"{each.device_class}.deviceclass.resource.k8s.io/devices"
            largest[name] = max(largest[name], each.count or MOST_DEVICES_PER_CLAIM)
        charges += largest
    return charges


def _subrequest(exactly: Json, subrequest: Subrequest, narrows: bool) -> Json:
    own = subrequest.as_json()
    merged = {"name": subrequest.name} | exactly | own
    if narrows:
        merged["selectors"] = [*(exactly.get("selectors") or ()), *own.get("selectors", ())]
    if subrequest.count or subrequest.allocation_mode == "ExactCount":
        merged |= {"allocationMode": "ExactCount", "count": merged.get("count") or 1}
    elif subrequest.allocation_mode == "All":
        merged.pop("count", None)
    return {key: value for key, value in merged.items() if value != []}


def _alternative(asked: Alternative, subrequest: Subrequest, narrows: bool) -> Alternative:
    key = (asked, id(subrequest))
    if (known := _alternatives.get(key)) and known[0] is subrequest:
        return known[1]
    alternative = read_subrequest(asked.name, _subrequest(as_exactly(asked), subrequest, narrows))
    return _alternatives.put(key, (subrequest, alternative))[1]


def _selectors(alternative: Alternative, case: Case) -> tuple[str, ...]:
    served = case.context.cluster.classes.get(alternative.device_class)
    return (*(served.selectors if served else ("false",)), *alternative.selectors)


def _with_request(spec: ClaimSpec, position: int, request: Request) -> ClaimSpec:
    return ClaimSpec((*spec.requests[:position], request, *spec.requests[position + 1 :]), spec.constraints)


def _annotate(draft: Json, original: str) -> None:
    section(draft, "metadata", "annotations")[ORIGINAL_REQUESTS] = original
