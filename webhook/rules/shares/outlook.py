"""Quota and room as they would be if pods came and went."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from webhook.allocator import whatif
from webhook.allocator.fit import STEPS_PER_FIT, Fit, fit
from webhook.model.budget import Budget
from webhook.model.claims import Allocation
from webhook.model.room import Room
from webhook.rules.context import Context
from webhook.rules.reservation.holds import nodes_closed_to
from webhook.rules.shares.entries import Entry, Member, Reason
from webhook.rules.shares.usage import Shortage, Usage, figure

Undo = Callable[[], None]


@dataclass(frozen=True, slots=True)
class Judge:
    """The allocator, as the queue asks it."""

    context: Context
    now: datetime
    pace: Budget

    def fit(self, member: Member, room: Room, among: int = -1) -> Fit:
        assert member.demand
        self.pace.spend(50)
        return fit(member.demand, self.context.cluster, Budget(STEPS_PER_FIT, self.pace.pause), room, among)

    def open_to(self, member: Member) -> int:
        return ~nodes_closed_to(member.pod, self.context, self.now)

    def could_use(self, member: Member, nodes: int) -> bool:
        """Whether it could run on one of these nodes if nothing else did."""
        return self.fit(member, self.context.cluster.vacant_room, nodes & self.open_to(member)).verdict != "never"

    def awaits_autoscaler(self, member: Member) -> bool:
        """An autoscaler adds nodes only for pods that the scheduler has tried."""
        return any(
            self.fit(member, spare.cluster.vacant_room).verdict == "fits"
            for policy in self.context.policies.capacity_checks
            if policy.spec.scaled_to_zero
            and policy.spec.applies_to(self.context.subject_of(member.pod), self.now, in_doubt=True)
            for spare in policy.spec.scaled_to_zero
        )


class Outlook:
    def __init__(self, judge: Judge, usage: Usage, room: Room) -> None:
        """Takes `usage` and `room` for its own."""
        self.judge, self.usage, self.room = judge, usage, room
        self.gone: set[str] = set()
        self._nodes = room.nodes.everyone
        self._seats: dict[str, Fit] = {}

    def fork(self) -> "Outlook":
        twin = Outlook(self.judge, self.usage.fork(), self.room.fork())
        twin.gone, twin._nodes, twin._seats = self.gone.copy(), self._nodes, self._seats.copy()
        return twin

    def take(self, entry: Entry) -> Reason | None:
        """Book quota and room for all of the entry, or for none of it and say why."""
        if reason := self.lack_of_quota(entry) or self.seat(entry.members):
            return reason
        self.usage.book(entry.share, entry.charges)
        return None

    def give_back(self, entry: Entry) -> None:
        self.usage.book(entry.share, entry.charges, -1)
        self.unseat(entry.members)

    def obstacle(self, entry: Entry) -> Reason | None:
        if (reason := self.take(entry)) is None:
            self.give_back(entry)
        return reason

    def shortages(self, entry: Entry) -> list[Shortage]:
        return self.usage.shortages(entry.share, self.usage.cost(entry.share, entry.charges))

    def lack_of_quota(self, entry: Entry) -> Reason | None:
        leaf, shortages = entry.share, self.shortages(entry)
        if not shortages:
            return None
        cost, who = self.usage.cost(leaf, entry.charges), "its group" if len(entry.members) > 1 else "it"
        for name, amount in cost.items():
            if amount > (reach := leaf.bounds[name].reach):
                most = f'share "{leaf.name}" can never hold more than {figure(reach)}'
                return Reason("never", f"{who} asks for {figure(amount)} {name}, and {most}")
        share, name = shortages[0]
        use = f"{figure(self.usage.of(share, name))} of {figure(share.bounds[name].cap or 0)}"
        return Reason("quota", f'{who} asks for {figure(cost[name])} {name}, and share "{share.name}" uses {use}')

    def seat(self, members: Iterable[Member]) -> Reason | None:
        """Book room for all of these, or for none. What the allocator cannot settle is left to the scheduler."""
        seated: list[Member] = []
        for member in sorted(members, key=lambda each: -sum(each.charge.cards.values())):
            if reason := self._seat(member):
                self.unseat(seated)
                return reason
            seated.append(member)
        return None

    def nodes_of(self, entry: Entry) -> int:
        seats = (self._seats.get(member.pod.key) for member in entry.members)
        return self.room.nodes.named(seat.node for seat in seats if seat)

    def unseat(self, members: Iterable[Member]) -> None:
        for member in members:
            if seat := self._seats.pop(member.pod.key, None):
                self.room.occupy(seat.node, member.pod.spec.requests, -1)
                self._allocate(dict.fromkeys(seat.allocations))

    def remove(self, member: Member) -> Undo:
        """Take out a pod that is past the queue."""
        pod, seat = member.pod, self._seats.get(member.pod.key)
        self.judge.pace.spend(30)
        claims = [*(pod.claim_name(ref) for ref in pod.spec.claims), pod.extended_claim]
        keys = [*(f"{pod.namespace}/{name}" for name in claims if name), *(seat.allocations if seat else ())]
        held = {key: self.room.allocations[key] for key in keys if key in self.room.allocations}
        self.gone.add(pod.key)
        self.usage.book(member.share, (member.charge,), -1)
        if pod.node:
            whatif.vacate(pod, self.judge.context.cluster, self.room, self.gone)
        self.unseat((member,))
        return partial(self._put_back, member, seat, held)

    def _put_back(self, member: Member, seat: Fit | None, held: dict[str, Allocation]) -> None:
        pod = member.pod
        self.gone.discard(pod.key)
        self.usage.book(member.share, (member.charge,))
        if node := seat.node if seat else pod.node:
            self.room.occupy(node, pod.spec.requests)
        if seat:
            self._seats[pod.key] = seat
        self._allocate({**held})

    def _allocate(self, allocations: dict[str, Allocation | None]) -> None:
        for key, allocation in allocations.items():
            self.room.allocate(key, allocation)

    def _seat(self, member: Member) -> Reason | None:
        assert member.demand
        judge = self.judge
        open_nodes = judge.open_to(member)
        found = judge.fit(member, self.room, self._nodes & open_nodes)
        if found.verdict == "fits":
            whatif.place(member.demand, found, self.room)
            self._seats[member.pod.key] = found
            return None
        unsettled = found.verdict == "unknown" or found.cause in ("invalid-pool", "invalid-selector")
        if unsettled or judge.awaits_autoscaler(member):
            return None
        if self._nodes & ~open_nodes:
            unreserved = judge.fit(member, self.room, self._nodes).verdict
            if unreserved == "fits" or (unreserved, found.verdict) == ("busy", "never"):
                return Reason("reserved", "the nodes that could take it are held by a Reservation")
        why = "".join(f": {text}" for text in found.reasons(False)[:1])
        if found.verdict == "busy":
            return Reason("room", f"no node has room for it{why}")
        return Reason("never", f"it cannot be scheduled{why}")
