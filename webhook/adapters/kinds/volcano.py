"""Volcano's Job and CronJob. They cannot be suspended: each resume would use up one of `maxRetry`."""

from collections.abc import Iterator

from webhook.adapters.adapter import Adapter, Fields, Int32, Membership, Role, WorkloadKind
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import Pod

_GROUP = "batch.volcano.sh"
_EVENTS_OF_EVICTION = {"*", "PodEvicted", "PodFailed", "PodPending"}
"""The pod ends in failure and is deleted, and its replacement then waits."""


class _LifecyclePolicy(Fields, frozen=True):
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None

    @property
    def acts_on_eviction(self) -> bool:
        """Return whether an eviction may trigger this policy.

        Every action ends the job or uses up one of `maxRetry`, and a pod that is told to stop may exit with any code.
        """
        return self.exit_code is not None or not _EVENTS_OF_EVICTION.isdisjoint((self.event, *self.events))


class _Dependencies(Fields, frozen=True):
    name: tuple[str, ...] = ()


class _Task(Fields, frozen=True):
    name: str = ""
    replicas: Int32 = 0
    min_available: Int32 | None = None
    depends_on: _Dependencies = _Dependencies()
    policies: tuple[_LifecyclePolicy, ...] = ()

    @property
    def minimum(self) -> int:
        return self.replicas if self.min_available is None else min(self.min_available, self.replicas)


class _VolcanoSpec(Fields, frozen=True):
    tasks: tuple[_Task, ...] = ()
    min_available: Int32 = 0
    policies: tuple[_LifecyclePolicy, ...] = ()


class VolcanoJob(Adapter, frozen=True):
    name_labels = ("volcano.sh/job-name",)
    label_prefixes = ("volcano.sh/",)
    runs_whole = True
    spec: _VolcanoSpec = _VolcanoSpec()

    def roles(self) -> Iterator[Role]:
        tasks = self.spec.tasks
        of_tasks = sum(task.minimum for task in tasks)
        needed = self.spec.min_available or of_tasks
        spare = max(sum(task.replicas for task in tasks) - needed, 0)
        for index, task in enumerate(tasks):
            # Volcano ignores the tasks' own minimums if the job's is lower than their sum.
            minimum = max(task.minimum if needed >= of_tasks else 0, task.replicas - spare)
            waits = bool(task.depends_on.name)
            path, name = ("spec", "tasks", index, "template"), task.name or f"default{index}"
            yield Role(path, task.replicas, name if waits else "", minimum, name, comes_later=waits)

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        if (pod.controller_kind, pod.controller_group) != ("Job", _GROUP):
            return None
        name, task = pod.labels.get("volcano.sh/job-name", pod.name), pod.labels.get("volcano.sh/task-spec", "")
        return Membership("VolcanoJob", pod.controller_uid, name, task)

    @property
    def survives_eviction(self) -> bool:
        policies = (*self.spec.policies, *(policy for task in self.spec.tasks for policy in task.policies))
        return not any(policy.acts_on_eviction for policy in policies)

    def eviction_remedy(self, template: FieldPath) -> str | None:
        tasks = (task for index, task in enumerate(self.spec.tasks) if index in template)
        policies = (*self.spec.policies, *(policy for task in tasks for policy in task.policies))
        is_at_risk = any(policy.acts_on_eviction for policy in policies)
        return "remove its policies for evicted, failed and pending pods" if is_at_risk else None


class _VolcanoCronSpec(Fields, frozen=True):
    job_template: VolcanoJob = VolcanoJob()


class VolcanoCronJob(Adapter, frozen=True):
    runs_whole = True
    spec: _VolcanoCronSpec = _VolcanoCronSpec()

    def roles(self) -> Iterator[Role]:
        for role in self.spec.job_template.roles():
            yield role._replace(path=("spec", "jobTemplate", *role.path))

    def eviction_remedy(self, template: FieldPath) -> str | None:
        return self.spec.job_template.eviction_remedy(template)


KINDS = {
    "VolcanoJob": WorkloadKind(
        f"{_GROUP}/v1alpha1", "jobs", ("spec.tasks.*.template",), VolcanoJob, kind="Job", is_watched=True
    ),
    "VolcanoCronJob": WorkloadKind(
        f"{_GROUP}/v1alpha1", "cronjobs", ("spec.jobTemplate.spec.tasks.*.template",), VolcanoCronJob, kind="CronJob"
    ),
}
