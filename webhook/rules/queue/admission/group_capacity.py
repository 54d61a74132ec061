"""Whether a group could ever be placed whole, if nothing else ran.

The queue places pod after pod. That settles the matter only for alike pods whose choice of devices cannot cost the next
one its place. So `never` needs a proof: some of the group's pods fail even when cut down to that case.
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
from webhook.model.nodes import HOSTNAME_LABEL
from webhook.rules.context import Index, PolicyContext
from webhook.rules.count import Count
from webhook.rules.queue.admission.group_trial import Copies, GroupTrial, TrialChecker, shared_claims
from webhook.rules.queue.entries import PodInfo

STEPS_PER_TRIAL = 400_000
MOST_TRIALS = 4
"""For one request. Those that are remembered do not count."""
_IF_EMPTY = "even on an empty cluster"
_MOST_PARTS = 32
_MOST_PARTS_CUT_DOWN = 4


class GroupRoom(NamedTuple):
    verdict: Literal["fits", "short", "never", "absent", "pod", "unknown"]
    """`short` is a failure without proof. `absent` waits for hardware. With `pod`, one pod alone does not fit."""
    reason: str = ""
    pods: int = 0
    """With `never`, no more than these can be in place together."""


_OUT_OF_STEPS = GroupRoom("unknown", "the search ran out of steps")


class RememberedTrials(Index):
    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self.rooms: Memo[Hashable, GroupRoom] = Memo(512)


class GroupCapacity:
    """For one request."""

    def __init__(self, context: PolicyContext, now: datetime, pause: Pause, steps: int = STEPS_PER_TRIAL) -> None:
        self._context, self._now, self._pause, self._steps = context, now, pause, steps
        self._trials_left = MOST_TRIALS

    def judge(self, parts: Sequence[Copies], size: int) -> GroupRoom:
        """Pods that `parts` lack are taken to be like the smallest, which never proves anything."""
        total = sum(part.pods for part in parts)
        whole = self._try(first_pods(parts, size) if total >= size else [Copies(smallest(parts).info, size)])
        if whole.verdict in ("pod", "absent") or (whole.verdict == "fits" and total >= size):
            return whole
        largest = sorted(parts, key=lambda part: -part.pods * part.info.count.cards)[:_MOST_PARTS_CUT_DOWN]
        for info in (part.info for part in largest):
            as_large = sum(part.pods for part in paced(parts, self._pause) if _needs_as_much(part.info, info))
            needed = as_large - max(total - size, 0)
            if needed > 1 and (simple := _cut_down(info)):
                room = self._try([Copies(simple, min(size if total < size else needed, LARGEST_GROUP))])
                if room.verdict == "never" and needed > room.pods:
                    bound = f"{_IF_EMPTY}, there is room for at most {room.pods} of {needed} of its pods"
                    return room._replace(reason=whole.reason if whole.verdict in ("short", "never") else bound)
        return whole._replace(verdict="short") if whole.verdict == "never" else whole

    def _try(self, parts: Sequence[Copies]) -> GroupRoom:
        cluster, rooms = self._context.cluster, self._context.index(RememberedTrials, self._now).rooms
        if len(parts) > _MOST_PARTS or sum(part.pods for part in parts) > LARGEST_GROUP:
            return _OUT_OF_STEPS
        revision = cluster.hardware_revision
        key = revision, self._steps, *((self._shape(part.info, parts), part.pods) for part in parts)
        if known := rooms.get(key):
            return known
        if not self._trials_left:
            return _OUT_OF_STEPS
        self._trials_left -= 1
        try:
            room = _on_empty_cluster(parts, TrialChecker(self._context, self._now, Budget(self._steps, self._pause)))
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

    def _shape(self, info: PodInfo, parts: Sequence[Copies]) -> Hashable:
        """All that a trial reads of a pod. The pods of one group differ in their names and in some labels."""
        own, pod = info.requirements, info.pod
        assert own
        terms = [
            term.of_pod_in(pod.namespace) for part in parts for term in part.info.pod.spec.peer_rules.anti_affinity
        ]
        labels = self._context.cluster.labels_of_namespace(pod.namespace)
        repelled = tuple(
            term.covers_namespace(pod.namespace, labels) and term.selects(pod.labels)
            for term in paced(terms, self._pause)
        )
        devices = tuple(tuple(container.items()) for container in own.container_devices)
        place = own.node_constraints, pod.spec.peer_rules, repelled, _required(info)
        return pod.namespace, tuple(own.requests.items()), devices, _claims(info), own.missing, own.oversized, place


def smallest(parts: Sequence[Copies]) -> Copies:
    return min(parts, key=attrgetter("info.count.cards"))


def first_pods(parts: Sequence[Copies], size: int) -> list[Copies]:
    """That many of the smallest."""
    chosen = []
    for part in sorted(parts, key=attrgetter("info.count.cards")):
        if size > 0:
            chosen.append(part._replace(pods=min(part.pods, size)))
        size -= part.pods
    return chosen


def _on_empty_cluster(parts: Sequence[Copies], checker: TrialChecker) -> GroupRoom:
    empty = checker.context.cluster.availability_if_empty
    if not all(checker.fit(part.info, empty).node for part in parts):
        return GroupRoom("pod")
    trial = GroupTrial(checker, empty)
    if trial.run(parts):
        return GroupRoom("fits")
    if any(_misses_hardware(part.info, checker) for part in parts):
        return GroupRoom("absent", "some nodes do not offer their devices at the moment")
    if trial.doubt:
        return GroupRoom("unknown", trial.doubt)
    is_proof = len(parts) == 1 and not _draws_on_common_devices(parts[0].info, checker)
    return GroupRoom("never" if is_proof else "short", f"{_IF_EMPTY}, {trial.shortage}", trial.room)


def _misses_hardware(info: PodInfo, checker: TrialChecker) -> bool:
    cluster = checker.context.cluster
    if cluster.absent.nodes and checker.fit(info, cluster.absent.restored, cluster.absent.nodes).node:
        return True
    empty = cluster.availability_if_empty
    return any(checker.fit(info, empty, nodes).verdict == "unknown" for nodes in list(empty.equipped.values()))


def _draws_on_common_devices(info: PodInfo, checker: TrialChecker) -> bool:
    """Partitions of one card, or a pool that serves several nodes. There, another choice might leave room for more."""
    empty = checker.context.cluster.availability_if_empty
    for nodes in list(empty.equipped.values()):
        found = checker.fit(info, empty, nodes)
        if node_info := empty.node_infos.get(found.node):
            drivers = {device.pool[0] for own in found.allocations.values() for device in own.allocated_devices}
            views = node_info.node_devices.hardware.pool_views
            if any(view.layout.driver in drivers and (view.layout.counters or view.shared) for view in views):
                return True
    return False


def _cut_down(info: PodInfo) -> PodInfo | None:
    """The pod with only its largest request for devices. None if that, or its anti-affinity, leaves a choice."""
    requirements, terms = info.requirements, info.pod.spec.peer_rules.anti_affinity
    assert requirements
    if not all(term.is_settled for term in terms) or len({term.topology_key for term in terms} - {HOSTNAME_LABEL}) > 1:
        return None
    shared = shared_claims(info)
    main = max((item for item in info.count.items if item.claim not in shared), key=attrgetter("devices"), default=None)
    claims = []
    for claim in (claim for claim in requirements.claims if main and claim.name == main.claim):
        requests = tuple(request for request in claim.spec.requests if main and request.name == main.name)
        if any(len(request.subrequests) > 1 for request in requests):
            return None
        is_whole = requests == claim.spec.requests
        spec = claim.spec if is_whole else msgspec.structs.replace(claim.spec, requests=requests, constraints=())
        claims.append(claim._replace(spec=spec))
    return replace(info, requirements=replace(requirements, claims=tuple(claims)), count=Count((main,) if main else ()))


def _needs_as_much(info: PodInfo, than: PodInfo) -> bool:
    """Whether a pod like `than` could take its place, wherever it stands."""
    own, other = info.requirements, than.requirements
    assert own
    assert other
    rules, other_rules = info.pod.spec.peer_rules, than.pod.spec.peer_rules
    return (
        all(own.requests.get(name, 0) >= amount for name, amount in other.requests.items())
        and (own.node_constraints, _claims(info), _required(info))
        == (other.node_constraints, _claims(than), _required(than))
        and set(rules.host_ports).issuperset(other_rules.host_ports)
        and all(
            term in rules.anti_affinity and term.selects(info.pod.labels) >= term.selects(than.pod.labels)
            for term in other_rules.anti_affinity
        )
    )


def _claims(info: PodInfo) -> Hashable:
    assert info.requirements
    shared = shared_claims(info)
    return tuple((claim.spec, claim.name in shared and claim.key) for claim in info.requirements.claims)


def _required(info: PodInfo) -> tuple[str, ...]:
    return tuple(level.key for level in info.keep_together if level.required)
