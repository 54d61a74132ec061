"""Tells a new pod what its share or Placement has against it: too small a quota, a stop policy or a bad annotation."""

from collections.abc import Iterator
from operator import attrgetter

from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE, LARGEST_GROUP, stated_size
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy, Spec
from webhook.policy.reservation import Reservation
from webhook.queue.admission import protected
from webhook.queue.admission.annotations import bad_annotations, ignored_in_template
from webhook.queue.admission.gate import membership_of
from webhook.quota.gpu_models import GpuModels
from webhook.quota.membership import ShareMembership
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.placement import placement_of
from webhook.rules.reservation.holds import HoldIndex
from webhook.rules.reservation.role import role_of
from webhook.workloads.index import WorkloadIndex


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Yield what the pod's share and Placement have against it, such as a quota that it can never get."""
    if (pod := attrs.pod) is None:
        return
    membership = membership_of(attrs, pod, attrs.match_input)
    if membership and (broken := membership.leaf.problem):
        yield Finding(membership.leaf.policy, "share-broken", str(broken), refuses=False)
    if membership and membership.leaf.is_held and attrs.trigger == "devices":
        problem = f"its stopPolicy is {membership.leaf.spec.stop_policy}, so nothing starts until that is lifted"
        yield Finding(
            membership.leaf.policy,
            "share-held",
            problem,
            refuses=bool(pod.node) and attrs.is_new_pod,
            retryable=bool(pod.node),
        )
    if membership:
        yield from _check_pod(pod, membership, attrs)
    placement = placement_of(pod, attrs.match_input, attrs.context, attrs.now, attrs.budget)
    policies: list[Policy[Spec]] = [membership.leaf.policy] if membership else []
    policies += [placement] if placement and not pod.node else []
    if policy := max(policies, key=attrgetter("is_enforced"), default=None):
        yield from _check_group_size(pod, policy)
        yield from bad_annotations(pod.annotations, policy) if attrs.trigger == "devices" else ()
        yield from ignored_in_template(pod.annotations, policy) if attrs.template else ()


def _check_group_size(pod: Pod, policy: Policy[Spec]) -> Iterator[Finding]:
    if pod.labels.get(GROUP_LABEL) and stated_size(pod) is None:
        problem = f'the pod is in group "{pod.labels[GROUP_LABEL]}" and does not say how many pods that has'
        remedy = f"set the annotation {GROUP_SIZE} to a number from 1 to {LARGEST_GROUP}"
        yield Finding(policy, "group-size", problem, remedy, ("metadata", "annotations", GROUP_SIZE))


def _check_pod(pod: Pod, membership: ShareMembership, attrs: Attributes) -> Iterator[Finding]:
    """Yield findings if the pod can never get its quota, or would have to wait under a share that is not enforced.

    A pod that names no GPU model is judged by the best model that it could get.
    """
    models = attrs.context.index(GpuModels, attrs.now)
    options = models.options(pod, attrs.match_input, attrs.budget, membership.leaf.queues)
    choices = [option.membership for option in options if not option.is_too_small]
    if not all(choices):
        return
    leaf, charge = (options and options[0].membership) or membership
    if leaf.is_detached:
        return
    policy = leaf.policy
    too_much = {name: amount for name, amount in charge.cards.items() if amount > leaf.bounds[name].max_usable}
    for name, amount in too_much.items():
        most = leaf.spell(name, leaf.bounds[name].max_usable)
        problem = f"the pod asks for {leaf.spell(name, amount)} {name}, and this share can never hold more than {most}"
        problem += ", and no other GPU model has the quota for it" if len(options) > 1 else ""
        if reservation := next(reservations_for(attrs), None):
            problem += f', so it runs only on the nodes of Reservation "{reservation.name}"'
        remedy = "" if reservation else "request fewer, or ask for a larger quota"
        yield Finding(policy, "share-too-small", problem, remedy, ("spec",), refuses=not reservation)
    fitting = [*filter(None, choices or [membership])]
    if not too_much and all(unfit := [list(protected.never_fits(*choice, attrs)) for choice in fitting]):
        yield from unfit[0] if not any(reservations_for(attrs)) else ()
    if attrs.is_new_pod and not (leaf.queues or too_much or pod.node):
        waits = [list(_would_wait(*choice, attrs)) for choice in fitting]
        yield from waits[0] if all(waits) else ()


def reservations_for(attrs: Attributes) -> Iterator[Policy[Reservation]]:
    """Yield the enforced Reservations that have a window to come, and whose owner the pod is."""
    assert attrs.pod
    for policy in attrs.context.policies.of(Reservation):
        is_due = policy.spec.mode == "Enforce" and policy.name in attrs.context.index(HoldIndex, attrs.now).windows
        if is_due and role_of(attrs.pod, policy, attrs.context, attrs.now, attrs.match_input) == "owner":
            yield policy


def _would_wait(leaf: QuotaNode, charge: ShareCharge, attrs: Attributes) -> Iterator[Finding]:
    usage = WorkloadIndex.current(attrs.context, attrs.now, attrs.budget.pause).usage
    for share, name in usage.shortages(leaf, usage.cost(leaf, (charge,)))[:1]:
        use = f"{leaf.spell(name, usage.of(share, name))} of {leaf.spell(name, share.bounds[name].cap or 0)} {name}"
        yield Finding(leaf.policy, "would-wait", f'the pod would wait: share "{share.name}" uses {use}', path=("spec",))
