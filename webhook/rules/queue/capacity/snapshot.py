"""Quota, totals and capacity together, as they would be if pods came and went."""

from collections.abc import Iterable
from typing import Self

from webhook.model.bitsets import NodeSet
from webhook.model.quantity import format_amount
from webhook.quota.usage import Shortage
from webhook.rules.queue.capacity.assumed_pods import AssumedPods, Undo
from webhook.rules.queue.capacity.checker import FitChecker
from webhook.rules.queue.capacity.totals import RemainingTotals
from webhook.rules.queue.entries import PodInfo, QueueEntry, WaitReason
from webhook.rules.queue.index import QueueIndex


class Snapshot(AssumedPods):
    def __init__(self, checker: FitChecker, index: QueueIndex) -> None:
        self.totals = RemainingTotals(checker.context, checker.now, checker.pace.pause)
        super().__init__(checker, checker.context.cluster.availability.fork())
        self.usage, self.protected_usage = index.usage.fork(), index.protected_usage.fork()
        # The cache may still show their gate.
        self.totals.add(index.unbound.values())

    def fork(self) -> Self:
        twin = super().fork()
        twin.usage, twin.protected_usage = self.usage.fork(), self.protected_usage.fork()
        twin.totals = self.totals.fork()
        return twin

    def without(self, pods: Iterable[PodInfo], claims: Iterable[str]) -> Self:
        """A fork in which these pods have left, and these claims have given their devices back."""
        twin = self.fork()
        for info in pods:
            twin.remove(info)
        for claim in claims:
            twin.availability.allocate(claim, None)
        return twin

    def take(self, entry: QueueEntry, among: NodeSet = -1) -> WaitReason | None:
        """Book quota, totals and capacity for all of the entry, or for none of it and say why."""
        if reason := self.over_limit(entry) or self.assume(entry, among):
            return reason
        self.book(entry)
        return None

    def over_limit(self, entry: QueueEntry) -> WaitReason | None:
        return self._lack_of_own_quota(entry) or self.lack_of_quota(entry) or self.totals.shortage(entry)

    def book(self, entry: QueueEntry) -> None:
        self._book_quota(entry.members, 1)
        self.totals.add(entry.members)

    def give_back(self, entry: QueueEntry) -> None:
        self._book_quota(entry.members, -1)
        for info in entry.members:
            self.totals.remove(info)
        self.forget(entry.members)

    def obstacle(self, entry: QueueEntry) -> WaitReason | None:
        if (reason := self.take(entry)) is None:
            self.give_back(entry)
        return reason

    def shortages(self, entry: QueueEntry) -> list[Shortage]:
        return self.usage.shortages(entry.share, self.usage.cost(entry.share, entry.charges))

    def lack_of_quota(self, entry: QueueEntry) -> WaitReason | None:
        leaf, shortages = entry.share, self.shortages(entry)
        if not shortages:
            return None
        cost, who = self.usage.cost(leaf, entry.charges), entry.subject
        for name, amount in cost.items():
            if amount > (max_usable := leaf.bounds[name].max_usable):
                most = f'share "{leaf.name}" can never hold more than {format_amount(max_usable)}'
                return WaitReason("never", f"{who} asks for {format_amount(amount)} {name}, and {most}")
        share, name = shortages[0]
        use = f"{format_amount(self.usage.of(share, name))} of {format_amount(share.bounds[name].cap or 0)}"
        asks = f"{who} asks for {format_amount(cost[name])} {name}"
        return WaitReason("quota", f'{asks}, and share "{share.name}" uses {use}')

    def remove(self, info: PodInfo) -> Undo:
        """Take out a pod that is past the queue."""
        self._book_quota((info,), -1)
        undo_capacity, undo_totals = self.vacate(info), self.totals.remove(info)

        def undo() -> None:
            self._book_quota((info,), 1)
            undo_capacity()
            undo_totals()

        return undo

    def _book_quota(self, members: Iterable[PodInfo], sign: int) -> None:
        for info in members:
            self.usage.book(info.share, (info.charge,), sign)
            if info.is_protected:
                self.protected_usage.book(info.share, (info.charge,), sign)

    def _lack_of_own_quota(self, entry: QueueEntry) -> WaitReason | None:
        """Protected pods cannot be reclaimed, so they may not borrow."""
        leaf, usage = entry.share, self.protected_usage
        if not (charges := entry.protected_charges) or not (names := usage.past_own_quota(leaf, charges)):
            return None
        cards, quota = usage.cost(leaf, charges)[name := names[0]], leaf.bounds[name].quota
        use = f"{format_amount(usage.of(leaf, name))} of its own {format_amount(quota)}"
        asks = f"{entry.subject} is protected and asks for {format_amount(cards)} {name}"
        text = f'{asks}, and the protected pods of share "{leaf.name}" use {use}'
        return WaitReason("never" if cards > quota else "protected", text)
