"""Groups that were released whole and of which the scheduler has bound only a part."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from webhook.model.memo import Memo
from webhook.model.pods import Pod
from webhook.rules.queue.entries import PodInfo
from webhook.rules.queue.groups import run_of, size_of_group
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.preemption.victims import is_young

REPORT_AFTER = timedelta(minutes=2)
GIVE_BACK_AFTER = timedelta(minutes=5)
"""Doubles each time for one group, since what stops the scheduler may be something that the queue cannot see."""


class PartialGroup(NamedTuple):
    key: tuple[str, str]
    """The group, and its run."""
    name: str
    members: list[PodInfo]
    since: datetime
    """When the last of its pods was bound."""

    @property
    def bound(self) -> list[PodInfo]:
        return [info for info in self.members if info.pod.node]

    @property
    def unbound(self) -> list[PodInfo]:
        return [info for info in self.members if not info.pod.node]

    @property
    def problem(self) -> str:
        size = size_of_group(self.members)
        return f'only {len(self.bound)} of the {size} pods of group "{self.name}" are bound'

    def may_be_evicted(self, now: datetime) -> bool:
        """Never a group that has run whole, and now waits for a pod that replaces a failed one."""
        first = self.members[0]
        began = min(_bound_at(info.pod) or self.since for info in self.bound)
        has_never_run = all(info.pod.created and info.pod.created <= began for info in self.members)
        is_allowed = first.share.evicts
        is_shielded = any(info.owns or info.is_protected for info in self.members) or is_young(self.members, now)
        return has_never_run and is_allowed and not is_shielded


def partial_groups(index: QueueIndex, now: datetime) -> Iterator[PartialGroup]:
    """Those that have made no progress for `REPORT_AFTER`."""
    for (_, key), runs in index.partly_bound.items():
        for members in runs:
            since = max(filter(None, (_bound_at(info.pod) for info in members if info.pod.node)), default=now)
            if (gang := members[0].gang) and now - since >= REPORT_AFTER:
                yield PartialGroup((key, run_of(members[0].pod, gang)), gang.name, members, since)


class PartialGroupTimers:
    """Decides, for one leader, when such a group is reported and when it gives its nodes back."""

    def __init__(self) -> None:
        self._reported: set[tuple[tuple[str, str], datetime]] = set()
        self._evictions: Memo[tuple[str, str], tuple[int, datetime]] = Memo(4096)

    def due(self, index: QueueIndex, now: datetime) -> tuple[list[PartialGroup], list[PartialGroup]]:
        """The groups to report, and those to evict."""
        groups = list(partial_groups(index, now))
        to_report = [group for group in groups if (group.key, group.since) not in self._reported]
        self._reported = {(group.key, group.since) for group in groups}
        to_evict = []
        for group in groups:
            times, last = self._evictions.get(group.key) or (0, group.since)
            if now - max(group.since, last) >= GIVE_BACK_AFTER * 2**times and group.may_be_evicted(now):
                self._evictions.put(group.key, (times + 1, now))
                to_evict.append(group)
        return to_report, to_evict


def _bound_at(pod: Pod) -> datetime | None:
    return pod.scheduled or pod.started or pod.created
