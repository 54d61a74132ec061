"""Caps on one container and one pod."""

from collections.abc import Iterator
from itertools import islice

from webhook.model.budget import Budget, Pause, paced
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.nodes.constraints import spelled
from webhook.model.pods.pod import Pod
from webhook.model.quantity import format_quantity
from webhook.model.resources import in_units
from webhook.model.text import listed, plural
from webhook.policy.common import Policy
from webhook.policy.device_limit import DeviceLimit
from webhook.rules.attributes import MOST_OF_ONE_CODE, Attributes, Finding
from webhook.rules.claim_users import adopter_of, as_if_stored, devices_key, pods_waiting_for, serves_extended_resources
from webhook.rules.count import Count, Item, count_claim, count_pod, path_of
from webhook.rules.device_limit.visible_devices import exposed_devices
from webhook.rules.pod_edits import edit_of

LimitPolicy = Policy[DeviceLimit]

_MOST_LISTED = 6
_NEVER_ENOUGH = 1 << 31


def validate(attrs: Attributes) -> Iterator[Finding]:
    for policy in attrs.context.policies.of(DeviceLimit):
        if attrs.claim:
            yield from check_claim(policy, attrs.claim, attrs)
        elif attrs.pod and comes_under(policy, attrs):
            scope = attrs.context.scope(policy.spec.devices)
            count = count_pod(attrs.pod, scope, attrs.budget)
            for finding in _check_pod(policy, attrs.pod, count, attrs.budget.pause):
                yield with_other_nodes(finding, attrs)
            if scope.includes(attrs.pod):
                yield from exposed_devices(policy, scope, attrs)


def with_other_nodes(finding: Finding, attrs: Attributes) -> Finding:
    """Return the finding with a nodeSelector as another remedy, if the pod could avoid the policy's nodes."""
    nodes = attrs.context.scope(finding.policy.spec.devices).nodes
    if not (attrs.pod and nodes and nodes.is_open_for(attrs.pod)):
        return finding
    way_out = f"it could land on nodes with {spelled(nodes.requirements)}, so a nodeSelector for others helps too"
    return finding._replace(remedy="; ".join(filter(None, (finding.remedy, way_out))))


def comes_under(policy: LimitPolicy, attrs: Attributes) -> bool:
    """Return whether a new pod matches, or an edit makes a stored pod match that did not."""
    if attrs.trigger != "pod-update":
        return attrs.matches(policy, on_error=True)
    return matches_around_edit(policy, attrs) == (False, True)


def matches_around_edit(policy: LimitPolicy, attrs: Attributes) -> tuple[bool, bool]:
    """Return whether the policy matches the pod before and after the edit. A finished pod matches neither time."""
    if attrs.pod is None or attrs.pod.finished:
        return False, False
    before, after = (policy.spec.applies_to(version, attrs.now, on_error=True) for version in edit_of(attrs))
    return before, after


def check_claim(policy: LimitPolicy, claim: Claim, attrs: Attributes, for_any_pod: bool = False) -> Iterator[Finding]:
    """Check a claim or template against the pods that already name it, or else on its own.

    With `for_any_pod`, on its own it is held to every policy of its namespace, whatever labels that asks of pods.
    """
    scope = attrs.context.scope(policy.spec.devices)
    claim_count = counted(policy.spec, count_claim(claim, scope, attrs.budget), keep_denied=True)
    if not claim_count.items:
        return
    requests = (*SPEC_PATHS[claim.kind], "devices", "requests")
    pods, seen, pace = pods_waiting_for(claim, attrs), set(), Budget.unlimited(attrs.budget.pause)
    for pod in pods:
        pace.spend(5)
        key = devices_key(pod, attrs.context.cluster)
        if key not in seen and policy.spec.applies_to(attrs.context.match_input_of(pod), attrs.now, on_error=True):
            seen.add(key)
            count = count_pod(pod, scope, attrs.budget, as_if_stored(claim, attrs))
            for finding in _check_pod(policy, pod, count, attrs.budget.pause):
                yield finding._replace(problem=f'in pod "{pod.name}", which uses it, {finding.problem}', path=requests)
                claim_count = Count(())
    cluster = attrs.context.cluster
    if serves_extended_resources(claim, cluster) or (pods and (not for_any_pod or adopter_of(claim, cluster))):
        return
    # Its pods may keep to other nodes.
    if not (for_any_pod or all(scope.must_serve(subrequest, attrs.budget) for subrequest in claim.spec.subrequests)):
        return
    # A condition written for pods fails on a claim. That is no doubt worth a refusal: its pods are checked too.
    if covers_namespace(policy.spec, attrs) if for_any_pod else attrs.matches(policy):
        yield from (finding._replace(path=requests) for finding in _check_alone(policy, claim_count))


def counted(spec: DeviceLimit, count: Count, keep_denied: bool = False) -> Count:
    if spec.admin_access == "Count" or (keep_denied and spec.admin_access == "Deny"):
        return count
    return count.without_admin_access()


