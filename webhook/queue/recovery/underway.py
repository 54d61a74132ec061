"""Finds what the queue has decided on but has not happened yet, which keeps its room before anything new starts.

That is released pods that are not bound, the rest of each group that has begun, and the pods of resumed objects.
"""

from collections.abc import Iterator
from datetime import timedelta
from operator import attrgetter
from typing import NamedTuple

from webhook.allocator.volume_claims import awaits_ephemeral_volume
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.pods.pod import Pod
from webhook.placement.nodes import place_pod
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.quota.resource_quotas import held_by_pods, resource_quota_bookings
from webhook.workloads.by_model import on_each_model
from webhook.workloads.missing import missing_members
from webhook.workloads.objects import Resumed
from webhook.workloads.workload import PodSet, Workload

UNSCHEDULABLE_TIMEOUT = timedelta(seconds=15)
"""How long the scheduler may turn a released pod away. It is longer than the scheduler's longest back-off."""


class Unbound(NamedTuple):
    """A released pod that should have been bound by now."""

    pod_set: PodSet
    reason: WaitReason | None
    """Why the pod has no room. None if the queue sees nothing in its way."""


def count_released_pods(state: CycleState) -> list[Unbound]:
    """Count each released pod that is not bound yet on a node. Return those that should have been bound by now."""
    overdue, observed, lines = [], state.plan.observed, state.index.lines
    preemptors = [
        pod_set.pod for key, pod_set in state.index.nominated.items() if state.is_preemptor(lines.of_pod[key])
    ]
    for pod_set in sorted(state.index.unbound.values(), key=lambda pod_set: not state.nomination_of(pod_set)):
        state.pace.spend(5)
        outranks = state.exposure.outranks(pod_set)
        # Such a pod may not come for hours, so it keeps its room only if the scheduler would preempt to get that back.
        if pod_set.id in state.stopping or (pod_set.has_other_gates and not outranks):
            state.stuck.add(pod_set)
            continue
        with state.present.transaction() as transaction:
            reason = place_pod(pod_set, state.present, ~_kept_from(pod_set, preemptors, state)).reason
            had_room, since = state.history.observed.unbound_since.get(pod_set.id, (None, state.now))
            if had_room != (reason is None) or pod_set.has_other_gates or _awaits_victims(state, pod_set):
                since = state.now
            observed.unbound_since[pod_set.id] = reason is None, since
            if is_overdue := state.now - since >= _time_to_bind(state, pod_set, reason):
                overdue.append(Unbound(pod_set, reason))
            if outranks or not is_overdue:
                transaction.commit()
        if reason or is_overdue:
            state.stuck.add(pod_set)
        if reason:
            state.exposure.note_without_room(pod_set)
        elif state.relies_on_room(pod_set):
            state.relied_on |= state.present.nodes_of((pod_set,))
    return overdue


def book_missing_pods(state: CycleState) -> None:
    """Book the ResourceQuota for the pods that resumed objects have yet to create.

    Their controllers create those pods whatever the queue decides, and would race with any object resumed now.
    An earlier stage may take any time, so the pods that follow it are booked only while their room is kept.
    """
    cluster, objects = state.cluster, state.index.objects
    for key, (owner, to_create, awaits_stage) in list(objects.creating.items()):
        if awaits_stage and (key not in objects.resumed or is_expired(objects.resumed[key], state)):
            continue
        staying = (pod for pod in cluster.workloads.pods_of(owner) if not pod.deleting)
        wanted = resource_quota_bookings(owner.namespace, to_create, cluster)
        state.missing_of[owner.uid] = missing = wanted - held_by_pods(staying, cluster, state.pace)
        state.set_aside.to_create.update(missing)


def rest_of_groups(state: CycleState) -> Iterator[Workload]:
    """Yield the pods that each group which has begun still lacks, until it has been broken for `groupTimeout`."""
    for run in list(state.index.groups.troubled.values()):
        since = state.history.observed.broken_since.get(run.trouble, state.now)
        is_ending = any(member.id in state.stopping or member in state.ending for member in run.members)
        if state.now - since < run.members[0].group_timeout and not is_ending:
            yield from (run.replacements,) if run.replacements else ()
            yield from (
                (missing_members(run, state.index.context, state.now, state.pace.pause),)
                if run.missing and run.core
                else ()
            )


