"""A real control plane under one queue, with a stand-in for kubelets and a meter for what the work costs."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException

from benchmarks.bench import Server
from benchmarks.live import watch_events
from tests.support.control_plane import ControlPlane
from webhook.model.decoding import Json

BRIEF = "example.com/brief"
"""A pod with this label succeeds as soon as it is bound. Others run until they are told to finish."""
CLIENTS = 8
PATIENCE_SECONDS = 300
QUIET_SECONDS, QUIET_CORES, QUIET_TRIES = 1.5, 0.13, 40

_REQUESTS = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)", re.MULTILINE)
_WRITES = "POST", "PUT", "PATCH", "APPLY", "DELETE"


@dataclass
class Cost:
    """Times are in seconds, and those named after a process are of its CPU."""

    product: float = 0
    api_server_and_etcd: float = 0
    wall: float = 0
    writes: Counter[str] = field(default_factory=Counter)
    """By resource, without Leases. Those of the client, the controllers and the stand-in kubelets are included."""

    @property
    def cpu(self) -> float:
        return self.product + self.api_server_and_etcd


class Testbed:
    """Follows pods and Jobs by watch. The tests' pretend kubelets poll, which would add to the API server's CPU."""

    def __init__(self, plane: ControlPlane, product: Server) -> None:
        self.plane, self.product = plane, product
        self.bound: dict[str, Json] = {}
        """The metadata of each pod that has ever been bound, by its name."""
        self.complete_jobs: set[str] = set()
        self._kubelets = [ThreadPoolExecutor(1) for _ in range(CLIENTS)]
        self.watch("/api/v1/pods", self._on_pod)
        self.watch("/apis/batch/v1/jobs", self._on_job)

    def close(self) -> None:
        for kubelet in self._kubelets:
            kubelet.shutdown(cancel_futures=True)

    def watch(self, path: str, handle: Callable[[Json], object]) -> None:
        """Call `handle` from a thread with each version of each object, until the control plane stops."""
        events = watch_events(self.plane, path, "0", silence=None)

        def follow() -> None:
            with suppress(OSError, HTTPException, json.JSONDecodeError, RuntimeError):
                for line in events:
                    handle(json.loads(line)["object"])

        threading.Thread(target=follow, daemon=True).start()

    def submit(self, objects: Iterable[Json]) -> None:
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(self.plane.create, objects))

    def finish(self, job: str) -> None:
        """Have the bound pods of this Job succeed."""
        for metadata in list(self.bound.values()):
            if metadata.get("labels", {}).get("job-name") == job:
                self._report(metadata, phase="Succeeded")

    def wait_for(self, what: str, count: int, seen: Sized) -> None:
        """Return once `seen`, which a watch fills, has `count` members."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(seen) < count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{len(seen)} of {count} {what} after {PATIENCE_SECONDS} s")
            time.sleep(0.01)

    def wait_until_quiet(self) -> None:
        programs = "kube-apiserver", "etcd", "kube-controller-manager", "kube-scheduler"
        for _ in range(QUIET_TRIES):
            before = self.product.cpu_seconds() + self._cpu_of(*programs)
            time.sleep(QUIET_SECONDS)
            if self.product.cpu_seconds() + self._cpu_of(*programs) - before < QUIET_CORES * QUIET_SECONDS:
                return

    @contextmanager
    def metered(self) -> Iterator[Cost]:
        """Fill in the cost when the block ends. CPU and writes are counted on until the cluster is quiet."""
        self.wait_until_quiet()
        cost, writes = Cost(), self._writes()
        product, store, started = self.product.cpu_seconds(), self._cpu_of("kube-apiserver", "etcd"), time.monotonic()
        yield cost
        cost.wall = time.monotonic() - started
        self.wait_until_quiet()
        cost.product = self.product.cpu_seconds() - product
        cost.api_server_and_etcd = self._cpu_of("kube-apiserver", "etcd") - store
        cost.writes = self._writes() - writes

    def _cpu_of(self, *programs: str) -> float:
        return sum(Server(self.plane.pid_of(program), 0).cpu_seconds() for program in programs)

    def _writes(self) -> Counter[str]:
        writes = Counter[str]()
        for labels, count in _REQUESTS.findall(self.plane.request("GET", "/metrics")):
            label = dict(re.findall(r'(\w+)="(.*?)"', labels))
            if label["verb"] in _WRITES and label["resource"] != "leases":
                resource = f"{label['resource']}/{label['subresource']}".rstrip("/")
                writes[resource if label["code"] < "300" else f"{resource} ({label['code']})"] += int(float(count))
        return writes

    def _on_job(self, job: Json) -> None:
        if any(condition["type"] == "Complete" for condition in job["status"].get("conditions", ())):
            self.complete_jobs.add(job["metadata"]["name"])

    def _on_pod(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if "nodeName" not in pod["spec"] or metadata["name"] in self.bound:
            return
        if BRIEF in metadata.get("labels", {}):
            self._report(metadata, phase="Succeeded")
        else:
            self._report(metadata, phase="Running", conditions=[{"type": "Ready", "status": "True"}])
        self.bound[metadata["name"]] = metadata

    def _report(self, metadata: Json, **status: object) -> None:
        """Patch the pod's status. One pod's patches all go through one thread, so they stay in order."""
        name, patch = metadata["name"], {"status": status}
        kubelet = self._kubelets[hash(name) % CLIENTS]
        kubelet.submit(self.plane.patch, "Pod", name, metadata["namespace"], patch, subresource="status")
