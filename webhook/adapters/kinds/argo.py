"""Argo Workflows, with each template read as the pod that it will run. What a parameter decides is left out."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from webhook.adapters.adapter import Adapter, Fields, WorkloadKind
from webhook.adapters.templates import NotRead, PodTemplate
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldPath
from webhook.model.resources import is_extended

PARAMETER = "{{"

# A pod's field, the template's, and the workflow's, which applies if the template has none.
_POD_FIELDS = (
    ("nodeSelector", "nodeSelector", "nodeSelector"),
    ("affinity", "affinity", "affinity"),
    ("tolerations", "tolerations", "tolerations"),
    ("resourceClaims", "resourceClaims", "resourceClaims"),
    ("schedulerName", "schedulerName", "schedulerName"),
    ("serviceAccountName", "serviceAccountName", "serviceAccountName"),
    ("priorityClassName", "priorityClassName", "podPriorityClassName"),
    ("activeDeadlineSeconds", "activeDeadlineSeconds", ""),
)
# Every device's resource name has a slash.
_MAY_PATCH_DEVICES = re.compile(r"/|[cC]laims|\$patch|^\s*\{\{|resources\W*?\{\{|(limits|requests)\W*?\{\{")
_BY_PARAMETER = "depends on a parameter"

_Located = tuple[FieldPath, Any]


class _RetryStrategy(Fields, frozen=True):
    retry_policy: str = ""


class _Template(Fields, frozen=True):
    retry_strategy: _RetryStrategy | None = None


class _WorkflowSpec(_Template, frozen=True):
    templates: tuple[_Template, ...] = ()
    template_defaults: _Template = _Template()
    workflow_spec: "_WorkflowSpec | None" = None
    """A CronWorkflow's."""


class Workflow(Adapter, frozen=True):
    """Suspending a workflow stops none of its pods, and a step whose pod is deleted ends in `Error`."""

    label_prefixes = ("workflows.argoproj.io/",)
    spec: _WorkflowSpec = _WorkflowSpec()

    @property
    def survives_eviction(self) -> bool:
        return False

    def eviction_remedy(self, template: FieldPath) -> str | None:
        """Return the change that makes an evicted step retry, or None. An inline template follows its parent."""
        spec, position = self.spec.workflow_spec or self.spec, template[template.index("templates") + 1]
        this_template = (candidate for index, candidate in enumerate(spec.templates) if index == position)
        retries = next(
            filter(None, (level.retry_strategy for level in (*this_template, spec.template_defaults, spec))), None
        )
        is_retried = retries is not None and retries.retry_policy in ("Always", "OnError")
        return None if is_retried else "set retryStrategy.retryPolicy to OnError or Always"


