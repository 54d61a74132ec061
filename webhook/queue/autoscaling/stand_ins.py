"""Plans the stand-in pods of `whenNoRoom: Auto`, which ask an autoscaler for nodes while the real pods wait.

Autoscalers ignore gated pods. A stand-in cannot preempt, and anything may take its place. So, unlike a released pod, it
costs nobody anything.
"""

from collections.abc import Iterator
from hashlib import sha256

from webhook.model.bitsets import NodeSet, union
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import Pod
from webhook.placement.pins import model_pins
from webhook.queue.autoscaling.autoscalers import autoscaled_nodes, has_autoscaler
from webhook.queue.order.tournament import Tournament
from webhook.queue.plan import StandIn
from webhook.queue.state import CycleState
from webhook.quota.past_use import PastUse
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

MOST_STAND_INS = 1000
_NO_NODE = ("room", "never", "reserved", "scale-up")
_ASKED = "; an autoscaler has been asked for more nodes"


def plan_stand_ins(state: CycleState) -> None:
    """Plan a stand-in for each pod that lacks only room, in fair order and as far as quota goes. Delete all others."""
    wanted = {stand_in.name: stand_in for workload in _lacking_room(state) for stand_in in _stand_ins(state, workload)}
    existing = {pod.name: pod for pod in state.index.stand_ins.values()}
    state.plan.new_stand_ins = [
        _away_from_useless_nodes(state, stand_in) for name, stand_in in wanted.items() if name not in existing
    ]
    useless = (
        pod for name, pod in existing.items() if name not in wanted or _is_bound_in_vain(state, pod, wanted[name])
    )
    state.plan.old_stand_ins += (pod for pod in useless if not pod.deleting)


def _away_from_useless_nodes(state: CycleState, stand_in: StandIn) -> StandIn:
    """Return it pinned off the nodes that have room, if only rules that it cannot copy keep the real pod from them."""
    if not _has_uncopied_rules(stand_in):
        return stand_in
    with_room = union(state.present.packer.levels(stand_in.pod_set, state.checker.allowed_nodes(stand_in.pod_set), 1))
    names = tuple(filter(None, (node.labels.get(HOSTNAME_LABEL) for node in state.cluster.nodes.nodes_in(with_room))))
    return stand_in._replace(pins=(*stand_in.pins, Requirement(HOSTNAME_LABEL, "NotIn", names))) if names else stand_in


def _is_bound_in_vain(state: CycleState, pod: Pod, stand_in: StandIn) -> bool:
    """Return whether another pod has since come to its node, and may be what keeps the real pod off that."""
    neighbours = state.cluster.pods_on.get(pod.node, {}).values() if _has_uncopied_rules(stand_in) else ()
    return any(other.spec.wants_devices and other.key not in state.index.stand_ins for other in neighbours)


def _has_uncopied_rules(stand_in: StandIn) -> bool:
    """Return whether it stands for a lone pod with host ports or spread, which a stand-in cannot have."""
    rules = stand_in.pod_set.requirements.peer_rules
    return stand_in.pod_set.group is None and bool(rules.host_ports or rules.spread)


def _lacking_room(state: CycleState) -> Iterator[Workload]:
    plan, cluster = state.plan, state.cluster
    autoscaled, sorted_in = autoscaled_nodes(cluster), state.index.lines.sorted_in
    lines = {
        share: [line for line in sorted_in(share).in_order if _could_get_nodes(state, line[0], autoscaled)]
        if _may_ask_for_nodes(state, share)
        else []
        for share in state.index.lines.by_share
    }
    if not any(lines.values()):
        return
    quotas, pods = state.present.quotas.fork(), 0
    served = {id for id, outcome in plan.outcomes.items() if outcome.code not in _NO_NODE}
    order = Tournament(lines, lambda: quotas.usage, state.pace, PastUse(cluster.past_usage, state.now))
    lacks_quota = False
    while workload := order.next(skip_line=lacks_quota):
        state.pace.spend(20 + workload.pod_count)
        # A group's replacements have their quota booked already.
        unbooked = () if workload.id in plan.outcomes else workload.pod_sets
        lacks_quota = pods + workload.pod_count > MOST_STAND_INS or bool(unbooked and quotas.shortage(unbooked))
        if lacks_quota or workload.id in served or state.history.backoff_of(workload.source_id, state.now):
            continue
        for pod_set in unbooked:
            quotas.add(pod_set)
        served.add(workload.id)
        pods += workload.pod_count
        reason = plan.reason_for_shape(workload)
        plan.outcomes[workload.id] = reason._replace(text=reason.text + _ASKED)
        yield workload


def _may_ask_for_nodes(state: CycleState, share: QuotaNode) -> bool:
    could_scale = has_autoscaler(state.cluster) or state.index.context.spares
    return share.spec.when_no_room != "Wait" and bool(could_scale or share.spec.when_no_room == "Release")


def _could_get_nodes(state: CycleState, workload: Workload, autoscaled: NodeSet) -> bool:
    """Return whether the workload lacks only nodes that an autoscaler might add.

    That is so if it could use nodes like the autoscaled ones, or if it fits no node that exists, as with a pool that is
    scaled to zero.
    """
    code, setting = state.plan.reason_for_shape(workload).code, workload.share.spec.when_no_room
    if code not in _NO_NODE or not (workload.share.name or workload.group_size or workload.first.limit_charges):
        return False
    if code == "scale-up" or setting == "Release":
        return True
    is_alike = all(state.checker.could_use(pod_set, autoscaled) for pod_set in workload.pod_sets)
    return has_autoscaler(state.cluster) and (is_alike or code == "never")


def _stand_ins(state: CycleState, workload: Workload) -> Iterator[StandIn]:
    label = sha256(f"{workload.id} {workload.model}".encode()).hexdigest()[:16]
    for number, pod_set in enumerate(workload.pods):
        pins = model_pins(pod_set.pod, pod_set.model, "", state.index.models) if pod_set.model else ()
        yield StandIn(f"stand-in-{label}-{number}", pod_set, label, pins)
