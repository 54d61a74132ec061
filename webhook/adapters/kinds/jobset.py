"""JobSet."""

from collections.abc import Iterator

from msgspec import field

from webhook.adapters.adapter import Adapter, Fields, Int32, Membership, Role, WorkloadKind, is_controlled_by
from webhook.adapters.kinds.batch import COMPLETION_INDEX, JobSpec
from webhook.model.pods.pod import Pod

_LABEL = "jobset.sigs.k8s.io/"
_JOBSET_CONTROLLER = "jobset.sigs.k8s.io/jobset-controller"


class _JobSetAnnotations(Fields, frozen=True):
    exclusive: str | None = field(default=None, name="alpha.jobset.sigs.k8s.io/exclusive-topology")
    by_node_selector: str | None = field(default=None, name="alpha.jobset.sigs.k8s.io/node-selector")


class _JobSetMetadata(Fields, frozen=True):
    annotations: _JobSetAnnotations = _JobSetAnnotations()

    @property
    def places_leaders_first(self) -> bool:
        return self.annotations.exclusive is not None and self.annotations.by_node_selector is None


class _JobTemplate(Fields, frozen=True):
    metadata: _JobSetMetadata = _JobSetMetadata()
    spec: JobSpec = JobSpec()


class _Dependency(Fields, frozen=True):
    name: str = ""
    status: str = ""


class _ReplicatedJob(Fields, frozen=True):
    name: str = ""
    replicas: Int32 = 1
    depends_on: tuple[_Dependency, ...] = ()
    template: _JobTemplate = _JobTemplate()


class _StartupPolicy(Fields, frozen=True):
    startup_policy_order: str = ""


class _JobSetSpec(Fields, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = _StartupPolicy()
    suspend: bool = False
    managed_by: str = _JOBSET_CONTROLLER


class _ReplicatedJobStatus(Fields, frozen=True):
    name: str = ""
    succeeded: Int32 = 0


class _JobSetStatus(Fields, frozen=True):
    replicated_jobs_status: tuple[_ReplicatedJobStatus, ...] = ()
    terminal_state: str = ""


class JobSet(Adapter, frozen=True):
    name_labels = ("jobset.sigs.k8s.io/jobset-name",)
    label_prefixes = ("jobset.sigs.k8s.io/",)
    suspend_field = ("spec", "suspend")
    metadata: _JobSetMetadata = _JobSetMetadata()
    spec: _JobSetSpec = _JobSetSpec()
    status: _JobSetStatus = _JobSetStatus()

    def roles(self) -> Iterator[Role]:
        in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        succeeded = {status.name: status.succeeded for status in self.status.replicated_jobs_status}
        # Jobs that wait for the same are created together, and their group is named after the first.
        groups: dict[frozenset[_Dependency], str] = {frozenset(): ""}
        for index, job in enumerate(self.spec.replicated_jobs):
            path, per_job = ("spec", "replicatedJobs", index, "template", "spec", "template"), job.template.spec.at_once
            pods, finished = job.replicas * per_job, min(succeeded.get(job.name, 0), job.replicas) * per_job
            group = job.name if in_order else groups.setdefault(frozenset(job.depends_on), job.name)
            role = Role(path, pods, group, pods, job.name, finished, bool(job.depends_on or (in_order and index)))
            if self.metadata.places_leaders_first or job.template.metadata.places_leaders_first:
                role = role._replace(group=job.name, minimum=max(min(per_job, pods) - 1, 0), followers_only=True)
            yield role

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        labels = pod.labels
        if not (is_controlled_by(pod, "batch", "Job") and (name := labels.get(f"{_LABEL}jobset-name"))):
            return None
        return Membership(
            "JobSet",
            labels.get(f"{_LABEL}jobset-uid") or name,
            name,
            labels.get(f"{_LABEL}replicatedjob-name", ""),
            run=labels.get(f"{_LABEL}restart-attempt", ""),
            job=labels.get(f"{_LABEL}job-index", ""),
            is_first_of_job=labels.get(COMPLETION_INDEX) == "0",
        )

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def can_be_suspended(self) -> bool:
        return self.spec.managed_by == _JOBSET_CONTROLLER

    @property
    def is_finished(self) -> bool:
        return bool(self.status.terminal_state)

    @property
    def deadline_seconds(self) -> int | None:
        """Return the longest deadline of the Jobs, if each has one. A Job that starts later may end later."""
        deadlines = [job.template.spec.active_deadline_seconds or 0 for job in self.spec.replicated_jobs]
        return max(deadlines) if deadlines and all(deadlines) else None

    @property
    def has_deadline(self) -> bool:
        return any(job.template.spec.active_deadline_seconds is not None for job in self.spec.replicated_jobs)


JOB_TEMPLATES = "spec.replicatedJobs.*.template.spec.template"
KINDS = {"JobSet": WorkloadKind("jobset.x-k8s.io/v1alpha2", "jobsets", (JOB_TEMPLATES,), JobSet, is_watched=True)}
