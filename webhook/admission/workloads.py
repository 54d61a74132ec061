"""A workload as the pods that it will create, and findings about those as findings about it."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.adapters.table import pod_templates, skip
from webhook.adapters.templates import PodTemplate
from webhook.admission.review import Review
from webhook.admission.unfinished import as_warning_if_in_doubt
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
    """The pods that a workload will create, as a webhook will see them. `skipped` gets what cannot be read."""
    found = _pods(kind, workload, namespace, name, cluster, pause, skipped)
    return {template.path: (obj, pod) for template, obj, pod in found}


def changed_pods(review: Review, cluster: ClusterState, pause: Pause, unread: list[FieldError]) -> list[TemplatePod]:
    """Those that ask for other devices than before. A template that has only moved in its list is not among them."""
    place = review.namespace, review.name, cluster, pause
    known: list[FieldError] = []
    skipped: list[FieldError] = []
    pods = list(_pods(review.kind, review.obj, *place, skipped))
    old = _pods(review.kind, review.old, *place, known) if review.operation == "UPDATE" else ()
    if before := {found.template.path: _asks(found, pause) for found in old}:
        asking = [(found, _asks(found, pause)) for found in pods]
        edited = [(found, asks) for found, asks in asking if before.get(found.template.path) != asks]
        for path in {found.template.path for found in pods} - {found.template.path for found, _ in edited}:
            del before[path]
        pods = []
        for found, asks in edited:
            if pause:
                pause()
            # Only the items of one list can change places.
            alike = (
                path for path, asked in before.items() if asked == asks and _in_one_list(path, found.template.path)
            )
            if before.pop(next(alike, ()), None) is None:
                pods.append(found)
    said = set(map(str, known))
    unread += [problem for problem in skipped if str(problem) not in said]
    return pods


def unchanged_pods(review: Review, cluster: ClusterState, pause: Pause, unread: list[FieldError]) -> list[TemplatePod]:
    changed = {found.template.path for found in changed_pods(review, cluster, pause, unread)}
    pods = _pods(review.kind, review.obj, review.namespace, review.name, cluster, pause, [])
    return [found for found in pods if found.template.path not in changed]


def for_workload(finding: Finding, attrs: Attributes) -> Finding:
    assert attrs.template
    finding = finding._replace(path=attrs.template.source_of(finding.path))
    if attrs.is_managed or (not attrs.namespace and _depends_on_namespace(finding.policy)):
        return finding._replace(refuses=False)
    return as_warning_if_in_doubt(finding, attrs)


def _depends_on_namespace(policy: Policy[Spec]) -> bool:
    """Then a cluster-scoped template may be fine wherever it is used."""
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


def _asks(found: TemplatePod, pause: Pause) -> object:
    spec = found.pod.spec
    containers = [(container.extended, container.claims) for container in spec.containers]
    return spec.extended, spec.claims, containers, len(list(exposures(found.obj, pause)))


def _in_one_list(path: FieldPath, other: FieldPath) -> bool:
    return [step for step in path if isinstance(step, str)] == [step for step in other if isinstance(step, str)]
