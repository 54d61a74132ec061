"""The holds in force at a moment. Admission, the queue, `status` and the leader all ask here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from webhook.allocator.fit import Verdict, fit
from webhook.allocator.requirements import PodRequirements
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget, Pause
from webhook.model.moments import FOREVER, NEVER
from webhook.model.nodes.availability import Availability
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.reservation.backfill import backfills_until
from webhook.rules.reservation.bound_pods import BoundOwnerPods
from webhook.rules.reservation.guards import Guard, GuardState, guarded_nodes, guards_in, new_state
from webhook.rules.reservation.node_selection import HeldNode, HoldRequest, NodeSelection
from webhook.rules.reservation.overlapping_holds import select_nodes
from webhook.rules.reservation.role import role_of

Phase = Literal["Idle", "Holding", "Open", "Fulfilled"]

CHOICE_LASTS = timedelta(seconds=1)
"""For this long, pods that come and go do not cause a new selection of nodes. Changes to nodes do at once."""


class Hold(NamedTuple):
    policy: Policy[Reservation]
    window: Window
    nodes: int

    @property
    def is_enforced(self) -> bool:
        return self.policy.spec.mode == "Enforce"

    def is_closed_to(self, pod: Pod, context: PolicyContext, now: datetime, subject: MatchInput | None = None) -> bool:
        if now < backfills_until(pod, self.window) or self.lets_replace(pod, context.cluster, now):
            return False
        return role_of(pod, self.policy, context, now, subject) == "blocked"

    def lets_replace(self, pod: Pod, cluster: ClusterState, now: datetime) -> bool:
        """Return whether the pod may use the held nodes until the start, since it takes the place of a replica on them.

        A service's replica never ends by itself, so replacing it does not delay the hold. But if the Reservation has an
        owner and evicts nobody, its nodes come free only when replicas leave, so no replacement is let in.
        """
        if not pod.service or now >= self.window.start:
            return False
        spec, slots = self.policy.spec, cluster.nodes.slots
        if spec.owner and (spec.at_start != "Evict" or "Pod" in cluster.forbidden):
            return False
        return any(node in slots and self.nodes >> slots[node] & 1 for node in cluster.services.replaced_by(pod, now))


def nodes_closed_to(pod: Pod, context: PolicyContext, now: datetime) -> int:
    """Return the nodes that enforced holds keep a stored pod away from."""
    holds = holds_at(context, now)
    return union(hold.nodes for hold in holds if hold.is_enforced and hold.is_closed_to(pod, context, now))


def holds_at(context: PolicyContext, now: datetime, pause: Pause = None) -> list[Hold]:
    """Return the holds that have started and not ended, in any mode."""
    return context.index(HoldIndex, now).holds(now, pause) if context.policies.of(Reservation) else []


class HoldIndex(Index):
    """Remembers windows, bound pods and selected nodes, so that a request pays only for what has changed."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self.windows: dict[str, Window] = {}
        """Each Reservation's current window, or else its next."""
        self.bound_by_hold: dict[str, BoundOwnerPods] = {}
        """For the windows whose hold has started."""
        self.next_change = NEVER
        """When a hold next starts, or a window opens or ends."""
        self._following: dict[str, Window] = {}
        self._read_at = now
        self._selections: dict[str, NodeSelection] = {}
        self.guard_states: dict[str, dict[str, GuardState]] = {}
        """For each hold, its nodes that have a guard or have lost it since they were selected."""
        self._grace_ends = FOREVER
        self._holds: list[Hold] = []
        self._chosen_for: object = None
        self._chosen_at = NEVER, -1
        self._choosing = 0

    def refresh(self, pause: Pause = None) -> None:
        self.advance(self._read_at, pause)

    def close(self) -> None:
        for bound_pods in self.bound_by_hold.values():
            bound_pods.close()

    def phase(self, name: str, now: datetime) -> Phase:
        if (bound_pods := self.bound_by_hold.get(name)) is None:
            return "Idle"
        return "Fulfilled" if bound_pods.fulfils_hold else "Holding" if now < bound_pods.window.start else "Open"

    def holds(self, now: datetime, pause: Pause = None, wait: bool = False) -> list[Hold]:
        """Return the holds in force. While another caller selects nodes, use the last ones, unless `wait` is set."""
        self.advance(now, pause)
        if not (started := self._started()):
            return []
        if not self._is_current(now):
            if self._choosing and not wait:
                named = self.context.cluster.nodes.named
                return [Hold(policy, window, named(self._held_before(policy.name))) for policy, window in started]
            self._choose(now, pause)
        return self._holds

    def selections(self, now: datetime, pause: Pause = None) -> dict[str, NodeSelection]:
        """Return the nodes of each hold, and for a hold yet to start, some that would do."""
        self.advance(now, pause)
        if not self._is_current(now):
            self._choose(now, pause)
        return self._selections

    def advance(self, now: datetime, pause: Pause) -> None:
        # Requests overlap, so one may carry a slightly earlier time than the last.
        if not self._read_at - CHOICE_LASTS <= now < self.next_change:
            self._read_windows(now)
        for bound_pods in list(self.bound_by_hold.values()):
            bound_pods.refresh(now, pause)

    def _read_windows(self, now: datetime) -> None:
        windows, bound_by_hold, self._following = {}, {}, {}
        for policy in self.context.policies.of(Reservation):
            upcoming = policy.spec.windows(now)
            if window := next(upcoming, None):
                windows[policy.name] = window
                if following := next(upcoming, None):
                    self._following[policy.name] = following
                if (bound_pods := self.bound_by_hold.get(policy.name)) is not None and bound_pods.window == window:
                    bound_by_hold[policy.name] = bound_pods
                elif window.hold_start <= now:
                    bound_by_hold[policy.name] = BoundOwnerPods(policy, window, self.context)
                if policy.name not in bound_by_hold or bound_by_hold[policy.name] is not bound_pods:
                    self._selections = {
                        name: selection for name, selection in self._selections.items() if name != policy.name
                    }
                    self.guard_states.pop(policy.name, None)
        for ended in set(self.bound_by_hold.values()) - set(bound_by_hold.values()):
            ended.close()
        self.windows, self.bound_by_hold, self._read_at, self._chosen_for = windows, bound_by_hold, now, None
        moments = (moment for window in windows.values() for moment in window)
        self.next_change = min((moment for moment in moments if moment > now), default=FOREVER)

    def _requests(self, now: datetime) -> Iterator[HoldRequest]:
        guards = guards_in(self.context)
        for policy in self.context.policies.of(Reservation):
            window, bound_pods = self.windows.get(policy.name), self.bound_by_hold.get(policy.name)
            if window and bound_pods is None:
                yield HoldRequest(policy, window)
            elif window and bound_pods is not None and not bound_pods.fulfils_hold:
                yield HoldRequest(policy, window, *self._held_already(policy, guards, now), bound_pods)
            elif following := self._following.get(policy.name):
                # Fulfilled, but a hold that starts now may last into its next window.
                yield HoldRequest(policy, following)

    def _held_already(
        self, policy: Policy[Reservation], guards: list[Guard], now: datetime
    ) -> tuple[dict[str, HeldNode], dict[str, HeldNode]]:
        """Return the hold's nodes that have a guard, and those of its last selection that have none."""
        guarded = guarded_nodes(policy, guards, self.context.cluster.nodes)
        unguarded = set(self._selections.get(policy.name, NodeSelection()).nodes) - guarded.keys()
        before = self.guard_states.get(policy.name, {})
        states = self.guard_states[policy.name] = {node: before[node] for node in unguarded if node in before} | guarded
        selection = new_state(policy, 0).selection
        grace = {
            node: HeldNode(state.pods, state.domain)
            for node, state in states.items()
            if state.selection == selection and now < state.grace_ends
        }
        held_nodes = {node: grace.get(node, HeldNode()) for node in (*guarded, *unguarded)}
        return {node: held_nodes[node] for node in guarded}, {node: held_nodes[node] for node in unguarded}

    def _held_before(self, name: str) -> Iterable[str]:
        return self._selections[name].nodes if name in self._selections else self.guard_states.get(name, ())

    def _started(self) -> list[tuple[Policy[Reservation], Window]]:
        return [(bound.policy, bound.window) for bound in self.bound_by_hold.values() if not bound.fulfils_hold]

    def _facts(self) -> object:
        cluster = self.context.cluster
        guards = len(cluster.guards.get(self.context.own_namespace, ()))
        return self._started(), guards, cluster.nodes.revision, cluster.catalog_revision

    def _is_current(self, now: datetime) -> bool:
        moment, changes = self._chosen_at
        fresh = changes == self.context.cluster.changes or abs(now - moment) < CHOICE_LASTS
        return fresh and now < self._grace_ends and self._chosen_for == self._facts()

    def _choose(self, now: datetime, pause: Pause) -> None:
        requests, cluster = list(self._requests(now)), self.context.cluster
        started, facts, changes = self._started(), self._facts(), cluster.changes
        ends = (state.grace_ends for states in self.guard_states.values() for state in states.values())
        self._grace_ends = min((moment for moment in ends if moment > now), default=FOREVER)
        self._choosing += 1
        try:
            selections = select_nodes(requests, self.context, now, pause)
        finally:
            self._choosing -= 1
        self._selections, self._chosen_for, self._chosen_at = selections, facts, (now, changes)
        self._holds = [
            Hold(policy, window, cluster.nodes.named(selections[policy.name].nodes)) for policy, window in started
        ]


