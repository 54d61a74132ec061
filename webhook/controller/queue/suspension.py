"""Suspends and resumes workload objects. Each patch names the uid and generation that it was decided on."""

from contextlib import suppress

from webhook.adapters import marks
from webhook.adapters.marks import Grant
from webhook.adapters.stored import WorkloadObject, read_workload
from webhook.kube.client import Api
from webhook.kube.managed_fields import disown
from webhook.kube.transport import ApiError
from webhook.model.decoding import Json
from webhook.model.pods.pod import WAIT_REASON
from webhook.queue.history import ToSuspend


async def resume(api: Api, owner: WorkloadObject, grant: Grant | None) -> None:
    if owner.adapter.must_forget_start:
        patch = {"metadata": {"uid": owner.uid}, "status": {"startTime": None}}
        await api.patch(owner.kind, owner.name, owner.namespace, patch, subresource="status")
    annotations = {marks.QUEUED: None, WAIT_REASON: None, marks.GRANT: str(grant) if grant else None}
    await edit(api, owner, annotations, _set(owner.adapter.suspend_field, False))
    if owner.has_kueue_label:  # Its manifest says `suspend: true`, and may be applied again.
        with suppress(ApiError):
            await disown(api, owner.kind, owner.name, owner.namespace)


async def suspend(api: Api, namespace: str, target: ToSuspend, dry_run: bool = False) -> None:
    """Suspend the object and mark it as queued.

    Do nothing if it has ended, is suspended already, or has been resumed since this was decided.
    """
    if (stored := await api.get(target.kind, target.name, namespace)) is None:
        return
    owner = read_workload(target.kind, stored)
    was_resumed = owner.was_resumed_after(target.generation)
    if owner.uid != target.uid or owner.is_finished or owner.adapter.is_suspended or was_resumed:
        return
    patch: Json = {"suspend": True}
    for field in reversed(owner.adapter.suspend_field[:-1]):
        patch = {field: patch}
    patch["metadata"] = {"uid": owner.uid, "annotations": {marks.QUEUED: marks.QUEUED_VERSION, marks.GRANT: None}}
    await api.patch(owner.kind, owner.name, namespace, patch, dry_run=dry_run)
    if not dry_run:
        with suppress(ApiError):
            await disown(api, owner.kind, owner.name, namespace)


async def edit(api: Api, owner: WorkloadObject, annotations: dict[str, str | None], *operations: Json) -> None:
    """Patch the annotations of an object that the queue keeps suspended, and apply any further `operations`.

    A value of None removes the annotation.
    """
    tests = {"uid": owner.uid, "generation": owner.generation}
    patch = [{"op": "test", "path": f"/metadata/{field}", "value": value} for field, value in tests.items()]
    patch.append(_set(("metadata", "annotations", marks.QUEUED), owner.annotations[marks.QUEUED]) | {"op": "test"})
    for key, text in annotations.items():
        patch.append(added := _set(("metadata", "annotations", key), text or ""))
        if text is None:  # Removing what is not there would fail the whole patch.
            patch.append({"op": "remove", "path": added["path"]})
    await api.patch(owner.kind, owner.name, owner.namespace, [*patch, *operations], "json")


def _set(path: tuple[str, ...], value: object) -> Json:
    return {"op": "add", "path": "".join(f"/{step.replace('/', '~1')}" for step in path), "value": value}
