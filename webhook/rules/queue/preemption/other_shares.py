"""Whether the scheduler could preempt another share's pods for a pod that reaches it without room."""

from functools import cached_property
from heapq import nsmallest
from operator import itemgetter

from webhook.model.budget import Budget
from webhook.quota.tree import QuotaNode
from webhook.rules.queue.entries import PodInfo
from webhook.rules.queue.index import QueueIndex


class OtherShares:
    """For one cycle."""

    def __init__(self, index: QueueIndex, pace: Budget) -> None:
        self._index, self._pace = index, pace

    def are_outranked_by(self, info: PodInfo) -> bool:
        """Their waiting pods count too, since those would get the room that this one leaves free."""
        others = (priority for priority, share in self._two_lowest if share is not info.share)
        return bool(info.share.name) and any(priority < info.preemption_priority for priority in others)

    @cached_property
    def _two_lowest(self) -> list[tuple[int, QuotaNode]]:
        """Of two shares, at least one is not the asker's."""
        lowest = []
        for share in self._index.trees.shares:
            heads = (info for queue in self._index.shape_queues[share].values() if queue for info in queue[0].members)
            priorities = [info.pod.spec.priority for info in (*self._index.running[share].values(), *heads)]
            self._pace.spend(1 + len(priorities) // 10)
            if priorities:
                lowest.append((min(priorities), share))
        return nsmallest(2, lowest, key=itemgetter(0))
