"""The guard pod that holds a node, and its PriorityClass."""

from webhook.model.decoding import Json
from webhook.model.pods.pod import GUARD_KEY
from webhook.rules.reservation.access_labels import short_name
from webhook.rules.reservation.guard_priority import HIGHEST_USER_PRIORITY
from webhook.rules.reservation.guards import GUARD_PRIORITY_CLASS, GuardState

GUARD_IMAGE = "registry.k8s.io/pause:3.10"
_NOTHING = {"cpu": "0", "memory": "0"}


def guard_priority_class() -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": GUARD_PRIORITY_CLASS},
        "value": HIGHEST_USER_PRIORITY,
        "preemptionPolicy": "Never",
        "description": "For the pods that hold nodes for gpuwarden's Reservations, which others must not preempt.",
    }


def guard_pod(name: str, namespace: str, node: Json, state: GuardState, terms: list[Json], image: str) -> Json:
    """Return the manifest of a guard pod.

    It asks for nothing, so that the owner has the whole node, and it holds the node whether or not it starts.
    """
    # `kubectl drain` refuses to go on for a pod without a controller.
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"], "controller": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {GUARD_KEY: short_name(state.reservation)},
            "annotations": {
                GUARD_KEY: state.as_text(),
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
            "ownerReferences": [owner],
        },
        "spec": pause_spec(GUARD_PRIORITY_CLASS, pause_container("guard", image, {}))
        | {
            "nodeName": node["name"],
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        },
    }


def pause_spec(priority_class: str, container: Json) -> Json:
    """Return the spec of a pod that does nothing, and that passes the `restricted` Pod Security Standard."""
    return {
        "priorityClassName": priority_class,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }


def pause_container(name: str, image: str, resources: dict[str, str]) -> Json:
    return {
        "name": name,
        "image": image,
        # Zero is spelled out, or a ResourceQuota refuses the pod and a LimitRange gives it defaults.
        "resources": {"requests": _NOTHING | resources, "limits": _NOTHING | resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
