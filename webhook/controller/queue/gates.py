"""Removes the queue's gate from a pod, in one patch with its pins, tolerations and deadline."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from webhook.kube.client import Api
from webhook.kube.managed_fields import disown
from webhook.kube.transport import ApiError
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import Requirement
from webhook.model.pods.pod import QUEUE_GATE, WAIT_REASON, Pod
from webhook.placement.pins import pin_patch
from webhook.queue.admission.reapply import ORIGINAL_NODES, note_of_original
from webhook.queue.plan import PodRelease

_OTHER_UID = re.compile(r"metadata\.uid: Invalid value|Precondition failed: UID|UID in ")


def is_gone(error: ApiError) -> bool:
    """Return whether a write that names a uid has failed because that object no longer exists."""
    return error.status == 404 or (error.status in (409, 422) and bool(_OTHER_UID.search(error.message)))


async def remove_gate(
    api: Api,
    pod: Pod,
    release: PodRelease | None = None,
    annotations: Mapping[str, str | None] = {},
    dry_run: bool = False,
) -> None:
    """Remove the queue's gate from the pod, and apply what the `release` adds to its spec.

    The pod's other gates stay, and a newer pod of the same name is left alone.
    """
    spec, note = await _pin_patch_and_note(api, pod, release.pins) if release and release.pins else ({}, "")
    if release and (tolerations := release.pod_set.tolerations):  # The list can only be patched whole.
        spec["tolerations"] = [*pod.as_object()["spec"].get("tolerations", ()), *msgspec.to_builtins(tolerations)]
    if release and release.deadline_seconds:
        spec["activeDeadlineSeconds"] = release.deadline_seconds
    metadata = {
        "uid": pod.uid,
        "annotations": {WAIT_REASON: None, **annotations, **({ORIGINAL_NODES: note} if note else {})},
    }
    patch = {"metadata": metadata, "spec": {"schedulingGates": [{"name": QUEUE_GATE, "$patch": "delete"}], **spec}}
    await api.patch("Pod", pod.name, pod.namespace, patch, "strategic", dry_run=dry_run)
    if note and not dry_run:
        with suppress(ApiError):
            await disown(api, "Pod", pod.name, pod.namespace)


async def _pin_patch_and_note(api: Api, pod: Pod, pins: tuple[Requirement, ...]) -> tuple[Json, str]:
    """Return the patch that pins the pod, and the annotation that remembers its author's value.

    A pod with an affinity is read from the API server first: its terms can only be patched whole, and the cache does
    not keep them as they were written.
    """
    stored = await api.get("Pod", pod.name, pod.namespace) if pod.spec.node_constraints.affinity else None
    spec = stored["spec"] if stored else pod.as_object()["spec"]
    if stored and {"name": QUEUE_GATE} not in spec.get("schedulingGates", ()):
        return {}, ""  # An earlier try went through, though its answer was lost.
    patch = pin_patch(pod, pins, spec.get("affinity"))
    return patch, note_of_original(spec, patch)
