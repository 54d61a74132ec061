"""One round of the queue: whom to release, whom to evict, and why the others wait."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from webhook.model.budget import Budget
from webhook.model.pods import QUEUE_GATE
from webhook.model.quantity import Amount
from webhook.rules.context import Pause
from webhook.rules.shares.entries import Entry, Member, PodId, Reason, identity
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.order import Tournament
from webhook.rules.shares.outlook import Judge, Outlook
from webhook.rules.shares.reclaim import MOST_ATTEMPTS_IN_VAIN, Protection, Reclaim
from webhook.rules.shares.starvation import Keep, Overtaking, Vigil
from webhook.rules.shares.tree import Share

ROOM_HELD = timedelta(minutes=2)
"""How long a released pod that fits may stay unbound before its room is offered to others."""
ROOM_HELD_AFTER_FAILURE = timedelta(seconds=15)
"""The same once the scheduler has failed it. Longer than the scheduler's longest back-off."""
NODES_PROMISED = timedelta(minutes=2)
"""How long pods are held back for fear that they land on a claimant's node. Its victims may never stop."""

AHEAD = Reason("ahead", "other pods are ahead of it")
RECLAIMING = Reason("reclaim", "pods of shares that borrow have to stop first")
_PROMISED = Reason("kept", "the free room is promised to a pod that reclaims its share")


@dataclass(slots=True)
class Memory:
    """What one round leaves for the next. A new leader starts without it, which only restarts these counts."""

    overtaken: dict[PodId, Amount] = field(default_factory=dict)
    vigils: dict[PodId, Vigil] = field(default_factory=dict)
    fitting_since: dict[PodId, datetime] = field(default_factory=dict)
    claimants: dict[PodId, datetime] = field(default_factory=dict)
    """With when each was first promised room."""
    evicted: set[PodId] = field(default_factory=set)
    """Whether or not the view shows it yet."""
    protection: Protection = field(default_factory=Protection)


@dataclass(slots=True)
class Plan:
    releases: list[Entry] = field(default_factory=list)
    claimants: dict[Entry, list[Member]] = field(default_factory=dict)
    """Entries that will fit once pods have stopped, with those still to be evicted for them."""
    reasons: dict[tuple[Share, Hashable], Reason] = field(default_factory=dict)
    is_complete: bool = True

    def reason_for(self, entry: Entry) -> Reason:
        if entry in self.claimants:
            return RECLAIMING
        return entry.unready or self.reasons.get((entry.share, entry.shape), AHEAD)


def decide(
    index: ShareIndex,
    memory: Memory,
    now: datetime,
    pause: Pause = None,
    *,
    most: int | None = None,
    may_borrow: bool = True,
) -> Plan:
    """Call straight after `index.refresh`. The round ends early once `most` entries have gone ahead."""
    if not any(index.lines.values()):
        memory.claimants.clear()
        return Plan()
    return _Round(index, memory, Judge(index.context, now, Budget.unlimited(pause)), may_borrow).run(most)


