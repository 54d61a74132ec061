"""Follows the workload objects that the queue has suspended, and those that it has resumed until their pods start."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from webhook.adapters.adapter import is_controlled_by
from webhook.adapters.marks import BUMPED, PRIORITY, Grant
from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WATCHED_KINDS
from webhook.model.backoff import next_delay
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.quota.charged import WaitReason
from webhook.quota.resource_quotas import PodsToCreate
from webhook.rules.context import PolicyContext
from webhook.workloads.lines import Lines
from webhook.workloads.sizing import note_rank
from webhook.workloads.suspended import (
    GroupPart,
    Rank,
    comes_later,
    described_by,
    expected_workload,
    group_part,
    obstacle_of,
)
from webhook.workloads.time_limits import time_limit_of
from webhook.workloads.workload import Workload

FIRST_LEARNED_SECONDS, LONGEST_LEARNED_SECONDS = 900, 86400

_ObjectKey = tuple[str, str]
"""Kind and key."""
_OF_NAMESPACE = ("LimitRange", "ResourceClaimTemplate", "ResourceClaim")
_OF_CLUSTER = ("PriorityClass", "RuntimeClass", "DeviceClass")


class Resumed(NamedTuple):
    grant: Grant
    expected: Workload
    comes_later: bool
    room_kept_for: timedelta


class Creating(NamedTuple):
    """A resumed object that has fewer pods than its controller wants, in a namespace with a ResourceQuota."""

    owner: WorkloadObject
    to_create: tuple[PodsToCreate, ...]
    """All the pods that it wants, including those that exist."""
    awaits_stage: bool
    """It has no device pods, and creates them only once its other pods have got far enough."""


class Unsized(NamedTuple):
    """A suspended object whose templates do not tell what it needs."""

    owner: WorkloadObject
    obstacle: WaitReason | None
    part: GroupPart | None = None


class _Learned(NamedTuple):
    """The pods that an object has created, by which it is sized in place of its templates."""

    made_from: object
    pods: Workload | None
    """None once they are no longer trusted."""
    until: datetime
    seconds: float
    came_after: timedelta
    """How long after the resume the pods were created."""


class QueuedObjects:
    def __init__(self, context: PolicyContext, now: datetime, lines: Lines, granted: dict[str, Grant]) -> None:
        """Follow the cluster's objects.

        `granted` has, by uid, those being resumed that the cache still shows suspended.
        """
        self._context, self._now, self._lines, self._granted = context, now, lines, granted
        self.suspended: dict[_ObjectKey, Workload] = {}
        self.unsized: dict[_ObjectKey, Unsized] = {}
        self.resumed: dict[_ObjectKey, Resumed] = {}
        self.creating: dict[_ObjectKey, Creating] = {}
        self.resumed_parts: dict[_ObjectKey, tuple[WorkloadObject, GroupPart, datetime]] = {}
        """Parts of groups whose pods have not started yet, each with the time of its resume."""
        self.arrivals = 0
        self._dirty = dict.fromkeys(context.cluster.workloads.by_name)
        self._sized: dict[_ObjectKey, tuple[object, Workload | None]] = {}
        """The workload that each object stands for.

        Sizing is costly, so this is kept until one of its inputs changes.
        """
        self._learned: dict[_ObjectKey, _Learned] = {}
        self.latest_ranks: dict[str, Rank] = {}
        """The rank of each object's latest pod, by the object's uid."""
        self._started: dict[_ObjectKey, Grant] = {}
        self._overdue_seen = 0

    def observe(self, kind: str, key: str, old: Any, new: Any) -> None:
        workloads = self._context.cluster.workloads
        if kind in WATCHED_KINDS:
            self._dirty[kind, key] = None
            if old and (new is None or new.is_finished):
                self.latest_ranks.pop(old.uid, None)
            self.touch(workloads.topmost(new or old))
        elif kind == "Pod" and (self._sized or self._context.cluster.resource_quotas):
            for pod in filter(None, (old, new)):
                self.touch(workloads.owner_of(pod))
        elif kind in _OF_CLUSTER:
            self.resize()
        elif kind == "Namespace" and old != new:
            self.resize(f"{key}/")
        elif (kind in _OF_NAMESPACE and not _is_same_claim(kind, old, new)) or (kind == "ResourceQuota" and not old):
            self.resize(key.partition("/")[0] + "/")

    def touch(self, owner: WorkloadObject | None) -> None:
        if owner:
            self._dirty[owner.kind, owner.key] = None

    def resize(self, prefix: str = "") -> None:
        for key in [key for key in self._sized if key[1].startswith(prefix)]:
            del self._sized[key]
            self._distrust(key)

    def learn(self, owner: WorkloadObject, arrived: Workload, now: datetime) -> None:
        """Size the object by these pods for a while, since other webhooks have made them differ from its templates.

        Such a webhook may be mended, so the templates get another try, each time after twice as long.
        """
        last = self._learned.get(key := (owner.kind, owner.key))
        seconds = next_delay(last.seconds if last else 0, FIRST_LEARNED_SECONDS, LONGEST_LEARNED_SECONDS)
        made_from = owner.uid, owner.packed_templates, owner.roles
        came_after = now - owner.grant.time if owner.grant else timedelta()
        self._learned[key] = _Learned(made_from, arrived, now + timedelta(seconds=seconds), seconds, came_after)

    def forget_learned(self, now: datetime) -> None:
        for key in [key for key, learned in self._learned.items() if learned.pods and learned.until <= now]:
            self._distrust(key)

    def _distrust(self, key: _ObjectKey) -> None:
        self._dirty[key] = None
        if key in self._learned:
            self._learned[key] = self._learned[key]._replace(pods=None)

    def can_be_sized(self, owner: WorkloadObject, pace: Budget) -> bool:
        """Return whether the object's templates tell its size.

        If not, it would be resumed as soon as it is suspended.
        """
        source = described_by(owner, self._context)
        return source is not None and self._size((owner.kind, owner.key), owner, source, pace) is not None

    def refresh(self, pace: Budget) -> None:
        cluster = self._context.cluster
        if self._overdue_seen != cluster.overdue.revision:  # An object no longer waits for its pod on a lost node.
            self._overdue_seen = cluster.overdue.revision
            for key in cluster.overdue:
                self.touch(cluster.workloads.owner_of(cluster.pods[key]))
        while self._dirty:
            pace.spend(5)
            self._update(self._dirty.popitem()[0], pace)

    def _update(self, key: _ObjectKey, pace: Budget) -> None:
        context = self._context
        owner = context.cluster.workloads.by_name.get(key)
        grant = owner and (self._granted.get(owner.uid) or owner.grant)
        if owner and grant and self._started.get(key) != grant and self._has_started(owner, grant):
            self._started[key] = grant
        is_followed = owner and (self._started.get(key) != grant if grant else owner.is_queued)
        source = described_by(owner, context) if owner and is_followed else None
        # Sizing may pause, so nothing changes before it.
        workload = self._size(key, owner, source, pace) if owner and source else None
        part = group_part(owner, context, self._now, pace.pause) if owner and source and not workload else None
        creating = self._creating(key, owner, pace) if owner and grant else None
        self.creating.pop(key, None)
        if creating:
            self.creating[key] = creating
        self.resumed_parts.pop(key, None)
        was_waiting = self.unsized.pop(key, None) or self.suspended.get(key)
        if filed := self.suspended.pop(key, None):
            self._lines.remove(filed)
        self.resumed.pop(key, None)
        if not (owner and is_followed):
            self._forget(key, owner)
        elif grant:
            if part:
                self.resumed_parts[key] = owner, part, grant.time
            elif workload and source:
                expected, is_later = replace(workload, stage="expected", owner=owner), comes_later(source)
                # If its first stage has outlasted the timeout before, it would lose its room at every try.
                first_stage = self._learned[key].came_after if is_later and key in self._learned else timedelta()
                self.resumed[key] = Resumed(
                    grant, expected, is_later, max(workload.first.group_timeout, 2 * first_stage)
                )
        elif workload:
            obstacle = obstacle_of(owner, source, context) or workload.obstacle
            self.suspended[key] = self._lines.add(replace(workload, owner=owner, obstacle=obstacle))
            self.arrivals += not was_waiting
        else:
            self.unsized[key] = Unsized(owner, obstacle_of(owner, source, context), part)

    def _creating(self, key: _ObjectKey, owner: WorkloadObject, pace: Budget) -> Creating | None:
        cluster = self._context.cluster
        if owner.is_finished or not cluster.resource_quotas.get(owner.namespace):
            return None
        if (source := described_by(owner, self._context)) is None:
            return None
        wanted = sum(max(role.pods - role.finished, 0) for role in cluster.workloads.roles_of(source))
        pace.spend(wanted)
        present = list(filter(_fills_its_place, cluster.workloads.pods_of(owner)))
        awaits_stage = comes_later(source) and not any(pod.spec.wants_devices for pod in present)
        workload = self._size(key, owner, source, pace) if len(present) < wanted else None
        return Creating(owner, workload.to_create, awaits_stage) if workload else None

    def _forget(self, key: _ObjectKey, owner: WorkloadObject | None) -> None:
        if key not in self.creating:
            self._sized.pop(key, None)
        if owner is None or owner.is_finished or self._started.get(key) == owner.grant is not None:
            self._learned.pop(key, None)
        if owner is None or owner.is_finished:
            self._started.pop(key, None)

    def _size(self, key: _ObjectKey, owner: WorkloadObject, source: WorkloadObject, pace: Budget) -> Workload | None:
        rank = owner.annotations.get(PRIORITY), owner.annotations.get(BUMPED), owner.priority_class
        seen_rank = self.latest_ranks.get(owner.uid)
        roles = self._context.cluster.workloads.roles_of(source)
        facts = owner.uid, source.packed_templates, roles, rank, owner.deadline_seconds, seen_rank
        if key not in self._sized or self._sized[key][0] != facts:
            pace.spend(300)
            self._sized[key] = facts, expected_workload(owner, source, self._context, self._now, pace.pause, seen_rank)
        sized, learned = self._sized[key][1], self._learned.get(key)
        if sized and learned and learned.pods and learned.made_from == (owner.uid, owner.packed_templates, owner.roles):
            pod_sets = tuple(pod_set.times(pod_set.count) for pod_set in learned.pods.pod_sets)
            for pod_set in pod_sets:
                note_rank(pod_set, owner)
                for variant in (pod_set, *pod_set.options):
                    variant.time_limit = time_limit_of(pod_set.pod, (owner,))
            return replace(sized, pod_sets=pod_sets, shape=object())
        return sized

    def _has_started(self, owner: WorkloadObject, grant: Grant) -> bool:
        def is_past_queue(pod: Pod) -> bool:
            is_earlier = pod.finished and pod.created is not None and pod.created < grant.time
            return pod.spec.wants_devices and not (pod.is_queued or pod.deleting or is_earlier)

        return any(map(is_past_queue, self._context.cluster.workloads.pods_of(owner)))


def _fills_its_place(pod: Pod) -> bool:
    """Return whether the pod's controller creates no other pod in its place.

    Only a Job follows a successful pod with another, and its role says how many it still needs.
    """
    is_done_for_good = pod.succeeded and not is_controlled_by(pod, "batch", "Job")
    return not pod.deleting and (is_done_for_good or not pod.finished)


def _is_same_claim(kind: str, old: Any, new: Any) -> bool:
    """Return whether this is a change to a ResourceClaim that cannot affect any object's size.

    No template names a generated claim, and an allocation is looked up when it is needed.
    """
    return kind == "ResourceClaim" and bool((old or new).offer or (old and new and old.spec == new.spec))
