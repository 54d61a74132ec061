"""Placement between a real API server, a real scheduler and the Job controller."""

import json
from collections import Counter

import pytest

from tests.e2e.test_queue import told
from tests.queue.simulation import GATE, cohort, in_group
from tests.support.builders import (
    NAMESPACE,
    container,
    device_class,
    gpus,
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    template,
    workload,
)
from tests.support.control_plane import RequestFailed, eventually
from tests.support.offline import gpuwarden
from tests.support.warden import enforce, installed

RACK, HOSTNAME = "example.com/rack", "kubernetes.io/hostname"
JOB_NAME = "batch.kubernetes.io/job-name"
PLUGIN_NODES = [f"r{rack}-{at}" for rack in range(3) for at in range(3)]
DRA_NODES = ["d0-0", "d0-1", "d1-0"]
PACK, SHARE = policy("Placement"), cohort("team", 100, match={"namespaces": [NAMESPACE]})
ROUTES = ("plugin", "dra")


def rack_of(name):
    return name.partition("-")[0]


@pytest.fixture(scope="module")
def warden(control_plane):
    objects = [namespace(), device_class(), *(template(request(count=n), name=f"gpus-{n}") for n in (1, 8))]
    for name in (*PLUGIN_NODES, *DRA_NODES):
        objects.append(node(name, gpus=8 * (name in PLUGIN_NODES), labels={RACK: rack_of(name)}))
    for obj in (*objects, *(resource_slice(name, gpus(8)) for name in DRA_NODES)):
        control_plane.create(obj)
    with installed(control_plane) as running:
        yield running
        assert "Traceback" not in running.log.read_text()
        assert "nominated node" not in running.log.read_text()


@pytest.fixture
def plane(control_plane, warden):
    yield control_plane
    for job in control_plane.list("Job"):
        control_plane.delete("Job", job["metadata"]["name"], NAMESPACE)
    eventually(lambda: not remove_pods(control_plane) and not control_plane.list("ResourceClaim"), timeout=60)
    for kind in ("Placement", "FairShare", "DeviceLimit", "CapacityCheck"):
        for each in control_plane.list(kind):
            control_plane.delete(kind, each["metadata"]["name"])


def remove_pods(plane, selector=None):
    path = f"/api/v1/namespaces/{NAMESPACE}/pods"
    return plane.request("DELETE", path, {"gracePeriodSeconds": 0}, labelSelector=selector)["items"]


def gpu_pod(name="pod", size=1, route="plugin", ports=(), **fields):
    """It asks for CPU, by which the scheduler would spread it."""
    claims = [f"gpus-{size}"] * (route == "dra")
    main = container(gpus=0 if claims else size, limits={"cpu": "2"}, claims=claims, ports=list(ports))
    return pod(main, name=name, templates=claims, **fields)


def start_job(plane, name, pods, size, route="plugin", labelled=False, **fields):
    member = gpu_pod(size=size, route=route, **fields)
    job = workload("Job", member, name, completionMode="Indexed", parallelism=pods, completions=pods)
    if labelled:
        job["spec"]["template"]["metadata"] = in_group(labelled, pods)
    plane.create(job)


def pods_of(plane, job=None):
    return plane.list("Pod", NAMESPACE, labelSelector=job and f"{JOB_NAME}={job}")


def nodes_of(plane, job=None):
    return sorted(each["spec"]["nodeName"] for each in pods_of(plane, job) if "nodeName" in each["spec"])


def running_jobs(plane, jobs, pods):
    """The nodes of those jobs that are bound whole."""
    return {job: nodes for job in jobs if len(nodes := nodes_of(plane, job)) == pods}


def waits_whole(plane, job, reason):
    stored = plane.get("Job", job, NAMESPACE)
    return stored["spec"]["suspend"] and not pods_of(plane, job) and told(plane, stored, reason)


def take_turns(plane, jobs, pods, reason):
    """All jobs but one run, and that one follows when another ends. Returns the nodes of each."""
    running = eventually(lambda: len(found := running_jobs(plane, jobs, pods)) == len(jobs) - 1 and found)
    (last,) = set(jobs) - set(running)
    eventually(lambda: waits_whole(plane, last, reason))
    plane.delete("Job", first := min(running), NAMESPACE)
    eventually(lambda: not remove_pods(plane, f"{JOB_NAME}={first}"))
    return running | eventually(lambda: running_jobs(plane, [last], pods))


@pytest.mark.parametrize("policies", [[PACK], [PACK, SHARE]], ids=["alone", "with a share"])
@pytest.mark.parametrize("route", ROUTES)
def test_small_pods_leave_whole_nodes_for_large_ones(plane, route, policies):
    enforce(plane, *policies)
    for at in range(3):
        assert plane.create(gpu_pod(f"trickle-{at}", route=route))["spec"]["schedulingGates"] == GATE
        eventually(lambda at=at: len(nodes_of(plane)) > at)
    for at in range(7):
        plane.create(gpu_pod(f"burst-{at}", route=route))
    eventually(lambda: len(nodes_of(plane)) == 10)
    assert sorted(Counter(nodes_of(plane)).values()) == [2, 8]
    plane.create(gpu_pod("large", 8, route))
    eventually(lambda: len(nodes_of(plane)) == 11)


