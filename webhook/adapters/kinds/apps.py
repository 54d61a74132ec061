"""Deployment, StatefulSet, DaemonSet and ReplicaSet. Their pods wait at the gate, and come back when evicted."""

from collections.abc import Iterator

from webhook.adapters.adapter import Adapter, Fields, Int32, Role, WorkloadKind


class _ReplicatedSpec(Fields, frozen=True):
    replicas: Int32 = 1


class Replicated(Adapter, frozen=True):
    spec: _ReplicatedSpec = _ReplicatedSpec()

    def roles(self) -> Iterator[Role]:
        yield Role(("spec", "template"), self.spec.replicas)


class _StatefulSetSpec(_ReplicatedSpec, frozen=True):
    pod_management_policy: str = ""


class StatefulSet(Replicated, frozen=True):
    spec: _StatefulSetSpec = _StatefulSetSpec()

    @property
    def is_ordered(self) -> bool:
        """Return whether each pod is created only once the one before it is ready."""
        return self.spec.replicas > 1 and self.spec.pod_management_policy != "Parallel"


KINDS = {
    "Deployment": WorkloadKind("apps/v1", "deployments", adapter=Replicated, fails_open=False),
    "StatefulSet": WorkloadKind("apps/v1", "statefulsets", adapter=StatefulSet, fails_open=False),
    "DaemonSet": WorkloadKind("apps/v1", "daemonsets", fails_open=False),
    "ReplicaSet": WorkloadKind("apps/v1", "replicasets", adapter=Replicated),
}
