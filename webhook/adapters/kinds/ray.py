"""RayCluster, and the kinds that contain one."""

from collections.abc import Iterator

from webhook.adapters.adapter import Adapter, Fields, Int32, Membership, Role, WorkloadKind, is_controlled_by
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import Pod

_GROUP = "ray.io"
_HEAD = "headgroup"


class _WorkerGroup(Fields, frozen=True):
    group_name: str = ""
    replicas: Int32 = 0
    min_replicas: Int32 = 0
    max_replicas: Int32 = (1 << 31) - 1
    num_of_hosts: Int32 = 1
    suspend: bool = False


class _RaySpec(Fields, frozen=True):
    """The spec of a RayCluster, or of a kind that contains one."""

    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    ray_cluster_spec: "_RaySpec | None" = None
    ray_cluster_config: "_RaySpec | None" = None
    job_template: "_RaySpec | None" = None
    suspend: bool = False
    managed_by: str = ""
    shutdown_after_job_finishes: bool = False
    cluster_selector: dict[str, str] | None = None
    submission_mode: str = ""
    active_deadline_seconds: int | None = None
    pre_running_deadline_seconds: int | None = None

    def roles(self, spec_path: FieldPath) -> Iterator[Role]:
        inner = {
            "rayClusterSpec": self.ray_cluster_spec,
            "rayClusterConfig": self.ray_cluster_config,
            "jobTemplate": self.job_template,
        }
        for name, spec in inner.items():
            if spec is not None:
                yield from spec.roles((*spec_path, name))
        yield Role((*spec_path, "headGroupSpec", "template"), 1, "", 1, _HEAD)
        for index, group in enumerate(self.worker_group_specs):
            hosts, fewest = 0 if group.suspend else group.num_of_hosts, group.min_replicas
            wanted = fewest if group.replicas < fewest else min(group.replicas, group.max_replicas)
            # Without its autoscaler, a cluster is ready only once all its workers run.
            needed = min(fewest, wanted) if self.enable_in_tree_autoscaling else wanted
            path = (*spec_path, "workerGroupSpecs", index, "template")
            yield Role(path, wanted * hosts, "", needed * hosts, group.group_name)


class Ray(Adapter, frozen=True):
    name_labels = ("ray.io/cluster",)
    label_prefixes = ("ray.io/",)
    runs_whole = True
    spec: _RaySpec = _RaySpec()

    def roles(self) -> Iterator[Role]:
        return self.spec.roles(("spec",))

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        if not is_controlled_by(pod, _GROUP, "RayCluster"):
            return None
        labels = pod.labels
        role = _HEAD if labels.get("ray.io/node-type") == "head" else labels.get("ray.io/group", "")
        return Membership("RayCluster", pod.controller_uid, labels.get("ray.io/cluster", pod.name), role)

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend


class RayCluster(Ray, frozen=True):
    suspend_field = ("spec", "suspend")

    @property
    def can_be_suspended(self) -> bool:
        return self.spec.managed_by.partition("/")[0] in ("", _GROUP)


class _RayJobStatus(Fields, frozen=True):
    job_deployment_status: str = ""


class RayJob(RayCluster, frozen=True):
    status: _RayJobStatus = _RayJobStatus()

    @property
    def can_be_suspended(self) -> bool:
        return super().can_be_suspended and not self._needed_for_suspension

    @property
    def is_finished(self) -> bool:
        return self.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")

    @property
    def deadline_seconds(self) -> int | None:
        """Return the job's deadline only if its cluster shuts down with it. Otherwise the cluster outlasts the job."""
        return self.spec.active_deadline_seconds or None if self.spec.shutdown_after_job_finishes else None

    @property
    def has_deadline(self) -> bool:
        return bool(self.spec.active_deadline_seconds or self.spec.pre_running_deadline_seconds)

    @property
    def survives_eviction(self) -> bool:
        """Return whether the cluster autoscales. Only then does the job expect its workers to come and go."""
        return bool(self.spec.ray_cluster_spec and self.spec.ray_cluster_spec.enable_in_tree_autoscaling)

    def eviction_remedy(self, template: FieldPath) -> str | None:
        if self.can_be_suspended or (self.survives_eviction and "workerGroupSpecs" in template):
            return None
        return " and ".join(self._needed_for_suspension) or "remove managedBy"

    @property
    def _needed_for_suspension(self) -> list[str]:
        """Return the changes without which the RayJob cannot be suspended.

        KubeRay fails a suspended RayJob over the first two, and does not suspend one that waits for a submission.
        """
        changes = {
            "set shutdownAfterJobFinishes: true": not self.spec.shutdown_after_job_finishes,
            "remove clusterSelector": bool(self.spec.cluster_selector),
            "use another submissionMode": self.spec.submission_mode == "InteractiveMode",
        }
        return [change for change, is_needed in changes.items() if is_needed]


class RayCronJob(Ray, frozen=True):
    def eviction_remedy(self, template: FieldPath) -> str | None:
        return RayJob(self.spec.job_template or _RaySpec()).eviction_remedy(template)


def _kind(plural: str, adapter: type[Ray], cluster: str, *more: str, is_watched: bool = True) -> WorkloadKind:
    templates = f"{cluster}.headGroupSpec.template", f"{cluster}.workerGroupSpecs.*.template", *more
    return WorkloadKind(f"{_GROUP}/v1", plural, templates, adapter, other_versions=("v1alpha1",), is_watched=is_watched)


KINDS = {
    "RayCluster": _kind("rayclusters", RayCluster, "spec"),
    "RayJob": _kind("rayjobs", RayJob, "spec.rayClusterSpec", "spec.submitterPodTemplate"),
    "RayService": _kind("rayservices", Ray, "spec.rayClusterConfig"),
    "RayCronJob": _kind(
        "raycronjobs",
        RayCronJob,
        "spec.jobTemplate.rayClusterSpec",
        "spec.jobTemplate.submitterPodTemplate",
        is_watched=False,
    ),
}
