"""The pods that workload objects will create."""

from typing import Any

from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldError, FieldPath

TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    "Deployment": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "DaemonSet": ("spec", "template"),
    "Job": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}


def pod_from_template(kind: str, workload: Json, namespace: str, name: str) -> Json:
    """The Pod that this workload's controller would send, before API defaults."""
    template: Any = workload
    path: FieldPath = ()
    for step in TEMPLATE_PATHS[kind]:
        template, path = template.get(step), (*path, step)
        if not isinstance(template, dict):
            raise FieldError(path, "is required, and must be an object")
    metadata = decode(template.get("metadata") or {}, dict[str, Any], (*path, "metadata"))
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"namespace": namespace, "name": name},
        "spec": template.get("spec"),
    }
