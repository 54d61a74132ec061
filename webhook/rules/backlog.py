"""The backlog of stored pods whose selectors or conditions were too costly to evaluate while others waited."""

from typing import NamedTuple

from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import Pod


class _Evaluation(NamedTuple):
    pod: Pod
    catalog_revision: int
    is_conclusive: bool


class Backlog:
    """Pods that await a full evaluation. Namespaces take turns, and within each the oldest entry goes first."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._waiting: dict[str, dict[str, None]] = {}
        self._evaluated: dict[str, _Evaluation] = {}

    def has_pods_of(self, namespace: str) -> bool:
        return namespace in self._waiting

    def add(self, pod: Pod) -> None:
        self._waiting.setdefault(pod.namespace, {})[pod.key] = None

    def next(self) -> Pod | None:
        """Return the next pod to evaluate, or None. The pod stays in the backlog until `done` is called."""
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
        """Return whether the pod's count is as exact as it will get. An inconclusive one is never tried again."""
        evaluation = self._evaluated.get(pod.key)
        if evaluation is None or evaluation.pod is not pod:
            return False
        return not evaluation.is_conclusive or evaluation.catalog_revision == self._cluster.catalog_revision

    def is_inconclusive(self, pod: Pod) -> bool:
        """Return whether even a full budget could not tell which devices the pod selects."""
        evaluation = self._evaluated.get(pod.key)
        return evaluation is not None and evaluation.pod is pod and not evaluation.is_conclusive

    def _remove(self, namespace: str, key: str) -> None:
        keys = self._waiting.get(namespace, {})
        keys.pop(key, None)
        if not keys:
            self._waiting.pop(namespace, None)
