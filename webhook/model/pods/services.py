"""Where the replicas of each Deployment, StatefulSet and DaemonSet run, and which have left without a successor."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from webhook.model.pods.pod import Pod

REPLACED_WITHIN = timedelta(minutes=15)
"""A pod that is created longer than this after a replica has left does not replace it."""
_MOST_WITH_VACANCIES = 4096
_LEAVING = ("", "leaving")

_Service = tuple[str, str]
"""The namespace, and `Pod.service`."""


@dataclass(slots=True)
class _Vacancies:
    count: int = 0
    nodes: set[str] = field(default_factory=set)
    latest: datetime | None = None
    """When the last replica left. None until the time is next known."""


class ServiceReplicas:
    """Only pods with devices count. Vacancies are what this process has seen, so a snapshot has none."""

    def __init__(self) -> None:
        self._nodes: dict[_Service, dict[tuple[str, str], Counter[str]]] = {}
        """The bound replicas on each node, by revision."""
        self._vacancies: dict[_Service, _Vacancies] = {}
        self._undated: set[_Service] = set()

    def observe(self, old: Pod | None, new: Pod | None) -> None:
        """Record a change of one pod. None stands for a pod that is absent or finished."""
        before, after = (pod if pod and pod.service and pod.node else None for pod in (old, new))
        for pod, step in ((before, -1), (after, 1)):
            if pod:
                self._count(pod, step)
        if before and after and before.uid == after.uid:
            return
        if before:
            self._vacate(before)
        if after and (vacancies := self._vacancies.get(_service_of(after))):
            vacancies.count -= 1
            if not vacancies.count:
                self._forget(_service_of(after))

    def advance(self, now: datetime) -> None:
        while self._undated:
            self._vacancies[self._undated.pop()].latest = now

    def bound_on(self, pod: Pod) -> Counter[str]:
        """Return how many replicas of the pod's service each node has."""
        return sum(self._nodes.get(_service_of(pod), {}).values(), Counter[str]())

    def replaced_by(self, pod: Pod, now: datetime) -> Iterator[str]:
        """Yield the nodes of the replicas whose place a new pod may take. One that only scales up has none."""
        for revision, nodes in self._nodes.get(_service_of(pod), {}).items():
            if revision != _revision_of(pod):
                yield from nodes
        vacancies = self._vacancies.get(_service_of(pod))
        if vacancies and (pod.created or now) - (vacancies.latest or now) < REPLACED_WITHIN:
            yield from vacancies.nodes

    def _count(self, pod: Pod, step: int) -> None:
        revisions = self._nodes.setdefault(service := _service_of(pod), {})
        nodes = revisions.setdefault(revision := _LEAVING if pod.deleting else _revision_of(pod), Counter())
        nodes[pod.node] += step
        if not nodes[pod.node]:
            del nodes[pod.node]
        if not nodes:
            del revisions[revision]
        if not revisions:
            del self._nodes[service]

    def _vacate(self, pod: Pod) -> None:
        service = _service_of(pod)
        vacancies = self._vacancies.pop(service, _Vacancies())
        self._vacancies[service] = vacancies
        vacancies.count, vacancies.latest = vacancies.count + 1, None
        vacancies.nodes.add(pod.node)
        self._undated.add(service)
        if len(self._vacancies) > _MOST_WITH_VACANCIES:
            self._forget(next(iter(self._vacancies)))

    def _forget(self, service: _Service) -> None:
        del self._vacancies[service]
        self._undated.discard(service)


def _service_of(pod: Pod) -> _Service:
    return pod.namespace, pod.service


def _revision_of(pod: Pod) -> tuple[str, str]:
    return pod.controller_uid, pod.labels.get("controller-revision-hash", "")
