"""Priority under a share, beside the real scheduler's own preemption."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e.test_queue import bound, gates, node_of, stop_terminating, submit, told
from tests.queue.simulation import GATE, PREFERENCE, cohort, team
from tests.support.builders import container, namespace, node
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import NAMESPACE
from tests.support.warden import enforce, installed
from webhook.model.nodes.node import HOSTNAME_LABEL

NAMESPACES = ("team-a", "team-b", "spare")
URGENT = {"priorityClassName": "urgent"}


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (*map(namespace, NAMESPACES), node("n1", gpus=2), node("n2", gpus=2)):
        control_plane.create(obj)
    control_plane.kubectl("create", "priorityclass", "urgent", "--value=1000")
    with installed(control_plane) as running:
        yield running
        assert "Traceback" not in running.log.read_text()
        assert "cannot write" not in running.log.read_text()


@pytest.fixture
def plane(control_plane, warden):
    yield control_plane
    for name in NAMESPACES:
        control_plane.request("DELETE", f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0})


def shares(plane, quota, **root):
    enforce(plane, team("team-a", quota, borrowingLimit=0), team("team-b", 2), cohort(**root))


def stopping(plane):
    return [each for each in plane.list("Pod") if "deletionTimestamp" in each["metadata"]]


def test_an_urgent_pod_evicts_one_of_its_own_team_s_after_min_runtime_across_a_change_of_leader(plane, warden):
    shares(plane, 2, preempt="LowerPriority", minRuntime="6s")
    for name in ("team-a", "team-b"):
        submit(plane, name, range(2))
    eventually(lambda: bound(plane) == {"team-a": 2, "team-b": 2})
    (urgent,) = submit(plane, "team-a", ["urgent"], **URGENT)
    (victim,) = eventually(lambda: stopping(plane))
    scheduled = next(each for each in victim["status"]["conditions"] if each["type"] == "PodScheduled")
    assert datetime.now(UTC) - datetime.fromisoformat(scheduled["lastTransitionTime"]) >= timedelta(seconds=6)
    assert victim["metadata"]["namespace"] == "team-a"
    eventually(lambda: told(plane, victim, "evicted for a pod of higher priority"))
    record = json.loads(plane.get("ConfigMap", "gpuwarden-preemptions", NAMESPACE)["data"]["preemptions.json"])
    assert record["version"] == 2
    assert {uid: each["nominated"] for uid, each in record["pods"].items()} == {urgent["metadata"]["uid"]: True}
    assert [name for stop in record["stops"] for name, _ in stop["pods"]] == [victim["metadata"]["name"]]
    warden.stop()
    warden.start()
    (replacement,) = submit(plane, "team-a", ["replacement"])
    eventually(lambda: told(plane, replacement, "waiting"))
    assert [each["metadata"]["uid"] for each in stopping(plane)] == [victim["metadata"]["uid"]]
    stop_terminating(plane)
    node_of(plane, urgent)
    assert (bound(plane), gates(plane, "replacement")) == ({"team-a": 2, "team-b": 2}, GATE)


def test_the_queue_preempts_a_pod_outside_the_shares_and_not_its_equal_within_one(plane):
    shares(plane, 4)
    node_of(plane, spare := submit(plane, "spare", ["spare"], 2)[0])
    # Of equals, the scheduler would prefer the one that started last.
    node_of(plane, *submit(plane, "team-b", ["equal"], 2))
    urgent = submit(plane, "team-a", range(3), **URGENT)
    eventually(lambda: [each["metadata"]["name"] for each in stopping(plane)] == ["pod-spare"])
    eventually(lambda: told(plane, spare, "evicted for a pod of higher priority"))
    stop_terminating(plane)
    eventually(lambda: bound(plane) == {"team-a": 2, "team-b": 1} and told(plane, urgent[2], "no node has room"))
    assert (stopping(plane), gates(plane, 2)) == ([], GATE)


def test_when_no_room_shows_an_autoscaler_the_pods_that_have_quota(plane):
    shares(plane, 2)
    last = submit(plane, "team-a", range(3), nodeSelector={"pool": "new"})[-1]
    eventually(lambda: told(plane, last, "cannot be scheduled"))
    shares(plane, 2, whenNoRoom="Release")
    eventually(lambda: [gates(plane, name) for name in range(3)] == [[], [], GATE])
    plane.create(node("new", gpus=8, labels={"pool": "new"}))
    eventually(lambda: bound(plane) == {"team-a": 2})
    plane.delete("Node", "new")


def test_a_burst_of_pods_with_node_name_takes_exactly_the_quota(plane):
    shares(plane, 3)

    def create(name):
        try:
            return submit(plane, "team-a", [name], nodeName="n1")[0]["kind"]
        except RequestFailed as error:
            return "refused" if "[queue-node-name] exceeded quota" in error.message else error.message

    with ThreadPoolExecutor(20) as pool:
        assert Counter(pool.map(create, range(20))) == {"Pod": 3, "refused": 17}
    plane.delete("Pod", plane.list("Pod", "team-a")[0]["metadata"]["name"], "team-a")
    eventually(lambda: create("again") == "Pod")


@pytest.fixture
def large_nodes(plane):
    plane.create(node("busy", gpus=64, labels={"pool": "large"}))
    plane.create(node("empty", gpus=64, labels={"pool": "large", "disk": "ssd"}))
    yield
    for name in ("busy", "empty"):
        plane.delete("Node", name)


@pytest.mark.usefixtures("large_nodes")
@pytest.mark.parametrize(
    "large",
    [{}, {"affinity": PREFERENCE}, {"containers": [container(gpus=1, limits={"cpu": "32"})]}],
    ids=["nominated", "placed by the scheduler", "one card and all the CPU"],
)
def test_pods_that_prefer_the_node_of_an_urgent_one_do_not_make_it_preempt(plane, large):
    # All borrow, so they are decided together. The weight puts the small pods first.
    enforce(plane, team("team-a", weight=100), team("team-b"), team("spare", 8), cohort(nominal=128))
    running = [container(gpus=4, limits={"cpu": "8"})]
    node_of(plane, *submit(plane, "spare", ["running"], containers=running, nodeSelector={HOSTNAME_LABEL: "busy"}))
    small = {"affinity": PREFERENCE, "containers": [container(gpus=1, limits={"cpu": "100m"})]}
    submit(plane, "team-a", range(40), nodeSelector={"pool": "large"}, **small)
    (urgent,) = submit(plane, "team-b", ["urgent"], 64, nodeSelector={"pool": "large"}, **URGENT, **large)
    eventually(lambda: stopping(plane) or bound(plane)["team-a"] == 40)
    eventually(lambda: stopping(plane) or bound(plane)["team-b"] or told(plane, urgent, "no node has room"))
    assert stopping(plane) == []
