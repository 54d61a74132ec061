"""The bound pods that have a time limit, in the order in which they reach it."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from datetime import datetime
from operator import itemgetter

from webhook.workloads.workload import PodSet

End = tuple[datetime, str, PodSet]
"""When a pod ends, its key, which breaks ties, and the pod."""


class KnownEnds:
    def __init__(self) -> None:
        self.in_order: list[End] = []
        self.by_key: dict[str, End] = {}

    def add(self, end: datetime, pod_set: PodSet) -> None:
        entry = self.by_key[pod_set.pod.key] = end, pod_set.pod.key, pod_set
        insort(self.in_order, entry)

    def remove(self, pod_set: PodSet) -> None:
        if entry := self.by_key.pop(pod_set.pod.key, None):
            del self.in_order[bisect_left(self.in_order, entry)]

    def between(self, first: datetime, last: datetime) -> Iterator[End]:
        start, stop = (bisect_left(self.in_order, moment, key=itemgetter(0)) for moment in (first, last))
        return iter(self.in_order[start:stop])
