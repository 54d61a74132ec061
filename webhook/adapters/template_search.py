"""Finds what looks like a pod template where no workload kind says that there is one."""

from collections.abc import Container, Iterator
from typing import Any

from webhook.adapters.templates import NotRead, PodTemplate, pod_spec, template
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath
from webhook.model.resources import is_extended

_ASKS = "asks for devices outside any pod template that gpuwarden knows"


def search(workload: Json, known_paths: Container[FieldPath] | None = None) -> Iterator[PodTemplate | NotRead]:
    """Yield what looks like a pod template in the workload, and the devices that are asked for outside one.

    With `known_paths`, the paths that were read already, only such devices are reported.
    """
    body = (name for name in reversed(workload) if name not in ("metadata", "status"))
    pending: list[tuple[FieldPath, Any]] = [((name,), workload[name]) for name in body]
    while pending:
        path, value = pending.pop()
        if not isinstance(value, dict | list) or (known_paths is not None and path in known_paths):
            continue
        if isinstance(value, list):
            pending += [((*path, index), item) for index, item in enumerate(value)][::-1]
        elif known_paths is None and _is_pod_spec(value.get("spec")):
            yield from template(value, path, workload)
        elif known_paths is None and _is_pod_spec(value):
            yield from pod_spec(value, path, workload)
        elif _asks_for_devices(str(path[-1]).lower(), value):
            yield NotRead(path, _ASKS)
        else:
            pending += [((*path, name), item) for name, item in value.items()][::-1]


def _is_pod_spec(value: Any) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return isinstance(containers, list) and any(isinstance(container, dict) for container in containers)


def _asks_for_devices(field: str, value: Json) -> bool:
    if field == "gpu":  # As in a SparkApplication: the resource's name, and a quantity.
        return is_extended(str(value.get("name")))
    return "resources" in field and _names_devices(value)


def _names_devices(resources: Json) -> bool:
    sections = (resources.get(name) for name in ("limits", "requests"))
    names = (name for amounts in sections if isinstance(amounts, dict) for name in amounts)
    return bool(resources.get("claims")) or any(is_extended(str(name)) for name in names)
