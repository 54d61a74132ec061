"""The ways in which workloads describe a pod, each read as a pod template."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from webhook.model.decoding import Json
from webhook.model.errors import FieldError, FieldPath


class NotRead(FieldError):
    """A part of a workload that is no mistake, but does not say what its pods will ask for."""


class PodTemplate(NamedTuple):
    path: FieldPath
    metadata: Any
    spec: Any
    sources: Mapping[FieldPath, FieldPath] = {}
    """Where parts of the pod stand in the workload, if not at the same place under `path`."""

    def source_of(self, field: FieldPath) -> FieldPath:
        """Return the workload's field behind a field of the pod."""
        for length in range(len(field), 0, -1):
            if (source := self.sources.get(field[:length])) is not None:
                return (*source, *field[length:])
        return (*self.path, *field)

    def located(self, error: FieldError) -> FieldError:
        return FieldError(self.source_of(error.path), error.problem)


TemplateReader = Callable[[Json, FieldPath, Json], Iterator[PodTemplate | NotRead]]
"""Takes an object, its path, and the workload that it is in."""


def template(pod_template: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate]:
    yield PodTemplate(path, pod_template.get("metadata"), pod_template.get("spec"))


def pod_spec(spec: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate]:
    """Yield a bare pod spec as a template. One without containers only amends another, and is left out."""
    if spec.get("containers"):
        yield PodTemplate(path, None, spec, {("spec",): path})
