"""Decides which new pods get the queue's gate, and refuses the ways of getting round it."""

from collections.abc import Iterator
from operator import attrgetter

from webhook.adapters.marks import BUMPED, RELEASED_WITH
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE, LARGEST_GROUP, stated_size
from webhook.model.budget import Budget
from webhook.model.decoding import Json, section
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.nodes.constraints import Toleration
from webhook.model.pods.pod import QUEUE_GATE, WAIT_REASON, Pod, read_pod
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.queue.admission import protected
from webhook.queue.admission.annotations import bad_annotations, ignored_in_template
from webhook.queue.admission.first_reason import reason_for_pod
from webhook.quota.gpu_models import GpuModels
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import adopter_of, as_if_stored, pods_waiting_for
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.placement import placement_of
from webhook.rules.queue_gate import add_gate
from webhook.rules.reservation.holds import HoldIndex
from webhook.rules.reservation.role import role_of
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.sizing import Sizer

_GATES = ("spec", "schedulingGates")


def mutate(attrs: Attributes, draft: Json) -> Iterator[Finding]:
    pod = attrs.pod
    assert pod
    if pod.controller_kind and BUMPED in pod.annotations:
        # The annotation comes from a template. The API server would refuse the pod, and the workload would keep its
        # room without pods.
        del draft["metadata"]["annotations"][BUMPED]
    if queued_by(attrs, pod, attrs.match_input, queued=True):
        # The API server would refuse a gate beside `nodeName`, with a message that explains less than ours.
        if not pod.node:
            add_gate(draft)
        if not (pod.node or pod.is_queued or attrs.offline):
            assigned = _assign(attrs, pod, attrs.match_input, queued=False)
            if reason := reason_for_pod(pod, assigned, attrs.context, attrs.now):
                section(draft, "metadata", "annotations")[WAIT_REASON] = reason
        if RELEASED_WITH in pod.annotations:  # It is a copy of a pod that was released.
            del draft["metadata"]["annotations"][RELEASED_WITH]
    return iter(())


def validate(attrs: Attributes) -> Iterator[Finding]:
    if attrs.claim:
        yield from _check_claim(attrs.claim, attrs)
    if (pod := attrs.pod) is None:
        return
    assigned = _assign(attrs, pod, attrs.match_input, queued=False)
    if assigned and (broken := assigned[0].problem):
        yield Finding(assigned[0].policy, "share-broken", str(broken), refuses=False)
    if assigned and assigned[0].is_held and attrs.trigger == "devices":
        problem = f"its stopPolicy is {assigned[0].spec.stop_policy}, so nothing starts until that is lifted"
        yield Finding(
            assigned[0].policy,
            "share-held",
            problem,
            refuses=bool(pod.node) and attrs.is_new_pod,
            retryable=bool(pod.node),
        )
    if assigned:
        yield from _check_pod(pod, assigned, attrs)
    placement = placement_of(pod, attrs.match_input, attrs.context, attrs.now, attrs.budget, queued=False)
    policies: list[Policy[Spec]] = [assigned[0].policy] if assigned else []
    policies += [placement] if placement and not pod.node else []
    if policy := max(policies, key=attrgetter("is_enforced"), default=None):
        yield from _check_group_size(pod, policy)
        yield from bad_annotations(pod.annotations, policy) if attrs.trigger == "devices" else ()
        yield from ignored_in_template(pod.annotations, policy) if attrs.template else ()
    yield from _check_gate(pod, attrs)


def validate_update(attrs: Attributes) -> Iterator[Finding]:
    if not (attrs.pod and attrs.removes_gate):
        return
    raw = attrs.request["oldObject"]
    old = read_pod(raw, attrs.namespace, attrs.budget.pause)
    before = attrs.match_input._replace(labels=old.labels, variables=lambda: {"object": raw, "request": attrs.request})
    if policy := queued_by(attrs, attrs.pod, attrs.match_input, queued=True) or queued_by(
        attrs, old, before, queued=True
    ):
        problem = f"only gpuwarden may remove the gate {QUEUE_GATE}"
        yield Finding(policy, "queue-gate-removed", problem, "the pod's Events say why it waits", _GATES)


def waits_in_queue(attrs: Attributes) -> bool:
    """Return whether the pod under review, or the template's pods, will wait in this queue and not in Kueue's."""
    return bool(attrs.pod and not attrs.pod.node and queued_by(attrs, attrs.pod, attrs.match_input, queued=False))


