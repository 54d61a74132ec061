"""Kubeflow Trainer's TrainJob and its runtimes. A TrainJob's pods come from the JobSet that it makes."""

from collections.abc import Iterator

from webhook.adapters.adapter import Adapter, Conditions, Fields, Int32, Role, WorkloadKind
from webhook.adapters.kinds.jobset import JOB_TEMPLATES
from webhook.adapters.templates import NotRead, PodTemplate
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldPath

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_TRAINJOB_CONTROLLER = "trainer.kubeflow.org/trainjob-controller"


class _Trainer(Fields, frozen=True):
    num_nodes: Int32 = 1


class _TrainJobSpec(Fields, frozen=True):
    trainer: _Trainer = _Trainer()
    suspend: bool = False
    active_deadline_seconds: int = 0
    managed_by: str = _TRAINJOB_CONTROLLER


class TrainJob(Adapter, frozen=True):
    suspend_field = ("spec", "suspend")
    runs_whole = True
    spec: _TrainJobSpec = _TrainJobSpec()
    status: Conditions = Conditions()

    def roles(self) -> Iterator[Role]:
        yield Role(("spec", "trainer"), self.spec.trainer.num_nodes, "", self.spec.trainer.num_nodes)

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def can_be_suspended(self) -> bool:
        return self.spec.managed_by == _TRAINJOB_CONTROLLER

    @property
    def is_finished(self) -> bool:
        return self.status.has("Complete", "Failed")

    @property
    def deadline_seconds(self) -> int | None:
        return self.spec.active_deadline_seconds or None


def _node(spec: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate | NotRead]:
    """Yield the TrainJob's pod template, from the few fields that it sets on its runtime's container `node`."""
    path = (*path, "trainer")
    trainer = decode(spec.get("trainer") or {}, Json, path)
    if not (resources := trainer.get("resourcesPerNode")):
        yield NotRead((*path, "resourcesPerNode"), "is not given, so the runtime decides what the pods ask for")
        return
    given = {name: trainer[name] for name in ("image", "command", "args", "env") if name in trainer}
    sources: dict[FieldPath, FieldPath] = {
        ("spec",): path,
        ("spec", "containers", 0): path,
        ("spec", "containers", 0, "resources"): (*path, "resourcesPerNode"),
    }
    yield PodTemplate(path, None, {"containers": [{"name": "node", "resources": resources, **given}]}, sources)


def _runtime(plural: str, namespaced: bool) -> WorkloadKind:
    templates = (f"spec.template.{JOB_TEMPLATES}",)
    return WorkloadKind(_API_VERSION, plural, templates, is_partial=True, namespaced=namespaced)


KINDS = {
    "TrainJob": WorkloadKind(_API_VERSION, "trainjobs", ("spec",), TrainJob, _node, is_partial=True, is_watched=True),
    "TrainingRuntime": _runtime("trainingruntimes", namespaced=True),
    "ClusterTrainingRuntime": _runtime("clustertrainingruntimes", namespaced=False),
}
