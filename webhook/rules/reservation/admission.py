"""The Reservation rules for admission: the findings on new pods and bindings, and the labels and gate for pods."""

from collections.abc import Iterator

import msgspec

from webhook.allocator.fit import Verdict, fit
from webhook.allocator.requirements import PodRequirements
from webhook.model.bitsets import union
from webhook.model.decoding import Json, Metadata, Partial, Reference, decode, section
from webhook.model.pods.pod import Pod, read_pod
from webhook.model.text import listed, spelled, timestamp
from webhook.policy.reservation import Reservation
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.context import STALE_SECONDS
from webhook.rules.fit_under_review import fit_budget, fit_under_review, requirements_under_review
from webhook.rules.queue_gate import add_gate
from webhook.rules.reservation.access_labels import ACCESS_MARGIN, access_until, label_patch
from webhook.rules.reservation.holds import Hold, HoldIndex, could_run_on, holds_at, waits_only_for
from webhook.rules.reservation.role import role_of


class _Target(Partial):
    name: str = ""


class _Binding(Partial):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    target: _Target = msgspec.field(default_factory=_Target)


def mutate(attrs: Attributes, draft: Json) -> Iterator[Finding]:
    """Add the pod's access labels, and the queue's gate if it is the owner's or can only wait.

    A pod is labelled outside a hold too, since it may still be pending when one starts.
    """
    pod, context, now = attrs.pod, attrs.context, attrs.now
    if pod is None or pod.node or not pod.spec.wants_devices:
        return iter(())
    holds = [hold for hold in holds_at(context, now, attrs.budget.pause) if hold.is_enforced]
    windows = context.index(HoldIndex, now).windows.copy()
    enforced = (policy for policy in context.policies.of(Reservation) if policy.spec.mode == "Enforce")
    roles = {
        policy: role_of(pod, policy, context, now, attrs.match_input) for policy in enforced if policy.name in windows
    }
    access = {policy: access_until(pod, role, windows[policy.name]) for policy, role in roles.items()}
    # The guards steer a replica's successor to other nodes, for as long as those have room.
    for hold in holds:
        is_successor = roles.get(hold.policy) == "blocked" and hold.lets_replace(pod, context.cluster, now)
        if is_successor and _elsewhere(requirements_under_review(attrs), hold.nodes, attrs) != "fits":
            access[hold.policy] = hold.window.start - ACCESS_MARGIN
    for label, value in label_patch(pod, access, now).items():
        labels = section(draft, "metadata", "labels")
        if value:
            labels[label] = value
        else:
            labels.pop(label, None)
    # The queue steers the owner's pods, and releases those that wait as soon as the hold ends.
    is_owner = any(roles.get(hold.policy) == "owner" for hold in holds)
    if not context.cluster.kueue.manages_pod(pod) and (is_owner or _can_only_wait(pod, holds, attrs)):
        add_gate(draft)
    return iter(())


def _can_only_wait(pod: Pod, holds: list[Hold], attrs: Attributes) -> bool:
    against = [hold for hold in holds if hold.is_closed_to(pod, attrs.context, attrs.now, attrs.match_input)]
    if all(hold.policy.spec.when_blocked == "Deny" for hold in against):
        return False
    closed = union(hold.nodes for hold in against)
    return waits_only_for(closed, requirements_under_review(attrs), attrs.context.cluster, fit_budget(attrs))


def validate(attrs: Attributes) -> Iterator[Finding]:
    if (pod := attrs.pod) is None or not pod.spec.wants_devices:
        return
    hardware = attrs.context.cluster.hardware_revision
    if not (against := holds_against(attrs)):
        return
    if pod.node:
        here = attrs.context.cluster.nodes.named((pod.node,))
        for hold in against:
            if hold.nodes & here:
                yield _blocked(hold, attrs, "names a held node", here, can_wait=False)
        return
    if fit_under_review(attrs).verdict == "never":
        return
    requirements, enforced = requirements_under_review(attrs), union(hold.nodes for hold in against if hold.is_enforced)
    verdicts: dict[int, Verdict] = {}
    for hold in against:
        closed = enforced | hold.nodes
        elsewhere = verdicts[closed] = verdicts.get(closed) or _elsewhere(requirements, closed, attrs)
        why = ""
        if elsewhere == "never" and could_run_on(hold.nodes, requirements, attrs.context.cluster, fit_budget(attrs)):
            why = "can run only on held nodes"
        elif elsewhere == "busy" and _verdict(requirements, hold.nodes, attrs) == "fits":
            why = "has room only on held nodes"
        # The hold and the two searches prove nothing together if nodes changed in a pause between them.
        if why and hardware == attrs.context.cluster.hardware_revision:
            yield _blocked(hold, attrs, why, hold.nodes)
        elif elsewhere == "unknown" or why:
            problem = f"could not tell whether there is room outside the nodes held until {end_of(hold)}"
            yield Finding(hold.policy, "hold-unknown", problem, path=("spec",), refuses=False)


