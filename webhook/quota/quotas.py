"""`Quotas`, the one place that checks pods against their share's quota, the limit on protected pods and the totals."""

import copy
from collections.abc import Sequence
from typing import Self

from webhook.quota.charged import ChargedPods, Undo, WaitReason, share_charges, subject_of
from webhook.quota.totals import RemainingTotals
from webhook.quota.usage import ShareUsage, Shortage


class Quotas:
    def __init__(self, usage: ShareUsage, protected: ShareUsage, totals: RemainingTotals) -> None:
        self.usage, self.protected, self.totals = usage, protected, totals

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.usage, twin.protected, twin.totals = self.usage.fork(), self.protected.fork(), self.totals.fork()
        return twin

    def shortage(self, pod_sets: Sequence[ChargedPods], reserved_pods: int = 0) -> WaitReason | None:
        """Return why these pods of one share would exceed a limit, or None if they would not.

        A Reservation pays the share for `reserved_pods` of them.
        """
        return (
            self._protected_shortage(pod_sets, reserved_pods)
            or share_shortage(self.usage, pod_sets, reserved_pods)
            or self.totals.shortage(pod_sets)
        )

    def exceeded_shares(self, pod_sets: Sequence[ChargedPods], reserved_pods: int = 0) -> list[Shortage]:
        leaf = pod_sets[0].share
        return self.usage.shortages(leaf, self.usage.cost(leaf, share_charges(pod_sets, reserved_pods)))

    def add(self, pod_set: ChargedPods) -> Undo:
        return self._book(pod_set, 1, self.totals.add(pod_set))

    def remove(self, pod_set: ChargedPods) -> Undo:
        return self._book(pod_set, -1, self.totals.remove(pod_set))

    def _book(self, pod_set: ChargedPods, sign: int, undo_totals: Undo) -> Undo:
        charges = (pod_set.charge_of(pod_set.count),)
        usages = (self.usage, self.protected) if pod_set.is_protected else (self.usage,)
        for usage in usages:
            usage.book(pod_set.share, charges, sign)

        def undo() -> None:
            for usage in usages:
                usage.book(pod_set.share, charges, -sign)
            undo_totals()

        return undo

    def _protected_shortage(self, pod_sets: Sequence[ChargedPods], reserved_pods: int) -> WaitReason | None:
        """Return why the protected pods would exceed their share's own quota, or None if they would not.

        Protected pods cannot be reclaimed, so they may not borrow.
        """
        if not (protected := [pod_set for pod_set in pod_sets if pod_set.is_protected]):
            return None
        leaf, charges = pod_sets[0].share, share_charges(protected, reserved_pods)
        if not charges or not (names := self.protected.past_own_quota(leaf, charges)):
            return None
        cards, quota = self.protected.cost(leaf, charges)[name := names[0]], leaf.bounds[name].quota
        use = f"{leaf.spell(name, self.protected.of(leaf, name))} of its own {leaf.spell(name, quota)}"
        asks = f"{subject_of(pod_sets)} is protected and asks for {leaf.spell(name, cards)} {name}"
        text = f'{asks}, and the protected pods of share "{leaf.name}" use {use}'
        return WaitReason("never" if cards > quota else "protected", text)


def share_shortage(usage: ShareUsage, pod_sets: Sequence[ChargedPods], reserved_pods: int = 0) -> WaitReason | None:
    leaf = pod_sets[0].share
    cost = usage.cost(leaf, share_charges(pod_sets, reserved_pods))
    if not (shortages := usage.shortages(leaf, cost)):
        return None
    subject = subject_of(pod_sets)
    for name, amount in cost.items():
        if amount > (max_usable := leaf.bounds[name].max_usable):
            most = f'share "{leaf.name}" can never hold more than {leaf.spell(name, max_usable)}'
            return WaitReason("never", f"{subject} asks for {leaf.spell(name, amount)} {name}, and {most}")
    share, name = shortages[0]
    use = f"{leaf.spell(name, usage.of(share, name))} of {leaf.spell(name, share.bounds[name].cap or 0)}"
    return WaitReason(
        "quota", f'{subject} asks for {leaf.spell(name, cost[name])} {name}, and share "{share.name}" uses {use}'
    )
