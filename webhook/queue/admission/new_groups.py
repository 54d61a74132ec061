"""Finds the groups that a new pod or workload object will bring to the queue."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webhook.adapters.kinds.apps import StatefulSet
from webhook.adapters.stored import groups_in
from webhook.adapters.table import WORKLOAD_KINDS, adapter_of, concurrent_pods
from webhook.cluster.groups import GROUP_LABEL, stated_size
from webhook.model.budget import Pause
from webhook.model.decoding import Json
from webhook.model.errors import FieldError, FieldPath
from webhook.workloads.workload import PodSet


class NewGroup(NamedTuple):
    name: str
    size: int
    pods: Mapping[FieldPath, int]
    """The pods of each template.

    If they are fewer than `size`, the rest come from elsewhere. If they are more, any of them may go first.
    """
    is_labelled: bool = True
    obstacle: str = ""
    """Why the workload cannot make the group whole by itself."""
    is_assumed: bool = False
    """True if only `groups: Auto` makes it a group. Its pods may be independent, as the trials of a sweep are."""


def new_groups(
    kind: str, obj: Json, name: str, queued: Mapping[FieldPath, PodSet], pause: Pause = None
) -> list[NewGroup]:
    """Return the groups that the object's pods will form.

    `queued` has a pod set for each template whose pods get the gate. A Pod is its own template, at the empty path.
    """
    try:
        return [*_labelled(kind, obj, queued, pause), *_implied(kind, obj, name, queued, pause)]
    except FieldError:  # Numbers that cannot be read form no group.
        return []


def _labelled(kind: str, obj: Json, queued: Mapping[FieldPath, PodSet], pause: Pause) -> Iterator[NewGroup]:
    by_label: dict[str, list[FieldPath]] = {}
    for path, pod_set in queued.items():
        if label := pod_set.pod.labels.get(GROUP_LABEL):
            by_label.setdefault(label, []).append(path)
    if not by_label:
        return
    replicas = adapter_of(kind, obj)
    is_stated = next(replicas.roles(), None) is not None
    at_once = concurrent_pods(kind, obj, pause) if is_stated else {}
    for label, paths in by_label.items():
        size = max(stated_size(queued[path].pod) or 0 for path in paths)
        # Where a workload states no numbers, its templates may be steps or alternatives that never meet.
        pods = {path: at_once[path] for path in paths if at_once[path]} if is_stated else {paths[0]: 1}
        total, obstacle = sum(pods.values()), ""
        if isinstance(replicas, StatefulSet) and replicas.is_ordered:
            obstacle = "without podManagementPolicy: Parallel, a StatefulSet makes a pod only once the last one runs"
        elif is_stated and total < size:
            obstacle = f"this {obj['kind']} runs only {total} at once"
        if pods and size > 1:
            yield NewGroup(label, size, pods, obstacle=obstacle)


def _implied(kind: str, obj: Json, name: str, queued: Mapping[FieldPath, PodSet], pause: Pause) -> Iterator[NewGroup]:
    if automatic := {path for path, pod_set in queued.items() if _follows_its_workload(pod_set, kind)}:
        for group in groups_in(kind, obj, pause):
            if automatic.issuperset(group):
                is_assumed = not WORKLOAD_KINDS[kind].adapter.runs_whole
                yield NewGroup(name, sum(group.values()), group, is_labelled=False, is_assumed=is_assumed)


def _follows_its_workload(pod_set: PodSet, kind: str) -> bool:
    pod = pod_set.pod
    has_own_say = pod.labels.get(GROUP_LABEL) or stated_size(pod) == 1 or pod.pod_group
    is_auto = pod_set.placement is not None and pod_set.placement.groups == "Auto"
    runs_whole = (
        kind in WORKLOAD_KINDS
        and WORKLOAD_KINDS[kind].adapter.runs_whole
        and bool(pod_set.placement or pod_set.share.name)
    )
    return not has_own_say and (is_auto or runs_whole)
