"""Every kind at once on two replicas, under seeded churn and through the death of the leader.

SOAK_SEED and SOAK_ROUNDS give other and longer runs.
"""

import json
import os
import subprocess
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from random import Random

import pytest

from tests.e2e.reservations import OWNER, in_seconds, reservation
from tests.queue.simulation import PREFERENCE, cohort, in_group, team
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
from tests.support.warden import Warden, enforce, register, replica, wait_until_called
from webhook.cluster.groups import GROUP_LABEL

SEED, ROUNDS = int(os.environ.get("SOAK_SEED", 1)), int(os.environ.get("SOAK_ROUNDS", 6))
TEAMS, UNSHARED = ("team-a", "team-b", "team-c"), "no-share"
TENANTS = (*TEAMS, UNSHARED)
PER_NAMESPACE, TOTAL, POOL, BORROWER_CAP = 28, 60, 48, 16
RACK, CARDS, GANG, GANG_SIZE = "example.com/rack", "soak/cards", "soak/gang", "soak/gang-size"
SIZES = (1, 2, 4, 8)
_H100 = [{"name": "h100", "selectors": selectors(f'{attribute("model")} == "H100"')}]
POLICIES = [
    policy("DeviceLimit", maxPerPod=8, maxPerNamespace=PER_NAMESPACE, maxTotal=TOTAL, match={"namespaces": TENANTS}),
    policy("CapacityCheck"),
    policy("ClaimDefaults", requests={"deviceClassName": NVIDIA}, prefer=_H100),
    policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": True}]),
    cohort(nominal=8, reclaim="Evict"),
    team("team-a", 16),
    team("team-b", 16),
    team("team-c", 8, borrowingLimit=8),
]


@pytest.fixture
def replicas(control_plane, tmp_path):
    objects = [*map(namespace, (*TENANTS, OWNER)), device_class()]
    for at in range(4):
        objects += [
            node(f"plugin-{at}", gpus=8, labels={"pool": "plugin", RACK: f"p{at // 2}"}),
            node(f"dra-{at}", labels={RACK: f"d{at // 2}"}),
            resource_slice(f"dra-{at}", gpus(8, model="H100" if at < 2 else "A100")),
        ]
    objects += [template(request(count=n), name=f"gpus-{n}", namespace=where) for where in TENANTS for n in SIZES]
    for obj in objects:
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


def is_live(each):
    return each["status"]["phase"] not in ("Succeeded", "Failed")


def peaks_in(path):
    """The most that pods past the gate have held at any moment."""
    held, peaks = {}, Counter()
    for line in path.read_text().partition("last-event")[0].splitlines()[:-1]:
        event = json.loads(line)
        each, meta = event["object"], event["object"]["metadata"]
        holds = event["type"] != "DELETED" and is_live(each) and not each["spec"].get("schedulingGates")
        held[meta["uid"]] = meta["namespace"], holds * int(meta.get("labels", {}).get(CARDS, 0))
        use = Counter()
        for where, cards in held.values():
            use[where] += cards
        peaks |= use + Counter(total=sum(use[name] for name in TENANTS), pool=sum(use[name] for name in TEAMS))
    return peaks


