"""The rules for `defaultRuntime` and `maxRuntime`. The API server only lets a pod's deadline be set or shortened."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.pods.pod import Pod
from webhook.model.text import spelled
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.matching import MatchInput
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import as_if_stored, pods_waiting_for
from webhook.rules.context import PolicyContext
from webhook.rules.count import FindClaim, count_pod
from webhook.rules.device_limit.caps import LimitPolicy, comes_under, counted, with_other_nodes

_DEADLINE = "activeDeadlineSeconds"
_PATH = ("spec", _DEADLINE)
_WITHOUT_DEADLINES = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
"""The API server refuses a deadline in the templates of these kinds."""


def is_limited(spec: DeviceLimit) -> bool:
    return bool(spec.default_runtime or spec.max_runtime)


def mutate(attrs: Attributes, draft: Json) -> Iterator[Finding]:
    for policy, seconds in _defaults(attrs):
        if policy.is_enforced:
            draft["spec"][_DEADLINE] = seconds
        yield _defaulted(policy, seconds, attrs)


def validate(attrs: Attributes) -> Iterator[Finding]:
    if attrs.claim:
        yield from _check_claim(attrs.claim, attrs)
    elif pod := attrs.pod:
        for policy in attrs.context.policies.of(DeviceLimit):
            # A template's pods get the default. So would a new pod, if the policy were enforced.
            gets_default = attrs.template or (attrs.is_new_pod and not policy.is_enforced)
            is_over = _is_over(policy, pod) and not (gets_default and pod.spec.deadline_seconds is None)
            if is_over and comes_under(policy, attrs) and _may_have_devices(policy, pod, attrs):
                yield with_other_nodes(_over_cap(policy, pod, attrs), attrs)
        if attrs.template:
            yield from (_defaulted(policy, seconds, attrs) for policy, seconds in _defaults(attrs))


def default_deadline(
    pod: Pod, match_input: MatchInput, context: PolicyContext, now: datetime, budget: Budget
) -> int | None:
    """Return the `activeDeadlineSeconds` that a template's pods will be given, if they state none."""
    runtimes = (
        runtime
        for policy in context.policies.of(DeviceLimit)
        if policy.is_enforced and (runtime := policy.spec.default_runtime or policy.spec.max_runtime)
        if policy.spec.applies_to(match_input, now, on_error=True)
        if counted(policy.spec, count_pod(pod, context.scope(policy.spec.devices), budget)).items
    )
    return min(map(_seconds, runtimes), default=None)


def default_under_review(attrs: Attributes) -> int | None:
    """Return the `activeDeadlineSeconds` that the pod or template under review will be given, or None."""
    return next((seconds for policy, seconds in _defaults(attrs) if policy.is_enforced), None)


def _defaults(attrs: Attributes) -> list[tuple[LimitPolicy, int]]:
    """Return the shortest enforced default, which meets every cap, after any shorter ones that are not enforced."""
    if (pod := attrs.pod) is None or pod.spec.deadline_seconds is not None:
        return []
    defaults = []
    for policy in attrs.context.policies.of(DeviceLimit):
        runtime = policy.spec.default_runtime or policy.spec.max_runtime
        if runtime and attrs.matches(policy, on_error=True) and _may_have_devices(policy, pod, attrs):
            defaults.append((policy, _seconds(runtime)))
    defaults.sort(key=lambda default: (default[1], not default[0].is_enforced))
    return defaults[: next((position + 1 for position, (policy, _) in enumerate(defaults) if policy.is_enforced), None)]


def _check_claim(claim: Claim, attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if the claim gives limited devices to a waiting pod whose deadline is missing or too long.

    Such a pod was admitted with claims for other devices.
    """
    context, find = attrs.context, as_if_stored(claim, attrs)
    policies = [policy for policy in context.policies.of(DeviceLimit) if policy.spec.max_runtime]
    for policy in policies:
        for pod in pods_waiting_for(claim, attrs):
            if attrs.budget.pause:
                attrs.budget.pause()
            if pod.node or not _is_over(policy, pod) or _has_devices(policy, pod, attrs):
                continue
            applies = policy.spec.applies_to(context.match_input_of(pod), attrs.now, on_error=True)
            if applies and _has_devices(policy, pod, attrs, find):
                finding = _over_cap(policy, pod, attrs)
                problem = f'in pod "{pod.name}", which uses it, {finding.problem}'
                yield finding._replace(problem=problem, path=(*SPEC_PATHS[claim.kind], "devices", "requests"))
                break


def _is_over(policy: LimitPolicy, pod: Pod) -> bool:
    cap, deadline = policy.spec.max_runtime, pod.spec.deadline_seconds
    return cap is not None and (deadline is None or deadline > _seconds(cap))


def _has_devices(policy: LimitPolicy, pod: Pod, attrs: Attributes, find: FindClaim | None = None) -> bool:
    count = count_pod(pod, attrs.context.scope(policy.spec.devices), attrs.budget, find)
    return bool(counted(policy.spec, count).items)


def _may_have_devices(policy: LimitPolicy, pod: Pod, attrs: Attributes) -> bool:
    """Return whether the pod has the policy's devices, or names a claim that does not exist yet.

    A pod is judged only once, and Helm creates it before its claim template.
    """
    claims = () if attrs.template else pod.spec.claims
    is_open = any(resolve_claim(pod, ref, attrs.context.cluster) is None for ref in claims)
    return (is_open and attrs.context.scope(policy.spec.devices).includes(pod)) or _has_devices(policy, pod, attrs)


def _over_cap(policy: LimitPolicy, pod: Pod, attrs: Attributes) -> Finding:
    cap, deadline = policy.spec.max_runtime, pod.spec.deadline_seconds
    assert cap
    problem = f"{_DEADLINE} is {'not set' if deadline is None else deadline}, maxRuntime is {spelled(cap)}"
    remedy = f"set {_DEADLINE} to {_seconds(cap)} or less"
    if deadline is None and attrs.is_new_pod and not attrs.offline:
        remedy = f"retry, since gpuwarden was probably out of reach when the default was due, or {remedy}"
    return Finding(policy, "runtime-cap", problem, remedy, _PATH)


def _defaulted(policy: LimitPolicy, seconds: int, attrs: Attributes) -> Finding:
    verb, after = "will be" if policy.is_enforced else "would be", spelled(timedelta(seconds=seconds))
    if attrs.kind in _WITHOUT_DEADLINES:
        problem, remedy = f"each pod {verb} stopped and replaced after {after}", "an administrator can exclude it"
    else:
        problem = f"{'each' if attrs.template else 'the'} pod {verb} stopped after {after}"
        remedy = f"set the pod's {_DEADLINE} to choose the time"
    return Finding(policy, "runtime-default", problem, remedy, _PATH, refuses=False)


def _seconds(runtime: timedelta) -> int:
    return int(runtime.total_seconds())