def argo_template(template: Json, path: FieldPath, workload: Json) -> Iterator[PodTemplate | NotRead]:
    root, workflow = path[: path.index("templates")], workload
    for step in root:
        workflow = workflow[str(step)]
    defaults_at = (*root, "templateDefaults")
    defaults = decode(workflow.get("templateDefaults") or {}, Json, defaults_at)

    def inherited(template_field: str, workflow_field: str = "") -> _Located:
        places = (
            (path, template, template_field),
            (defaults_at, defaults, template_field),
            (root, workflow, workflow_field),
        )
        return next(
            (((*source, name), parent[name]) for source, parent, name in places if parent.get(name)), (path, None)
        )

    manifest = decode(template.get("resource") or {}, Json, (*path, "resource")).get("manifest")
    if isinstance(manifest, str) and "resources" in manifest:
        yield NotRead((*path, "resource", "manifest"), "is text, and is checked when Argo applies it")
    if not (
        main := [*_items(template, path, "container"), *_items(template, path, "script"), *_of_set(template, path)]
    ):
        return
    for patch in (inherited("podSpecPatch")[1], workflow.get("podSpecPatch")):
        if patch and _MAY_PATCH_DEVICES.search(str(patch)):
            yield NotRead(path, "a podSpecPatch may change what it asks for")
            return

    spec: Json = {}
    sources: dict[FieldPath, FieldPath] = {("spec",): path}
    for field, template_field, workflow_field in _POD_FIELDS:
        source, value = inherited(template_field, workflow_field)
        if field == "resourceClaims" and _has_parameter(value):
            yield NotRead(path, "its resourceClaims depend on a parameter")
            return
        if value and _has_parameter(value):
            value = [{"operator": "Exists"}] if field == "tolerations" else None
        if value:
            spec[field], sources["spec", field] = value, source
    groups = {"initContainers": _items(template, path, "initContainers"), "containers": main}
    main += _items(template, path, "sidecars")
    for group, members in groups.items():
        for index, (source, given) in enumerate(members):
            sources["spec", group, index] = source
            container = {"name": "main"} | decode(given, Json, source)
            default = defaults.get(str(source[-1]))
            if not container.get("resources") and isinstance(default, dict) and default.get("resources"):
                container["resources"] = default["resources"]
                sources["spec", group, index, "resources"] = (*defaults_at, source[-1], "resources")
            yield from _drop_parameters(
                container, sources.get(("spec", group, index, "resources"), (*source, "resources"))
            )
            spec.setdefault(group, []).append(container)
    labels: Json = {}
    for source, parent in (((*root, "podMetadata"), workflow.get("podMetadata")), inherited("metadata")):
        labels |= decode(decode(parent or {}, Json, source).get("labels") or {}, Json, (*source, "labels"))
    yield PodTemplate(path, {"labels": labels}, spec, sources | {("metadata",): (*path, "metadata")})


def _items(parent: Json, path: FieldPath, name: str) -> list[_Located]:
    if isinstance(value := parent.get(name), list):
        return [((*path, name, index), item) for index, item in enumerate(value)]
    return [] if value is None else [((*path, name), value)]


def _of_set(template: Json, path: FieldPath) -> list[_Located]:
    source = (*path, "containerSet")
    return _items(decode(template.get("containerSet") or {}, Json, source), source, "containers")


def _has_parameter(value: Any) -> bool:
    return PARAMETER.encode() in msgspec.json.encode(value)


def _drop_parameters(container: Json, source: FieldPath) -> Iterator[NotRead]:
    """Drop the values that depend on a parameter from the container, and yield what is therefore not read.

    Only the container's top level is edited. `source` is the path of its resources.
    """
    if isinstance(env := container.get("env"), list):
        container["env"] = [{"name": "parameter"} if _has_parameter(variable) else variable for variable in env]
    if not _has_parameter(resources := container.get("resources")):
        return
    if not isinstance(resources, dict):
        yield NotRead(source, _BY_PARAMETER)
        resources = {}
    container["resources"] = literal_resources = {}
    for section, amounts in resources.items():
        if isinstance(amounts, dict):
            literal_resources[section] = {
                name: amount for name, amount in amounts.items() if not _has_parameter([name, amount])
            }
            left_out = (name for name in amounts if name not in literal_resources[section])
            if any(is_extended(name) or PARAMETER in name for name in left_out):
                yield NotRead((*source, section), _BY_PARAMETER)
        elif _has_parameter(amounts):
            yield NotRead((*source, section), _BY_PARAMETER)
        else:
            literal_resources[section] = amounts


def _kind(plural: str, spec: str = "spec", namespaced: bool = True) -> WorkloadKind:
    templates = tuple(f"{spec}.templates.*{inner}" for inner in ("", ".steps.*.*.inline", ".dag.tasks.*.inline"))
    return WorkloadKind("argoproj.io/v1alpha1", plural, templates, Workflow, argo_template, True, namespaced)


KINDS = {
    "Workflow": _kind("workflows"),
    "WorkflowTemplate": _kind("workflowtemplates"),
    "ClusterWorkflowTemplate": _kind("clusterworkflowtemplates", namespaced=False),
    "CronWorkflow": _kind("cronworkflows", "spec.workflowSpec"),
}
