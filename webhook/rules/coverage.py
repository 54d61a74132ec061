"""Checks on whether the pods that a policy counts reach the webhook at all."""

from collections.abc import Iterable

from webhook.model.budget import Budget
from webhook.model.dra.claims import SubRequest
from webhook.policy.common import Devices, Spec
from webhook.policy.fair_share import FairShare
from webhook.rules.context import PolicyContext


def unmatched_resources(spec: Spec, context: PolicyContext, prefixes: Iterable[str]) -> list[str]:
    """Return the resources that the policy counts, by name or by class, and that start with none of `prefixes`."""
    matched, missed = tuple(prefixes), set[str]()
    for devices in all_devices(spec):
        missed.update(resource for resource in devices.resources if not resource.startswith(matched))
        for device_class in context.cluster.classes.values():
            resource, request = device_class.extended_resource, SubRequest("", device_class.name)
            is_unmatched = resource and not resource.startswith(matched)
            if is_unmatched and context.scope(devices).size_of(request, Budget.unlimited()).devices:
                missed.add(resource)
    return sorted(missed)


def counts_class(spec: Spec, name: str, context: PolicyContext, budget: Budget) -> bool:
    """Return whether the policy counts a DeviceClass. A missing class counts only if the policy names it."""
    scopes = (scope for scope in map(context.scope, all_devices(spec)) if not scope.guesses_at(name))
    return any(scope.size_of(SubRequest("", name), budget).devices for scope in scopes)


def all_devices(spec: Spec) -> list[Devices]:
    quotas = spec.quotas if isinstance(spec, FairShare) else ()
    return [spec.devices, *(quota.devices for quota in quotas if quota.devices)]
