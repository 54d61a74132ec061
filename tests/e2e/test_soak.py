"""Every kind at once on two replicas, with volumes, priorities, neighbours, a lost node and a leader that dies.

SOAK_SEED and SOAK_ROUNDS give other and longer runs.
"""

import json
import os
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from random import Random

import pytest

from tests.e2e.reservations import OWNER, in_seconds, reservation
from tests.queue.simulation import PREFERENCE, cohort, team
from tests.support.balancer import Balancer
from tests.support.builders import (
    NVIDIA,
    attribute,
    container,
    device_class,
    gpus,
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    selectors,
    template,
    workload,
)
from tests.support.control_plane import RequestFailed, eventually
from tests.support.pretend_kubelets import PretendKubelets
from tests.support.scheduling import mounts, on_nodes, persistent_volume, volume_claim
from tests.support.warden import Warden, enforce, register, replica, wait_until_called
from webhook.model.pods.pod import WITHDRAWN

SEED, ROUNDS = int(os.environ.get("SOAK_SEED", 1)), int(os.environ.get("SOAK_ROUNDS", 8))
TEAMS, UNSHARED, NEIGHBOURS = ("team-a", "team-b", "team-c"), "no-share", "neighbours"
TENANTS = (*TEAMS, UNSHARED)
PER_NAMESPACE, TOTAL, POOL, BORROWER_CAP = 28, 60, 48, 16
RACK, CARDS, JOB, GROUP_SIZE = "example.com/rack", "soak/cards", "soak/job", "soak/group-size"
SIZES, RACKS = (1, 2, 4, 8), {False: ("p0", "p1"), True: ("d0", "d1")}
PRIORITIES = {"low": -100, "normal": 0, "high": 100}
GROUP_TIMEOUT, LEEWAY = 6, 20
"""Seconds. The leeway is for a new leader, whose clock starts afresh, and for a busy machine."""
NEVER_PULLED = "no-such-image"

_H100 = [{"name": "h100", "selectors": selectors(f'{attribute("model")} == "H100"')}]
POLICIES = [
    policy("DeviceLimit", maxPerPod=8, maxPerNamespace=PER_NAMESPACE, maxTotal=TOTAL, match={"namespaces": TENANTS}),
    policy("CapacityCheck"),
    policy("ClaimDefaults", requests={"deviceClassName": NVIDIA}, prefer=_H100),
    policy(
        "Placement", groups="Auto", keepTogether=[{"key": RACK, "required": True}], groupTimeout=f"{GROUP_TIMEOUT}s"
    ),
    cohort(nominal=8, reclaim="Evict", preempt="LowerPriority"),
    team("team-a", 16),
    team("team-b", 16),
    team("team-c", 8, borrowingLimit=8),
]


def furniture():
    yield from (*map(namespace, (*TENANTS, OWNER, NEIGHBOURS)), device_class())
    for name, value in PRIORITIES.items():
        yield {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}
    for at in range(4):
        yield node(f"plugin-{at}", gpus=8, labels={"pool": "plugin", RACK: f"p{at // 2}"})
        yield node(f"dra-{at}", labels={RACK: f"d{at // 2}"})
        yield resource_slice(f"dra-{at}", gpus(8, model="H100" if at < 2 else "A100"))
    for where in TENANTS:
        yield from (template(request(count=size), name=f"gpus-{size}", namespace=where) for size in SIZES)
        for rack in (*RACKS[False], *RACKS[True]):
            yield persistent_volume(f"{where}-{rack}", on_nodes(RACK, rack), modes=["ReadWriteMany"])
            yield volume_claim(rack, where, modes=["ReadWriteMany"], volumeName=f"{where}-{rack}")


@pytest.fixture
def replicas(control_plane, tmp_path):
    for obj in furniture():
        control_plane.create(obj)
    both = [replica(control_plane, tmp_path) for _ in range(2)]
    with Balancer(each.port for each in both) as service, ExitStack() as stack:
        register(control_plane, service.url, both[0].certs)
        stack.callback(lambda: [each.kill() for each in both if each.process])
        with ThreadPoolExecutor() as pool:
            list(pool.map(Warden.start, both))
        wait_until_called(control_plane)
        for each in POLICIES:
            control_plane.apply(each)
        enforce(control_plane, *POLICIES)
        yield both
        for each in both:
            assert "Traceback" not in each.log.read_text()