def holds_against(attrs: Attributes) -> list[Hold]:
    """Return the holds that keep the pod under review off some nodes. A template's pods get the default deadline."""
    pod, context, pause = attrs.pod, attrs.context, attrs.budget.pause
    holds = [hold for hold in holds_at(context, attrs.now, pause) if hold.nodes]
    if pod is None or not holds:
        return []
    if attrs.template and pod.spec.deadline_seconds is None and (seconds := attrs.hooks.default_deadline(attrs)):
        defaulted = attrs.obj | {"spec": attrs.obj["spec"] | {"activeDeadlineSeconds": seconds}}
        pod = msgspec.structs.replace(pod, spec=read_pod(defaulted, attrs.namespace, pause).spec)
    return [hold for hold in holds if hold.is_closed_to(pod, context, attrs.now, attrs.match_input)]


def validate_binding(attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if a binding puts a non-owner pod on a held node, as happens when its labels are wrong.

    This check is not enough alone, because a scheduler that is refused a node picks it again.
    """
    binding, context = decode(attrs.obj, _Binding), attrs.context
    target = context.cluster.nodes.named((binding.target.name,))
    pod = context.cluster.pods.get(pod_to_bind(attrs).key)
    for hold in holds_at(context, attrs.now, attrs.budget.pause):
        if not hold.nodes & target:
            continue
        hold_text = f'node "{binding.target.name}" is held until {end_of(hold)}'
        if pod is None or (pod.uid and binding.metadata.uid not in ("", pod.uid)):
            yield Finding(hold.policy, "hold-unknown", f"{hold_text}, and the pod is not known yet", refuses=False)
        elif hold.is_closed_to(pod, context, attrs.now):
            yield Finding(hold.policy, "node-held", hold_text, "bind the pod to another node", ("target", "name"))


def pod_to_bind(attrs: Attributes) -> Reference:
    return Reference("Pod", attrs.namespace, decode(attrs.obj, _Binding).metadata.name)


def _verdict(requirements: PodRequirements, among: int, attrs: Attributes, vacant: bool = False) -> Verdict:
    cluster = attrs.context.cluster
    availability = cluster.availability_if_empty if vacant else cluster.availability
    return fit(requirements, cluster, fit_budget(attrs), availability, among).verdict


def _elsewhere(requirements: PodRequirements, closed: int, attrs: Attributes) -> Verdict:
    if attrs.context.cache_age() > STALE_SECONDS:
        return "unknown"
    if attrs.context.cluster.nodes.named((fit_under_review(attrs).node,)) & ~closed:
        return "fits"
    verdict = _verdict(requirements, ~closed, attrs)
    # Whatever its claims turn out to be, its selectors may leave it no other node.
    placement_only = PodRequirements(node_constraints=requirements.node_constraints)
    if verdict == "unknown" and _verdict(placement_only, ~closed, attrs, vacant=True) == "never":
        return "never"
    return verdict


def _blocked(hold: Hold, attrs: Attributes, why: str, nodes: int, can_wait: bool = True) -> Finding:
    spec, window = hold.policy.spec, hold.window
    names = listed(sorted(node.name for node in attrs.context.cluster.nodes.nodes_in(nodes)))
    hold_text = f"{names} {'is' if nodes.bit_count() == 1 else 'are'} held until {end_of(hold)} at the latest"
    problem, path = f"the pod {why}: {hold_text}", ("spec",) if can_wait else ("spec", "nodeName")
    if can_wait and (spec.when_blocked == "Wait" or attrs.hooks.waits_in_queue(attrs)):
        return Finding(hold.policy, "hold-wait", f"{problem}, so it will wait", path=path, refuses=False)
    remedy = "try again then, or let it use other nodes"
    if (left := window.start.replace(microsecond=0) - attrs.now.replace(microsecond=0)).total_seconds() > 0:
        remedy += f", or set activeDeadlineSeconds so that with its grace period it is under {spelled(left)}"
    # A workload outlasts the hold, and its controller retries.
    return Finding(hold.policy, "node-held", problem, remedy, path, refuses=attrs.kind == "Pod")


def end_of(hold: Hold) -> str:
    end, spec = hold.window.end, hold.policy.spec
    local = end.astimezone(spec.zone)
    return timestamp(end) + (f" ({local:%H:%M} {spec.time_zone})" if local.utcoffset() else "")
