"""Takes an object from a watch into the cluster's state, however large or odd it is."""

import logging
import math
from functools import partial

import msgspec

from webhook.cache.cooperative import cooperatively
from webhook.cluster.dra_conversion import as_v1
from webhook.cluster.state import ClusterState
from webhook.kube.wire import UNDECODABLE, decode_object
from webhook.model.decoding import Json, object_key
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldError
from webhook.model.pods.pod import read_sent_pod
from webhook.model.pods.unreadable import assume_worst

log = logging.getLogger(__name__)

_MOST_FIELDS_REPLACED = 16
_SMALL_BYTES = 12 << 10
"""Such an object is read in about a millisecond at worst, so it is spared the cost of being able to pause."""


async def store_sent(cluster: ClusterState, content: msgspec.Raw, header: Json) -> None:
    """Apply an object as the API server has sent it. `header` has the kind, which a list's items lack."""
    if header["kind"] == "Pod":
        # Most objects are pods, and most of a pod is never read, so it becomes dictionaries only if it is odd.
        try:
            if len(content) <= _SMALL_BYTES:
                pod, version = read_sent_pod(content)
            else:
                pod, version = await cooperatively(partial(read_sent_pod, content))
        except (*UNDECODABLE, FieldError):
            pass
        else:
            cluster.put("Pod", pod.key, pod, version)
            return
    await store(cluster, await decode_object(content, header), len(content))


async def store(cluster: ClusterState, obj: Json, size: float = math.inf) -> None:
    """Apply an object whose JSON has `size` bytes.

    Skipping a pod or claim would hide its devices, or keep an older version, so what is unreadable is replaced.
    """
    for replaced in range(_MOST_FIELDS_REPLACED + 1):
        try:
            if size <= _SMALL_BYTES:
                cluster.apply(obj)
            else:
                await cooperatively(partial(cluster.apply, obj))
            return
        except FieldError as error:
            if obj["kind"] != "Pod" and obj["kind"] not in SPEC_PATHS:
                raise
            key = object_key(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])
            log.warning("counting the worst case for %s %s: %s", obj["kind"], key, error)
            obj = as_v1(obj)
            assume_worst(obj, error.path if replaced < _MOST_FIELDS_REPLACED else (), partial(_most_on_a_node, cluster))
    await cooperatively(partial(cluster.apply, obj))


def _most_on_a_node(cluster: ClusterState, resource: str) -> int:
    installed = cluster.availability_if_empty.free.get(resource)
    return installed.most(cluster.nodes.everyone) if installed else 0
