"""`Lines`, which keeps the waiting workloads of each share in the order of their turns."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property
from operator import attrgetter

from webhook.quota.gpu_models import GpuModels
from webhook.quota.tree import QuotaNode
from webhook.workloads.by_model import on_each_model
from webhook.workloads.workload import Workload

_SORT_KEY = attrgetter("sort_key")


class SortedLines:
    """The lines of one share as they are now, in the order of their first workloads."""

    def __init__(self, lines: Iterable[list[Workload]]) -> None:
        self.in_order = sorted(lines, key=lambda line: line[0].sort_key)

    @cached_property
    def smallest(self) -> list[Workload]:
        """Return, for each family of similar workloads, the first workload with the fewest cards."""
        heads = sorted((line[0] for line in self.in_order), key=attrgetter("cards"), reverse=True)
        return list({head.demand.family if head.demand else head.shape: head for head in heads}.values())


class Lines:
    def __init__(self, shares: Iterable[QuotaNode], models: GpuModels) -> None:
        self._models = models
        self.by_share: dict[QuotaNode, dict[Hashable, list[Workload]]] = {share: {} for share in shares}
        """Each share has one line for each shape. A workload with an obstacle stands in no line."""
        self.workloads: dict[str, Workload] = {}
        """All the waiting workloads, by id, each on the GPU model that it prefers."""
        self.suspended = Counter[QuotaNode]()
        """How many objects wait in each share."""
        self.of_pod: dict[str, Workload] = {}
        """The workload of each gated pod, by the pod's key."""
        self._sorted: dict[QuotaNode, SortedLines] = {}

    def add(self, workload: Workload) -> Workload:
        """Put the workload in line on each GPU model that it could get. Return the copy to pass to `remove`."""
        options = on_each_model(workload, self._models)
        filed = self.workloads[workload.id] = options[0]
        has_choice = filed.shape is not workload.shape
        for option in options if has_choice else ():
            option.options = tuple(options)
        if filed.stage == "gated":
            self.of_pod.update((pod_set.pod.key, filed) for pod_set in filed.pod_sets)
        else:
            self.suspended[filed.share] += 1
        for option in () if filed.obstacle else options:
            insort(self.by_share[option.share].setdefault(option.shape, []), option, key=_SORT_KEY)
            self._sorted.pop(option.share, None)
        return filed

    def remove(self, filed: Workload) -> None:
        if self.workloads.get(filed.id) is filed:
            del self.workloads[filed.id]
        self.suspended[filed.share] -= filed.stage != "gated"
        for pod_set in filed.pod_sets if filed.stage == "gated" else ():
            del self.of_pod[pod_set.pod.key]
        for option in () if filed.obstacle else filed.options or (filed,):
            lines = self.by_share[option.share]
            line = lines[option.shape]
            del line[line.index(option, bisect_left(line, option.sort_key, key=_SORT_KEY))]
            if not line:
                del lines[option.shape]
            self._sorted.pop(option.share, None)
        _unlink_options(filed)

    def sorted_in(self, share: QuotaNode) -> SortedLines:
        """Return the share's lines in order. They are sorted again only after a change."""
        if share not in self._sorted:
            self._sorted[share] = SortedLines(self.by_share[share].values())
        return self._sorted[share]

    def close(self) -> None:
        for filed in self.workloads.values():
            _unlink_options(filed)


def _unlink_options(filed: Workload) -> None:
    """Break the reference cycle among the workload's copies, which the frozen garbage collector would not free."""
    for option in filed.options:
        option.options = ()
