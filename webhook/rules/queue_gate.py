"""Adds the queue's scheduling gate to a pod under review. The rules of Reservations and of the queue both do that."""

from webhook.model.decoding import Json
from webhook.model.pods.pod import QUEUE_GATE


def add_gate(draft: Json) -> None:
    gates = draft["spec"].get("schedulingGates") or []
    if all(gate["name"] != QUEUE_GATE for gate in gates):
        draft["spec"]["schedulingGates"] = [*gates, {"name": QUEUE_GATE}]