def tolerations_to_come(attrs: Attributes) -> tuple[Toleration, ...]:
    """Return the tolerations of every quota that the queue might count the pod against."""
    context, pod = attrs.context, attrs.pod
    if not (pod and context.policies.of(FairShare) and context.index(QuotaTrees, attrs.now).tolerations) or pod.node:
        return ()
    pod_set = Sizer(context, attrs.now).size(pod, attrs.match_input, attrs.budget, waits=waits_in_queue(attrs))
    return pod_set.possible_tolerations


def gets_gate(attrs: Attributes) -> bool:
    """Return whether the pod under review, or the template's pods, get the gate unless Kueue has admitted them."""
    return bool(attrs.pod and not attrs.pod.node and queued_by(attrs, attrs.pod, attrs.match_input, queued=True))


def queued_by(attrs: Attributes, pod: Pod, match_input: MatchInput, queued: bool) -> Policy[Spec] | None:
    """Return the enforced FairShare or Placement that gives the pod the gate, or None if none does."""
    if (assigned := _assign(attrs, pod, match_input, queued)) and assigned[0].queues:
        return assigned[0].policy
    placement = placement_of(pod, match_input, attrs.context, attrs.now, attrs.budget, queued)
    return placement if placement and placement.is_enforced else None


def _assign(attrs: Attributes, pod: Pod, match_input: MatchInput, queued: bool) -> tuple[QuotaNode, ShareCharge] | None:
    if not attrs.context.policies.of(FairShare):
        return None
    return attrs.context.index(QuotaTrees, attrs.now).assign(pod, match_input, attrs.budget, queued)


def _check_group_size(pod: Pod, policy: Policy[Spec]) -> Iterator[Finding]:
    if pod.labels.get(GROUP_LABEL) and stated_size(pod) is None:
        problem = f'the pod is in group "{pod.labels[GROUP_LABEL]}" and does not say how many pods that has'
        remedy = f"set the annotation {GROUP_SIZE} to a number from 1 to {LARGEST_GROUP}"
        yield Finding(policy, "group-size", problem, remedy, ("metadata", "annotations", GROUP_SIZE))


def _check_gate(pod: Pod, attrs: Attributes) -> Iterator[Finding]:
    is_ungated = RELEASED_WITH in pod.annotations or (not pod.node and QUEUE_GATE not in pod.spec.gates)
    if attrs.is_new_pod and is_ungated and (policy := queued_by(attrs, pod, attrs.match_input, queued=True)):
        problem = f"the pod did not get the gate {QUEUE_GATE}, probably because gpuwarden was out of reach"
        yield Finding(policy, "queue-gate-missing", problem, "retry in a moment", _GATES)


def _check_pod(pod: Pod, assigned: tuple[QuotaNode, ShareCharge], attrs: Attributes) -> Iterator[Finding]:
    """Yield findings if the pod can never get its quota, or would have to wait under a share that is not enforced.

    A pod that names no GPU model is judged by the best model that it could get.
    """
    models = attrs.context.index(GpuModels, attrs.now)
    options = models.options(pod, attrs.match_input, attrs.budget, assigned[0].queues)
    choices = [option.assigned for option in options if not option.is_too_small]
    if not all(choices):
        return
    leaf, charge = (options and options[0].assigned) or assigned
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
    fitting = [*filter(None, choices or [assigned])]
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


def _check_claim(claim: Claim, attrs: Attributes) -> Iterator[Finding]:
    """Refuse a claim or template that would give uncounted devices to a pod that is already past the queue."""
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
        assigned = trees.assign(pod, match_input, budget, False, as_if_stored(claim, attrs))
        if not (assigned and assigned[0].queues and assigned[1].cards):
            continue
        # A pod's first claim is often generated after its release. It may cost what its template was counted for.
        # The pod of a PodGroup is released with all its claims.
        if pod is adopter and not pod.pod_group and claim.pod_claim_name not in pod.generated_claims:
            counted = trees.assign(pod, match_input, budget, False)
            before = counted[1].cards if counted and counted[0] is assigned[0] else {}
            if all(cards <= before.get(name, 0) for name, cards in assigned[1].cards.items()):
                continue
        problem = f'pod "{pod.name}" is past the queue, and would get these devices without waiting its turn'
        yield Finding(assigned[0].policy, "queue-claim-late", problem, "delete that pod first", SPEC_PATHS[claim.kind])
        return


def _takes_unqueued(pod: Pod, claim: Claim) -> bool:
    if pod.node or pod.deleting or QUEUE_GATE in pod.spec.gates:
        return False
    return claim.kind == "ResourceClaim" or any(
        ref.resource_claim_template_name == claim.name and not pod.claim_name(ref) for ref in pod.spec.claims
    )
