"""All the gaps of one policy, for its warnings, its `Matched` condition and the CLI."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from webhook.model.budget import Budget, Pause
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.rules.context import PolicyContext
from webhook.rules.gaps.gap import Gap
from webhook.rules.gaps.hardware import hardware_gaps
from webhook.rules.gaps.known_names import KnownNames
from webhook.rules.gaps.namespaces import namespace_gaps
from webhook.rules.gaps.quota_names import quota_name_gaps

MOST_GAPS = 5


def gaps_of(policy: Policy[Spec], context: PolicyContext, now: datetime, pause: Pause = None) -> list[Gap]:
    return list(islice(_gaps(policy, context, now, Budget.unlimited(pause)), MOST_GAPS))


def _gaps(policy: Policy[Spec], context: PolicyContext, now: datetime, pace: Budget) -> Iterator[Gap]:
    spec, cluster, known_names = policy.spec, context.cluster, context.index(KnownNames, now)
    if problem := _why_idle(policy, context):
        yield Gap("limits-nothing", (), problem)
    for position, exclusion in enumerate(spec.exclude):
        selectors = (
            selector.requirements for selector in (exclusion.namespace_selector, exclusion.selector) if selector
        )
        if (
            exclusion.in_force(now)
            and not (exclusion.condition or any(selectors))
            and "*" in (exclusion.namespaces or "*")
        ):
            yield Gap("limits-nothing", ("exclude", position), "it excludes everything")
    if isinstance(spec, FairShare):
        yield from quota_name_gaps(policy.name, spec, context.policies)
    if cluster.lists("Namespace"):
        yield from namespace_gaps(spec, known_names, now, pace)
    if cluster.lists("Node"):
        yield from hardware_gaps(spec, known_names, pace)


def _why_idle(policy: Policy[Spec], context: PolicyContext) -> str:
    match spec := policy.spec:
        case DeviceLimit() if not (spec.has_caps or spec.limits_each_pod or spec.default_runtime or spec.max_runtime):
            return "it sets no limit; give maxPerContainer, maxPerPod, maxPerNamespace, maxTotal or maxRuntime"
        case CapacityCheck() if {spec.when_never, spec.when_selector_fails, spec.when_busy} == {"Allow"}:
            return "" if spec.scaled_to_zero else "whenNever, whenSelectorFails and whenBusy are all Allow"
        # A tree is applied share by share, so only one that stands alone is judged here. `Ready` covers the rest.
        case FairShare() if spec.match and not (spec.quotas or spec.parent):
            is_parent = any(share.spec.parent == policy.name for share in context.policies.of(FairShare))
            return "" if is_parent else "it has neither a parent nor `quotas`"
    return ""
