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
        assigned := context.index(QuotaTrees, attrs.now).assign(*about, attrs.budget, queued=True)
    ):
        yield from [LeftToKueue(assigned[0].policy)] if assigned[0].skips_kueue_pods else []
    elif placement := placement_of(*about, context, attrs.now, attrs.budget, queued=True):
        yield LeftToKueue(placement)
