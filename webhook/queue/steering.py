"""Turns the workloads that a cycle has admitted into releases, with what the scheduler must be told of each pod.

A *nominated* pod has its node kept for it, and goes elsewhere if that fails. A *pinned* one cannot go elsewhere. A pod
that *roams* is told nothing, which saves a write, and is safe only while all pods on their way could swap places.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from webhook.adapters.marks import Grant
from webhook.model.bitsets import NodeSet
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.storage.volumes import NO_VOLUMES
from webhook.placement.assign import pods_to_place
from webhook.placement.pins import MOST_HOSTS, model_pins, node_pin
from webhook.queue.plan import PodRelease, Start
from webhook.queue.preemption.victims import is_replaced
from webhook.queue.state import CycleState
from webhook.queue.without_room import safe_hosts
from webhook.workloads.workload import PodSet, Workload

MOST_NODES_IN_GRANT = 512


class Admitted(NamedTuple):
    workload: Workload
    overtook: frozenset[str] = frozenset()


class Steering:
    """For one cycle, once every workload has had its turn."""

    def __init__(self, state: CycleState) -> None:
        self._state, self._plan, self._present = state, state.plan, state.present
        self._sizes: dict[str, Hashable | None] = {}
        self._roaming: dict[tuple[Hashable | None, bool], NodeSet] = {}
        """Where released pods may land, by their size and by whether the scheduler has them yet."""
        for pod_set, _ in self._present.placed.values():
            state.pace.spend(3)
            size = self._sizes[pod_set.pod.key] = self._size_of(pod_set)
            if not (pod_set.waits or state.nomination_of(pod_set)) and _can_be_nominated(pod_set):
                key = size, not pod_set.pod.is_queued
                self._roaming[key] = self._roaming.get(key, 0) | state.checker.allowed_nodes(pod_set)
        gated = (one for one in state.index.nominated.values() if one.id not in state.history.unnominated)
        stale = (one.pod.nominated for one in gated if one.pod.nominated != self._present.node_of(one.pod))
        self._nominated_in_vain = state.cluster.nodes.named(stale)
        """Where the scheduler still keeps room for a gated pod that is not counted there."""
        self._is_nobodys_room = not (state.relied_on or state.set_aside.nodes or state.exposure.has_claims)
        sizes = set(self._sizes.values())
        self._may_roam = len(sizes) == 1 and None not in sizes and not (state.set_aside.nodes or state.index.withdrawn)

    def release(self, admitted: Iterable[Admitted], promised: Iterable[Workload]) -> None:
        """`promised` are the workloads that wait for pods to stop."""
        state, wanted = self._state, dict[PodSet, str]()
        for workload, overtook in admitted:
            state.pace.spend(5 * workload.pod_count)
            nodes = {self._present.node_of(pod_set.pod) for pod_set in workload.pod_sets} - {""}
            if not nodes <= state.cluster.nodes.by_name.keys():
                continue  # A node was deleted during the cycle.
            if workload.stage == "suspended":
                self._plan.starts.append(Start(workload, grant=self._grant_for(workload), overtook=overtook))
            elif self._must_see_room_kept(workload):
                wanted |= {pod_set: self._present.node_of(pod_set.pod) for pod_set in workload.pod_sets}
            else:
                releases = (self._with_deadline(self._release_of(pod_set), workload) for pod_set in workload.pod_sets)
                self._plan.starts.append(Start(workload, tuple(releases), None, overtook))
        wanted.update(self._kept_from_outsiders(promised))
        self._update_nominations(wanted)
        self._plan.observed.nodes |= {key: found.node for key, (_, found) in self._present.placed.items()}

    def _kept_from_outsiders(self, promised: Iterable[Workload]) -> Iterator[tuple[PodSet, str]]:
        """No gate holds back the pods outside the queue, so only a nomination keeps a preemptor's room from them.

        The scheduler adds that to the victims that are still there, so it would turn away other pods for that node.
        """
        state, awaited = self._state, {found.node for _, found in self._present.placed.values()}
        preemptors = {preemption.preemptor.id for preemption in self._plan.preemptions}
        for workload in promised:
            if workload.stage == "gated" and (workload.id in preemptors or state.is_preemptor(workload)):
                nodes = ((pod_set, state.set_aside.future.node_of(pod_set.pod)) for pod_set in workload.pod_sets)
                yield from ((pod_set, node) for pod_set, node in nodes if node not in awaited)

    def _must_see_room_kept(self, workload: Workload) -> bool:
        """Such a workload is nominated first. Its gates come off once the cache shows that, and its room still free."""
        state = self._state
        pods = [one for one in workload.pod_sets if one.pod.key in self._sizes and _can_be_nominated(one)]
        if not any(map(state.relies_on_room, pods)):
            return False
        if self._nominated_in_vain & self._present.nodes_of(pods):
            return True
        if self._may_roam:
            return False
        nodes, sizes = self._present.nodes_of(pods), {self._sizes[pod_set.pod.key] for pod_set in pods}
        rivals = {
            is_at_scheduler
            for (size, is_at_scheduler), reach in self._roaming.items()
            if reach & nodes and (size is None or sizes != {size})
        }
        if not (rivals or any(map(state.exposure.outranks, pods))):
            return False
        unkept = (one for one in pods if one.pod.nominated != self._present.node_of(one.pod))
        return True in rivals or any(pod_set.id not in state.history.unnominated for pod_set in unkept)

    def _release_of(self, pod_set: PodSet) -> PodRelease:
        state, node = self._state, self._present.node_of(pod_set.pod)
        labels = found.labels if (found := state.cluster.nodes.by_name.get(node)) else {}
        levels = (level.key for level in pod_set.keep_together if level.required and level.key in labels)
        pins = [Requirement(key, "In", (labels[key],)) for key in levels]
        if pin := self._pin_of_outranking(pod_set, node):
            pins.append(pin)
        elif pod_set.model:
            pins += model_pins(pod_set.pod, pod_set.model, "" if pod_set.has_other_gates else node, state.index.models)
        is_left_to_scheduler = pod_set.placement and not (pod_set.is_packed or pod_set.owns) and self._is_nobodys_room
        roams = (self._may_roam or is_left_to_scheduler) and not state.nomination_of(pod_set)
        is_told = node and _can_be_nominated(pod_set) and not roams and pod_set.pod.nominated != node
        # A withdrawn pod has no gate, so its spec cannot change any more.
        return PodRelease(pod_set, node if is_told else "", () if pod_set.pod.withdrawn else tuple(pins))

    def _with_deadline(self, release: PodRelease, workload: Workload) -> PodRelease:
        """A pod's own deadline can never be put off, so it is what holds a backfilling Job to its word."""
        state, pod = self._state, release.pod_set.pod
        owner = state.cluster.workloads.with_uid(pod.namespace, release.pod_set.owner_uid)
        resumed = owner and state.index.objects.resumed.get((owner.kind, owner.key))
        if not (until := state.set_aside.backfills.get(workload.id) or (resumed.grant.until if resumed else None)):
            return release
        seconds = max(math.ceil((until - state.now).total_seconds()), 1)
        return (
            release._replace(deadline_seconds=seconds) if (pod.spec.deadline_seconds or math.inf) > seconds else release
        )

    def _pin_of_outranking(self, pod_set: PodSet, node: str) -> Requirement | None:
        """If it loses its room, it must stay pending rather than have the scheduler preempt another share's pod."""
        state = self._state
        if not state.exposure.outranks(pod_set):
            return None
        pin = node_pin(node, state.cluster.nodes) if node else None
        if pin and (is_replaced(pod_set.pod, state.cluster) or pod_set.group or pin.key != HOSTNAME_LABEL):
            return pin
        if not (node or state.checker.could_use(pod_set, state.exposure.exposed_to(pod_set))):
            return None
        # Nothing would replace it if its node failed, so it may go to others too.
        hosts = safe_hosts(state, pod_set, state.cluster.nodes.named((node,)))[:MOST_HOSTS]
        return Requirement(HOSTNAME_LABEL, "In", hosts) if hosts else pin

    def _grant_for(self, workload: Workload) -> Grant:
        owner, now = workload.owner, self._state.now.replace(microsecond=0)
        assert owner
        nodes = dict.fromkeys(self._present.node_of(one.pod) for one in pods_to_place(workload, self._present))
        named = tuple(filter(None, nodes))[:MOST_NODES_IN_GRANT]
        generation, cards = owner.generation + 1, float(workload.cards)
        # Its pods are released before anything is set aside, so the grant tells them how long they may stay.
        has_own_limits = all(pod_set.pod.spec.deadline_seconds for pod_set in workload.pod_sets)
        until = (
            None
            if has_own_limits and not owner.adapter.has_deadline
            else self._state.set_aside.backfills.get(workload.id)
        )
        return Grant(1, owner.uid, generation, now, workload.share.name, workload.pod_count, cards, named, until)

    def _update_nominations(self, wanted: dict[PodSet, str]) -> None:
        """The scheduler keeps a nominated node for a gated pod, and for ever for one that may not preempt."""
        state, index = self._state, self._state.index
        released = {release.pod_set.id for start in self._plan.starts for release in start.pods}
        by_id = {pod_set.id: (pod_set, node) for pod_set, node in wanted.items() if _can_be_nominated(pod_set)}
        for pod_set in index.nominated.values():
            if pod_set.id not in released:
                by_id.setdefault(pod_set.id, (pod_set, ""))
        for pod_set in index.unbound.values():
            if pod_set.pod.nominated and pod_set.pod.unschedulable and not pod_set.pod.spec.may_preempt:
                by_id[pod_set.id] = pod_set, self._present.node_of(pod_set.pod)
        self._plan.nominations = {one: node for one, node in by_id.values() if state.nomination_of(one) != node}

    def _size_of(self, pod_set: PodSet) -> Hashable | None:
        """Pods of one size can swap places. None for a pod that has a claim to its particular node."""
        state, needs = self._state, pod_set.requirements
        has_own_place = pod_set.is_packed or pod_set.keep_together or pod_set.owns or pod_set.shared_claims
        if has_own_place or needs.has_peer_rules or needs.volumes is not NO_VOLUMES or state.exposure.outranks(pod_set):
            return None
        if state.exposure.closed_to(pod_set):
            return None
        claims = tuple(claim.spec for claim in needs.claims)
        return (
            frozenset(needs.requests.items()),
            claims,
            state.checker.allowed_nodes(pod_set),
            state.checker.repelled_by(pod_set),
        )


def _can_be_nominated(pod_set: PodSet) -> bool:
    """The scheduler would keep the node for as long as another gate holds the pod."""
    return not (pod_set.has_other_gates or pod_set.pod.spec.has_own_scheduler)
