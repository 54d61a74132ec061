"""The choice of the Placement that applies to a pod. The queue carries it out."""

from datetime import datetime

from msgspec.structs import replace

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.nodes.constraints import GpuModel
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import MatchInput
from webhook.policy.placement import Placement
from webhook.rules.context import PolicyContext
from webhook.rules.count import count_pod


def placement_of(
    pod: Pod,
    match_input: MatchInput,
    context: PolicyContext,
    now: datetime,
    budget: Budget,
    until_kueue_admits: bool = False,
) -> Policy[Placement] | None:
    """Return the first Placement by name that applies to the pod, enforced ones first, or None.

    A pod that Kueue manages has none. With `until_kueue_admits`, it has one for as long as it waits for Kueue.
    """
    policies = context.policies.of(Placement)
    if not policies or pod.controller_kind == "DaemonSet":
        return None
    if context.cluster.kueue.manages_pod(pod, only_admitted=until_kueue_admits):
        return None
    is_open = any(resolve_claim(pod, ref, context.cluster) is None for ref in pod.spec.claims)
    if pod.node:  # It stays in its group, on whichever node it has landed.
        pod = replace(pod, model=GpuModel(tuple(policy.spec.devices.node_requirements for policy in policies), ()))
    for policy in sorted(policies, key=lambda policy: policy.spec.mode != "Enforce"):
        scope = context.scope(policy.spec.devices)
        if policy.spec.applies_to(match_input, now, on_error=False) and (
            (is_open and scope.includes(pod)) or count_pod(pod, scope, budget).without_admin_access().items
        ):
            return policy
    return None