def pods_of_resumed(state: CycleState, had_room: bool) -> Iterator[Workload]:
    """Yield the pods of each object that was resumed within `groupTimeout`, with room or without as `had_room` says.

    An object that was resumed without room has yet to preempt. It is served later, so that it does not take what others
    have preempted for.
    """
    for resumed in sorted(state.index.objects.resumed.values(), key=lambda resumed: resumed.grant.time):
        state.pace.spend(10)
        is_due = bool(resumed.grant.nodes) == had_room and not is_expired(resumed, state)
        if is_due and (workload := _pods_of(state, resumed)):
            yield workload


def is_expired(resumed: Resumed, state: CycleState) -> bool:
    return state.now - resumed.grant.time >= resumed.room_kept_for


def arrived_for(uid: str, state: CycleState) -> Workload | None:
    """Return the first workload among an object's gated pods that could start.

    Return None if there is none, as while they wait for the object's other parts.
    """
    gated = {state.index.lines.of_pod[key] for key in state.index.waiting_of.get(uid, ())}
    for workload in sorted((workload for workload in gated if not workload.obstacle), key=attrgetter("sort_key")):
        if not any(_awaits_other_parts(pod_set, state.cluster) for pod_set in workload.pod_sets):
            return workload
    return None


def _awaits_other_parts(pod_set: PodSet, cluster: ClusterState) -> bool:
    """Return whether the pod waits for its ephemeral volume, or for its workload's pods without devices to be bound.

    The latter matters only if it has pod affinity, and so may have to be beside one of them.
    """
    owner = cluster.workloads.owner_of(pod_set.pod) if pod_set.needs_partner else None
    if owner and any(role.path not in owner.device_paths for role in owner.roles):
        companions = [pod for pod in cluster.workloads.pods_of(owner) if not (pod.spec.wants_devices or pod.finished)]
        if not (companions and all(pod.node for pod in companions)):
            return True
    return awaits_ephemeral_volume(pod_set.requirements, cluster)


def _pods_of(state: CycleState, resumed: Resumed) -> Workload | None:
    """Return a resumed object's workload, on the GPU model that it was resumed for.

    That is its real pods once they are all there, and its expected pods until then. Return None if they ask for more
    than the grant, or if some of its pods are released and not bound yet.
    """
    grant, owner = resumed.grant, resumed.expected.owner
    assert owner
    if any(pod.key in state.index.unbound for pod in state.cluster.workloads.pods_of(owner)):
        return None
    arrived = arrived_for(grant.uid, state)
    options = arrived.options or (arrived,) if arrived else on_each_model(resumed.expected, state.index.models)
    granted = [option for option in options if option.share.name == grant.share and float(option.cards) <= grant.cards]
    nodes = state.cluster.nodes.named(grant.nodes)
    return min(granted, key=lambda option: not nodes & state.checker.nodes_of_model(option.first), default=None)


def _kept_from(pod_set: PodSet, preemptors: list[Pod], state: CycleState) -> NodeSet:
    """Return the nodes that the scheduler keeps for gated preemptors, except the one that this pod was counted on."""
    nominated_nodes = (pod.nominated for pod in preemptors if pod.spec.priority >= pod_set.pod.spec.priority)
    return state.cluster.nodes.named(nominated_nodes) & ~state.checker.earlier_node(pod_set) if preemptors else 0


def _time_to_bind(state: CycleState, pod_set: PodSet, reason: WaitReason | None) -> timedelta:
    if pod_set.source_id in state.history.backoffs and pod_set.group_timeout < UNSCHEDULABLE_TIMEOUT:
        return UNSCHEDULABLE_TIMEOUT  # The scheduler has a back-off of its own for a pod that was withdrawn.
    run = state.index.groups.run_of.get(pod_set.pod.key)
    is_understood = not (pod_set.pod.spec.has_own_scheduler or (reason and reason.code in ("unknown", "costly")))
    if pod_set.pod.unschedulable and is_understood and not (run and pod_set in run.core_set):
        return min(UNSCHEDULABLE_TIMEOUT, pod_set.group_timeout)
    return pod_set.group_timeout


def _awaits_victims(state: CycleState, pod_set: PodSet) -> bool:
    residents = state.cluster.pods_on.get(pod_set.pod.nominated, {}).values()
    return pod_set.pod.unschedulable and any(pod.deleting and pod.key not in state.cluster.overdue for pod in residents)
