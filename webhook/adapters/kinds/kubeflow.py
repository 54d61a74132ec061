"""Kubeflow's training jobs and its Notebook."""

from collections.abc import Iterator, Mapping

from webhook.adapters.adapter import (
    Adapter,
    Conditions,
    Fields,
    Int32,
    Membership,
    Role,
    WorkloadKind,
    is_controlled_by,
)
from webhook.model.pods.pod import Pod

_GROUP, _LABEL = "kubeflow.org", "training.kubeflow.org/"
_FRAMEWORKS = {
    "PyTorchJob": "pytorch",
    "MPIJob": "mpi",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
}


class _Replicas(Fields, frozen=True):
    replicas: Int32 | None = None
    restart_policy: str = ""


class _RunPolicy(Fields, frozen=True):
    suspend: bool = False
    active_deadline_seconds: int | None = None
    backoff_limit: int | None = None
    managed_by: str = ""


class _ElasticPolicy(Fields, frozen=True):
    min_replicas: Int32 | None = None


class _KubeflowSpec(Fields, frozen=True):
    pytorch_replica_specs: Mapping[str, _Replicas] | None = None
    mpi_replica_specs: Mapping[str, _Replicas] | None = None
    tf_replica_specs: Mapping[str, _Replicas] | None = None
    xgb_replica_specs: Mapping[str, _Replicas] | None = None
    paddle_replica_specs: Mapping[str, _Replicas] | None = None
    jax_replica_specs: Mapping[str, _Replicas] | None = None
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy = _ElasticPolicy()
    enable_dynamic_worker: bool = False
    launcher_creation_policy: str = ""

    def replica_specs(self) -> Iterator[tuple[str, str, _Replicas]]:
        """Yield the framework, name and spec of each replica type."""
        for framework in _FRAMEWORKS.values():
            for name, replicas in (getattr(self, f"{framework}_replica_specs") or {}).items():
                yield framework, name, replicas


class KubeflowJob(Adapter, frozen=True):
    name_labels = ("training.kubeflow.org/job-name",)
    label_prefixes = ("training.kubeflow.org/",)
    suspend_field = ("spec", "runPolicy", "suspend")
    runs_whole = True
    spec: _KubeflowSpec = _KubeflowSpec()
    status: Conditions = Conditions()

    def roles(self) -> Iterator[Role]:
        spec = self.spec
        fewest_workers = 1 if spec.enable_dynamic_worker else spec.elastic_policy.min_replicas
        for framework, name, given in spec.replica_specs():
            role, path = name.lower(), ("spec", f"{framework}ReplicaSpecs", name, "template")
            default = 0 if (framework, role) == ("mpi", "worker") else 1
            pods = default if given.replicas is None else given.replicas
            minimum = min(pods, fewest_workers) if role == "worker" and fewest_workers is not None else pods
            comes_later = role == "launcher" and spec.launcher_creation_policy == "WaitForWorkersReady"
            yield Role(path, pods, None if comes_later else "", minimum, role, comes_later=comes_later)

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        labels = pod.labels
        role = (labels.get(f"{_LABEL}replica-type") or labels.get(f"{_LABEL}job-role", "")).lower()
        name = labels.get(f"{_LABEL}job-name")
        if is_controlled_by(pod, _GROUP, *_FRAMEWORKS):
            return Membership(pod.controller_kind, pod.controller_uid, name or pod.name, role)
        is_launcher = role == "launcher" and is_controlled_by(pod, "batch", "Job")
        return Membership("MPIJob", name, name, role) if name and is_launcher else None

    @property
    def is_suspended(self) -> bool:
        return self.spec.run_policy.suspend

    @property
    def can_be_suspended(self) -> bool:
        return self.spec.run_policy.managed_by.partition("/")[0] in ("", _GROUP)

    @property
    def is_finished(self) -> bool:
        return self.status.has("Succeeded", "Failed")

    @property
    def deadline_seconds(self) -> int | None:
        return self.spec.run_policy.active_deadline_seconds

    @property
    def survives_eviction(self) -> bool:
        """Return whether the job is elastic and may restart its pods.

        The operator counts a deleted pod as failed, and forgives that only where the pod may be restarted.
        """
        spec = self.spec
        restarts = all(given.restart_policy != "Never" for _, _, given in spec.replica_specs())
        is_elastic = spec.enable_dynamic_worker or (spec.elastic_policy.min_replicas is not None and restarts)
        return is_elastic and spec.run_policy.backoff_limit != 0


def _training_job(kind: str, framework: str) -> WorkloadKind:
    version, *other_versions = ("v2beta1", "v1") if kind == "MPIJob" else ("v1",)
    templates = (f"spec.{framework}ReplicaSpecs.*.template",)
    row = WorkloadKind(f"{_GROUP}/{version}", f"{kind.lower()}s", templates, KubeflowJob, is_watched=True)
    return row._replace(other_versions=tuple(other_versions))


KINDS = {
    **{kind: _training_job(kind, framework) for kind, framework in _FRAMEWORKS.items()},
    "Notebook": WorkloadKind(f"{_GROUP}/v1", "notebooks", is_partial=True, other_versions=("v1beta1",)),
}
