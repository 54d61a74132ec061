"""Turns a workload into the pods that it will create, and findings about those pods into findings about it."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.adapters.table import pod_templates, skip
from webhook.adapters.templates import PodTemplate
from webhook.admission.review import Review
from webhook.admission.unfinished_templates import as_warning_if_in_doubt
from webhook.cluster.api_defaults import with_defaults
from webhook.cluster.state import ClusterState
from webhook.model.budget import Pause
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldError, FieldPath
from webhook.model.pods.pod import Pod, read_pod
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.device_limit.visible_devices import exposures

_ROLLED_OUT = ("Deployment", "StatefulSet", "DaemonSet")


class TemplatePod(NamedTuple):
    template: PodTemplate
    obj: Json
    pod: Pod


def template_pods(
    kind: str,
    workload: Json,
    namespace: str,
    name: str,
    cluster: ClusterState,
    pause: Pause = None,
    skipped: list[FieldError] | None = None,
) -> dict[FieldPath, tuple[Json, Pod]]:
    """Return the pods that a workload will create, as a webhook will see them. `skipped` gets what cannot be read."""
    pods = _pods(kind, workload, namespace, name, cluster, pause, skipped)
    return {template.path: (obj, pod) for template, obj, pod in pods}


def changed_pods(review: Review, cluster: ClusterState, pause: Pause, unread: list[FieldError]) -> list[TemplatePod]:
    """Return the pods of the templates that ask for other devices than before.

    A template that has only moved in its list is not among them.
    """
    place = review.namespace, review.name, cluster, pause
    old_problems: list[FieldError] = []
    skipped: list[FieldError] = []
    pods = list(_pods(review.kind, review.obj, *place, skipped))
    old = _pods(review.kind, review.old, *place, old_problems) if review.operation == "UPDATE" else ()
    if before := {entry.template.path: _asks(entry, pause) for entry in old}:
        asking = [(entry, _asks(entry, pause)) for entry in pods]
        edited = [(entry, asks) for entry, asks in asking if before.get(entry.template.path) != asks]
        for path in {entry.template.path for entry in pods} - {entry.template.path for entry, _ in edited}:
            del before[path]
        pods = []
        for entry, asks in edited:
            if pause:
                pause()
            # Only the items of one list can change places.
            alike = (
                path for path, asked in before.items() if asked == asks and _in_one_list(path, entry.template.path)
            )
            if before.pop(next(alike, ()), None) is None:
                pods.append(entry)
    old_messages = set(map(str, old_problems))
    unread += [problem for problem in skipped if str(problem) not in old_messages]
    return pods


def unchanged_pods(review: Review, cluster: ClusterState, pause: Pause, unread: list[FieldError]) -> list[TemplatePod]:
    changed = {entry.template.path for entry in changed_pods(review, cluster, pause, unread)}
    pods = _pods(review.kind, review.obj, review.namespace, review.name, cluster, pause, [])
    return [entry for entry in pods if entry.template.path not in changed]


def for_workload(finding: Finding, attrs: Attributes) -> Finding:
    """Return a finding about a template's pod as one about the workload. It only warns if the refusal is in doubt."""
    assert attrs.template
    finding = finding._replace(path=attrs.template.source_of(finding.path))
    if attrs.is_managed or (not attrs.namespace and _depends_on_namespace(finding.policy)):
        return finding._replace(refuses=False)
    return as_warning_if_in_doubt(finding, attrs)


def _depends_on_namespace(policy: Policy[Spec]) -> bool:
    """Return whether the policy applies to some namespaces only.

    A cluster-scoped template may then be fine wherever it is used.
    """
    matches = (match for match in (policy.spec.match, *policy.spec.exclude) if match)
    is_narrowed = any(match.namespaces or match.namespace_selector or match.condition for match in matches)
    return is_narrowed or isinstance(policy.spec, FairShare)


def _pods(
    kind: str,
    workload: Json,
    namespace: str,
    name: str,
    cluster: ClusterState,
    pause: Pause,
    skipped: list[FieldError] | None,
) -> Iterator[TemplatePod]:
    for template in pod_templates(kind, workload, skipped, pause).values():
        try:
            metadata = decode(template.metadata or {}, Json, ("metadata",)) | {"name": name}
            sent = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.spec}
            obj = with_defaults("Pod", sent, namespace, cluster, pause)
            next(exposures(obj, pause), None)  # So that no rule is the first to read the variables.
            pod = read_pod(obj, namespace, pause)
            pod.service = f"{kind}/{name}" if kind in _ROLLED_OUT else ""
        except FieldError as error:
            skip(kind, template.located(error), skipped)
        else:
            yield TemplatePod(template, obj, pod)


def _asks(template_pod: TemplatePod, pause: Pause) -> object:
    """Return a value that is equal for templates that ask for the same devices."""
    spec = template_pod.pod.spec
    containers = [(container.extended, container.claims) for container in spec.containers]
    return spec.extended, spec.claims, containers, len(list(exposures(template_pod.obj, pause)))


def _in_one_list(path: FieldPath, other: FieldPath) -> bool:
    return [step for step in path if isinstance(step, str)] == [step for step in other if isinstance(step, str)]
