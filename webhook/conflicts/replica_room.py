"""How many more pods of a service's template the nodes have room for."""

from dataclasses import replace

from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Exhausted, OutOfTime
from webhook.model.nodes.availability import Availability
from webhook.model.storage.volumes import NO_VOLUMES
from webhook.placement.checker import WhatIfChecker
from webhook.queue.admission.group_capacity import STEPS_PER_TRIAL, GroupCapacity
from webhook.queue.admission.group_trial import GroupTrial
from webhook.rules.attributes import Attributes
from webhook.rules.fit_under_review import tolerant_requirements
from webhook.workloads.sizing import Sizer
from webhook.workloads.workload import PodSet

MOST_PODS_TRIED = 256
"""Larger rollouts are not checked, because a warning is not worth a longer wait."""


class _CheckerAmong(WhatIfChecker):
    """A checker that places pods only on the nodes in `among`."""

    among: NodeSet = -1
    takes_any_node = False

    def open_to(self, pod_set: PodSet) -> NodeSet:
        return self.among

    def by_own_preferences(self, pod_set: PodSet, availability: Availability, among: NodeSet) -> list[NodeSet]:
        """Return the tiers of preferred nodes, or none if any node will do.

        Ranking nodes is most of the work of placing a pod, so it is skipped where possible.
        """
        return [] if self.takes_any_node else super().by_own_preferences(pod_set, availability, among)


def room_now(attrs: Attributes, wanted: int, among: NodeSet = -1) -> int | None:
    """Return how many of `wanted` pods fit on these nodes beside those that run. None if that cannot be told."""
    if wanted > MOST_PODS_TRIED:
        return None
    checker = _CheckerAmong(attrs.context, attrs.now, Budget(STEPS_PER_TRIAL, attrs.budget.pause))
    checker.among = among
    try:
        replica, availability = _replica(attrs), attrs.context.cluster.availability
        checker.takes_any_node = _affects_only_its_node(replica, availability)
        trial = GroupTrial(checker, availability)
        return wanted if trial.run([replica.times(wanted)]) else None if trial.doubt else trial.room
    except (Exhausted, OutOfTime):
        return None


def room_if_empty(attrs: Attributes, wanted: int) -> int | None:
    """Return how many of `wanted` pods would fit if nothing else ran. None if that cannot be told."""
    if wanted > MOST_PODS_TRIED:
        return None
    room = GroupCapacity(attrs.context, attrs.now, attrs.budget.pause).judge([_replica(attrs).times(wanted)], wanted)
    return wanted if room.verdict == "fits" else room.pods if room.verdict in ("never", "short") else None


def _affects_only_its_node(replica: PodSet, availability: Availability) -> bool:
    """Return whether a replica leaves the room on other nodes as it was. Then as many fit in any order of nodes."""
    requirements = replica.requirements
    if requirements.has_peer_rules or requirements.volumes is not NO_VOLUMES or replica.shared_claims:
        return False
    return not any(view.shared for hardware in availability.equipped for view in hardware.pool_views)


def _replica(attrs: Attributes) -> PodSet:
    assert attrs.pod
    sizer = Sizer(attrs.context, attrs.now)
    sized = sizer.size(
        attrs.pod, attrs.match_input, attrs.budget, waits=False, requirements=tolerant_requirements(attrs)
    )
    return replace(sized, placement=None)
