"""The stand-in pod that asks an autoscaler for a node, its claims, and its PriorityClass."""

from collections.abc import Iterator

import msgspec

from webhook.allocator.peer_filter import runs_alone
from webhook.allocator.volume_binding import volume_node_selectors
from webhook.cluster.state import ClusterState
from webhook.manifests.guard_pod import pause_container, pause_spec
from webhook.model.decoding import Json
from webhook.model.dra.claims import SubRequest, as_exactly
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import STAND_IN_LABEL
from webhook.model.resources import format_resource
from webhook.placement.pins import REQUIRED, narrowed_terms
from webhook.queue.plan import StandIn

STAND_IN_PRIORITY_CLASS = "gpuwarden-stand-in"
_LOWEST_THAT_SCALES_UP = -10
"""By default, Cluster Autoscaler adds no node for a pod of a lower priority."""


def stand_in_priority_class() -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": STAND_IN_PRIORITY_CLASS},
        "value": _LOWEST_THAT_SCALES_UP,
        "preemptionPolicy": "Never",
        "description": "For the pods with which gpuwarden asks an autoscaler for nodes. Anything may take their place.",
    }


def stand_in_pod(stand_in: StandIn, namespace: str, image: str, cluster: ClusterState) -> Json:
    """Return a stand-in's manifest. It needs of a node what the waiting pod needs, and has nothing else of that pod."""
    pod_set, labels = stand_in.pod_set, {STAND_IN_LABEL: stand_in.label}
    needs, waiting_spec = pod_set.requirements, pod_set.pod.as_object()["spec"]
    amounts = {name: format_resource(name, amount) for name, amount in needs.requests.items() if name != "pods"}
    claims = [{"name": f"claim-{at}", "resourceClaimName": f"{stand_in.name}-{at}"} for at in range(len(needs.claims))]
    container = pause_container("stand-in", image, amounts)
    container["resources"]["claims"] = [{"name": claim["name"]} for claim in claims]
    volumes = (selector.node_selector_terms for selector in volume_node_selectors(needs, cluster))
    pins = [*stand_in.pins, *(rule for terms in volumes if len(terms) == 1 for rule in terms[0].match_expressions)]
    terms = narrowed_terms(waiting_spec.get("affinity"), pins)

    def among_peers(keys: list[str]) -> Json:
        return {REQUIRED: [{"labelSelector": {"matchLabels": labels}, "topologyKey": key} for key in keys]}

    alone = among_peers([HOSTNAME_LABEL] if runs_alone(needs) else [])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": stand_in.name,
            "namespace": namespace,
            "labels": labels,
            "annotations": {STAND_IN_LABEL: pod_set.pod.key.partition("#")[0]},
        },
        "spec": pause_spec(STAND_IN_PRIORITY_CLASS, container)
        | {
            "nodeSelector": waiting_spec.get("nodeSelector"),
            "tolerations": [*(waiting_spec.get("tolerations") or ()), *msgspec.to_builtins(pod_set.tolerations)],
            "resourceClaims": claims,
            "affinity": {
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}} if terms else None,
                "podAffinity": among_peers([level.key for level in pod_set.keep_together if level.required]),
                "podAntiAffinity": {REQUIRED: [*alone[REQUIRED], *_anti_affinity(waiting_spec, pod_set.pod.namespace)]},
            },
        },
    }


def _anti_affinity(spec: Json, namespace: str) -> Iterator[Json]:
    """Yield a pod's required anti-affinity terms, so that they select the same pods from another namespace."""
    for term in ((spec.get("affinity") or {}).get("podAntiAffinity") or {}).get(REQUIRED) or ():
        is_local = not term.get("namespaces") and term.get("namespaceSelector") is None
        scope = {"namespaces": [namespace]} if is_local else {}
        yield term | scope | {"matchLabelKeys": None, "mismatchLabelKeys": None}


def stand_in_claims(stand_in: StandIn, pod: Json) -> Iterator[Json]:
    """Yield a stand-in's claims. They are owned by `pod`, the stored stand-in, and are deleted with it."""
    meta = pod["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
    for at, claim in enumerate(stand_in.pod_set.requirements.claims):
        requests = [{"name": request.name} | _alternatives(request.subrequests) for request in claim.spec.requests]
        constraints = [
            {"requests": rule.requests, "distinctAttribute" if rule.distinct else "matchAttribute": rule.attribute}
            for rule in claim.spec.constraints
        ]
        yield {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": f"{meta['name']}-{at}", "namespace": meta["namespace"], "ownerReferences": [owner]},
            "spec": {"devices": {"requests": requests, "constraints": msgspec.to_builtins(constraints)}},
        }


def _alternatives(subrequests: tuple[SubRequest, ...]) -> Json:
    if "/" not in subrequests[0].name:
        return {"exactly": as_exactly(subrequests[0])}
    return {"firstAvailable": [as_exactly(option) | {"name": option.name.partition("/")[2]} for option in subrequests]}