def test_without_a_share_a_lone_pod_without_room_goes_to_the_scheduler(plane):
    enforce(plane, PACK)
    for name in ("first", "second"):
        created = plane.create(gpu_pod(name, 8, nodeSelector={HOSTNAME: "r0-0"}))
        eventually(lambda: nodes_of(plane))
    eventually(lambda: told(plane, created, "Insufficient"))


@pytest.mark.parametrize("required", [True, False])
def test_jobs_get_a_rack_each_and_the_fourth_starts_whole(plane, required):
    enforce(plane, policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": required}]))
    for name in "abc":
        start_job(plane, name, 2, 8)
    start_job(plane, "d", 2, 8)
    if required:
        racks = [set(map(rack_of, nodes)) for nodes in take_turns(plane, "abcd", 2, f"no one value of {RACK}").values()]
        assert racks[3] == racks[0]
        assert all(each["spec"]["nodeSelector"] == {RACK: rack_of(each["spec"]["nodeName"])} for each in pods_of(plane))
    else:
        eventually(lambda: len(nodes_of(plane)) == 8)
        racks = sorted((set(map(rack_of, nodes)) for nodes in running_jobs(plane, "abcd", 2).values()), key=len)
        assert len(racks[3]) == 2
        assert not any("nodeSelector" in each["spec"] for each in pods_of(plane))
    assert sorted(map(sorted, racks[:3])) == [["r0"], ["r1"], ["r2"]]


def test_jobs_with_claims_take_turns_on_the_one_rack_that_is_large_enough(plane):
    enforce(plane, policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": True}]))
    for name in "ab":
        start_job(plane, name, 2, 8, "dra")
    assert list(take_turns(plane, "ab", 2, "its group").values()) == [["d0-0", "d0-1"]] * 2


def test_a_required_rack_narrows_the_pod_s_own_affinity(plane):
    enforce(plane, policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": True}]))
    terms = [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["r0-0", "r2-0", "r2-2"]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    start_job(plane, "a", 2, 8, affinity=affinity, nodeSelector={RACK: "r2"})
    start_job(plane, "b", 1, 8, affinity=affinity)
    eventually(lambda: nodes_of(plane, "a") == ["r2-0", "r2-2"] and nodes_of(plane, "b") == ["r0-0"])


_TRAINERS = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "trainer"}}}
_APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TRAINERS]}}
ONE_FOR_EACH_NODE = {
    "anti-affinity": {"affinity": _APART},
    "host port": {"ports": [{"containerPort": 29500, "hostPort": 29500}]},
}


@pytest.mark.parametrize(("rule", "fields"), ONE_FOR_EACH_NODE.items(), ids=list(ONE_FOR_EACH_NODE))
def test_jobs_of_one_pod_for_each_node_take_turns(plane, rule, fields):
    enforce(plane, policy("Placement", groups="Auto"))
    for name in "ab":
        start_job(plane, name, 5, 1, labels={"role": "trainer"}, **fields)
    nodes = take_turns(plane, "ab", 5, rule)
    assert [len(set(each)) for each in nodes.values()] == [5, 5]


@pytest.mark.parametrize("route", ROUTES)
def test_jobs_take_a_total_in_turn(plane, route):
    enforce(plane, policy("Placement", groups="Auto"), policy("DeviceLimit", maxPerNamespace=6))
    for name in "ab":
        start_job(plane, name, 4, 1, route)
    take_turns(plane, "ab", 4, "maxPerNamespace")


def test_a_second_run_under_one_name_waits_whole(plane):
    enforce(plane, cohort("team", 24, match={"namespaces": [NAMESPACE]}))
    start_job(plane, "a", 2, 8, labelled="nightly")
    eventually(lambda: running_jobs(plane, "a", 2))
    start_job(plane, "b", 2, 8, labelled="nightly")
    take_turns(plane, "ab", 2, "uses 16 of 24")


