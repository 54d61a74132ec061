"""Stored pods whose selectors or conditions cost more steps than their namespace may make others wait for."""

from typing import NamedTuple

from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import Pod


class _Evaluation(NamedTuple):
    pod: Pod
    catalog_revision: int
    is_conclusive: bool


class Backlog:
    """Namespaces take turns, and within one the pod that has been here longest goes first."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._waiting: dict[str, dict[str, None]] = {}
        self._evaluated: dict[str, _Evaluation] = {}

    def has_pods_of(self, namespace: str) -> bool:
        return namespace in self._waiting

    def add(self, pod: Pod) -> None:
        self._waiting.setdefault(pod.namespace, {})[pod.key] = None

    def next(self) -> Pod | None:
        """The pod whose turn it is. It stays until `done`."""
        while self._waiting:
            namespace = next(iter(self._waiting))
            keys = self._waiting[namespace] = self._waiting.pop(namespace)
            if pod := self._cluster.device_pods.get(key := next(iter(keys))):
                return pod
            self._remove(namespace, key)
        return None

    def done(self, pod: Pod, catalog_revision: int, is_conclusive: bool) -> None:
        self._remove(pod.namespace, pod.key)
        self._evaluated[pod.key] = _Evaluation(pod, catalog_revision, is_conclusive)
        self._cluster.mark_dirty((pod.key,))

    def forget(self, key: str) -> None:
        self._evaluated.pop(key, None)

    def has_evaluated(self, pod: Pod) -> bool:
        """Whether its count is as exact as it will get. New hardware is no reason to try in vain again."""
        known = self._evaluated.get(pod.key)
        if known is None or known.pod is not pod:
            return False
        return not known.is_conclusive or known.catalog_revision == self._cluster.catalog_revision

    def is_inconclusive(self, pod: Pod) -> bool:
        """Whether even full budgets could not tell which devices it selects."""
        known = self._evaluated.get(pod.key)
        return known is not None and known.pod is pod and not known.is_conclusive

    def _remove(self, namespace: str, key: str) -> None:
        keys = self._waiting.get(namespace, {})
        keys.pop(key, None)
        if not keys:
            self._waiting.pop(namespace, None)
