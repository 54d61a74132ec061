"""Small seeded clusters and policies. Names come from short lists, so that objects refer to and replace each other."""

from datetime import timedelta

from tests.support import builders as build
from tests.support.builders import I915, INTEL, NVIDIA
from tests.support.offline import NOW
from webhook.model.pods.pod import QUEUE_GATE

SECRET = "hunter2"
"""Stands wherever real objects may hold a secret."""
NAMESPACES = ("team-a", "team-b")
NODES = ("n0", "n1", "n2", "n3")
WORKLOADS = ("Job", "CronJob", "Deployment", "StatefulSet", "DaemonSet")
KEYS = {
    "Namespace": NAMESPACES,
    "DeviceClass": (NVIDIA, INTEL, "alias"),
    "DeviceTaintRule": ("rule",),
    "Node": NODES,
    "ResourceSlice": NODES,
    "ResourceClaimTemplate": tuple(f"{namespace}/template" for namespace in NAMESPACES),
    "ResourceClaim": tuple(f"{namespace}/c{index}" for namespace in NAMESPACES for index in range(2)),
    "Pod": tuple(f"{namespace}/p{index}" for namespace in NAMESPACES for index in range(4)),
}
SLOTS = [(kind, key) for kind, keys in KEYS.items() for key in keys]

_PRODUCT = build.attribute("productName")
_SELECTORS = (None, None, None, f'{_PRODUCT} == "H100"', f'{_PRODUCT} != "T4"', build.attribute("nvlink"))
_CONFIG = [{"opaque": {"driver": NVIDIA, "parameters": {"token": SECRET}}}]


def random_cluster(rng):
    """Objects by kind and key."""
    return {slot: obj for slot in SLOTS if (obj := random_object(rng, *slot))}


def random_object(rng, kind, key):
    """One version of an object, or None for its absence."""
    if rng.random() < (0.6 if kind == "DeviceTaintRule" else 0.12):
        return None
    namespace, _, name = key.rpartition("/")
    obj = _MAKERS[kind](rng, name, namespace)
    annotations = obj["metadata"].get("annotations", {}) | {"example.com/note": SECRET}
    obj["metadata"] |= {"uid": f"uid-{key}", "creationTimestamp": _ago(rng), "annotations": annotations}
    return obj


def random_manifest(rng):
    """Something that a user applies."""
    namespace, sort = rng.choice(NAMESPACES), rng.random()
    if sort < 0.25:
        make, name = rng.choice([(build.claim, "c0"), (build.claim, "new"), (build.template, "template")])
        return make(*_requests(rng), name=name, namespace=namespace)
    return random_workload(rng, "new", namespace) if sort < 0.45 else _pod(rng, "new", namespace)


def random_workload(rng, name, namespace):
    kind = rng.choice(WORKLOADS)
    suspend = {"suspend": rng.random() < 0.7} if kind in ("Job", "CronJob") else {}
    return build.workload(kind, _pod(rng, name, namespace), name, **suspend)