def _check_pod(policy: LimitPolicy, pod: Pod, count: Count, pause: Pause) -> Iterator[Finding]:
    if not count.items:
        return
    spec = policy.spec
    if spec.admin_access == "Deny":
        privileged = paced([item for item in count.items if item.admin_access][:MOST_OF_ONE_CODE], pause)
        yield from (_admin_access(policy, item.name)._replace(path=path_of(item, pod)) for item in privileged)
    count = counted(spec, count)
    if (cap := spec.max_per_container) is not None:
        over = (container for container in paced(pod.spec.containers, pause) if count.in_container(container) > cap)
        for container in islice(over, MOST_OF_ONE_CODE):
            asked = count.in_container(container)
            problem = f'container "{container.name}" asks for {plural(asked, "device")}, maxPerContainer is {cap}'
            remedy = _remedy(cap, count.part_of(container))
            yield Finding(policy, "container-cap", problem, remedy, (*container.path, "resources"))
    if (cap := spec.max_per_pod) is not None and (asked := count.devices) > cap:
        problem = f"the pod asks for {plural(asked, 'device')} ({_itemized(count)}), maxPerPod is {cap}"
        yield Finding(policy, "pod-cap", problem, _remedy(cap, count), path_of(count.items[-1], pod))
    if spec.max_per_device:
        yield from per_device_caps(policy, pod, count)


def per_device_caps(policy: LimitPolicy, pod: Pod, count: Count) -> Iterator[Finding]:
    """Yield a finding for each resource that the pod requests beyond `maxPerDevice`.

    Of a request's alternatives, the worst case here is the one with the fewest devices.
    """
    devices = count.fewest_devices if policy.spec.max_per_device else 0
    for name, per_device in policy.spec.max_per_device.items() if devices else ():
        if (requested := in_units(name, pod.spec.requests.get(name, 0))) > per_device * devices:
            as_few = "as few as " if devices < count.devices else ""
            asks = f"requests {format_quantity(requested)} {name} with {as_few}{plural(devices, 'device')}"
            remedy = f"request at most {format_quantity(per_device * devices)} {name}" + (
                ", or more devices" if per_device else ""
            )
            problem = f"the pod {asks}, maxPerDevice is {format_quantity(per_device)}"
            yield Finding(policy, "per-device-cap", problem, remedy, ("spec", "containers"))


def validate_template_edit(attrs: Attributes) -> Iterator[Finding]:
    """Check `maxPerDevice` after an edit that keeps a template's devices, since it may have raised the requests."""
    for policy in attrs.context.policies.of(DeviceLimit):
        if attrs.pod and policy.spec.max_per_device and attrs.matches(policy, on_error=True):
            count = count_pod(attrs.pod, attrs.context.scope(policy.spec.devices), attrs.budget)
            yield from per_device_caps(policy, attrs.pod, counted(policy.spec, count))


def devices_needed(spec: DeviceLimit, pod: Pod) -> int:
    """Return the fewest devices with which `maxPerDevice` allows the pod's requests."""
    asked = (
        (in_units(name, pod.spec.requests.get(name, 0)), per_device) for name, per_device in spec.max_per_device.items()
    )
    return max(
        (-(-amount // per_device) if per_device else _NEVER_ENOUGH for amount, per_device in asked if amount), default=0
    )


def _check_alone(policy: LimitPolicy, count: Count) -> Iterator[Finding]:
    spec = policy.spec
    if spec.admin_access == "Deny":
        yield from (_admin_access(policy, item.name) for item in count.items if item.admin_access)
    count = counted(spec, count)
    # A container can use one request of a claim, but not part of one.
    for item in count.items:
        if (cap := spec.max_per_container) is not None and item.devices > cap:
            problem = f'request "{item.name}" asks for {plural(item.devices, "device")}, maxPerContainer is {cap}'
            yield Finding(policy, "container-cap", problem, _remedy(cap, Count((item,))))
    if (cap := spec.max_per_pod) is not None and count.devices > cap:
        requests = listed((f'{item.devices} by request "{item.name}"' for item in count.items), _MOST_LISTED)
        problem = f"the claim asks for {plural(count.devices, 'device')} ({requests}), maxPerPod is {cap}"
        yield Finding(policy, "pod-cap", problem, _remedy(cap, count))


def _admin_access(policy: LimitPolicy, name: str) -> Finding:
    problem = f'"{name}" asks for admin access to devices, adminAccess is Deny'
    return Finding(policy, "admin-access", problem, "ask for ordinary access")


def _itemized(count: Count) -> str:
    return listed([f"{item.devices} {_source(item)}" for item in count.items], _MOST_LISTED)


def _source(item: Item) -> str:
    return f'by request "{item.name}" of claim "{item.claim}"' if item.claim else item.name


def special_causes(count: Count) -> list[str]:
    """Return the unexpected causes of a large count, each with its fix."""
    remedies, items = [], count.items
    if classes := dict.fromkeys(f'"{item.missing_class}"' for item in items if item.missing_class):
        remedies.append(
            f"there is no DeviceClass {listed(classes, _MOST_LISTED)}, and a missing class counts because it may "
            "turn out to have such devices: correct deviceClassName, or install the class"
        )
    if names := dict.fromkeys(f'"{item.name}"' for item in items if item.admin_access):
        remedies.append(
            f"the admin access of {listed(names, _MOST_LISTED)} counts every device that it opens: for monitoring, "
            "an administrator can set `adminAccess: Exempt` in this policy"
        )
    return remedies


def _remedy(cap: int, count: Count) -> str:
    ordinary = [item.devices for item in count.items if not (item.admin_access or item.missing_class)]
    remedies = special_causes(count) if len(ordinary) < len(count.items) else []
    if sum(ordinary) > cap:
        remedies.append(
            "ask for fewer, or split the work across pods" if cap else "these devices are not available here"
        )
    return "; ".join(remedies)


def covers_namespace(spec: DeviceLimit, attrs: Attributes) -> bool:
    return spec.covers_namespace(attrs.namespace, attrs.match_input.namespace_labels, attrs.now)
