"""Creating pods and releasing the queue, on a real control plane."""

import re
import ssl
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter

import yaml

from benchmarks import cluster
from benchmarks.bench import GPUWARDEN, Bench, Result, ms
from benchmarks.pods import TEAMS, new_pod
from tests.support.builders import I915, namespace, node, policy
from tests.support.control_plane import ControlPlane, RequestFailed, eventually
from webhook.model.decoding import Json
from webhook.model.pods.pod import QUEUE_GATE

PHASE_SECONDS = 15
SILENCE_SECONDS = 30
GPUS_PER_NODE = 50
TIGHT_TOTAL = 32
"""Too little room to prebook, so every create is written."""

_SETUPS = {
    "none": "no webhook",
    "policy": "ValidatingAdmissionPolicy",
    "empty": "empty",
    "cap": "cap",
    "total": "total",
    "tight": "total with little room",
}
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')
_NAME = re.compile(rb'"metadata":\{"name":"([^"]+)"')


async def creation(bench: Bench) -> list[Result]:
    """Each setup has a namespace of its own, and they take turns, pod by pod."""
    limits = [
        policy("DeviceLimit", "cap", maxPerPod=1),
        policy("DeviceLimit", "total", maxTotal=10**6, match={"namespaces": ["total"]}),
        policy("DeviceLimit", "tight", maxTotal=TIGHT_TOTAL, match={"namespaces": ["tight"]}),
    ]
    rng, seconds = Random(5), {name: list[float]() for name in _SETUPS}
    with (
        ControlPlane(scheduler=False, controllers=False) as plane,
        bench.gpuwarden(limits, "--kubeconfig", plane.kubeconfig) as server,
        bench.module("empty") as empty,
    ):
        for obj in (
            *map(namespace, _SETUPS),
            *_admission_policy(),
            *webhooks(bench, empty.port, "empty", ["empty"]),
            *webhooks(bench, server.port, "gpuwarden", ["cap", "total", "tight"]),
        ):
            plane.create(obj)
        for name in ("policy", "cap", "total", "tight"):
            eventually(lambda name=name: _is_refused(plane, _pod(rng, name, 2)))
        with bench.profiling("create", server):
            for _ in range(20 + bench.sizes.creates):
                for name in rng.sample(list(_SETUPS), len(_SETUPS)):
                    pod, started = _pod(rng, name), perf_counter()
                    plane.create(pod)
                    seconds[name].append(perf_counter() - started)
                    if name == "tight":
                        plane.delete("Pod", pod["metadata"]["name"], name)
    took = {name: median(times[20:]) for name, times in seconds.items()}
    peers = ", ".join(f"{_SETUPS[name]} {ms(took[name])}" for name in ("empty", "policy", "none"))
    return [
        Result(
            f"Creating a pod under a {_SETUPS[name]}: median, over the empty handler's",
            f"gpuwarden {ms(took[name])}, {peers}",
            took[name] / took["empty"],
            1.15,
        )
        for name in ("cap", "total", "tight")
    ]


