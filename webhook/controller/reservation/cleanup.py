"""Removes everything that holds leave in a cluster, without a cache of it."""

from webhook.controller.binding_rules import set_binding_rules
from webhook.controller.reservation.node_marks import unmark
from webhook.kube.client import Api
from webhook.model.pods.pod import GUARD_KEY


async def end_all_holds(api: Api, namespace: str) -> list[str]:
    """End every hold, and return the names of the nodes that were held.

    A running leader with a hold in force would hold them again.
    """
    await set_binding_rules(api)
    guards = [pod async for pod in api.list("Pod", namespace, label_selector=GUARD_KEY)]
    for guard in guards:
        await api.delete("Pod", guard["metadata"]["name"], namespace)
    marked = [node["metadata"]["name"] async for node in api.list("Node") if await unmark(api, node)]
    return sorted({*marked, *(guard["spec"].get("nodeName", "") for guard in guards)})
