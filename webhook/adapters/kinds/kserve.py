"""KServe's services and runtimes."""

from collections.abc import Iterator
from typing import Any

import msgspec

from webhook.adapters.adapter import Adapter, Fields, Int32, Role, WorkloadKind
from webhook.adapters.templates import PodTemplate, pod_spec
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldPath

_GROUP = "serving.kserve.io"
_COMPONENTS = "predictor", "predictor.workerSpec", "transformer", "explainer", "canary.*.predictor"
_SERVERS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx", "huggingface", "pmml", "lightgbm"),
    *("paddle", "art"),
)


class _Component(Fields, frozen=True):
    min_replicas: Int32 = 1


class _InferenceServiceSpec(Fields, frozen=True):
    predictor: _Component = _Component()
    transformer: _Component = _Component()
    explainer: _Component = _Component()


class InferenceService(Adapter, frozen=True):
    label_prefixes = ("serving.kserve.io/",)
    spec: _InferenceServiceSpec = _InferenceServiceSpec()

    def roles(self) -> Iterator[Role]:
        for name, component in msgspec.structs.asdict(self.spec).items():
            yield Role(("spec", name), max(component.min_replicas, 1))


def _component(component: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate]:
    """Yield the pod template of a component.

    A component is a pod spec that also has the pod's labels, and its model server as a container under the framework's
    name.
    """
    containers = decode(component.get("containers") or [], list[Any], (*path, "containers")).copy()
    sources: dict[FieldPath, FieldPath] = {("spec",): path, ("metadata",): path}
    for name in _SERVERS:
        if (server := component.get(name)) is not None:
            sources["spec", "containers", len(containers)] = (*path, name)
            containers.append({"name": "kserve-container"} | decode(server, Json, (*path, name)))
    if containers:
        metadata = {name: component[name] for name in ("labels", "annotations") if component.get(name)}
        spec = {name: value for name, value in component.items() if name not in (*_SERVERS, *metadata)}
        yield PodTemplate(path, metadata, spec | {"containers": containers}, sources)


def _serving_runtime(plural: str, namespaced: bool) -> WorkloadKind:
    return WorkloadKind(
        f"{_GROUP}/v1alpha1", plural, ("spec", "spec.workerSpec"), Adapter, _component, True, namespaced
    )


def _llm_service(plural: str) -> WorkloadKind:
    templates = tuple(f"spec.{stage}{role}" for stage in ("", "prefill.") for role in ("template", "worker"))
    return WorkloadKind(f"{_GROUP}/v1alpha2", plural, templates, Adapter, pod_spec, True, other_versions=("v1alpha1",))


KINDS = {
    "InferenceService": WorkloadKind(
        f"{_GROUP}/v1beta1",
        "inferenceservices",
        tuple(f"spec.{component}" for component in _COMPONENTS),
        InferenceService,
        _component,
        is_partial=True,
    ),
    "ServingRuntime": _serving_runtime("servingruntimes", namespaced=True),
    "ClusterServingRuntime": _serving_runtime("clusterservingruntimes", namespaced=False),
    "LLMInferenceService": _llm_service("llminferenceservices"),
    "LLMInferenceServiceConfig": _llm_service("llminferenceserviceconfigs"),
}
