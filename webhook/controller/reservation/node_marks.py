"""Removes gpuwarden's labels and taints from nodes. None is meant to stay, but the first version held nodes by them."""

from webhook.kube.client import Api
from webhook.model.bitsets import union
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import HOLD_KEY, NodeIndex
from webhook.rules.reservation.access_labels import ACCESS_PREFIX

RETRY_LABEL = "gpuwarden.dev/hold-ended"


def marked_nodes(index: NodeIndex) -> list[str]:
    nodes = index.meeting((Requirement(HOLD_KEY, "Exists"),)) | index.meeting((Requirement(RETRY_LABEL, "Exists"),))
    nodes |= union(tainted for taint, tainted in index.tainted.items() if taint.key == HOLD_KEY)
    return [node.name for node in index.nodes_in(nodes)]


async def unmark(api: Api, node: Json | None) -> bool:
    """Remove gpuwarden's labels and taints from a node, and return whether it had any.

    Taints are a plain list, so the patch tests each one's position before it removes it.
    """
    if node is None:
        return False
    labels = [key for key in node["metadata"].get("labels", ()) if key.startswith((HOLD_KEY, ACCESS_PREFIX))]
    patch = [{"op": "remove", "path": f"/metadata/labels/{key.replace('/', '~1')}"} for key in labels]
    for position, taint in reversed(list(enumerate(node["spec"].get("taints", ())))):
        if taint["key"] == HOLD_KEY:
            path = f"/spec/taints/{position}"
            patch += [{"op": "test", "path": f"{path}/key", "value": HOLD_KEY}, {"op": "remove", "path": path}]
    if patch:
        await api.patch("Node", node["metadata"]["name"], None, patch, "json")
    return bool(patch)
