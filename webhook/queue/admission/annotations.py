"""Checks the annotations through which a workload's author instructs the queue."""

from collections.abc import Iterator, Mapping

from webhook.adapters import marks
from webhook.model.errors import FieldPath
from webhook.policy.common import Policy, Spec
from webhook.rules.attributes import Finding

_READ_ONLY_FROM_PODS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
"""The queue does not follow these kinds, and they pass no annotation on."""


def bad_annotations(annotations: Mapping[str, str], policy: Policy[Spec]) -> Iterator[Finding]:
    for key, (pattern, meaning) in marks.FORMS.items():
        if key in annotations and not pattern.fullmatch(annotations[key]):
            problem = f'{key} is "{annotations[key][:40]}"'
            yield Finding(policy, "bad-annotation", problem, f"it must be {meaning}", _path_of(key))


def ignored_on_workload(kind: str, annotations: Mapping[str, str], policy: Policy[Spec]) -> Iterator[Finding]:
    """Warn of annotations on an object whose pods the queue ranks without looking at it."""
    for key in (key for key in marks.FORMS if key in annotations and kind in _READ_ONLY_FROM_PODS):
        problem, remedy = f"{key} has no effect on a {kind}", "put it in the pod template"
        yield Finding(policy, "ignored-annotation", problem, remedy, _path_of(key), refuses=False)


def ignored_in_template(annotations: Mapping[str, str], policy: Policy[Spec]) -> Iterator[Finding]:
    if marks.is_bumped(annotations):
        problem, remedy = f"{marks.BUMPED} has no effect in a pod template", "an administrator can run `gpuwarden bump`"
        yield Finding(policy, "ignored-annotation", problem, remedy, _path_of(marks.BUMPED), refuses=False)


def _path_of(key: str) -> FieldPath:
    return "metadata", "annotations", key