@contextmanager
def recording(plane, path):
    """Every change to a pod, in the API server's order, goes into the file."""
    version = plane.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    watch = f"/api/v1/pods?watch=true&resourceVersion={version}"
    command = [plane.bin / "kubectl", "--kubeconfig", plane.kubeconfig, "get", "--raw", watch]
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            yield
            plane.create(pod(name="last-event", namespace="default"))
            eventually(lambda: "last-event" in path.read_text())
        finally:
            process.kill()


def changes_in(path):
    return map(json.loads, path.read_text().partition("last-event")[0].splitlines()[:-1])


def has_condition(each, **fields):
    return any(fields.items() <= condition.items() for condition in each["status"].get("conditions", ()))


def holds_gpus(each):
    is_released = not (each["spec"].get("schedulingGates") or has_condition(each, type=WITHDRAWN))
    return is_released and each["status"]["phase"] not in ("Succeeded", "Failed")


def peaks_in(path):
    """The most that pods past the queue have held at any moment. One on a lost node counts until it is deleted."""
    held, peaks = {}, Counter()
    for event in changes_in(path):
        each, meta = event["object"], event["object"]["metadata"]
        holds = event["type"] != "DELETED" and holds_gpus(each)
        held[meta["uid"]] = meta["namespace"], holds * int(meta.get("labels", {}).get(CARDS, 0))
        use = Counter()
        for where, cards in held.values():
            use[where] += cards
        peaks |= use + Counter(total=sum(use[name] for name in TENANTS), pool=sum(use[name] for name in TEAMS))
    return peaks


def preempted_by_scheduler(path):
    pods = (event["object"] for event in changes_in(path))
    victims = (each["metadata"] for each in pods if has_condition(each, reason="PreemptionByScheduler"))
    return {f"{meta['namespace']}/{meta['name']}" for meta in victims if meta["namespace"] in TENANTS}


