"""Decides which new pods get the queue's gate, and refuses pods that lack it or remove it."""

from collections.abc import Iterator

from webhook.adapters.marks import BUMPED, RELEASED_WITH
from webhook.model.decoding import Json, section
from webhook.model.nodes.constraints import Toleration
from webhook.model.pods.pod import QUEUE_GATE, WAIT_REASON, Pod, read_pod
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.matching import MatchInput
from webhook.queue.admission.first_reason import reason_for_pod
from webhook.quota.membership import QuotaTrees, ShareMembership
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.placement import placement_of
from webhook.rules.queue_gate import add_gate
from webhook.workloads.sizing import Sizer

_GATES = ("spec", "schedulingGates")


def mutate(attrs: Attributes, draft: Json) -> Iterator[Finding]:
    pod = attrs.pod
    assert pod
    if pod.controller_kind and BUMPED in pod.annotations:
        # The annotation comes from a template. The API server would refuse the pod, and the workload would keep its
        # room without pods.
        del draft["metadata"]["annotations"][BUMPED]
    if queued_by(attrs, pod, attrs.match_input, until_kueue_admits=True):
        # The API server would refuse a gate beside `nodeName`, with a message that explains less than ours.
        if not pod.node:
            add_gate(draft)
        if not (pod.node or pod.is_queued or attrs.offline):
            membership = membership_of(attrs, pod, attrs.match_input)
            if reason := reason_for_pod(pod, membership, attrs.context, attrs.now):
                section(draft, "metadata", "annotations")[WAIT_REASON] = reason
        if RELEASED_WITH in pod.annotations:  # It is a copy of a pod that was released.
            del draft["metadata"]["annotations"][RELEASED_WITH]
    return iter(())


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Refuse a new pod that should have the gate and does not."""
    if (pod := attrs.pod) is None:
        return
    is_ungated = RELEASED_WITH in pod.annotations or (not pod.node and QUEUE_GATE not in pod.spec.gates)
    if (
        attrs.is_new_pod
        and is_ungated
        and (policy := queued_by(attrs, pod, attrs.match_input, until_kueue_admits=True))
    ):
        problem = f"the pod did not get the gate {QUEUE_GATE}, probably because gpuwarden was out of reach"
        yield Finding(policy, "queue-gate-missing", problem, "retry in a moment", _GATES)


def validate_update(attrs: Attributes) -> Iterator[Finding]:
    if not (attrs.pod and attrs.removes_gate):
        return
    raw = attrs.request["oldObject"]
    old = read_pod(raw, attrs.namespace, attrs.budget.pause)
    before = attrs.match_input._replace(labels=old.labels, variables=lambda: {"object": raw, "request": attrs.request})
    if policy := queued_by(attrs, attrs.pod, attrs.match_input, until_kueue_admits=True) or queued_by(
        attrs, old, before, until_kueue_admits=True
    ):
        problem = f"only gpuwarden may remove the gate {QUEUE_GATE}"
        yield Finding(policy, "queue-gate-removed", problem, "the pod's Events say why it waits", _GATES)


def waits_in_queue(attrs: Attributes) -> bool:
    """Return whether the pod under review, or the template's pods, will wait in this queue and not in Kueue's."""
    return bool(attrs.pod and not attrs.pod.node and queued_by(attrs, attrs.pod, attrs.match_input))


def tolerations_to_come(attrs: Attributes) -> tuple[Toleration, ...]:
    """Return the tolerations of every quota that the queue might count the pod against."""
    context, pod = attrs.context, attrs.pod
    if not (pod and context.policies.of(FairShare) and context.index(QuotaTrees, attrs.now).tolerations) or pod.node:
        return ()
    pod_set = Sizer(context, attrs.now).size(pod, attrs.match_input, attrs.budget, waits=waits_in_queue(attrs))
    return pod_set.possible_tolerations


def gets_gate(attrs: Attributes) -> bool:
    """Return whether the pod under review, or the template's pods, get the gate unless Kueue has admitted them."""
    return bool(
        attrs.pod and not attrs.pod.node and queued_by(attrs, attrs.pod, attrs.match_input, until_kueue_admits=True)
    )


def queued_by(
    attrs: Attributes, pod: Pod, match_input: MatchInput, until_kueue_admits: bool = False
) -> Policy[Spec] | None:
    """Return the enforced FairShare or Placement that gives the pod the gate, or None if none does."""
    if (membership := membership_of(attrs, pod, match_input, until_kueue_admits)) and membership.leaf.queues:
        return membership.leaf.policy
    placement = placement_of(pod, match_input, attrs.context, attrs.now, attrs.budget, until_kueue_admits)
    return placement if placement and placement.is_enforced else None


def membership_of(
    attrs: Attributes, pod: Pod, match_input: MatchInput, until_kueue_admits: bool = False
) -> ShareMembership | None:
    if not attrs.context.policies.of(FairShare):
        return None
    return attrs.context.index(QuotaTrees, attrs.now).share_of(pod, match_input, attrs.budget, until_kueue_admits)
