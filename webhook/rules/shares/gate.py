"""Admission's part: new pods get the gate, and nobody gets round it."""

from collections.abc import Iterator

from webhook.model.claims import SPEC_PATHS, Claim
from webhook.model.decoding import Json
from webhook.model.pods import QUEUE_GATE, Pod, read_pod
from webhook.rules.case import Case, Finding
from webhook.rules.limits.caps import as_if_stored, pods_waiting_for
from webhook.rules.shares.entries import GROUP_LABEL, GROUP_SIZE, LARGEST_GROUP, group_size
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.membership import Forest, is_kueues
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Charge, figure

_GATES = ("spec", "schedulingGates")
_MOST_PODS_PER_CLAIM = 8


def mutate(case: Case, draft: Json) -> Iterator[Finding]:
    pod, assigned = case.pod, _assign(case, queued=False)
    assert pod
    gates = draft["spec"].get("schedulingGates") or []
    if assigned and assigned[0].queues:
        # The API server would refuse a gate beside `nodeName`, with a message that explains less than ours.
        if QUEUE_GATE not in pod.spec.gates and not pod.node:
            draft["spec"]["schedulingGates"] = [*gates, {"name": QUEUE_GATE}]
    elif QUEUE_GATE in pod.spec.gates and is_kueues(pod):
        # Kueue's webhook has run since this one first did.
        draft["spec"]["schedulingGates"] = [gate for gate in gates if gate["name"] != QUEUE_GATE]
    return iter(())


def validate(case: Case) -> Iterator[Finding]:
    if case.claim:
        yield from _check_claim(case.claim, case)
    elif case.pod and (assigned := _assign(case, queued=False)):
        if broken := assigned[0].problem:
            problem = f"the pod is not queued: {broken.message}"
            yield Finding(assigned[0].policy, "share-broken", problem, refuses=False)
        else:
            yield from _check_pod(case.pod, *assigned, case)


def validate_update(case: Case) -> Iterator[Finding]:
    """The leader's own removals never get here: the webhook configuration lets them pass."""
    if not case.context.policies.shares or not case.pod or QUEUE_GATE in case.pod.spec.gates:
        return
    raw = case.request["oldObject"]
    old = read_pod(raw, case.namespace)
    if QUEUE_GATE not in old.spec.gates:
        return
    before = case.subject._replace(labels=old.labels, variables=lambda: {"object": raw, "request": case.request})
    forest = case.context.index(Forest, case.now)
    for assigned in (_assign(case, queued=True), forest.assign(old, before, case.budget, queued=True)):
        if assigned and assigned[0].queues:
            problem = f"only gpuwarden may remove the gate {QUEUE_GATE}"
            yield Finding(
                assigned[0].policy, "queue-gate-removed", problem, "the pod's Events say why it waits", _GATES
            )
            return


def _assign(case: Case, queued: bool) -> tuple[Share, Charge] | None:
    if not case.context.policies.shares or case.pod is None:
        return None
    return case.context.index(Forest, case.now).assign(case.pod, case.subject, case.budget, queued)


def _check_pod(pod: Pod, leaf: Share, charge: Charge, case: Case) -> Iterator[Finding]:
    policy = leaf.policy
    too_much = {name: amount for name, amount in charge.cards.items() if amount > leaf.bounds[name].reach}
    for name, amount in too_much.items():
        most = figure(leaf.bounds[name].reach)
        problem = f"the pod asks for {figure(amount)} {name}, and this share can never hold more than {most}"
        yield Finding(policy, "share-too-small", problem, "request fewer, or ask for a larger quota", ("spec",))
    if pod.labels.get(GROUP_LABEL) and group_size(pod) is None:
        problem = f'the pod is in group "{pod.labels[GROUP_LABEL]}" and does not say how many pods that has'
        remedy = f"set the annotation {GROUP_SIZE} to a number from 1 to {LARGEST_GROUP}"
        yield Finding(policy, "group-size", problem, remedy, ("metadata", "annotations", GROUP_SIZE))
    if pod.node:
        problem = "nodeName would take the pod past the queue"
        yield Finding(policy, "queue-node-name", problem, "use a nodeSelector instead", ("spec", "nodeName"))
    elif case.is_new_pod and leaf.queues and QUEUE_GATE not in pod.spec.gates:
        problem = f"the pod did not get the gate {QUEUE_GATE}, probably because gpuwarden was out of reach"
        yield Finding(policy, "queue-gate-missing", problem, "retry in a moment", _GATES)
    if case.is_new_pod and not leaf.queues and not too_much:
        yield from _would_wait(leaf, charge, case)


def _would_wait(leaf: Share, charge: Charge, case: Case) -> Iterator[Finding]:
    index = case.context.index(ShareIndex, case.now)
    index.refresh(case.budget.pause)
    usage = index.usage
    for share, name in usage.shortages(leaf, usage.cost(leaf, (charge,)))[:1]:
        use = f"{figure(usage.of(share, name))} of {figure(share.bounds[name].cap or 0)} {name}"
        yield Finding(leaf.policy, "would-wait", f'the pod would wait: share "{share.name}" uses {use}', path=("spec",))


def _check_claim(claim: Claim, case: Case) -> Iterator[Finding]:
    """Swapping a claim under a pod that is past the queue would give it devices that nobody counted."""
    context = case.context
    stored = context.cluster.claims if claim.kind == "ResourceClaim" else context.cluster.templates
    if not context.policies.shares or claim.key in stored:
        return
    past = [pod for pod in pods_waiting_for(claim, case) if _takes_unqueued(pod, claim)]
    forest = context.index(Forest, case.now)
    for pod in past[:_MOST_PODS_PER_CLAIM]:
        assigned = forest.assign(pod, context.subject_of(pod), case.budget, False, as_if_stored(claim, case))
        if assigned and assigned[0].queues and assigned[1].cards:
            problem = f'pod "{pod.name}" is past the queue, and would get these devices without waiting its turn'
            path = SPEC_PATHS[claim.kind]
            yield Finding(assigned[0].policy, "queue-claim-late", problem, "delete that pod first", path)
            return


def _takes_unqueued(pod: Pod, claim: Claim) -> bool:
    if pod.node or pod.deleting or QUEUE_GATE in pod.spec.gates:
        return False
    if claim.kind == "ResourceClaim":
        return any(pod.claim_name(ref) == claim.name for ref in pod.spec.claims)
    return not pod.generated_claims