async def queue(bench: Bench) -> list[Result]:
    """First gpuwarden releases, then the scheduler binds what it released, so that each has the machine to itself."""
    rng, waiting = Random(6), bench.sizes.waiting
    pods = [_pod(rng, TEAMS[index % len(TEAMS)]) for index in range(waiting)]
    for pod in pods:
        pod["spec"]["schedulingGates"] = [{"name": QUEUE_GATE}]
    nodes = [node(f"node-{i}", GPUS_PER_NODE, cpu="256", memory="1Ti") for i in range(waiting // GPUS_PER_NODE)]
    with ControlPlane(scheduler=False, controllers=False) as plane:
        with ThreadPoolExecutor(8) as pool:
            for objects in ([*map(namespace, TEAMS), *nodes], pods):
                list(pool.map(plane.create, objects))
        print(f"  {waiting} pods wait", file=sys.stderr)
        with (
            closing(pod_events(plane, pods_version(plane))) as watch,
            bench.gpuwarden(cluster.shares(waiting), "--kubeconfig", plane.kubeconfig) as server,
            bench.profiling("queue", server),
        ):
            released, release_rate = rate_of(watch, waiting, b'"schedulingGates":[', present=False)
        with closing(pod_events(plane, pods_version(plane))) as watch:
            plane.start_scheduler()
            bound, bind_rate = rate_of(watch, released, b'"nodeName":"', present=True)
    figures = f"{release_rate:.0f}/s ({released:,} pods), {bind_rate:.0f}/s ({bound:,} pods)"
    flaw = "" if release_rate and bind_rate else "too few pods were released or bound"
    what = f"Releases with {waiting:,} waiting, over the scheduler's binds"
    return [Result(what, figures, release_rate / (bind_rate or 1), 1, at_least=True, flaw=flaw)]


def _pod(rng: Random, where: str, gpus: int = 1) -> Json:
    pod = new_pod(rng, where, "train", "none", i915=gpus)
    return pod | {"metadata": {key: pod["metadata"][key] for key in ("name", "namespace", "labels")}}


def _is_refused(plane: ControlPlane, pod: Json) -> bool:
    try:
        plane.create(pod, dry_run=True)
    except RequestFailed as error:
        return "denied" in error.message
    return False


def _only_in(namespaces: list[str]) -> Json:
    return {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}


def webhooks(bench: Bench, port: int, name: str, namespaces: list[str]) -> list[Json]:
    command = [*GPUWARDEN, "manifests", "--url", f"https://127.0.0.1:{port}", "--cert-dir", str(bench.certs)]
    documents = yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout)
    configurations = [obj for obj in documents if obj["kind"].endswith("WebhookConfiguration")]
    for configuration in configurations:
        configuration["metadata"]["name"] = configuration["metadata"]["name"].replace("gpuwarden", name)
        for webhook in configuration["webhooks"]:
            webhook["namespaceSelector"] = _only_in(namespaces)
    return configurations


def _admission_policy() -> list[Json]:
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "cap"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    asked = f"object.spec.containers.map(c, int(c.?resources.?limits[?'{I915}'].orValue('0'))).sum()"
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": _only_in(["policy"])},
        "validations": [{"expression": f"{asked} <= 1"}],
    }
    binding = {"policyName": "cap", "validationActions": ["Deny"]}
    return [
        common | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def pod_events(plane: ControlPlane, version: str, where: str = "") -> Iterator[bytes]:
    return watch_events(plane, f"/api/v1/namespaces/{where}/pods" if where else "/api/v1/pods", version)


def watch_events(
    plane: ControlPlane, path: str, version: str, silence: float | None = SILENCE_SECONDS
) -> Iterator[bytes]:
    """Yield events until a silence. The API server drops a watcher that falls behind, so it resumes where it was."""
    token = yaml.safe_load(Path(plane.kubeconfig).read_text())["users"][0]["user"]["token"]
    tls, headers = ssl.create_default_context(cafile=plane.ca_file), {"Authorization": f"Bearer {token}"}
    with (
        closing(HTTPSConnection("127.0.0.1", plane.port, timeout=silence, context=tls)) as watch,
        suppress(TimeoutError),
    ):
        while True:
            watch.request("GET", f"{path}?watch=true&resourceVersion={version}", headers=headers)
            for line in watch.getresponse():
                if not (found := _VERSION.search(line)):
                    raise RuntimeError(f"watching {path} failed: {line[:300]!r}")
                version = found[1].decode()
                yield line


def pods_version(plane: ControlPlane) -> str:
    return plane.request("GET", "/api/v1/pods", limit=1)["metadata"]["resourceVersion"]


def rate_of(
    events: Iterator[bytes], most: int, mark: bytes, present: bool, seconds: float = PHASE_SECONDS
) -> tuple[int, float]:
    """Pods a second that gain or lose `mark`, from the first that does. Events are not decoded, to spare the CPU."""
    names: set[bytes] = set()
    first = last = 0.0
    for line in events:
        if (mark in line) == present and (name := _NAME.search(line)) and name[1] not in names:
            names.add(name[1])
            first, last = first or perf_counter(), perf_counter()
        if len(names) >= most or (first and perf_counter() > first + seconds):
            break
    return len(names), (len(names) - 1) / (last - first) if last > first else 0
