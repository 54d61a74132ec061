"""`FitChecker`, through which the queue asks the allocator and the Reservations' holds where a pod may run."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from webhook.allocator.fit import STEPS_PER_FIT, Fit, fit
from webhook.allocator.node_filter import NodeFilter
from webhook.allocator.peer_filter import repelled_by
from webhook.allocator.preferences import preferred_nodes
from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget
from webhook.model.nodes.availability import Availability
from webhook.placement.allowance import SearchAllowance
from webhook.placement.packing import Packer
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Policy
from webhook.quota.gpu_models import GpuModels
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.holds import holds_at, nodes_closed_to, waits_only_for
from webhook.rules.reservation.role import is_undersized
from webhook.workloads.workload import TOO_COSTLY, PodSet

T = TypeVar("T")
POSTPONED = Fit("busy")
_INCONCLUSIVE = Fit("unknown")


class Leanings(NamedTuple):
    """Facts from earlier cycles and from the index that affect the choice among the nodes that fit."""

    earlier_nodes: Mapping[str, str] = {}
    """The node that each pod was last counted on, by the pod's key."""
    granted_nodes: Mapping[str, NodeSet] = {}
    """The nodes that a workload object was resumed for, by its uid."""
    avoided: NodeSet = 0
    """Nodes that are tried last, since they were set aside."""
    set_aside_for: Mapping[str, NodeSet] = {}
    """The nodes that were set aside for a gated pod, by its key, or for a suspended object, by its uid."""
    replicas: Mapping[str, Mapping[str, PodSet]] = {}
    """The pods of each ReplicaSet and StatefulSet, by its uid."""


