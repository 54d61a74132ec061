"""Nodes that have only just joined, and which of their taints may go once they have started up."""

from datetime import datetime, timedelta

from webhook.model.bitsets import NodeSet, toggle, union
from webhook.model.nodes.constraints import Taint
from webhook.model.nodes.node import Node, NodeIndex
from webhook.model.resources import is_extended

START_UP_TIME = timedelta(minutes=15)

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_DEDICATED = "dedicated"
"""The key with which Kubernetes' manual sets nodes aside for some users."""


class NewNodes:
    """A node is new for `START_UP_TIME` after its creation. One that does not say when that was is not new."""

    def __init__(self, index: NodeIndex) -> None:
        self.nodes: NodeSet = 0
        self.revision = 0
        """Changes when time alone has made some node old."""
        self._index = index
        self._created: dict[str, datetime] = {}
        self._oldest: datetime | None = None
        """No new node was created before this."""
        self._alike: dict[tuple[str, ...], NodeSet] = {}

    def observe(self, old: Node | None, new: Node | None, slot: NodeSet) -> None:
        if old:
            toggle(self._alike, _likeness(old), slot)
        if new:
            toggle(self._alike, _likeness(new), slot)
        if old and new and old.created == new.created:
            return
        if old and self._created.pop(old.name, None):
            self.nodes &= ~slot
        if new and new.created:
            self._created[new.name], self._oldest = new.created, min(new.created, self._oldest or new.created)
            self.nodes |= slot

    def advance(self, now: datetime) -> None:
        if self._oldest and now - self._oldest >= START_UP_TIME:
            self._created = {name: created for name, created in self._created.items() if now - created < START_UP_TIME}
            self._oldest = min(self._created.values(), default=None)
            self.nodes = self._index.named(self._created)
            self.revision += 1

    def may_lose(self, taint: Taint) -> NodeSet:
        """Return the new nodes on which nothing shows that this taint is there to stay."""
        index = self._index
        tainted = index.tainted.get(taint, 0)
        if taint.key == _DEDICATED or taint.key in index.advertising:
            return 0
        # A pool that is set aside commonly has a label like its taint, for its pods to select.
        candidates = tainted & self.nodes & ~index.by_label(taint.key).get(taint.value, 0)
        if not (candidates and tainted & ~self.nodes):
            return candidates
        with_older = ((alike, older) for alike in self._alike.values() if (older := alike & ~self.nodes))
        return candidates & ~union(alike for alike, older in with_older if not older & ~tainted)


def _likeness(node: Node) -> tuple[str, ...]:
    """Return what is equal for the nodes of one pool. Without a pool's label, that is their type and resources."""
    if pool := next((key for key in _POOL_LABELS if key in node.labels), None):
        return pool, node.labels[pool]
    return node.labels.get(_INSTANCE_TYPE, ""), *sorted(filter(is_extended, node.allocatable))
