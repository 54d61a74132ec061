"""Suspends workload objects as they enter the queue, and makes sure that applying one again changes nothing.

All of this only saves creating pods early. An object that gets past it creates pods that wait at the gate.
"""

from collections.abc import Callable

from webhook.adapters import marks
from webhook.adapters.stored import WorkloadObject, read_workload
from webhook.adapters.table import WORKLOAD_KINDS
from webhook.cluster.state import ClusterState
from webhook.model.budget import Pause
from webhook.model.decoding import Json, section
from webhook.model.pods.pod import WAIT_REASON


def keep_in_queue(
    kind: str, old: Json | None, draft: Json, cluster: ClusterState, is_queued: Callable[[], bool], pause: Pause
) -> WorkloadObject | None:
    """Suspend and mark the `draft` of a new or changed object as needed. Return the object if it joins the queue now.

    `is_queued` says whether some of its pods would get the gate.
    """
    if draft.get("apiVersion") not in WORKLOAD_KINDS[kind].versions:
        return None
    new, before = read_workload(kind, draft, pause), read_workload(kind, old, pause) if old else None
    was_suspended = before is not None and before.adapter.is_suspended
    if cluster.kueue.manages_workload(before if before and before.is_queued else new):
        _set_annotations(draft, dict.fromkeys((marks.QUEUED, marks.GRANT, WAIT_REASON)))
    elif before and before.is_queued and new.can_be_suspended:
        _mark(draft, new, before.annotations.get(WAIT_REASON))
    elif new.awaits_kueue and before is None and _could_be_resumed(new, cluster) and is_queued():
        _mark(draft, new, None)
    elif new.awaits_kueue and before and not was_suspended and _has_passed_queue(before, cluster, is_queued):
        _set_suspend(draft, new, False)  # Its manifest is applied again, which must not stop it.
        _set_annotations(draft, {marks.GRANT: before.annotations.get(marks.GRANT)})
    elif new.adapter.is_suspended:
        if before and not was_suspended:  # Its author has paused it.
            _set_annotations(draft, dict.fromkeys((marks.QUEUED, marks.GRANT)))
    elif (before is None or was_suspended) and _could_be_resumed(new, cluster) and is_queued():
        _mark(draft, new, None)
        return new
    elif before and not was_suspended and marks.GRANT in before.annotations:
        _set_annotations(draft, {marks.GRANT: before.annotations[marks.GRANT]})
    return None


def _has_passed_queue(before: WorkloadObject, cluster: ClusterState, is_queued: Callable[[], bool]) -> bool:
    return marks.GRANT in before.annotations or (_could_be_resumed(before, cluster) and is_queued())


def _could_be_resumed(new: WorkloadObject, cluster: ClusterState) -> bool:
    """Return whether the leader will see the object, and may patch it."""
    is_followed = cluster.workloads.is_synced and new.kind not in cluster.workloads.unavailable
    return new.can_be_suspended and is_followed and new.kind not in cluster.forbidden


def _mark(draft: Json, new: WorkloadObject, wait_reason: str | None) -> None:
    _set_suspend(draft, new, True)
    _set_annotations(draft, {marks.QUEUED: marks.QUEUED_VERSION, marks.GRANT: None, WAIT_REASON: wait_reason})


def _set_suspend(draft: Json, new: WorkloadObject, is_suspended: bool) -> None:
    *parents, field = new.adapter.suspend_field
    section(draft, *parents)[field] = is_suspended


def _set_annotations(draft: Json, annotations: dict[str, str | None]) -> None:
    """Set these annotations in the draft. A value of None removes the annotation."""
    for key, text in annotations.items():
        if text is not None:
            section(draft, "metadata", "annotations")[key] = text
        elif key in (draft["metadata"].get("annotations") or ()):
            del draft["metadata"]["annotations"][key]