class FitChecker:
    """Answers one cycle's questions about where pods fit.

    If `pace` has no pause, no other work is waiting for the CPU, and no question is put off.
    """

    def __init__(self, context: PolicyContext, now: datetime, pace: Budget, leanings: Leanings | None = None) -> None:
        self.context, self.now, self.pace, self._leanings = context, now, pace, leanings or Leanings()
        self.allowance = context.index(SearchAllowance, now)
        self.postponed: set[str] = set()
        """The keys of the pods about which a question has been put off to a later cycle."""
        self._allowed: dict[Hashable, NodeSet] = {}

    def fit(self, pod_set: PodSet, availability: Availability, among: NodeSet = -1) -> Fit:
        self.pace.spend(50)
        if self.context.backlog.is_inconclusive(pod_set.pod):
            return _INCONCLUSIVE
        if pod_set.model:
            spares = (spare for spare in self.context.spares if spare.availability_if_empty is availability)
            among &= self.context.index(GpuModels, self.now).nodes_of(pod_set.model, next(spares, None))
        question = partial(fit, pod_set.requirements, self.context.cluster, availability=availability, among=among)
        return self._ask("", pod_set, question, _INCONCLUSIVE) or POSTPONED

    def nodes_of_model(self, pod_set: PodSet) -> NodeSet:
        return self.context.index(GpuModels, self.now).nodes_of(pod_set.model) if pod_set.model else -1

    def open_to(self, pod_set: PodSet) -> NodeSet:
        return ~nodes_closed_to(pod_set.pod, self.context, self.now) if pod_set.roles else -1

    def allowed_nodes(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes that the pod may use by labels, taints, holds and GPU model, whatever room they have."""
        if (key := pod_set.requirements.node_constraints) not in self._allowed:
            self.pace.spend(20)
            cluster = self.context.cluster
            allowed = NodeFilter(pod_set.requirements, cluster.availability, cluster.nodes.everyone)
            allowed.check_placement()
            allowed.check_taints()
            self._allowed[key] = allowed.nodes
        return self._allowed[key] & self.open_to(pod_set) & self.nodes_of_model(pod_set)

    def large_enough_for(self, pod_set: PodSet) -> NodeSet:
        """Return the allowed nodes that might take the pod if they were empty.

        It may return too many, never too few.
        """
        cluster = self.context.cluster
        return union(Packer(cluster, cluster.availability_if_empty).levels(pod_set, self.allowed_nodes(pod_set), 1))

    def repelled_by(self, pod_set: PodSet) -> Hashable:
        """Return the anti-affinity terms of bound pods that select this pod.

        Pods of one shape fit alike only if these terms are equal.
        """
        self.pace.spend()
        return repelled_by(pod_set.requirements, self.context.cluster.availability)

    def earlier_node(self, pod_set: PodSet) -> NodeSet:
        """Return the node that the pod is nominated to or was last counted on, or no node."""
        node = pod_set.pod.nominated or self._leanings.earlier_nodes.get(pod_set.pod.key)
        return self.context.cluster.nodes.named((node,)) if node else 0

    def preferred_by(self, pod_set: PodSet) -> NodeSet:
        """Return the nodes to try first for the pod.

        A Reservation owner's pod prefers the held nodes, unless it is so small that it would only break one up.
        """
        nodes, owns = 0, pod_set.owns
        for hold in holds_at(self.context, self.now) if owns else ():
            if hold.policy in owns:
                nodes |= ~hold.nodes if is_undersized(pod_set.pod, hold.policy.spec, self.context) else hold.nodes
        # A replica that may take its predecessor's held node would have to move again at the start.
        if pod_set.pod.service and not owns and any(role == "blocked" for _, role in pod_set.roles):
            held = union(hold.nodes for hold in holds_at(self.context, self.now) if hold.is_enforced)
            nodes = ~(held | self._leanings.avoided)
        leanings = self._leanings
        set_aside_nodes = leanings.set_aside_for.get(pod_set.owner_uid if pod_set.is_guess else pod_set.pod.key)
        return leanings.granted_nodes.get(pod_set.owner_uid) or nodes or set_aside_nodes or ~leanings.avoided

    def by_own_preferences(self, pod_set: PodSet, availability: Availability, among: NodeSet) -> list[NodeSet]:
        """Return the nodes in tiers, best first, by the pod's preferred affinity and topology spread."""
        if not pod_set.pod.spec.peer_rules.needs_scoring:
            return [among]
        question = partial(preferred_nodes, pod_set.requirements, self.context.cluster, availability, among)
        return self._ask("preferences", pod_set, question, [among]) or [among]

    def replicas_of(self, pod_set: PodSet) -> Iterable[PodSet]:
        return self._leanings.replicas.get(pod_set.pod.controller_uid, {}).values()

    def waits_for_hold(self, pod_set: PodSet) -> bool:
        """Return whether only held nodes could take the pod. Also return True while that question is put off."""
        if not (closed := ~self.open_to(pod_set)) or self.context.backlog.is_inconclusive(pod_set.pod):
            return False
        # `nodes: All` would hold an autoscaler's new node too.
        holds = holds_at(self.context, self.now)
        if not any(hold.policy.spec.nodes for hold in holds if hold.nodes & closed) and self.awaits_autoscaler(pod_set):
            return False
        question = partial(waits_only_for, closed, pod_set.requirements, self.context.cluster)
        return self._ask("", pod_set, question, False) is not False

    def could_use(self, pod_set: PodSet, nodes: NodeSet) -> bool:
        """Return whether the pod could run on one of these nodes if they were empty."""
        empty = self.context.cluster.availability_if_empty
        return bool(nodes) and self.fit(pod_set, empty, nodes & self.open_to(pod_set)).verdict != "never"

    def is_wrong_model(self, pod_set: PodSet) -> bool:
        """Return whether the pod would be pending for ever if it were pinned to its GPU model."""
        if not pod_set.model or self.fit(pod_set, self.context.cluster.availability_if_empty).verdict != "never":
            return False
        return not self.awaits_autoscaler(pod_set)

    def awaits_autoscaler(self, pod_set: PodSet) -> bool:
        """Return whether the pod fits a node that a CapacityCheck lists in `scaledToZero`."""
        checks = (policy for policy in self.context.policies.of(CapacityCheck) if policy.spec.scaled_to_zero)
        matching = (
            check for check in checks if self._ask(check.name, pod_set, partial(self._applies, check, pod_set), True)
        )
        spares = (spare.cluster.availability_if_empty for policy in matching for spare in policy.spec.scaled_to_zero)
        return any(self.fit(pod_set, spare).verdict == "fits" for spare in spares)

    def _applies(self, policy: Policy[CapacityCheck], pod_set: PodSet, budget: Budget) -> bool:
        return policy.spec.applies_to(self.context.match_input_of(pod_set.pod, budget), self.now, on_error=True)

    def _ask(self, topic: str, pod_set: PodSet, question: Callable[[Budget], T], in_doubt: T) -> T | None:
        if (pause := self.pace.pause) is None:
            return question(Budget(STEPS_PER_FIT))
        pod = pod_set.pod
        answer = None
        if pod_set.obstacle is not TOO_COSTLY:
            answer = self.allowance.ask((topic, pod.key, pod.uid), pod, question, in_doubt, pause)
        if answer is None:
            self.postponed.add(pod.key)
        return answer


class WhatIfChecker(FitChecker):
    """A checker for questions outside the cycle. It knows only the nodes that exist, and ignores holds.

    All searches share the one budget `pace`, so they raise Exhausted when that is spent.
    """

    def open_to(self, pod_set: PodSet) -> NodeSet:
        return -1

    def preferred_by(self, pod_set: PodSet) -> NodeSet:
        return -1

    def awaits_autoscaler(self, pod_set: PodSet) -> bool:
        return False

    def _ask(self, topic: str, pod_set: PodSet, question: Callable[[Budget], T], in_doubt: T) -> T | None:
        with self.pace.portion(STEPS_PER_FIT) as budget:
            answer = question(budget)
        self.pace.spend()
        return answer
