"""The ClaimDefaults rule, which rewrites `exactly` to `firstAvailable` unless that would break a working claim."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from webhook.allocator.selection import select
from webhook.model.budget import Budget, Exhausted, OutOfTime, paced
from webhook.model.decoding import Json, section
from webhook.model.dra.claims import (
    MOST_REQUESTS,
    MOST_SUBREQUESTS,
    Claim,
    ClaimSpec,
    Request,
    SubRequest,
    as_exactly,
    read_subrequest,
)
from webhook.model.memo import Memo
from webhook.model.namespaces.resource_quotas import CLASS_QUOTA_SUFFIX
from webhook.policy.claim_defaults import REQUESTED, ClaimDefaults, DefaultSubRequest
from webhook.policy.common import Devices, Policy
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import pods_waiting_for

ORIGINAL_REQUESTS = "gpuwarden.dev/original-requests"

_ALL_GPUS = Devices()
_MOST_SELECTORS = 32
_STEPS_PER_REQUEST = 100
_LARGEST_ANNOTATION = 64 << 10

_subrequests: Memo[tuple[SubRequest, str, bool], SubRequest] = Memo(1024)


class Rewrite(NamedTuple):
    policy: Policy[ClaimDefaults]
    position: int
    request: Request
    prefer: tuple[DefaultSubRequest, ...]
    fallback: tuple[DefaultSubRequest, ...]


def mutate(attrs: Attributes, draft: Json) -> Iterator[Finding]:
    claim = attrs.claim
    if claim is None or claim.kind != "ResourceClaim" or claim.marked_extended:
        return
    requests = (draft["spec"].get("devices") or {}).get("requests") or []
    original = msgspec.json.encode(requests, order="sorted")
    if len(original) > _LARGEST_ANNOTATION:
        return
    for policy, position, request, prefer, fallback in plan(claim, attrs):
        if policy.spec.mode == "Enforce":
            exactly = requests[position].pop("exactly")
            exactly.pop("adminAccess", None)
            before = [_merged(exactly, default, narrows=True) for default in prefer]
            after = [_merged(exactly, default, narrows=False) for default in fallback]
            requests[position]["firstAvailable"] = [*before, {"name": REQUESTED} | exactly, *after]
            _annotate(draft, original.decode())
        order = ", ".join(subrequest.name.partition("/")[2] for subrequest in request.subrequests)
        problem = f'request "{request.name}" {"now tries" if policy.spec.mode == "Enforce" else "would try"} {order}'
        path = ("spec", "devices", "requests", position)
        yield Finding(policy, "defaults-added", f"{problem}, in that order", path=path, refuses=False)


def restore(old: Json, draft: Json) -> None:
    """Put the stored requests into `draft` if it has the requests that the claim had before its rewrite.

    A claim's spec is immutable, so applying the original manifest again must change nothing.
    """
    original = ((old.get("metadata") or {}).get("annotations") or {}).get(ORIGINAL_REQUESTS)
    if original is None:
        return
    _annotate(draft, original)
    devices = draft["spec"].get("devices") or {}
    with suppress(msgspec.DecodeError, RecursionError):
        if msgspec.json.decode(original) == devices.get("requests"):
            devices["requests"] = old["spec"]["devices"]["requests"]


def spec_after_defaults(template: Claim, attrs: Attributes) -> ClaimSpec:
    """Return the spec that a claim generated from a template will end up with."""
    if not attrs.context.policies.of(ClaimDefaults):
        return template.spec
    claim = replace(template, kind="ResourceClaim", name="")
    as_claim = msgspec.structs.replace(attrs, match_input=attrs.match_input._replace(labels=template.labels))
    spec = template.spec
    for rewrite in plan(claim, as_claim):
        if rewrite.policy.spec.mode == "Enforce":
            spec = _with_request(spec, rewrite.position, rewrite.request)
    return spec


def plan(claim: Claim, attrs: Attributes) -> list[Rewrite]:
    """Return, for each request, the rewrite of the first enforced policy by name that adds something.

    The rewrites of unenforced policies that sort before it are included, so that they can be reported.
    """
    rewrites: list[Rewrite] = []
    if len(claim.spec.requests) > MOST_REQUESTS:
        return rewrites  # Mutation comes before the API server's validation, which will refuse this.
    policies = [policy for policy in attrs.context.policies.of(ClaimDefaults) if attrs.matches(policy)]
    pace = Budget.unlimited(attrs.budget.pause)
    try:
        for position, request in enumerate(claim.spec.requests if not claim.spec.unknown_fields else ()):
            pace.spend(_STEPS_PER_REQUEST)
            subrequest = request.subrequests[0]
            for policy in policies if subrequest.name == request.name and not subrequest.admin_access else ():
                if _is_for(policy.spec, subrequest, attrs) and (rewrite := _rewrite(policy, claim, position, attrs)):
                    rewrites.append(rewrite)
                    if policy.spec.mode == "Enforce":
                        claim = replace(claim, spec=_with_request(claim.spec, position, rewrite.request))
                        break
    except (Exhausted, OutOfTime):
        return []
    return rewrites


def _is_for(spec: ClaimDefaults, asked: SubRequest, attrs: Attributes) -> bool:
    wanted = spec.requests
    if wanted.device_class_name not in (None, asked.device_class):
        return False
    by_scope = spec.devices.names_any or wanted.device_class_name is None
    if by_scope and not attrs.context.scope(spec.devices).size_of(asked, attrs.budget).devices:
        return False
    if spec.devices.node_selector and not _could_be_on_its_nodes(spec, asked, attrs):
        return False
    if wanted.selecting is None:
        return True
    selectors, selects_any = _selectors(asked, attrs), False
    for layout in list(attrs.context.cluster.inventory.layouts):
        selection = select(selectors, layout, attrs.budget)
        if devices := selection.matches | selection.by_unique_value:
            if devices & ~select((wanted.selecting,), layout, attrs.budget).matches:
                return False
            selects_any = True
    return selects_any


def _could_be_on_its_nodes(spec: ClaimDefaults, asked: SubRequest, attrs: Attributes) -> bool:
    scope = attrs.context.scope(spec.devices)
    pods = [attrs.pod] if attrs.pod else pods_waiting_for(attrs.claim, attrs) if attrs.claim else []
    return (not pods or any(map(scope.includes, pods))) and scope.may_serve(asked, attrs.budget)


def _rewrite(policy: Policy[ClaimDefaults], claim: Claim, position: int, attrs: Attributes) -> Rewrite | None:
    request = claim.spec.requests[position]
    asked = request.subrequests[0]
    before: list[tuple[DefaultSubRequest, SubRequest]] = []
    after: list[tuple[DefaultSubRequest, SubRequest]] = []
    # Kubernetes 1.34 cannot allocate `All` in any subrequest but the first, so nothing may go before it.
    offers = [(default, before) for default in policy.spec.prefer if asked.count]
    offers += [(default, after) for default in policy.spec.fallback]
    requested = msgspec.structs.replace(asked, name=f"{request.name}/{REQUESTED}")
    is_charged = _is_charged_by_kueue(claim, attrs)
    for default, additions in offers:
        subrequest = _subrequest(asked, default, narrows=additions is before)
        if is_charged and _costs_more(subrequest, asked, policy.spec, attrs):
            continue
        trial = replace(claim, spec=_with_request(claim.spec, position, Request(request.name, (requested, subrequest))))
        if len(before) + len(after) < MOST_SUBREQUESTS - 1 and _is_safe(subrequest, claim, trial, attrs):
            additions.append((default, subrequest))
    if not before and not after:
        return None
    subrequests = (*(subrequest for _, subrequest in before), requested, *(subrequest for _, subrequest in after))
    prefer, fallback = (tuple(default for default, _ in additions) for additions in (before, after))
    return Rewrite(policy, position, Request(request.name, subrequests), prefer, fallback)


def _is_charged_by_kueue(claim: Claim, attrs: Attributes) -> bool:
    pods = [attrs.pod] if attrs.pod else pods_waiting_for(claim, attrs)
    return any(map(attrs.context.cluster.kueue.manages_pod, paced(pods, attrs.budget.pause)))


def _costs_more(subrequest: SubRequest, asked: SubRequest, spec: ClaimDefaults, attrs: Attributes) -> bool:
    """Return whether the alternative could take more than Kueue has charged for the original request.

    Kueue charges what the template asks for, to the quota of its class, and never sees the claim.
    """
    if subrequest.device_class != asked.device_class or subrequest.most_devices > asked.most_devices:
        return True
    # Without an amount, a request takes a device's whole capacity or its driver's default, which may be more or less.
    asked_capacity, new_capacity = dict(asked.capacity), dict(subrequest.capacity)
    if asked_capacity.keys() != new_capacity.keys() or any(
        new_capacity[name] > asked_capacity[name] for name in asked_capacity
    ):
        return True
    scopes = map(attrs.context.scope, (spec.devices, _ALL_GPUS))
    return any(
        scope.size_of(subrequest, attrs.budget).cards > scope.size_of(asked, attrs.budget).cards for scope in scopes
    )


def _is_safe(subrequest: SubRequest, claim: Claim, trial: Claim, attrs: Attributes) -> bool:
    cluster = attrs.context.cluster
    # One missing class makes the whole claim unschedulable. With no cluster to look at, assume that it exists.
    if subrequest.device_class not in cluster.classes and (cluster.classes or cluster.nodes.everyone):
        return False
    if len(subrequest.selectors) > _MOST_SELECTORS:
        return False
    # The scheduler aborts, rather than moves on, where `All` breaks a constraint.
    if subrequest.count is None and any(constraint.covers(subrequest.name) for constraint in claim.spec.constraints):
        return False
    selectors = _selectors(subrequest, attrs)
    if any(select(selectors, layout, attrs.budget).failures for layout in list(cluster.inventory.layouts)):
        return False
    quotas = [quota.headroom for quota in cluster.resource_quotas.get(claim.namespace, {}).values()]
    before, after = (quota_charges(spec) if quotas else Counter() for spec in (claim.spec, trial.spec))
    for headroom in paced(quotas, attrs.budget.pause):
        if any(charge > max(before[name], headroom.get(name, charge)) for name, charge in after.items()):
            return False
    return all(permits(claim, trial, attrs) for permits in attrs.hooks.rewrite_checks)


def quota_charges(spec: ClaimSpec) -> Counter[str]:
    """Return what a claim costs in ResourceQuotas, which charge each class the largest alternative that names it."""
    charges: Counter[str] = Counter()
    for request in spec.requests:
        largest: Counter[str] = Counter()
        for subrequest in request.subrequests:
            name = subrequest.device_class + CLASS_QUOTA_SUFFIX
            largest[name] = max(largest[name], subrequest.most_devices)
        charges += largest
    return charges


def _merged(exactly: Json, default: DefaultSubRequest, narrows: bool) -> Json:
    default_fields = default.as_json()
    merged = {"name": default.name} | exactly | default_fields
    if narrows:
        merged["selectors"] = [*(exactly.get("selectors") or ()), *default_fields.get("selectors", ())]
    if default.count or default.allocation_mode == "ExactCount":
        merged |= {"allocationMode": "ExactCount", "count": merged.get("count") or 1}
    elif default.allocation_mode == "All":
        merged.pop("count", None)
    return {key: value for key, value in merged.items() if value != []}


def _subrequest(asked: SubRequest, default: DefaultSubRequest, narrows: bool) -> SubRequest:
    key = (asked, default.cache_key, narrows)
    if (cached := _subrequests.get(key)) is not None:
        return cached
    return _subrequests.put(key, read_subrequest(asked.name, _merged(as_exactly(asked), default, narrows)))


def _selectors(subrequest: SubRequest, attrs: Attributes) -> tuple[str, ...]:
    device_class = attrs.context.cluster.classes.get(subrequest.device_class)
    return (*(device_class.selectors if device_class else ("false",)), *subrequest.selectors)


def _with_request(spec: ClaimSpec, position: int, request: Request) -> ClaimSpec:
    return ClaimSpec((*spec.requests[:position], request, *spec.requests[position + 1 :]), spec.constraints)


def _annotate(draft: Json, original: str) -> None:
    section(draft, "metadata", "annotations")[ORIGINAL_REQUESTS] = original
