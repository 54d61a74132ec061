"""The node labels that counts go by: those that are there, and those that went a short while ago."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from webhook.model.bitsets import NodeSet
from webhook.model.nodes.constraints import Requirement, all_accept
from webhook.model.nodes.node import Node, NodeIndex

REMEMBERED_FOR = timedelta(minutes=15)
MOST_NODES_GONE = 2048


class KnownLabels:
    """Feature discovery takes its labels away while it restarts. A new value counts at once, a removal only later."""

    def __init__(self, nodes: NodeIndex) -> None:
        self.revision = 0
        """Changes with the known labels of any node."""
        self._nodes = nodes
        self._remembered: dict[str, Mapping[str, str]] = {}
        """All the known labels of each node that has lost some, or is gone."""
        self._gone: dict[str, None] = {}
        self._since: dict[str, datetime] = {}
        """Oldest first."""
        self._undated: set[str] = set()

    def of(self, name: str) -> Mapping[str, str] | None:
        node = self._nodes.by_name.get(name)
        return self._remembered.get(name, node.labels if node else None)

    def meeting(self, requirements: tuple[Requirement, ...]) -> NodeSet:
        nodes, lacking = self._nodes, self._remembered.keys() - self._gone.keys()
        met = nodes.named(name for name in lacking if all_accept(requirements, self._remembered[name]))
        return nodes.meeting(requirements) & ~nodes.named(lacking) | met

    def observe(self, name: str, old: Node | None, new: Node | None) -> bool:
        """Record a change of a node that the index already has. Return whether its labels have changed."""
        if old and new and old.labels == new.labels:
            return False
        labels = new.labels if new else {}
        known_labels = {**self._remembered.get(name, old.labels if old else {}), **labels}
        self._gone.pop(name, None)
        if new and known_labels == labels:
            self._forget(name)
        else:
            self._remembered[name] = known_labels
            if new is None or (old and old.labels.keys() - labels.keys()):
                self._since.pop(name, None)
                self._undated.add(name)
        if new is None:
            self._gone[name] = None
            if len(self._gone) > MOST_NODES_GONE:
                self._forget(next(iter(self._gone)))
        self.revision += 1
        return True

    def advance(self, now: datetime, in_use: Mapping[str, object]) -> Iterable[str]:
        """Forget labels that were lost long enough ago, and return their nodes.

        A node that is gone keeps its labels for as long as it is `in_use`.
        """
        while self._undated:
            self._since[self._undated.pop()] = now
        forgotten = []
        while self._since and now - self._since[name := next(iter(self._since))] >= REMEMBERED_FOR:
            del self._since[name]
            if name in self._gone and name in in_use:
                self._since[name] = now
            else:
                self._forget(name)
                forgotten.append(name)
        self.revision += len(forgotten)
        return forgotten

    def _forget(self, name: str) -> None:
        self._remembered.pop(name, None)
        self._gone.pop(name, None)
        self._since.pop(name, None)
        self._undated.discard(name)