def test_a_pod_s_own_preferences_and_spread_are_honoured(plane):
    enforce(plane, PACK)
    plane.create(gpu_pod("first", nodeSelector={HOSTNAME: "r0-0"}))
    eventually(lambda: nodes_of(plane))
    wish = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["r2-1"]}]},
    }
    plane.create(
        gpu_pod("wish", affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}})
    )
    eventually(lambda: nodes_of(plane) == ["r0-0", "r2-1"])
    spread = {"topologyKey": RACK, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    start_job(plane, "web", 3, 1, topologySpreadConstraints=[spread])
    assert sorted(map(rack_of, eventually(lambda: running_jobs(plane, ["web"], 3))["web"])) == ["r0", "r1", "r2"]


def test_a_pod_behind_another_gate_keeps_no_node_from_others(plane):
    enforce(plane, PACK)
    other = [{"name": "example.com/other"}]
    plane.create(gpu_pod("gated", 8, nodeSelector={HOSTNAME: "r0-0"}, schedulingGates=other))
    eventually(lambda: pods_of(plane)[0]["spec"]["schedulingGates"] == other)
    plane.create(gpu_pod("ready", 8, nodeSelector={HOSTNAME: "r0-0"}))
    eventually(lambda: nodes_of(plane))


def test_a_group_that_the_scheduler_would_bind_only_in_part_waits_whole(plane):
    enforce(plane, policy("Placement", groups="Auto"))
    spread = {"topologyKey": RACK, "maxSkew": 1, "minDomains": 9, "whenUnsatisfiable": "DoNotSchedule"}
    start_job(plane, "a", 4, 1, topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "a"}}}])
    eventually(lambda: waits_whole(plane, "a", "spread"))


def test_an_outage_refuses_new_gpu_pods_and_keeps_those_that_wait(plane, warden):
    enforce(plane, PACK)
    waiting = plane.create(gpu_pod("first", **in_group("pair", 2)))
    warden.kill()
    try:
        with pytest.raises(RequestFailed, match="failed calling webhook"):
            plane.create(gpu_pod("refused"))
        with pytest.raises(RequestFailed, match="failed calling webhook"):
            plane.patch("Pod", "first", NAMESPACE, {"spec": {"schedulingGates": None}})
        # As a leader leaves it that dies in the middle of a release. The scheduler keeps that room free.
        plane.patch("Pod", "first", NAMESPACE, {"status": {"nominatedNodeName": "r0-0"}}, subresource="status")
        plane.create(pod(name="no-gpu"))
        eventually(lambda: len(nodes_of(plane)) == 1)
    finally:
        warden.start()
    eventually(lambda: told(plane, waiting, "has 1 of its 2 pods"))
    eventually(lambda: plane.create(gpu_pod("large", 8, nodeSelector={HOSTNAME: "r0-0"})))
    eventually(lambda: len(nodes_of(plane)) == 2)
    plane.create(gpu_pod("second", **in_group("pair", 2)))
    eventually(lambda: len(nodes_of(plane)) == 4)


@pytest.mark.parametrize("way", ["deleted", "set to Warn"])
def test_a_placement_that_ends_frees_its_pods(plane, way):
    enforce(plane, PACK)
    waiting = plane.create(gpu_pod("first", **in_group("pair", 2)))
    eventually(lambda: told(plane, waiting, "has 1 of its 2 pods"))
    if way == "deleted":
        plane.delete("Placement", "policy")
    else:
        enforce(plane, policy("Placement", mode="Warn"))
    eventually(lambda: nodes_of(plane))
    assert "schedulingGates" not in plane.create(gpu_pod("second"))["spec"]


def test_a_group_that_could_never_start_is_told_so_at_apply_and_one_that_waits_is_shown(plane):
    enforce(plane, policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": True}]))
    waits = workload("Job", gpu_pod(size=8), "waits", completionMode="Indexed", parallelism=4, completions=4)
    assert "never-fits" in plane.kubectl("create", "-f", "-", input=json.dumps(waits)).stderr
    status = {"waiting": 1, "waitingGroups": 1, "partlyBoundGroups": 0}
    eventually(lambda: status.items() <= plane.get("Placement", "policy")["status"].items())
    live = "--kubeconfig", plane.kubeconfig
    assert f"{NAMESPACE}/waits (Job)" in gpuwarden("status", *live).stdout
    assert gpuwarden("fit", *live, "-", stdin=json.dumps(waits)).stdout.startswith("never")

    enforce(plane, policy("CapacityCheck"), cohort("team", 40, match={"namespaces": [NAMESPACE]}))
    for pods, route, code in ((4, "plugin", "never-fits"), (3, "dra", "never-fits"), (6, "plugin", "share-too-small")):
        with pytest.raises(RequestFailed, match=code):
            start_job(plane, "refused", pods, 8, route)
    assert "never-fits" in gpuwarden("audit", *live).stdout
    plane.patch("Job", "waits", NAMESPACE, {"spec": {"parallelism": 5, "completions": 5}})
    ordered = workload("StatefulSet", gpu_pod(), replicas=3)
    ordered["spec"]["template"]["metadata"]["labels"] |= in_group("run", 3)["labels"]
    ordered["spec"]["template"]["metadata"]["annotations"] = in_group("run", 3)["annotations"]
    answer = plane.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(ordered))
    assert "podManagementPolicy: Parallel" in answer.stderr
