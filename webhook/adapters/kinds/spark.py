"""SparkApplication. Its driver creates the executors, so it is no group, and its pods wait at the gate.

It is suspended only to stop its driver, whose eviction would fail it.
"""

from collections.abc import Iterator

from webhook.adapters.adapter import Adapter, Fields, WorkloadKind
from webhook.adapters.templates import PodTemplate, template
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath


class _SparkSpec(Fields, frozen=True):
    suspend: bool = False


class _ApplicationState(Fields, frozen=True):
    state: str = ""


class _SparkStatus(Fields, frozen=True):
    application_state: _ApplicationState = _ApplicationState()


class SparkApplication(Adapter, frozen=True):
    label_prefixes = ("sparkoperator.k8s.io/", "spark-role", "spark-app-")
    suspend_field = ("spec", "suspend")
    spec: _SparkSpec = _SparkSpec()
    status: _SparkStatus = _SparkStatus()

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def is_finished(self) -> bool:
        return self.status.application_state.state in ("COMPLETED", "FAILED")

    @property
    def survives_eviction(self) -> bool:
        return False


def _pod(pod_template: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate]:
    """Yield the template if it has containers. One without them only amends the pod that Spark makes."""
    if isinstance(spec := pod_template.get("spec"), dict) and spec.get("containers"):
        yield from template(pod_template, path, workload)


KINDS = {
    "SparkApplication": WorkloadKind(
        "sparkoperator.k8s.io/v1beta2",
        "sparkapplications",
        ("spec.driver.template", "spec.executor.template"),
        SparkApplication,
        _pod,
        is_partial=True,
        is_watched=True,
    )
}
