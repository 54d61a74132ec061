"""A count of pods for each topology domain."""

from webhook.model.bitsets import NodeSet, toggle, union
from webhook.model.indexes import put
from webhook.model.nodes.node import NodeIndex

EACH_NODE = ""
"""In place of a topology key, it makes every node a domain of its own, whatever its labels."""


class DomainCounts:
    """Counts pods on the nodes in `counted`, by their value of the label `topology_key`."""

    __slots__ = ("by_count", "by_domain", "counted", "topology_key")

    def __init__(self, topology_key: str, counted: NodeSet) -> None:
        self.topology_key, self.counted = topology_key, counted
        self.by_domain: dict[str, int] = {}
        self.by_count: dict[int, NodeSet] = {}
        """For each count but 0, all nodes of the domains that have it."""

    @property
    def occupied(self) -> NodeSet:
        """Return all nodes of the domains that have a pod."""
        return union(self.by_count.values())

    def copy(self) -> "DomainCounts":
        twin = DomainCounts(self.topology_key, self.counted)
        twin.by_domain, twin.by_count = self.by_domain.copy(), self.by_count.copy()
        return twin

    def add(self, node: str, pods: int, index: NodeIndex) -> None:
        """Count pods on a node, or take them off if `pods` is negative."""
        if (slot := index.slots.get(node)) is None or not self.counted >> slot & 1:
            return
        if self.topology_key == EACH_NODE:
            domain, nodes = node, 1 << slot
        elif (value := index.by_name[node].labels.get(self.topology_key)) is not None:
            domain, nodes = value, index.by_label(self.topology_key)[value]
        else:
            return
        before = self.by_domain.get(domain, 0)
        put(self.by_domain, domain, before + pods or None)
        for count in filter(None, (before, before + pods)):
            toggle(self.by_count, count, nodes)
