"""Releases and resumes everything that waits in the queue, for `gpuwarden cleanup`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from webhook.adapters import marks
from webhook.adapters.stored import read_workload
from webhook.adapters.table import SUSPENDABLE_KINDS
from webhook.controller.queue import pod_status, suspension
from webhook.controller.queue.gates import is_gone, remove_gate
from webhook.kube.client import Api, ignoring
from webhook.kube.transport import ApiError
from webhook.model.errors import FieldError
from webhook.model.pods.pod import QUEUE_GATE, STAND_IN_LABEL, WAIT_REASON, Pod, read_pod

AT_ONCE = 16


async def delete_stand_ins(api: Api, namespace: str) -> None:
    stand_ins = [pod["metadata"]["name"] async for pod in api.list("Pod", namespace, label_selector=STAND_IN_LABEL)]
    await _call_all(partial(api.delete, "Pod", name, namespace) for name in stand_ins)


async def release_all(api: Api) -> int:
    """Release every waiting pod, and return how many were released."""
    pods = []
    async for stored in api.list("Pod", field_selector="spec.nodeName="):
        with suppress(FieldError):
            pods.append(read_pod(stored))
    return await _call_all(partial(_release, api, pod) for pod in pods if pod.is_queued)


async def resume_all(api: Api) -> int:
    """Resume every workload that the queue has suspended, and return how many were resumed.

    A workload that its author has paused stays suspended.
    """
    owners = []
    for kind in SUSPENDABLE_KINDS:
        with ignoring(403, 404):  # gpuwarden has not suspended any object of a kind that it may not list.
            owners += [read_workload(kind, obj) async for obj in api.list(kind) if _is_marked(obj["metadata"])]
    queued = [owner for owner in owners if owner.is_queued]
    unmarked: dict[str, str | None] = {marks.QUEUED: None, WAIT_REASON: None}
    await _call_all(partial(suspension.edit, api, owner, unmarked) for owner in queued if owner.is_paused)
    return await _call_all(partial(suspension.resume, api, owner, None) for owner in queued if not owner.is_paused)


def _is_marked(metadata: dict[str, dict[str, str]]) -> bool:
    return marks.QUEUED in (metadata.get("annotations") or ())


async def _release(api: Api, pod: Pod) -> None:
    if pod.nominated:
        await pod_status.nominate(api, pod, "")
    await (remove_gate(api, pod) if QUEUE_GATE in pod.spec.gates else pod_status.readmit(api, pod))


async def _call_all(calls: Iterable[Callable[[], Awaitable[object]]]) -> int:
    """Make all the calls, and return how many of them found their object.

    If any fails for another reason, raise the first such ApiError after trying them all.
    """
    slots = asyncio.Semaphore(AT_ONCE)

    async def error_from(call: Callable[[], Awaitable[object]]) -> ApiError | None:
        async with slots:
            try:
                await call()
            except ApiError as error:
                return error
        return None

    results = await asyncio.gather(*map(error_from, calls))
    if failure := next((error for error in results if error and not is_gone(error)), None):
        raise failure
    return results.count(None)
