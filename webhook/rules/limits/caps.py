"""Caps on one container and one pod."""

from collections.abc import Iterator

from webhook.allocator.demand import claim_behind
from webhook.model.budget import Budget
from webhook.model.claims import SPEC_PATHS, Claim
from webhook.model.pods import Pod
from webhook.model.podspec import ClaimRef
from webhook.policy.common import Policy
from webhook.policy.device_limit import DeviceLimit
from webhook.rules.case import Case, Finding, devices
from webhook.rules.count import Count, FindClaim, count_claim, count_pod, path_of
from webhook.rules.limits.visible_devices import exposed_devices

Limit = Policy[DeviceLimit]


def validate(case: Case) -> Iterator[Finding]:
    for policy in case.context.policies.limits:
        if case.claim:
            yield from check_claim(policy, case.claim, case)
        elif case.pod and case.matches(policy, in_doubt=True):
            scope = case.context.scope(policy.spec.devices)
            yield from _check_pod(policy, case.pod, count_pod(case.pod, scope, case.budget))
            yield from exposed_devices(policy, scope, case)


def check_claim(policy: Limit, claim: Claim, case: Case, for_any_pod: bool = False) -> Iterator[Finding]:
    """Check a claim or template against the pods that already name it, or else on its own.

    With `for_any_pod`, on its own it is held to every policy of its namespace, whatever labels that asks of pods.
    """
    scope = case.context.scope(policy.spec.devices)
    own = counted(policy.spec, count_claim(claim, scope, case.budget), keep_denied=True)
    if not own.items:
        return
    requests = (*SPEC_PATHS[claim.kind], "devices", "requests")
    pods, seen, pace = pods_waiting_for(claim, case), set(), Budget.unlimited(case.budget.pause)
    for pod in pods:
        pace.spend(5)
        if pod.spec not in seen and policy.spec.applies_to(case.context.subject_of(pod), case.now, in_doubt=True):
            seen.add(pod.spec)
            for finding in _check_pod(policy, pod, count_pod(pod, scope, case.budget, as_if_stored(claim, case))):
                yield finding._replace(problem=f'in pod "{pod.name}", which uses it, {finding.problem}', path=requests)
                own = Count(())
    if claim.made_by_scheduler or (pods and (claim.owner_pod or not for_any_pod)):
        return
    # A condition written for pods fails on a claim. That is no doubt worth a refusal: its pods are checked too.
    if covers_namespace(policy.spec, case) if for_any_pod else case.matches(policy):
        yield from (finding._replace(path=requests) for finding in _check_alone(policy, own))


def counted(spec: DeviceLimit, count: Count, keep_denied: bool = False) -> Count:
    if spec.admin_access == "Count" or (keep_denied and spec.admin_access == "Deny"):
        return count
    return count.without_admin_access()


def pods_waiting_for(claim: Claim, case: Case) -> list[Pod]:
    cluster = case.context.cluster
    owner = cluster.device_pods.get(f"{claim.namespace}/{claim.owner_pod}")
    naming = cluster.pods_naming(claim.kind, claim.key)
    return [owner, *naming] if owner and owner not in naming else naming


def as_if_stored(claim: Claim, case: Case) -> FindClaim:
    """Finds claims as they will be once this one has been admitted."""

    def find(pod: Pod, ref: ClaimRef) -> Claim | None:
        stored = claim_behind(pod, ref, case.context.cluster)
        if claim.kind == "ResourceClaimTemplate":
            generated = stored is not None and stored.kind == "ResourceClaim"
            return claim if ref.resource_claim_template_name == claim.name and not generated else stored
        generated = (claim.owner_pod, claim.pod_claim_name) == (pod.name, ref.name)
        return claim if generated or pod.claim_name(ref) == claim.name else stored

    return find


def _check_pod(policy: Limit, pod: Pod, count: Count) -> Iterator[Finding]:
    if not count.items:
        return
    spec = policy.spec
    if spec.admin_access == "Deny":
        yield from (
            _admin_access(policy, item.name)._replace(path=path_of(item, pod))
            for item in count.items
            if item.admin_access
        )
    count = counted(spec, count)
    if (cap := spec.max_per_container) is not None:
        for container in pod.spec.containers:
            if (asked := count.in_container(container)) > cap:
                problem = f'container "{container.name}" asks for {devices(asked)}, maxPerContainer is {cap}'
                yield Finding(policy, "container-cap", problem, _remedy(cap), (*container.path, "resources"))
    if (cap := spec.max_per_pod) is not None and (asked := count.devices) > cap:
        problem = f"the pod asks for {devices(asked)} ({_itemized(count)}), maxPerPod is {cap}"
        yield Finding(policy, "pod-cap", problem, _remedy(cap), path_of(count.items[-1], pod))


def _check_alone(policy: Limit, count: Count) -> Iterator[Finding]:
    spec = policy.spec
    if spec.admin_access == "Deny":
        yield from (_admin_access(policy, item.name) for item in count.items if item.admin_access)
    count = counted(spec, count)
    # A container can use one request of a claim, but not part of one.
    for item in count.items:
        if (cap := spec.max_per_container) is not None and item.devices > cap:
            problem = f'request "{item.name}" asks for {devices(item.devices)}, maxPerContainer is {cap}'
            yield Finding(policy, "container-cap", problem, _remedy(cap))
    if (cap := spec.max_per_pod) is not None and count.devices > cap:
        problem = f"the claim asks for {devices(count.devices)}, maxPerPod is {cap}"
        yield Finding(policy, "pod-cap", problem, _remedy(cap))


def covers_namespace(spec: DeviceLimit, case: Case) -> bool:
    namespace = case.namespace, case.subject.namespace_labels
    whole_namespaces = (each for each in spec.exclude if not each.selector and not each.condition)
    if any(each.in_force(case.now) and each.covers_namespace(*namespace) for each in whole_namespaces):
        return False
    return spec.match is None or spec.match.covers_namespace(*namespace)


def _admin_access(policy: Limit, name: str) -> Finding:
    problem = f'"{name}" asks for admin access to devices, adminAccess is Deny'
    return Finding(policy, "admin-access", problem, "ask for ordinary access")


def _itemized(count: Count) -> str:
    parts = [
        f'{item.devices} by claim "{item.claim}"' if item.claim else f"{item.devices} {item.name}"
        for item in count.items[:6]
    ]
    return ", ".join(parts) + (", ..." if len(count.items) > 6 else "")


def _remedy(cap: int) -> str:
    return "ask for fewer, or split the work across pods" if cap else "these devices are not available here"
