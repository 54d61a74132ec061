"""Pods that the queue leaves to Kueue, on the word of labels that their owners can write."""

from collections.abc import Iterator

from webhook.model.pods import QUEUE_GATE, Pod, is_kueues
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, Finding, LeftToKueue
from webhook.rules.placement import placement_of


def validate(attrs: Attributes) -> Iterator[Finding | LeftToKueue]:
    if (pod := attrs.pod) is None or not is_kueues(pod) or QUEUE_GATE in pod.spec.gates:
        return
    if (policy := _skipped(pod, attrs)) is None:
        return
    if attrs.kind == "Pod":
        yield LeftToKueue(policy)
    if attrs.context.cluster.has_kueue is False:
        problem = "Kueue's labels take the pod past the queue, but Kueue is not installed"
        remedy = "remove them" + (", or have `kueuePods: Queue` set" if policy.kind == "FairShare" else "")
        yield Finding(policy, "kueue-not-installed", problem, remedy, ("metadata", "labels"), refuses=False)


def _skipped(pod: Pod, attrs: Attributes) -> Policy[Spec] | None:
    """The policy that the pod would be under without those labels."""
    context, about = attrs.context, (pod, attrs.match_input)
    if context.policies.of(FairShare) and (
        assigned := context.index(QuotaTrees, attrs.now).assign(*about, attrs.budget, queued=True)
    ):
        return assigned[0].policy if assigned[0].skips_kueue_pods else None
    return placement_of(*about, context, attrs.now, attrs.budget, queued=True)