def random_policies(rng):
    """Every kind. The Reservation wants more than there is, so that which nodes it holds has no history."""
    gold = {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
    scope = rng.choice([{}, {}, {"deviceClasses": [NVIDIA]}, {"selector": f'{_PRODUCT} == "H100"'}])
    shares = [
        build.policy(
            "FairShare",
            namespace,
            parent="root",
            mode=rng.choice(["Enforce", "Enforce", "Warn"]),
            match={"namespaces": [namespace]},
            quotas=[{"name": "gpu", "nominal": rng.randint(1, 6)}],
        )
        for namespace in NAMESPACES
    ]
    return [
        build.policy("DeviceLimit", "cap", maxPerPod=rng.randint(1, 5), devices=scope, match=rng.choice([{}, gold])),
        build.policy("DeviceLimit", "total", maxPerNamespace=rng.randint(3, 12), match=rng.choice([{}, gold])),
        build.policy("CapacityCheck", "capacity", whenBusy=rng.choice(["Deny", "Warn"])),
        build.policy(
            "ClaimDefaults",
            "defaults",
            prefer=[{"name": "fast", "selectors": build.selectors(f'{_PRODUCT} == "H100"')}],
            fallback=[{"name": "other", "deviceClassName": rng.choice([INTEL, "alias"])}],
        ),
        build.policy(
            "Reservation",
            "hold",
            start=(NOW + timedelta(minutes=rng.choice([-10, 10]))).isoformat(),
            duration="1h",
            leadTime="30m",
            pods=1000,
            perPod={"devices": rng.randint(1, 2)},
            nodeSelector={"matchLabels": {"pool": "training"}},
            **{"for": rng.choice([gold, {"namespaces": ["team-b"]}])},
        ),
        build.policy("FairShare", "root", reclaim="Evict"),
        *shares,
    ]


def _ago(rng):
    return f"{NOW - timedelta(seconds=rng.randint(1, 7200)):%FT%TZ}"


def _namespace(rng, name, _):
    return build.namespace(name, {"tier": rng.choice(["gold", "silver"])})


def _device_class(rng, name, _):
    driver = name if name != "alias" else rng.choice([NVIDIA, INTEL, "nic.example.com"])
    narrower = f" && {build.attribute('index', driver)} < 2" if rng.random() < 0.2 else ""
    serves = {"extendedResourceName": "nvidia.com/gpu"} if name == NVIDIA and rng.random() < 0.7 else {}
    return build.device_class(name, f'device.driver == "{driver}"{narrower}', config=_CONFIG, **serves)


def _taint_rule(rng, name, _):
    chosen = rng.choice([{"driver": NVIDIA}, {"pool": rng.choice(NODES)}, {"device": "gpu-0"}])
    spec = {"deviceSelector": chosen, "taint": {"key": "example.com/broken", "effect": "NoSchedule"}}
    return {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": name},
        "spec": spec,
    }


def _node(rng, name, _):
    return build.node(
        name,
        gpus=rng.choice([0, 2, 4]),
        labels={"pool": rng.choice(["training", "serving"])},
        ready=rng.random() < 0.95,
        taints=[{"key": "dedicated", "effect": "NoSchedule"}] if rng.random() < 0.25 else [],
        unschedulable=rng.random() < 0.05,
    )


def _slice(rng, name, _):
    attributes = rng.choice([{"productName": "H100", "nvlink": True}, {"productName": "L4"}])
    devices = build.gpus(rng.choice([1, 2, 4]), **attributes)
    driver = rng.choice([NVIDIA, NVIDIA, NVIDIA, INTEL])
    return build.resource_slice(name, devices, driver, name, slices=2 if rng.random() < 0.05 else 1)


def _requests(rng):
    def ask():
        device_class = rng.choice([NVIDIA, NVIDIA, NVIDIA, INTEL, "alias"])
        return device_class, rng.choice([1, 1, 1, 2, 3, "All"]), rng.choice(_SELECTORS)

    if rng.random() < 0.15:
        return [build.first_available(build.subrequest("first", *ask()), build.subrequest("second", *ask()))]
    return [build.request(name, *ask()) for name in ("gpu", "more")[: rng.choice([1, 1, 1, 2])]]


def _template(rng, name, namespace):
    return build.template(*_requests(rng), name=name, namespace=namespace, config=_CONFIG)


def _claim(rng, name, namespace):
    if rng.random() < 0.5:
        return build.claim(*_requests(rng), name=name, namespace=namespace, config=_CONFIG)
    devices = rng.sample(["gpu-0", "gpu-1", "gpu-2"], rng.randint(1, 2))
    claim = build.claim(build.request(count=len(devices)), name=name, namespace=namespace)
    claim = build.allocated(claim, rng.choice(NODES), *devices)
    claim["status"]["allocation"]["devices"]["config"] = _CONFIG
    return claim


def _pod(rng, name, namespace):
    claims, templates = rng.choice([([], []), ([], []), (["c0"], []), (["c1"], ["template"]), ([], ["template"])])
    env = [{"name": "TOKEN", "value": SECRET}]
    if rng.random() < 0.05:
        env.append({"name": "NVIDIA_VISIBLE_DEVICES", "value": SECRET})
    container = build.container(
        gpus=rng.choice([0, 0, 0, 1] if claims or templates else [1, 1, 2, 4]),
        resource=rng.choice([I915, "nvidia.com/gpu"]),
        limits={"cpu": rng.choice(["1", "1", "20"])},
        claims=[*claims, *templates],
        env=env,
        args=[SECRET],
    )
    optional = {
        "nodeSelector": {"pool": rng.choice(["training", "serving"])},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "activeDeadlineSeconds": rng.choice([60, 6000]),
        "priority": rng.randint(1, 3),
    }
    spec = {field: value for field, value in optional.items() if rng.random() < 0.3}
    return build.pod(container, name=name, namespace=namespace, claims=claims, templates=templates, **spec)


def _stored_pod(rng, name, namespace):
    pod = _pod(rng, name, namespace)
    stage = rng.choice(["gated", "gated", "released", "unschedulable", "Running", "Running", "Running", "Succeeded"])
    scheduled = {"type": "PodScheduled", "status": "False", "lastTransitionTime": _ago(rng), "message": SECRET}
    if stage in ("Running", "Succeeded"):
        pod["spec"]["nodeName"] = rng.choice(NODES)
        if rng.random() < 0.1:
            pod["metadata"]["deletionTimestamp"] = _ago(rng)
        return pod | {
            "status": {"phase": stage, "startTime": _ago(rng), "conditions": [scheduled | {"status": "True"}]}
        }
    if stage == "gated":
        pod["spec"]["schedulingGates"] = [{"name": QUEUE_GATE}]
    reason = "Unschedulable" if stage == "unschedulable" else "SchedulingGated"
    return pod | {"status": {"phase": "Pending", "conditions": [scheduled | {"reason": reason}]}}


_MAKERS = {
    "Namespace": _namespace,
    "DeviceClass": _device_class,
    "DeviceTaintRule": _taint_rule,
    "Node": _node,
    "ResourceSlice": _slice,
    "ResourceClaimTemplate": _template,
    "ResourceClaim": _claim,
    "Pod": _stored_pod,
}
