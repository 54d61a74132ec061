"""Job and CronJob."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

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
from webhook.model.decoding import read_time
from webhook.model.errors import FieldError, FieldPath
from webhook.model.pods.pod import Pod

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_JOB_CONTROLLER = "kubernetes.io/job-controller"


class _FailureRule(Fields, frozen=True):
    action: str = ""


class _FailurePolicy(Fields, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class JobSpec(Fields, frozen=True):
    parallelism: Int32 = 1
    completions: Int32 | None = None
    completion_mode: str = ""
    suspend: bool = False
    active_deadline_seconds: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    managed_by: str = _JOB_CONTROLLER

    @property
    def at_once(self) -> int:
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)

    def role(self, spec_path: FieldPath, done: int = 0) -> Role:
        """Return the Job's one role. `done` is how many of its completions need no further pod."""
        is_group = self.completion_mode == "Indexed" and self.parallelism == self.completions
        left = max((self.at_once if self.completions is None else self.completions) - done, 0)
        finished = max(self.at_once - left, 0)
        return Role((*spec_path, "template"), self.at_once, "" if is_group else None, self.at_once, finished=finished)


class _JobStatus(Conditions, frozen=True):
    succeeded: Int32 = 0
    failed_indexes: str = ""
    start_time: str | None = None


class Job(Adapter, frozen=True):
    suspend_field = ("spec", "suspend")
    spec: JobSpec = JobSpec()
    status: _JobStatus = _JobStatus()

    def roles(self) -> Iterator[Role]:
        ranges = _INDEX_RANGE.findall(self.status.failed_indexes)
        failed = sum(int(last or first) - int(first) + 1 for first, last in ranges)
        yield self.spec.role(("spec",), self.status.succeeded + failed)

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        if not is_controlled_by(pod, "batch", "Job"):
            return None
        return Membership("Job", pod.controller_uid, pod.labels.get("batch.kubernetes.io/job-name", pod.name))

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def can_be_suspended(self) -> bool:
        return self.spec.managed_by == _JOB_CONTROLLER and (self.spec.suspend or self.survives_eviction)

    @property
    def survives_eviction(self) -> bool:
        """Return False for a work queue, which has no `completions`, once a pod has succeeded. It creates no more."""
        return self.spec.completions is not None or not self.status.succeeded

    @property
    def is_finished(self) -> bool:
        return self.status.has("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")

    @property
    def deadline_seconds(self) -> int | None:
        return self.spec.active_deadline_seconds

    @property
    def started(self) -> datetime | None:
        with suppress(FieldError):
            return read_time(self.status.start_time, ("status", "startTime"))
        return None

    @property
    def pods_to_come(self) -> int:
        return max((self.spec.completions or 0) - self.status.succeeded - self.spec.at_once, 0)

    @property
    def must_forget_start(self) -> bool:
        return self.has_deadline and self.status.start_time is not None

    @property
    def fails_by_exit_code(self) -> bool:
        return any(rule.action.startswith("Fail") for rule in self.spec.pod_failure_policy.rules)


class _CronJobTemplate(Fields, frozen=True):
    spec: JobSpec = JobSpec()


class _CronJobSpec(Fields, frozen=True):
    job_template: _CronJobTemplate = _CronJobTemplate()
    suspend: bool = False


class CronJob(Adapter, frozen=True):
    spec: _CronJobSpec = _CronJobSpec()

    def roles(self) -> Iterator[Role]:
        yield self.spec.job_template.spec.role(("spec", "jobTemplate", "spec"))


KINDS = {
    "Job": WorkloadKind("batch/v1", "jobs", adapter=Job, fails_open=False, is_watched=True),
    "CronJob": WorkloadKind("batch/v1", "cronjobs", ("spec.jobTemplate.spec.template",), CronJob, fails_open=False),
}
