"""The check that refuses a resize which changes a pod's devices, as `pods/resize` can in Kubernetes 1.34.

It also refuses to let CPU or memory grow where a policy has counted those.
"""

from collections.abc import Iterator

from webhook.model.pods.pod import Pod, read_pod
from webhook.policy.common import Devices, Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.count import count_pod
from webhook.rules.device_limit.caps import counted, per_device_caps


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Refuse a change of devices under each policy that counts them, since the pod may be past the queue already."""
    assert attrs.pod
    versions = read_pod(attrs.request["oldObject"], attrs.namespace, attrs.budget.pause), attrs.pod
    for policy in attrs.context.policies:
        for devices in _devices_limited_by(policy, attrs):
            before, after = (_held(pod, devices, attrs) for pod in versions)
            if before != after:
                problem, remedy = "the resize would change the pod's devices", "create a new pod instead"
                yield Finding(policy, "devices-resized", problem, remedy, ("spec", "containers"))
                break
    yield from _check_growth(*versions, attrs)


def _check_growth(old: Pod, new: Pod, attrs: Attributes) -> Iterator[Finding]:
    """Refuse larger requests that exceed a per-device cap, or that the pod's share has a quota for.

    Only the queue hands out quota, and a running pod cannot wait for it.
    """
    context = attrs.context
    if not (grown := [name for name, amount in new.spec.requests.items() if amount > old.spec.requests.get(name, 0)]):
        return
    for limit in context.policies.of(DeviceLimit):
        if not limit.spec.max_per_device.keys().isdisjoint(grown) and attrs.matches(limit, on_error=True):
            count = count_pod(new, context.scope(limit.spec.devices), attrs.budget)
            yield from per_device_caps(limit, new, counted(limit.spec, count))
    membership = context.index(QuotaTrees, attrs.now).share_of(new, attrs.match_input, attrs.budget, new.is_queued)
    if membership and (limited := [name for name in grown if name in membership.leaf.resources.values()]):
        problem = f"the resize would raise the pod's {limited[0]}, for which this share has a quota"
        yield Finding(
            membership.leaf.policy, "quota-resized", problem, "create a new pod instead", ("spec", "containers")
        )


def _devices_limited_by(policy: Policy[Spec], attrs: Attributes) -> list[Devices]:
    """Return the devices that this policy limits for the pod under review."""
    spec = policy.spec
    if isinstance(spec, DeviceLimit | Placement | Reservation):
        return [spec.devices] if attrs.matches(policy, on_error=True) else []
    if isinstance(spec, FairShare) and attrs.matches(policy, on_error=True):
        shares = attrs.context.index(QuotaTrees, attrs.now).shares
        leaves = (share for share in shares if share.is_leaf and share.name == policy.name)
        return [devices for leaf in leaves for devices in leaf.devices.values()]
    return []


def _held(pod: Pod, devices: Devices, attrs: Attributes) -> object:
    """Return what the pod and each of its containers have of these devices, for comparing."""
    count = count_pod(pod, attrs.context.scope(devices), attrs.budget)
    containers = {container.name: count.in_container(container) for container in pod.spec.containers}
    return count.items, {name: amount for name, amount in containers.items() if amount}