class Tenants:
    """They submit work, and play the kubelets. A gang finishes only if all of it runs."""

    def __init__(self, plane):
        self.plane, self.rng, self._serial = plane, Random(SEED), count()

    def submit_one(self, where):
        rng, name = self.rng, f"work-{next(self._serial)}"
        members, dra = rng.choice((1, 1, 1, 2, 2, 3)), rng.random() < 0.5
        size = rng.choice({1: (1, 1, 2, 4, 8), 2: (2, 4, 8), 3: (1, 2, 4)}[members])
        self.submit(where, name, members, size, dra, **({"affinity": PREFERENCE} if rng.random() < 0.2 else {}))

    def submit(self, where, name, members, size, dra=False, **fields):
        claims = [f"gpus-{size}"] * dra
        main = container(gpus=0 if dra else size, limits={"cpu": "2"}, claims=claims)
        labels = {CARDS: str(size), GANG: name, GANG_SIZE: str(members)}
        fields |= {"namespace": where, "templates": claims}
        if members > 1 and where == UNSHARED:
            member = pod(main, labels=labels, **fields)
            self._create(
                workload("Job", member, name, completionMode="Indexed", parallelism=members, completions=members)
            )
            return
        if members > 1:
            labels[GROUP_LABEL], fields["annotations"] = name, in_group(name, members)["annotations"]
        for at in range(members):
            self._create(pod(main, name=f"{name}-{at}", labels=labels, **fields))

    def _create(self, obj):
        def is_stored():
            meta = obj["metadata"]
            return self.plane.get(obj["kind"], meta["name"], meta["namespace"]) or self.plane.create(obj)

        eventually(is_stored)

    def gangs(self):
        """The pods that run or wait. Those that were evicted stop here."""
        gangs = defaultdict(list)
        for each in filter(is_live, self.plane.list("Pod", labelSelector=GANG)):
            meta = each["metadata"]
            if "deletionTimestamp" in meta:
                with suppress(RequestFailed):
                    self.plane.delete("Pod", meta["name"], meta["namespace"])
            else:
                gangs[meta["labels"][GANG]].append(each)
        return gangs

    def finish(self, part):
        for members in self.gangs().values():
            if _bound(members) == _size(members) and self.rng.random() < part:
                for meta in (each["metadata"] for each in members):
                    with suppress(RequestFailed):
                        done = {"status": {"phase": "Succeeded"}}
                        self.plane.patch("Pod", meta["name"], meta["namespace"], done, subresource="status")

    def all_have_an_answer(self):
        """Every pod is released, or has been told why not."""
        told = {each["involvedObject"]["uid"] for each in self.plane.list("Event", fieldSelector="reason=Queued")}
        gated = (pods for pods in self.gangs().values() if all("schedulingGates" in each["spec"] for each in pods))
        assert not [_describe(pods) for pods in gated if not any(each["metadata"]["uid"] in told for each in pods)]
        return True

    def none_runs_in_part(self):
        """Nothing finishes meanwhile, so a gang that lacks room stays as it is."""
        started = (pods for pods in self.gangs().values() if any("schedulingGates" not in p["spec"] for p in pods))
        assert not [_describe(pods) for pods in started if _size(pods) > 1 and _bound(pods) < _size(pods)]
        return True

    def all_have_finished(self):
        self.finish(1)
        assert not [_describe(members) for members in self.gangs().values()]
        return all(job["status"].get("succeeded") == job["spec"]["completions"] for job in self.plane.list("Job"))


def _bound(members):
    return sum("nodeName" in each["spec"] for each in members)


def _size(members):
    return int(members[0]["metadata"]["labels"][GANG_SIZE])


def _describe(members):
    return [
        f"{each['metadata']['namespace']}/{each['metadata']['name']}: "
        f"{each['spec'].get('nodeName') or [c.get('message') for c in each['status'].get('conditions', ())]}"
        for each in members
    ]


def test_no_limit_is_passed_no_group_runs_in_part_and_all_work_gets_done(control_plane, replicas, tmp_path):
    tenants, events = Tenants(control_plane), tmp_path / "events"
    with recording(control_plane, events):
        for turn in range(ROUNDS):
            if turn == ROUNDS // 4:
                control_plane.apply(reservation(start=in_seconds(2), pods=2, perPod={"devices": 8}, whenBlocked="Wait"))
                tenants.submit(OWNER, "owner", 2, 8)
            for where in tenants.rng.choices(TENANTS, k=8):
                tenants.submit_one(where)
            tenants.finish(0.4)
            if turn == ROUNDS // 2:
                eventually(lambda: [each for each in replicas if "gpuwarden_leader 1" in each.get("/metrics")])[
                    0
                ].kill()
            eventually(tenants.all_have_an_answer, 60, 0.2)
            eventually(tenants.none_runs_in_part, 60, 0.2)
        eventually(tenants.all_have_finished, 120, 0.2)
    peaks = peaks_in(events)
    assert max(peaks[name] for name in TENANTS) <= PER_NAMESPACE
    assert POOL // 2 < peaks["pool"] <= POOL
    assert peaks["total"] <= TOTAL
    assert peaks["team-c"] <= BORROWER_CAP
    assert peaks[OWNER] == 16
