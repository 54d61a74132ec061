"""Decides whether a group could ever be placed whole if nothing else ran.

The queue places one pod after another. A failure of that settles the matter only for identical pods whose choice of
devices cannot cost the next pod its place. So the verdict `never` needs a proof: some of the group's pods must fail
even when they are cut down to that case.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from webhook.cluster.groups import LARGEST_GROUP
from webhook.model.budget import Budget, Exhausted, OutOfTime, Pause, paced
from webhook.model.memo import Memo
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.storage.volumes import NO_VOLUMES
from webhook.placement.checker import WhatIfChecker
from webhook.queue.admission.group_trial import GroupTrial
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.count import Count
from webhook.workloads.workload import PodSet

STEPS_PER_TRIAL = 400_000
MOST_TRIALS = 4
"""The most trials for one request. Those whose result is remembered do not count."""
_IF_EMPTY = "even on an empty cluster"
_MOST_PARTS = 32
_MOST_PARTS_CUT_DOWN = 4


class GroupRoom(NamedTuple):
    verdict: Literal["fits", "short", "never", "absent", "pod", "unknown"]
    """`short` is a failure without proof, `absent` a wait for hardware, and `pod` means that a single pod does not fit.
    """
    reason: str = ""
    pods: int = 0
    """With `never`, the most pods that can be placed together."""


_OUT_OF_STEPS = GroupRoom("unknown", "the search ran out of steps")


class RememberedTrials(Index):
    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self.rooms: Memo[Hashable, GroupRoom] = Memo(512)


class GroupCapacity:
    """Judges whether groups fit an empty cluster, within the trials that one request may use."""

    def __init__(self, context: PolicyContext, now: datetime, pause: Pause, steps: int = STEPS_PER_TRIAL) -> None:
        self._context, self._now, self._pause, self._steps = context, now, pause, steps
        self._trials_left = MOST_TRIALS

    def judge(self, parts: Sequence[PodSet], size: int) -> GroupRoom:
        """Return whether a group of `size` pods could ever be placed.

        If `parts` has fewer pods, the missing ones are taken to be like the smallest. That guess never proves a
        `never`.
        """
        total = sum(part.count for part in parts)
        whole = self._try(first_pods(parts, size) if total >= size else [smallest(parts).times(size)])
        if whole.verdict in ("pod", "absent") or (whole.verdict == "fits" and total >= size):
            return whole
        largest = sorted(parts, key=lambda part: -part.count * part.devices.cards)[:_MOST_PARTS_CUT_DOWN]
        for pod_set in largest:
            as_large = sum(part.count for part in paced(parts, self._pause) if _needs_as_much(part, pod_set))
            needed = as_large - max(total - size, 0)
            if needed > 1 and (simple := _cut_down(pod_set)):
                room = self._try([simple.times(min(size if total < size else needed, LARGEST_GROUP))])
                if room.verdict == "never" and needed > room.pods:
                    bound = f"{_IF_EMPTY}, there is room for at most {room.pods} of {needed} of its pods"
                    return room._replace(reason=whole.reason if whole.verdict in ("short", "never") else bound)
        return whole._replace(verdict="short") if whole.verdict == "never" else whole

    def _try(self, parts: Sequence[PodSet]) -> GroupRoom:
        cluster, rooms = self._context.cluster, self._context.index(RememberedTrials, self._now).rooms
        if len(parts) > _MOST_PARTS or sum(part.count for part in parts) > LARGEST_GROUP:
            return _OUT_OF_STEPS
        revision = cluster.hardware_revision
        key = (
            revision,
            cluster.storage.revision,
            self._steps,
            *((self._shape(part, parts), part.count) for part in parts),
        )
        if known := rooms.get(key):
            return known
        if not self._trials_left:
            return _OUT_OF_STEPS
        self._trials_left -= 1
        try:
            room = _on_empty_cluster(parts, WhatIfChecker(self._context, self._now, Budget(self._steps, self._pause)))
            if self._pause:
                self._pause()  # A search hides that the deadline has cut it short.
        except Exhausted:
            room = _OUT_OF_STEPS
        except OutOfTime:
            self._trials_left = 0
            return GroupRoom("unknown", "the search ran out of time")
        if revision != cluster.hardware_revision:
            return GroupRoom("unknown", "the cluster changed during the search")
        return rooms.put(key, room)

    def _shape(self, pod_set: PodSet, parts: Sequence[PodSet]) -> Hashable:
        """Return a key of all that a trial reads of a pod.

        It leaves out the names and labels in which a group's pods differ.
        """
        requirements = pod_set.requirements
        terms = [term for part in parts for term in part.requirements.peer_rules.hard_terms()]
        selected = tuple(term.selects(requirements.labels) for term in paced(terms, self._pause))
        shared = _claims(pod_set)
        return (
            requirements.namespace,
            replace(requirements, claims=(), labels={}, uid="").shape,
            shared,
            selected,
            _required(pod_set),
        )


def smallest(parts: Sequence[PodSet]) -> PodSet:
    return min(parts, key=attrgetter("devices.cards"))


def first_pods(parts: Sequence[PodSet], size: int) -> list[PodSet]:
    """Return the `size` smallest pods among these parts."""
    chosen = []
    for part in sorted(parts, key=attrgetter("devices.cards")):
        if size > 0:
            chosen.append(part.times(min(part.count, size)))
        size -= part.count
    return chosen


def _on_empty_cluster(parts: Sequence[PodSet], checker: WhatIfChecker) -> GroupRoom:
    empty, parts = checker.context.cluster.availability_if_empty, [replace(part, model=None) for part in parts]
    if not all(checker.fit(part, empty).node for part in parts):
        return GroupRoom("pod")
    trial = GroupTrial(checker, empty)
    if trial.run(parts):
        return GroupRoom("fits")
    if any(_misses_hardware(part, checker) for part in parts):
        return GroupRoom("absent", "some nodes do not offer their devices at the moment")
    if trial.doubt:
        return GroupRoom("unknown", trial.doubt)
    is_proof = len(parts) == 1 and not _draws_on_common_devices(parts[0], checker)
    return GroupRoom("never" if is_proof else "short", f"{_IF_EMPTY}, {trial.shortage}", trial.room)


def _misses_hardware(pod_set: PodSet, checker: WhatIfChecker) -> bool:
    cluster = checker.context.cluster
    if cluster.absent.nodes and checker.fit(pod_set, cluster.absent.restored, cluster.absent.nodes).node:
        return True
    empty = cluster.availability_if_empty
    if starting := cluster.new_nodes.nodes:
        tainted = (nodes & starting for nodes in list(cluster.nodes.tainted.values()))
        unequipped = (starting & ~cluster.nodes.offering(resource) for resource in pod_set.pod.spec.extended)
        if any(checker.fit(pod_set, empty, nodes).cause == "new-node" for nodes in {*tainted, *unequipped} if nodes):
            return True
    return any(checker.fit(pod_set, empty, nodes).verdict == "unknown" for nodes in list(empty.equipped.values()))


def _draws_on_common_devices(pod_set: PodSet, checker: WhatIfChecker) -> bool:
    """Return whether the pod would get partitions of one card, or devices from a pool that serves several nodes.

    With those, another choice of devices might leave room for more pods.
    """
    empty = checker.context.cluster.availability_if_empty
    for nodes in list(empty.equipped.values()):
        fit = checker.fit(pod_set, empty, nodes)
        if node_info := empty.node_infos.get(fit.node):
            drivers = {
                device.pool[0] for allocation in fit.allocations.values() for device in allocation.allocated_devices
            }
            views = node_info.node_devices.hardware.pool_views
            if any(view.layout.driver in drivers and (view.layout.counters or view.shared) for view in views):
                return True
    return False


def _cut_down(pod_set: PodSet) -> PodSet | None:
    """Return the pod with only its largest request for devices.

    Return None if that request, or the pod's anti-affinity, still leaves a choice.
    """
    requirements, terms = pod_set.requirements, pod_set.pod.spec.peer_rules.anti_affinity
    if not all(term.is_settled for term in terms) or len({term.topology_key for term in terms} - {HOSTNAME_LABEL}) > 1:
        return None
    shared = pod_set.shared_claims
    main = max(
        (item for item in pod_set.devices.items if item.claim not in shared), key=attrgetter("devices"), default=None
    )
    claims = []
    for claim in (claim for claim in requirements.claims if main and claim.name == main.claim):
        requests = tuple(request for request in claim.spec.requests if main and request.name == main.name)
        if any(len(request.subrequests) > 1 for request in requests):
            return None
        is_whole = requests == claim.spec.requests
        spec = claim.spec if is_whole else msgspec.structs.replace(claim.spec, requests=requests, constraints=())
        claims.append(claim._replace(spec=spec))
    rules = msgspec.structs.replace(requirements.peer_rules, affinity=(), spread=())
    simple = replace(requirements, claims=tuple(claims), peer_rules=rules, volumes=NO_VOLUMES)
    return replace(pod_set, requirements=simple, devices=Count((main,) if main else ()))


def _needs_as_much(pod_set: PodSet, than: PodSet) -> bool:
    """Return whether a pod like `than` could take this pod's place, on whatever node that is."""
    needs, other_needs = pod_set.requirements, than.requirements
    rules, other_rules = pod_set.pod.spec.peer_rules, than.pod.spec.peer_rules
    return (
        all(needs.requests.get(name, 0) >= amount for name, amount in other_needs.requests.items())
        and (needs.node_constraints, _claims(pod_set), _required(pod_set))
        == (other_needs.node_constraints, _claims(than), _required(than))
        and set(rules.host_ports).issuperset(other_rules.host_ports)
        and all(
            term in rules.anti_affinity and term.selects(pod_set.pod.labels) >= term.selects(than.pod.labels)
            for term in other_rules.anti_affinity
        )
    )


def _claims(pod_set: PodSet) -> Hashable:
    shared = pod_set.shared_claims
    return tuple((claim.spec, claim.name in shared and claim.key) for claim in pod_set.requirements.claims)


def _required(pod_set: PodSet) -> tuple[str, ...]:
    return tuple(level.key for level in pod_set.keep_together if level.required)