class _Round:
    def __init__(self, index: ShareIndex, memory: Memory, judge: Judge, may_borrow: bool) -> None:
        self._index, self._memory, self._judge, self._may_borrow = index, memory, judge, may_borrow
        self._plan = Plan()
        self._present = Outlook(judge, index.usage.fork(), index.context.cluster.room.fork())
        self._later: Outlook | None = None
        """As it will be when the pods that are leaving have left, and their claimants have come."""
        self._promised_nodes = 0
        memory.overtaken = {pod: cards for pod, cards in memory.overtaken.items() if _is_unbound(index.find(pod))}
        memory.vigils = {pod: vigil for pod, vigil in memory.vigils.items() if pod in memory.overtaken}
        memory.evicted = {pod for pod in memory.evicted if index.find(pod)}
        memory.protection.forget_those_gone(index)
        self._overtaking = Overtaking(memory.overtaken)
        self._stuck: list[Member] = []
        self._keep = Keep(index, self._present, self._stuck, memory.vigils)

    def run(self, most: int | None) -> Plan:
        plan, index = self._plan, self._index
        self._seat_released()
        if (index.terminating or self._memory.evicted) and any(share.reclaims for share in index.forest.shares):
            self._look_ahead()
        served = self._serve_claimants()
        lines = {
            share: [(entry for entry in line if entry not in served) for line in own.values()]
            for share, own in index.lines.items()
        }
        turns = Tournament(lines, (self._later or self._present).usage, self._judge.pace, self._overtaking.is_starving)
        reason = None
        while entry := turns.next(skip_line=reason is not None):
            if most is not None and len(plan.releases) + len(plan.claimants) - len(served) >= most:
                plan.is_complete = False
                break
            self._judge.pace.spend(60 + len(entry.members))
            if reason := self._try(entry):
                plan.reasons[entry.share, entry.shape] = reason
            turns.usage = (self._later or self._present).usage
        self._overtaking.finish()
        self._memory.claimants = {entry.id: self._promised_at(entry) for entry in plan.claimants}
        return plan

    def _seat_released(self) -> None:
        """Released pods hold their quota for good, but room only while they seem to be on their way to it."""
        now, before = self._judge.now, self._memory.fitting_since
        since = self._memory.fitting_since = {}
        crowded_out = []
        for member in self._index.unbound.values():
            pod = member.pod
            self._judge.pace.spend(5)
            began = before.get(identity(pod), now)
            if any(gate != QUEUE_GATE for gate in pod.spec.gates):
                self._stuck.append(member)
            elif now - began > (ROOM_HELD_AFTER_FAILURE if pod.unschedulable else ROOM_HELD):
                self._stuck.append(member)
                since[identity(pod)] = began
            elif (reason := self._present.seat((member,))) is None:
                since[identity(pod)] = began
            elif reason.code == "room":
                crowded_out.append(member)
            else:
                self._stuck.append(member)
        for member in crowded_out:
            self._note_blocked(Entry.alone(member))

    def _serve_claimants(self) -> set[Entry]:
        """Those that others were evicted for go first, or the victims' replacements could take the room back."""
        served = set()
        for pod in self._memory.claimants:
            entry = self._index.entry_of.get(pod[0])
            if entry is None or entry.id != pod or entry.unready:
                continue
            if self._release(entry) is None or (entry.share.reclaims and self._reclaim(entry)):
                served.add(entry)
        return served

    def _try(self, entry: Entry) -> Reason | None:
        """None if it is released, or will be once pods have stopped."""
        usage, leaf = self._present.usage, entry.share
        if not self._may_borrow and leaf.parent and usage.prospect(leaf, leaf, usage.cost(leaf, entry.charges))[0]:
            return AHEAD
        if kept := self._keep.against(entry) or self._displaces_claimant(entry):
            if (reason := self._present.obstacle(entry)) is None:
                return kept
        elif (reason := self._release(entry)) is None:
            return None
        if reason.code == "never":
            return reason
        if leaf.reclaims and self._reclaim(entry):
            return None
        if reason.code in ("quota", "room"):
            self._note_blocked(entry)
        return reason

    def _release(self, entry: Entry) -> Reason | None:
        if reason := self._present.take(entry):
            return reason
        if self._later and self._later.take(entry):
            self._present.give_back(entry)
            return _PROMISED
        self._plan.releases.append(entry)
        self._overtaking.released(entry)
        self._keep.note_release(entry)
        return None

    def _reclaim(self, entry: Entry) -> bool:
        if any(gate != QUEUE_GATE for member in entry.members for gate in member.pod.spec.gates):
            return False
        if self._promise(entry, []):
            return True
        if self._memory.protection.evicted_in_vain.get(entry.id, 0) >= MOST_ATTEMPTS_IN_VAIN:
            return False
        later = self._look_ahead()
        victims = Reclaim(entry, later, self._index, self._memory.protection).run()
        if not (victims and self._promise(entry, victims)):
            return False
        self._memory.protection.award(entry, victims)
        return True

    def _promise(self, entry: Entry, victims: list[Member]) -> bool:
        if self._later is None or self._later.take(entry):
            return False
        self._plan.claimants[entry] = victims
        lacks_room = self._present.seat(entry.members) is not None
        self._present.unseat(entry.members)
        if lacks_room and self._judge.now - self._promised_at(entry) < NODES_PROMISED:
            self._promised_nodes |= self._later.nodes_of(entry)
        return True

    def _promised_at(self, entry: Entry) -> datetime:
        return self._memory.claimants.get(entry.id, self._judge.now)

    def _displaces_claimant(self, entry: Entry) -> Reason | None:
        """The scheduler chooses the node, and may choose one whose free part a claimant counts on."""
        if not self._promised_nodes or self._present.shortages(entry):
            return None
        for member in entry.members:
            nodes = self._promised_nodes
            while nodes and (name := self._judge.fit(member, self._present.room, nodes).node):
                node = self._present.room.nodes.named((name,))
                if not node or not self._judge.fit(member, self._look_ahead().room, node).node:
                    return _PROMISED
                nodes ^= node
        return None

    def _look_ahead(self) -> Outlook:
        if self._later is None:
            self._later = self._present.fork()
            evicted = filter(None, map(self._index.find, self._memory.evicted))
            for member in {*self._index.terminating.values(), *evicted}:
                self._later.remove(member)
        return self._later

    def _note_blocked(self, entry: Entry) -> None:
        if self._overtaking.is_starving(entry):
            self._keep.add(entry)
        else:
            self._overtaking.blocked(entry)


def _is_unbound(member: Member | None) -> bool:
    return member is not None and not member.pod.node