class Kubelets(PretendKubelets):
    def report(self, pod, phase, state):
        if phase == "Running" and pod["spec"]["containers"][0]["image"] == NEVER_PULLED:
            phase, state = "Pending", {"waiting": {"reason": "ImagePullBackOff"}}
        super().report(pod, phase, state)

    def set_ready(self, name, is_ready):
        (self.nodes.add if is_ready else self.nodes.discard)(name)
        taints = [] if is_ready else [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
        self.plane.patch("Node", name, None, {"spec": {"taints": taints}})
        status = {"conditions": [{"type": "Ready", "status": "True" if is_ready else "Unknown"}]}
        self.plane.patch("Node", name, None, {"status": status}, subresource="status")


class Tenants:
    """They submit Jobs that may not fail even once. A group gets on only while all of it runs."""

    def __init__(self, plane, kubelets):
        self.plane, self.kubelets, self.rng, self._serial = plane, kubelets, Random(SEED), count()
        self.hopeless, self.longest_broken, self._broken_since = set(), 0, {}

    def submit_one(self, where):
        rng = self.rng
        pods, dra = rng.choice((1, 1, 1, 2, 2, 3)), rng.random() < 0.4
        size = rng.choice({1: (1, 1, 2, 4, 8), 2: (2, 4, 8), 3: (1, 2, 4)}[pods])
        fields = {"priorityClassName": rng.choice(("normal", "normal", "high")) if where in TEAMS else "normal"}
        fields |= {"affinity": PREFERENCE} if rng.random() < 0.2 else {}
        fields |= {"volumes": mounts(rng.choice(RACKS[dra]))} if rng.random() < 0.3 else {}
        self.submit(where, pods, size, dra, is_group=rng.random() < 0.7, **fields)

    def submit(self, where, pods, size, dra=False, is_group=True, image="app", **fields):
        name, claims = f"job-{next(self._serial)}", [f"gpus-{size}"] * dra
        main = container(gpus=0 if dra else size, limits={"cpu": "2"}, claims=claims) | {"image": image}
        labels = {CARDS: str(size), JOB: name, GROUP_SIZE: str(pods if is_group else 1)}
        member = pod(main, labels=labels, namespace=where, templates=claims, **fields)
        mode = "Indexed" if is_group else "NonIndexed"
        self._create(
            workload("Job", member, name, completionMode=mode, parallelism=pods, completions=pods, backoffLimit=0)
        )
        return name

    def add_neighbour(self):
        """It has no devices, and leaves little CPU for the pods that do."""
        name, priority = f"neighbour-{next(self._serial)}", self.rng.choice(("low", "normal"))
        self._create(pod(container(limits={"cpu": "28"}), name=name, namespace=NEIGHBOURS, priorityClassName=priority))

    def finish(self, part):
        """Also notes how long each group has held GPUs without being able to run."""
        now, broken = time.monotonic(), set()
        for name, pods in self._released().items():
            runs = [each for each in pods if each["status"]["phase"] == "Running" and self._is_reachable(each)]
            size = int(pods[0]["metadata"]["labels"][GROUP_SIZE])
            done = self.plane.get("Job", name, pods[0]["metadata"]["namespace"])["status"].get("succeeded", 0)
            if size > 1 and len(runs) + done < size:
                broken.add((name, pods[0]["metadata"]["creationTimestamp"]))
            elif self.rng.random() < part:
                self._exit(runs)
        self._exit(each for each in self.plane.list("Pod", NEIGHBOURS) if holds_gpus(each) and self.rng.random() < part)
        self._broken_since = {key: self._broken_since.get(key, now) for key in broken}
        self.longest_broken = max([self.longest_broken, *(now - since for since in self._broken_since.values())])

    def let_time_pass(self, seconds):
        for _ in range(seconds * 2):
            self.finish(0.12)
            time.sleep(0.5)

    def all_have_finished(self):
        self.finish(1)
        jobs = (job for job in self.plane.list("Job") if job["metadata"]["name"] not in self.hopeless)
        left = [job for job in jobs if not (has_condition(job, type="Complete") or has_condition(job, type="Failed"))]
        assert not [(job["metadata"]["name"], job["metadata"].get("annotations"), job["status"]) for job in left]
        return True

    def _released(self):
        by_job = defaultdict(list)
        for each in filter(holds_gpus, self.plane.list("Pod", labelSelector=JOB)):
            if "deletionTimestamp" not in each["metadata"]:
                by_job[each["metadata"]["labels"][JOB]].append(each)
        return by_job

    def _is_reachable(self, each):
        return each["spec"]["nodeName"] in self.kubelets.nodes

    def _exit(self, pods):
        for each in pods:
            with suppress(RequestFailed):
                self.kubelets.exit(each, 0)

    def _create(self, obj):
        meta = obj["metadata"]
        eventually(lambda: self.plane.get(obj["kind"], meta["name"], meta["namespace"]) or self.plane.create(obj))


def replace_leader(replicas):
    (leader,) = eventually(lambda: [each for each in replicas if "\ngpuwarden_leader 1" in each.get("/metrics")])
    leader.kill()
    leader.start()


def test_no_limit_is_passed_no_job_fails_and_no_gpu_is_held_in_vain(control_plane, replicas, tmp_path):
    plane, changes = control_plane, tmp_path / "changes"
    with recording(plane, changes), Kubelets(plane) as kubelets:
        kubelets.nodes.update(each["metadata"]["name"] for each in plane.list("Node"))
        tenants, lost = Tenants(plane, kubelets), None
        tenants.hopeless.add(tenants.submit("team-a", 2, 2, image=NEVER_PULLED))
        tenants.hopeless.add(tenants.submit("team-b", 2, 8, volumes=mounts("misspelled")))
        for turn in range(ROUNDS):
            if turn == 1:
                plane.apply(reservation(start=in_seconds(2), pods=2, perPod={"devices": 8}))
                tenants.submit(OWNER, 2, 8)
            for where in tenants.rng.choices(TENANTS, k=6):
                tenants.submit_one(where)
            tenants.add_neighbour()
            if turn % 8 == 2:
                kubelets.set_ready(lost := tenants.rng.choice(sorted(kubelets.nodes)), False)
            if turn % 8 == 6:
                kubelets.set_ready(lost, True)
            if turn % 4 == 3:
                replace_leader(replicas)
            tenants.let_time_pass(2)
        if lost:
            kubelets.set_ready(lost, True)
        eventually(tenants.all_have_finished, 120 + 5 * ROUNDS, 0.3)
    jobs, peaks = plane.list("Job"), peaks_in(changes)
    stops = Counter(each["reason"] for each in plane.list("Event", fieldSelector="source=gpuwarden,type=Warning"))
    print(f"{len(jobs)} Jobs, {dict(stops)}, {dict(peaks)}, broken for at most {tenants.longest_broken:.0f} s")
    assert not preempted_by_scheduler(changes)
    assert not [
        job["metadata"]["name"] for job in jobs if job["status"].get("failed") or has_condition(job, type="Failed")
    ]
    assert max(peaks[name] for name in TENANTS) <= PER_NAMESPACE
    assert POOL // 2 < peaks["pool"] <= POOL
    assert peaks["total"] <= TOTAL
    assert peaks["team-c"] <= BORROWER_CAP
    assert peaks[OWNER] == 16
    assert GROUP_TIMEOUT / 2 < tenants.longest_broken < GROUP_TIMEOUT + LEEWAY
    assert stops["GroupBroken"]