def has_stale_guards(context: PolicyContext, now: datetime, pause: Pause = None) -> bool:
    """Return whether some guard repels pods from a node that is no longer held."""
    held_nodes = {hold.policy.name: hold.nodes for hold in holds_at(context, now, pause) if hold.is_enforced}
    named = context.cluster.nodes.named
    guards = ((state, named((pod.node,))) for pod, state in guards_in(context) if not pod.finished)
    return any(node & ~held_nodes.get(state.reservation if state else "", 0) for state, node in guards)


def could_run_on(nodes: NodeSet, requirements: PodRequirements, cluster: ClusterState, budget: Budget) -> bool:
    """Return whether the pod could run on these nodes, even if they are cordoned or restarting for maintenance."""
    without_missing = replace(requirements, missing=()) if requirements.missing else requirements
    return fit(without_missing, cluster, budget, cluster.availability, nodes).verdict in ("fits", "busy")


def waits_only_for(closed: NodeSet, requirements: PodRequirements, cluster: ClusterState, budget: Budget) -> bool:
    """Return whether the pod could run on these held nodes, and no preemption or pod's end would get it another."""

    def verdict(asked: PodRequirements, availability: Availability, among: NodeSet) -> Verdict:
        return fit(asked, cluster, budget, availability, among).verdict

    if not closed or not could_run_on(closed, requirements, cluster, budget):
        return False
    anywhere = PodRequirements(node_constraints=requirements.node_constraints)
    if verdict(anywhere, cluster.availability, ~closed) in ("never", "busy"):
        return True
    return verdict(requirements, cluster.availability_if_empty, ~closed) == "never"
