"""Who runs and who waits in each share, kept current as pods change."""

from bisect import bisect_left, insort
from collections.abc import Container, Hashable, Iterable
from datetime import datetime
from operator import attrgetter

from webhook.allocator.demand import Demand, demand_of
from webhook.model.budget import Budget
from webhook.model.pods import QUEUE_GATE, Pod
from webhook.rules.context import Context, Pause, PodIndex
from webhook.rules.reservation.standing import standing_of
from webhook.rules.shares.entries import GROUP_LABEL, Entry, Member, PodId, entries_of_group, identity
from webhook.rules.shares.membership import Forest
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Usage

Line = list[Entry]
"""The ready entries of one shape in one share, in turn."""
GroupKey = tuple[Share, str, str]

_TURN = attrgetter("turn")


class ShareIndex(PodIndex):
    def __init__(self, context: Context, now: datetime, released: Container[PodId] = ()) -> None:
        """`released` has the pods to count as running even while the view shows their gate."""
        super().__init__(context, now)
        self.forest = context.index(Forest, now)
        self.usage = Usage()
        self.members: dict[str, Member] = {}
        self.waiting: dict[Share, dict[str, Member]] = {share: {} for share in self.forest.shares}
        self.running: dict[Share, dict[str, Member]] = {share: {} for share in self.forest.shares}
        """All that are past the queue, bound or not."""
        self.lines: dict[Share, dict[Hashable, Line]] = {share: {} for share in self.forest.shares}
        self.entry_of: dict[str, Entry] = {}
        self.unbound: dict[str, Member] = {}
        self.terminating: dict[str, Member] = {}
        self.strays: dict[str, Pod] = {}
        """Pods that have the gate, and no share to wait in."""
        self.arrivals = 0
        self._released = released
        self._groups: dict[GroupKey, dict[str, Member]] = {}
        self._group_entries: dict[GroupKey, list[Entry]] = {}
        self._changed_groups: set[GroupKey] = set()
        self._succeeded: dict[tuple[str, str], str] = {}
        """For a controller and a group, one of its pods that has succeeded."""
        self._unscanned = list(context.cluster.pods.values()) if self.forest.shares else []

    def refresh(self, pause: Pause = None) -> None:
        pace = Budget.unlimited(pause)
        while self._unscanned:
            self._note_success(self._unscanned.pop())
            pace.spend()
        super().refresh(pause)
        while self._changed_groups:
            pace.spend(3 * self._regroup(self._changed_groups.pop()))

    def recount(self, pods: Iterable[Pod]) -> None:
        """Look at these again in the next refresh."""
        self._stale.keys.update(dict.fromkeys(pod.key for pod in pods))

    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        old = self.members.pop(key, None)
        if old:
            self._remove(key, old)
        self.strays.pop(key, None)
        if (stored := self.context.cluster.pods.get(key)) is None:
            return
        self._note_success(stored)
        gated = QUEUE_GATE in stored.spec.gates and identity(stored) not in self._released
        if gated and stored.deleting:
            return
        queued = QUEUE_GATE in stored.spec.gates
        assigned = pod and self.forest.assign(pod, self.context.subject_of(pod), budget, queued)
        if gated and not (assigned and assigned[0].queues):
            self.strays[key] = stored
        elif assigned:
            context = self.context
            demand = None if stored.node else demand_of(stored, context.cluster)
            reservations = context.policies.reservations if gated else ()
            standings = tuple(standing_of(stored, each, context, self.now) for each in reservations)
            self._add(key, Member(stored, *assigned, gated, demand, self._lacks(stored, demand), standings))
            self.arrivals += gated and old is None

    def find(self, pod: PodId) -> Member | None:
        member = self.members.get(pod[0])
        return member if member and member.pod.uid == pod[1] else None

    def group_of(self, member: Member) -> Iterable[Member]:
        return self._groups[_group_key(member)].values() if member.group else (member,)

    def _lacks(self, pod: Pod, demand: Demand | None) -> str:
        if demand is None:
            return ""
        if demand.missing:
            return demand.missing[0]
        # A default may make the generated claim cost more than its template.
        ungenerated = (wanted for wanted in demand.claims if wanted.key not in self.context.cluster.claims)
        wanted = next(ungenerated, None) if self.context.policies.defaults else None
        return f'the ResourceClaim for "{wanted.name}"' if wanted else ""

    def _add(self, key: str, member: Member) -> None:
        self.members[key] = member
        if member.group:
            self._groups.setdefault(_group_key(member), {})[key] = member
            self._changed_groups.add(_group_key(member))
        if member.waits:
            self.waiting[member.share][key] = member
            if not member.group:
                self._enqueue(Entry.alone(member))
            return
        self.running[member.share][key] = member
        self.usage.book(member.share, (member.charge,))
        if member.pod.deleting:
            self.terminating[key] = member
        elif member.demand:
            self.unbound[key] = member

    def _remove(self, key: str, member: Member) -> None:
        if member.group:
            group = _group_key(member)
            del self._groups[group][key]
            self._changed_groups.add(group)
            for entry in self._group_entries.pop(group, ()):
                self._dequeue(entry)
        elif member.waits:
            self._dequeue(self.entry_of[key])
        if not member.waits:
            self.usage.book(member.share, (member.charge,), -1)
        for index in (self.waiting[member.share], self.running[member.share], self.unbound, self.terminating):
            index.pop(key, None)

    def _regroup(self, group: GroupKey) -> int:
        for entry in self._group_entries.pop(group, ()):
            self._dequeue(entry)
        members = self._groups.get(group, {}).values()
        if not members:
            self._groups.pop(group, None)
        waiting = [each for each in members if each.waits]
        running = [each for each in members if not each.waits and not each.pod.deleting]
        some_succeeded = any((each.pod.controller_uid, each.group) in self._succeeded for each in waiting)
        if entries := entries_of_group(waiting, running, some_succeeded):
            self._group_entries[group] = entries
        for entry in entries:
            self._enqueue(entry)
        return len(members)

    def _note_success(self, pod: Pod) -> None:
        if pod.succeeded and pod.controller_uid and (group := pod.labels.get(GROUP_LABEL)):
            self._succeeded[pod.controller_uid, group] = pod.key
            oldest = next(iter(self._succeeded))
            if (witness := self._succeeded.pop(oldest)) in self.context.cluster.pods:
                self._succeeded[oldest] = witness

    def _enqueue(self, entry: Entry) -> None:
        self.entry_of.update((member.pod.key, entry) for member in entry.members)
        if not entry.unready:
            insort(self.lines[entry.share].setdefault(entry.shape, []), entry, key=_TURN)

    def _dequeue(self, entry: Entry) -> None:
        for member in entry.members:
            del self.entry_of[member.pod.key]
        if not entry.unready:
            lines = self.lines[entry.share]
            line = lines[entry.shape]
            del line[bisect_left(line, entry.turn, key=_TURN)]
            if not line:
                del lines[entry.shape]


def _group_key(member: Member) -> GroupKey:
    return member.share, member.pod.namespace, member.group
