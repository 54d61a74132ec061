"""Refuses claims that are created after their pod has passed the queue, if the pod was not counted for them."""

from collections.abc import Iterator

from webhook.model.budget import Budget
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.policy.fair_share import FairShare
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import adopter_of, as_if_stored, pods_waiting_for
from webhook.rules.context import STEPS_PER_STORED_POD


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Refuse a claim or template that would give uncounted devices to a pod that is already past the queue."""
    if (claim := attrs.claim) is None:
        return
    context, cluster = attrs.context, attrs.context.cluster
    stored = (cluster.claims if claim.kind == "ResourceClaim" else cluster.templates).get(claim.key)
    if not context.policies.of(FairShare) or (stored and (stored.spec, stored.offer) == (claim.spec, claim.offer)):
        return
    is_same, pace = stored is not None and stored.spec == claim.spec, Budget.unlimited(attrs.budget.pause)
    adopter, trees = adopter_of(claim, cluster), context.index(QuotaTrees, attrs.now)
    for pod in pods_waiting_for(claim, attrs):
        if not _takes_unqueued(pod, claim) or (is_same and pod is not adopter and not pod.pod_group):
            continue
        pace.spend(40)
        match_input, budget = context.match_input_of(pod), Budget(STEPS_PER_STORED_POD, attrs.budget.pause)
        membership = trees.share_of(pod, match_input, budget, find_claim=as_if_stored(claim, attrs))
        if not (membership and membership.leaf.queues and membership.charge.cards):
            continue
        # A pod's first claim is often generated after its release. It may cost what its template was counted for.
        # The pod of a PodGroup is released with all its claims.
        if pod is adopter and not pod.pod_group and claim.pod_claim_name not in pod.generated_claims:
            counted = trees.share_of(pod, match_input, budget)
            before = counted.charge.cards if counted and counted.leaf is membership.leaf else {}
            if all(cards <= before.get(name, 0) for name, cards in membership.charge.cards.items()):
                continue
        problem = f'pod "{pod.name}" is past the queue, and would get these devices without waiting its turn'
        yield Finding(
            membership.leaf.policy, "queue-claim-late", problem, "delete that pod first", SPEC_PATHS[claim.kind]
        )
        return


def _takes_unqueued(pod: Pod, claim: Claim) -> bool:
    if pod.node or pod.deleting or QUEUE_GATE in pod.spec.gates:
        return False
    return claim.kind == "ResourceClaim" or any(
        ref.resource_claim_template_name == claim.name and not pod.claim_name(ref) for ref in pod.spec.claims
    )
