"""What a Reservation says to new pods and to bindings, and what it adds to pods."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

import msgspec

from webhook.allocator.demand import Demand
from webhook.allocator.fit import STEPS_PER_FIT, Verdict, fit
from webhook.model.bitsets import union
from webhook.model.budget import Budget
from webhook.model.decoding import Json, Metadata, Partial, Reference, decode, section
from webhook.model.nodes import HOLD_KEY
from webhook.model.placement import tolerated
from webhook.model.pods import Pod
from webhook.policy.reservation import Reservation, spelled
from webhook.rules.capacity import STALE_SECONDS, pod_demand
from webhook.rules.case import Case, Finding
from webhook.rules.reservation.holds import Hold, holds_at
from webhook.rules.reservation.marks import (
    aversion_to,
    confined,
    hold_taint,
    hold_value,
    lets_in,
    pass_of,
    toleration_of,
)
from webhook.rules.reservation.report import some_of
from webhook.rules.reservation.standing import devices_of, standing_of

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class _Target(Partial):
    name: str = ""


class _Binding(Partial):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    target: _Target = msgspec.field(default_factory=_Target)


def mutate(case: Case, draft: Json) -> Iterator[Finding]:
    """Outside a hold too, since the pod may still be pending when one starts."""
    pod, context = case.pod, case.context
    # The kubelet would hold a pod with nodeName to this affinity, and fail it. Validation deals with that pod.
    if pod is None or pod.node or not pod.spec.wants_devices:
        return iter(())
    enforced = (policy for policy in context.policies.reservations if policy.spec.mode == "Enforce")
    standings = {policy: standing_of(pod, policy, context, case.now, case.subject) for policy in enforced}
    if all(standing == "bystander" for standing in standings.values()):
        return iter(())
    welcome = [
        policy.name
        for policy, standing in standings.items()
        if standing == "owner" or (standing == "bystander" and not _may_lapse(policy.spec, case.now))
    ]
    spec = draft["spec"]
    affinity = section(spec, "affinity", "nodeAffinity")
    own = None if affinity.get(_REQUIRED) is None else affinity[_REQUIRED].get("nodeSelectorTerms") or []
    affinity[_REQUIRED] = {"nodeSelectorTerms": confined(own, welcome, pass_of(pod))}
    _add(spec, "tolerations", map(toleration_of, welcome))
    # The scheduler favours empty nodes, so the owner's everyday work would break up the ones drained for its run.
    too_small_for = (
        policy.name
        for policy, standing in standings.items()
        if standing == "owner" and 0 < devices_of(pod, policy.spec, context) < policy.spec.per_pod.devices
    )
    _add(affinity, _PREFERRED, map(aversion_to, too_small_for))
    return iter(())


def validate(case: Case) -> Iterator[Finding]:
    if (pod := case.pod) is None or not pod.spec.wants_devices:
        return
    holds = holds_at(case.context, case.now, case.budget.pause)
    against = [hold for hold in holds if hold.nodes and hold.is_closed_to(pod, case.context, case.now, case.subject)]
    if not against:
        return
    if pod.node:
        here = case.context.cluster.nodes.named((pod.node,))
        for hold in against:
            if hold.nodes & here:
                yield _blocked(hold, case, "names a held node", here, can_wait=False)
        return
    if case.fit and case.fit.verdict == "never":
        return
    demand, enforced = pod_demand(case), union(hold.nodes for hold in against if hold.is_enforced)
    verdicts: dict[int, Verdict] = {}
    for hold in against:
        closed = enforced | hold.nodes
        elsewhere = verdicts[closed] = verdicts.get(closed) or _elsewhere(demand, closed, case)
        if elsewhere == "never" and _could_run(demand, hold.nodes, case):
            yield _blocked(hold, case, "can run only on held nodes", hold.nodes)
        elif elsewhere == "busy" and _verdict(demand, hold.nodes, case) == "fits":
            yield _blocked(hold, case, "has room only on held nodes", hold.nodes)
        elif elsewhere == "unknown":
            problem = f"could not tell whether there is room outside the nodes held until {_end_of(hold)}"
            yield Finding(hold.policy, "hold-unknown", problem, path=("spec",), refuses=False)
        elif _missed_mutation(pod, hold, case) and _could_run(demand, hold.nodes, case):
            problem = "the pod tolerates the hold's taint and lacks its affinity, so nothing keeps it off held nodes"
            remedy = "retry; if this persists, check gpuwarden's mutating webhook"
            yield Finding(hold.policy, "hold-unconfined", problem, remedy, ("spec", "tolerations"))


def validate_binding(case: Case) -> Iterator[Finding]:
    """Only a backstop: a scheduler that is refused a node picks it again."""
    binding, context = decode(case.obj, _Binding), case.context
    target = context.cluster.nodes.named((binding.target.name,))
    pod = context.cluster.pods.get(pod_to_bind(case).key)
    for hold in holds_at(context, case.now, case.budget.pause):
        if not hold.nodes & target:
            continue
        held = f'node "{binding.target.name}" is held until {_end_of(hold)}'
        if pod is None or (pod.uid and binding.metadata.uid not in ("", pod.uid)):
            yield Finding(hold.policy, "hold-unknown", f"{held}, and the pod is not known yet", refuses=False)
        elif hold.is_closed_to(pod, context, case.now):
            yield Finding(hold.policy, "node-held", held, "bind the pod to another node", ("target", "name"))


def pod_to_bind(case: Case) -> Reference:
    return Reference("Pod", case.namespace, decode(case.obj, _Binding).metadata.name)


def _add(obj: Json, name: str, items: Iterable[Json]) -> None:
    present = obj.get(name) or []
    if missing := [each for each in items if each not in present]:
        obj[name] = present + missing


def _may_lapse(spec: Reservation, now: datetime) -> bool:
    """Affinity and tolerations are for good, so what an exclusion with an expiry allows is left to a pass."""
    return any(each.until and each.in_force(now) for each in spec.exclude)


def _verdict(demand: Demand, among: int, case: Case, vacant: bool = False) -> Verdict:
    cluster = case.context.cluster
    room = cluster.vacant_room if vacant else cluster.room
    return fit(demand, cluster, Budget(STEPS_PER_FIT, case.budget.pause), room, among).verdict


def _elsewhere(demand: Demand, closed: int, case: Case) -> Verdict:
    if case.context.view_age() > STALE_SECONDS:
        return "unknown"
    if case.fit and case.fit.node and not closed & case.context.cluster.nodes.named((case.fit.node,)):
        return "fits"
    verdict = _verdict(demand, ~closed, case)
    # Whatever its claims turn out to be, its selectors may leave it no other node.
    if verdict == "unknown" and _verdict(Demand(placement=demand.placement), ~closed, case, vacant=True) == "never":
        return "never"
    return verdict


def _could_run(demand: Demand, nodes: int, case: Case) -> bool:
    known = replace(demand, missing=()) if demand.missing else demand
    return _verdict(known, nodes, case, vacant=True) == "fits"


def _missed_mutation(pod: Pod, hold: Hold, case: Case) -> bool:
    name, placement = hold.policy.name, pod.spec.placement
    if not (case.is_new_pod and hold.is_enforced and tolerated(hold_taint(name), placement.tolerations)):
        return False
    return lets_in(placement, {HOLD_KEY: hold_value(name)})


def _blocked(hold: Hold, case: Case, why: str, nodes: int, can_wait: bool = True) -> Finding:
    spec, window = hold.policy.spec, hold.window
    names = some_of(sorted(node.name for node in case.context.cluster.nodes.each(nodes)))
    held = f"{names} {'is' if nodes.bit_count() == 1 else 'are'} held until {_end_of(hold)} at the latest"
    problem, path = f"the pod {why}: {held}", ("spec",) if can_wait else ("spec", "nodeName")
    if can_wait and spec.when_blocked == "Wait":
        return Finding(hold.policy, "hold-wait", f"{problem}, so it will wait", path=path, refuses=False)
    remedy = "try again then, or let it use other nodes"
    if (left := window.start.replace(microsecond=0) - case.now.replace(microsecond=0)).total_seconds() > 0:
        remedy += f", or set activeDeadlineSeconds so that with its grace period it is under {spelled(left)}"
    # A workload outlasts the hold, and its controller retries.
    return Finding(hold.policy, "node-held", problem, remedy, path, refuses=case.kind == "Pod")


def _end_of(hold: Hold) -> str:
    end, spec = hold.window.end, hold.policy.spec
    local = end.astimezone(spec.zone)
    return f"{end:%Y-%m-%dT%H:%M:%SZ}" + (f" ({local:%H:%M} {spec.time_zone})" if local.utcoffset() else "")
