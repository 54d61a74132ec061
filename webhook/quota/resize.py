"""A pod keeps the devices that it was admitted with. Kubernetes 1.34 lets `pods/resize` give a container some."""

from collections.abc import Iterator

from webhook.model.pods import Pod, read_pod
from webhook.policy.common import Devices, Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.count import count_pod


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Refuse the change under each policy that counts those devices. The pod may be past the queue, or running."""
    assert attrs.pod
    versions = read_pod(attrs.request["oldObject"], attrs.namespace, attrs.budget.pause), attrs.pod
    for policy in attrs.context.policies:
        for devices in _devices_limited_by(policy, attrs):
            before, after = (_held(pod, devices, attrs) for pod in versions)
            if before != after:
                problem, remedy = "the resize would change the pod's devices", "create a new pod instead"
                yield Finding(policy, "devices-resized", problem, remedy, ("spec", "containers"))
                break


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
