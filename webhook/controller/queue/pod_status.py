"""Writes a pod's status for the queue: its nominated node, the withdrawal of its release, and its failure."""

from datetime import datetime

from webhook.kube.client import Api
from webhook.model.decoding import Json
from webhook.model.pods.pod import WITHDRAWN, Pod
from webhook.model.text import printable, timestamp


async def nominate(api: Api, pod: Pod, node: str) -> None:
    """Set the pod's nominated node, or clear it if `node` is empty.

    The scheduler tries that node first, and keeps room there even while the pod is gated.
    """
    await _patch(api, pod, {"nominatedNodeName": node or None})


async def withdraw(api: Api, pod: Pod, why: str, now: datetime) -> None:
    """Give the pod the condition that makes the binding webhook refuse it, since no gate can be added to a pod."""
    condition = {"type": WITHDRAWN, "status": "True", "reason": "NotBound", "message": printable(why)[:1000]}
    await _patch(
        api, pod, {"nominatedNodeName": None, "conditions": [condition | {"lastTransitionTime": timestamp(now)}]}
    )


async def fail(api: Api, pod: Pod, why: str) -> None:
    """Mark a withdrawn pod as failed. It stays for its author to read, and the scheduler forgets it."""
    await _patch(api, pod, {"phase": "Failed", "reason": "NotBound", "message": why, "nominatedNodeName": None})


async def readmit(api: Api, pod: Pod) -> None:
    await _patch(api, pod, {"conditions": [{"type": WITHDRAWN, "$patch": "delete"}]})


async def _patch(api: Api, pod: Pod, status: Json) -> None:
    patch = {"metadata": {"uid": pod.uid}, "status": status}
    await api.patch("Pod", pod.name, pod.namespace, patch, "strategic", subresource="status")
