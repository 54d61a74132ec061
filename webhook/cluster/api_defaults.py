"""What the API server does to an object before any webhook sees it, as far as verdicts depend on that."""

import math

import msgspec

from webhook.cluster.state import ClusterState
from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, quantity, section
from webhook.model.dra.claims import SPEC_PATHS, read_claim
from webhook.model.errors import FieldError, FieldPath
from webhook.model.pods.pod import read_pod
from webhook.model.resources import CLASS_RESOURCE_PREFIX, is_extended

_POD_DEFAULTS = {"restartPolicy": "Always", "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30}
_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_LARGE_BYTES = 64 << 10
_MOST_DEFAULTED = 300_000
"""Each amount takes over 10 bytes of the 3 MiB that the API server accepts."""


def copy_of(obj: Json, pause: Pause = None) -> Json:
    try:
        content = msgspec.json.encode(obj)
        if pause and len(content) > _LARGE_BYTES:
            pause()
        return msgspec.json.decode(content, type=Json)
    except RecursionError:  # It could just be decoded, higher up the stack.
        raise FieldError((), "it is nested too deeply") from None


def with_defaults(kind: str, obj: Json, namespace: str, cluster: ClusterState, pause: Pause = None) -> Json:
    """Return a copy of a pod, claim or template as it would be stored. Raise FieldError if it would be refused."""
    # Reading comes first: after it, the shapes below can be relied on.
    _ = read_pod(obj, pause=pause).spec.requests if kind == "Pod" else read_claim(kind, obj)
    obj = copy_of(obj, pause)
    section(obj, "metadata")["namespace"] = namespace
    if kind == "Pod":
        _default_pod(obj["spec"], namespace, cluster, pause)
    else:
        _default_requests(section(obj, *SPEC_PATHS[kind]).get("devices") or {})
    return obj


def _default_pod(spec: Json, namespace: str, cluster: ClusterState, pause: Pause) -> None:
    if not spec.get("containers"):
        raise FieldError(("spec", "containers"), "is required")
    if pause:
        pause()  # Copying a large pod and reading the copy are each one stretch.
    for name, value in _POD_DEFAULTS.items():
        spec.setdefault(name, value)
    defaults = _container_defaults(namespace, cluster, pause)
    if (len(spec["containers"]) + len(spec.get("initContainers") or ())) * len(defaults["requests"]) > _MOST_DEFAULTED:
        raise FieldError(("spec", "containers"), "with the defaults of LimitRanges, the pod is too large to be stored")
    for group in ("initContainers", "containers"):
        for index, container in enumerate(paced(spec.get(group) or (), pause)):
            _default_resources(container, ("spec", group, index, "resources"), defaults, pause)
    if runtime := cluster.runtime_classes.get(str(spec.get("runtimeClassName"))):
        if runtime.overhead.pod_fixed:
            spec["overhead"] = dict(runtime.overhead.pod_fixed)
        if runtime.scheduling.node_selector:
            section(spec, "nodeSelector").update(runtime.scheduling.node_selector)
        _tolerate(spec, runtime.scheduling.tolerations)
    tolerated_keys = [toleration.get("key") for toleration in spec.get("tolerations") or ()]
    waiting = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    _tolerate(spec, [{"key": key} | waiting for key in _DEFAULT_TOLERATIONS if key not in tolerated_keys])
    default = next((priority for priority in cluster.priority_classes.values() if priority.global_default), None)
    chosen = cluster.priority_classes.get(str(spec.get("priorityClassName")), default)
    spec["priority"] = int(spec.get("priority") or (chosen.value if chosen else 0))
    if chosen and chosen.preemption_policy:
        spec.setdefault("preemptionPolicy", chosen.preemption_policy)


def _container_defaults(namespace: str, cluster: ClusterState, pause: Pause) -> dict[str, Json]:
    """Return the limits and requests that the namespace's LimitRanges give. The first to name a resource wins."""
    limits: Json = {}
    requests: Json = {}
    for limit_range in paced([*reversed(cluster.limit_ranges.get(namespace, {}).values())], pause):
        for limit in paced(limit_range[::-1], pause):
            limits |= limit.max | limit.default
            requests |= limit.max | limit.default | limit.default_request
    path = ("spec", "containers", 0, "resources")
    return {"limits": _as_text(limits, path, pause), "requests": _as_text(requests, path, pause)}


def _default_resources(container: Json, path: FieldPath, defaults: dict[str, Json], pause: Pause) -> None:
    given = container.get("resources") or {}
    limits = _as_text(given.get("limits"), (*path, "limits"), pause)
    requests = defaults["requests"] | limits | _as_text(given.get("requests"), (*path, "requests"), pause)
    limits = defaults["limits"] | limits
    if limits or requests:
        container["resources"] = given | {
            name: amounts for name, amounts in (("limits", limits), ("requests", requests)) if amounts
        }


def _as_text(amounts: Json | None, path: FieldPath, pause: Pause) -> dict[str, str]:
    texts = {}
    for name, value in paced((amounts or {}).items(), pause):
        texts[name] = str(value or 0)
        if is_extended(name) and not name.startswith(CLASS_RESOURCE_PREFIX):
            thousandths = math.ceil(quantity(texts[name], (*path, name)) * 1000)
            if thousandths % 1000:
                raise FieldError((*path, name), f"must be a whole number of devices, not {value}")
    return texts


def _default_requests(devices: Json) -> None:
    for request in devices.get("requests") or ():
        for subrequest in request.get("firstAvailable") or [request["exactly"]]:
            subrequest["allocationMode"] = subrequest.get("allocationMode") or "ExactCount"
            if subrequest["allocationMode"] == "ExactCount":
                subrequest["count"] = int(subrequest.get("count") or 1)
            for toleration in subrequest.get("tolerations") or ():
                toleration.setdefault("operator", "Equal")


def _tolerate(spec: Json, tolerations: list[Json]) -> None:
    existing = spec.get("tolerations") or []
    spec["tolerations"] = existing + [toleration for toleration in tolerations if toleration not in existing]
