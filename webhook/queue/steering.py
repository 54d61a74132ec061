"""Turns the workloads that a cycle has admitted into releases, and decides what to tell the scheduler of each pod.

A *nominated* pod has its node kept for it, and goes elsewhere if that fails. A *pinned* pod cannot go elsewhere. For a
pod that *roams*, the scheduler is told nothing. That saves a write, and is safe only while all the pods on their way
could swap places, or would all fit if each were as large as the largest.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from webhook.adapters.marks import Grant
from webhook.model.bitsets import NodeSet
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.placement.assign import pods_to_place
from webhook.placement.pins import MOST_HOSTS, model_pins, node_pin
from webhook.queue.autoscaling.without_room import safe_hosts
from webhook.queue.plan import PodRelease, Start
from webhook.queue.preemption.victims import is_replaced
from webhook.queue.roaming import PodSize, can_be_nominated, fit_in_any_order, nodes_left_to_roamers, size_of
from webhook.queue.state import CycleState
from webhook.workloads.workload import PodSet, Workload

MOST_NODES_IN_GRANT = 512


class Admitted(NamedTuple):
    workload: Workload
    overtook: frozenset[str] = frozenset()


class Steering:
    """Adds one cycle's releases, resumes and nominations to its plan.

    Create it after every workload has had its turn.
    """

    def __init__(self, state: CycleState) -> None:
        self._state, self._plan, self._present = state, state.plan, state.present
        self._sizes: dict[str, PodSize | None] = {}
        self._roaming: dict[tuple[PodSize | None, bool], NodeSet] = {}
        """The nodes on which roaming pods may land, by the pods' size and by whether their gate is off yet."""
        for pod_set, _ in self._present.placed.values():
            state.pace.spend(3)
            size = self._sizes[pod_set.pod.key] = size_of(pod_set, state)
            if not (pod_set.waits or state.nomination_of(pod_set)) and can_be_nominated(pod_set):
                key = size, not pod_set.pod.is_queued
                self._roaming[key] = self._roaming.get(key, 0) | state.checker.allowed_nodes(pod_set)
        gated = (pod_set for pod_set in state.index.nominated.values() if pod_set.id not in state.history.unnominated)
        stale = (
            pod_set.pod.nominated for pod_set in gated if pod_set.pod.nominated != self._present.node_of(pod_set.pod)
        )
        self._nominated_in_vain = state.cluster.nodes.named(stale)
        """The nodes on which the scheduler still keeps room for a gated pod that this cycle does not count there."""
        self._is_nobodys_room = not (state.relied_on or state.set_aside.nodes or state.exposure.has_pods_without_room)
        is_clear = not (state.set_aside.nodes or state.index.withdrawn)
        self._may_roam = is_clear and fit_in_any_order(state, self._sizes)
        self._left_to_roamers = 0 if self._may_roam else nodes_left_to_roamers(state, self._sizes)

    def release(self, admitted: Iterable[Admitted], promised: Iterable[Workload]) -> None:
        """Plan the release or resume of each admitted workload, and bring the nominations up to date.

        `promised` are the workloads that wait for pods to stop.
        """
        state, nominations = self._state, dict[PodSet, str]()
        for workload, overtook in admitted:
            state.pace.spend(5 * workload.pod_count)
            nodes = {self._present.node_of(pod_set.pod) for pod_set in workload.pod_sets} - {""}
            if not nodes <= state.cluster.nodes.by_name.keys():
                continue  # A node was deleted during the cycle.
            if state.is_being_stopped(workload):
                continue  # That was decided after its turn, and the stop would not know of these pods.
            if workload.stage == "suspended":
                self._plan.starts.append(Start(workload, grant=self._grant_for(workload), overtook=overtook))
            elif self._left_to_roamers & state.cluster.nodes.named(nodes):
                continue
            elif self._must_nominate_first(workload):
                nominations |= {pod_set: self._present.node_of(pod_set.pod) for pod_set in workload.pod_sets}
            else:
                releases = (self._with_deadline(self._release_of(pod_set), workload) for pod_set in workload.pod_sets)
                self._plan.starts.append(Start(workload, tuple(releases), None, overtook))
        nominations.update(self._preemptor_nominations(promised))
        self._update_nominations(nominations)
        self._plan.observed.nodes |= {key: fit.node for key, (_, fit) in self._present.placed.items()}

    def _preemptor_nominations(self, promised: Iterable[Workload]) -> Iterator[tuple[PodSet, str]]:
        """Yield each pod of a waiting preemptor with the node to nominate it to.

        No gate stops the pods outside the queue, so only a nomination keeps a preemptor's room from them. A node that
        other pods are on their way to is left out: the scheduler adds the nomination to the victims that are still
        there, and would turn those pods away.
        """
        state, awaited = self._state, {fit.node for _, fit in self._present.placed.values()}
        preemptors = {preemption.preemptor.id for preemption in self._plan.preemptions}
        for workload in promised:
            if workload.stage == "gated" and (workload.id in preemptors or state.is_preemptor(workload)):
                nodes = ((pod_set, state.set_aside.future.node_of(pod_set.pod)) for pod_set in workload.pod_sets)
                yield from ((pod_set, node) for pod_set, node in nodes if node not in awaited)

    def _must_nominate_first(self, workload: Workload) -> bool:
        """Return whether the workload must be nominated now, and released only in a later cycle.

        Its gates come off once the cache shows the nominations and its room still free, and once no roaming pod could
        take that room.
        """
        state = self._state
        pods = [
            pod_set for pod_set in workload.pod_sets if pod_set.pod.key in self._sizes and can_be_nominated(pod_set)
        ]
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
        not_nominated = (pod_set for pod_set in pods if pod_set.pod.nominated != self._present.node_of(pod_set.pod))
        return True in rivals or any(pod_set.id not in state.history.unnominated for pod_set in not_nominated)

    def _release_of(self, pod_set: PodSet) -> PodRelease:
        """Return the pod's release, with the nomination and the pins that it needs."""
        state, node = self._state, self._present.node_of(pod_set.pod)
        labels = stored_node.labels if (stored_node := state.cluster.nodes.by_name.get(node)) else {}
        levels = (level.key for level in pod_set.keep_together if level.required and level.key in labels)
        pins = [Requirement(key, "In", (labels[key],)) for key in levels]
        if pin := self._pin_of_outranking(pod_set, node):
            pins.append(pin)
        elif pod_set.model:
            pins += model_pins(pod_set.pod, pod_set.model, "" if pod_set.has_other_gates else node, state.index.models)
        is_left_to_scheduler = pod_set.placement and not (pod_set.is_packed or pod_set.owns) and self._is_nobodys_room
        roams = (self._may_roam or is_left_to_scheduler) and not state.nomination_of(pod_set)
        is_nominated = node and can_be_nominated(pod_set) and not roams and pod_set.pod.nominated != node
        # A withdrawn pod has no gate, so its spec cannot change any more.
        return PodRelease(pod_set, node if is_nominated else "", () if pod_set.pod.withdrawn else tuple(pins))

    def _with_deadline(self, release: PodRelease, workload: Workload) -> PodRelease:
        """Return the release with a deadline for the pod, if it backfills and has no shorter deadline already.

        A Job's deadline can be extended but a pod's cannot, so the pod's is what makes the Job leave in time.
        """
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
        """Return the pin for a pod that outranks another share, or None if it needs none.

        If such a pod loses its room, it must stay pending rather than have the scheduler preempt another share's pod.
        """
        state = self._state
        if not state.exposure.outranks(pod_set):
            return None
        pin = node_pin(node, state.cluster.nodes) if node else None
        if pin and (is_replaced(pod_set.pod, state.cluster) or pod_set.group or pin.key != HOSTNAME_LABEL):
            return pin
        if not (node or state.checker.could_use(pod_set, state.exposure.exposed_to(pod_set))):
            return None
        # Nothing would replace this pod if its node failed, so it may go to other safe nodes too.
        hosts = safe_hosts(state, pod_set, state.cluster.nodes.named((node,)))[:MOST_HOSTS]
        return Requirement(HOSTNAME_LABEL, "In", hosts) if hosts else pin

    def _grant_for(self, workload: Workload) -> Grant:
        owner, now = workload.owner, self._state.now.replace(microsecond=0)
        assert owner
        nodes = dict.fromkeys(self._present.node_of(pod_set.pod) for pod_set in pods_to_place(workload, self._present))
        named = tuple(filter(None, nodes))[:MOST_NODES_IN_GRANT]
        generation, cards = owner.generation + 1, float(workload.cards)
        # The object's pods are released before anything is set aside, so the grant says how long they may stay.
        has_own_limits = all(pod_set.pod.spec.deadline_seconds for pod_set in workload.pod_sets)
        until = (
            None
            if has_own_limits and not owner.adapter.has_deadline
            else self._state.set_aside.backfills.get(workload.id)
        )
        return Grant(1, owner.uid, generation, now, workload.share.name, workload.pod_count, cards, named, until)

    def _update_nominations(self, wanted: dict[PodSet, str]) -> None:
        """Plan the `wanted` nominations, and take back those that are no longer needed.

        The scheduler keeps a nominated node even for a gated pod, and for ever for a pod that may not preempt.
        """
        state, index = self._state, self._state.index
        released = {release.pod_set.id for start in self._plan.starts for release in start.pods}
        by_id = {pod_set.id: (pod_set, node) for pod_set, node in wanted.items() if can_be_nominated(pod_set)}
        for pod_set in index.nominated.values():
            if pod_set.id not in released:
                by_id.setdefault(pod_set.id, (pod_set, ""))
        for pod_set in index.unbound.values():
            if pod_set.pod.nominated and pod_set.pod.unschedulable and not pod_set.pod.spec.may_preempt:
                by_id[pod_set.id] = pod_set, self._present.node_of(pod_set.pod)
        self._plan.nominations = {
            pod_set: node for pod_set, node in by_id.values() if state.nomination_of(pod_set) != node
        }
