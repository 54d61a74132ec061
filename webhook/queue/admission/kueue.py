"""Notes the new pods that the queue leaves to Kueue, for the metric."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.policy.fair_share import FairShare
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, LeftToKueue
from webhook.rules.placement import placement_of


def validate(attrs: Attributes) -> Iterator[LeftToKueue]:
    """Yield the policy that would queue the pod if it were not Kueue's."""
    context = attrs.context
    if not (attrs.is_new_pod and attrs.pod and context.cluster.kueue.manages_pod(attrs.pod)):
        return
    about = replace(attrs.pod, labels={}), attrs.match_input
    if context.policies.of(FairShare) and (
        membership := context.index(QuotaTrees, attrs.now).share_of(*about, attrs.budget, until_kueue_admits=True)
    ):
        yield from [LeftToKueue(membership.leaf.policy)] if membership.leaf.skips_kueue_pods else []
    elif placement := placement_of(*about, context, attrs.now, attrs.budget, until_kueue_admits=True):
        yield LeftToKueue(placement)
