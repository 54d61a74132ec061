"""Totals behind a real API server that spreads its calls over two replicas."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle

import pytest

from tests.queue.simulation import GATE
from tests.support.builders import device_class, namespace, pod, policy, request, template, workload
from tests.support.control_plane import RequestFailed, eventually, free_port
from tests.support.offline import review, write
from tests.support.warden import register, replica, wait_until_called

TOTAL = 20
LEDGER = ("ConfigMap", "gpuwarden-ledger", "gpuwarden")
TEAMS = ("burst", "killed", "dry", "stuck", "late", "expiry", "behind", "broken", "race", "orphan")
ROOMY, ROOMY_TEAMS = 120, ("roomy", "roomy-killed")
POLICIES = [
    *(policy("DeviceLimit", team, maxTotal=TOTAL, match={"namespaces": [team]}) for team in TEAMS),
    *(policy("DeviceLimit", team, maxTotal=ROOMY, match={"namespaces": [team]}) for team in ROOMY_TEAMS),
    policy("DeviceLimit", "warned", mode="Warn", maxTotal=TOTAL, match={"namespaces": ["warned"]}),
]
_names = (f"pod-{index}" for index in count())


@contextmanager
def balancer(ports):
    """Stands in for the Service: each connection goes to the next replica that is alive."""
    turns, port, loop = cycle(ports), free_port(), asyncio.new_event_loop()

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def forward(reader, writer):
        first = next(turns)
        for backend in sorted(ports, key=lambda each: each != first):
            with suppress(OSError):
                back_reader, back_writer = await asyncio.open_connection("127.0.0.1", backend)
                await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))
                return
        writer.close()

    async def serve():
        async with await asyncio.start_server(forward, "127.0.0.1", port, backlog=1024):
            await done.wait()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    done, thread = asyncio.Event(), threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield f"https://127.0.0.1:{port}"
    finally:
        loop.call_soon_threadsafe(done.set)
        thread.join(5)


@pytest.fixture(scope="module")
def replicas(control_plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("totals")
    for obj in (device_class(), *map(namespace, (*TEAMS, *ROOMY_TEAMS, "warned"))):
        control_plane.create(obj)
    both = [replica(control_plane, folder, "-p", write(folder / "policies.yaml", *POLICIES)) for _ in range(2)]
    with ExitStack() as stack:
        register(control_plane, stack.enter_context(balancer([each.port for each in both])), both[0].certs)
        for each in both:
            stack.enter_context(each)
        wait_until_called(control_plane)
        yield both
        for each in both:
            assert "Traceback" not in each.log.read_text()


@pytest.fixture
def plane(control_plane, replicas):
    return control_plane


def refusal(plane, obj, dry_run=False):
    try:
        plane.create(obj, dry_run)
    except RequestFailed as error:
        return error.message
    return None


def gpu_pod(team, gpus=1, **fields):
    return pod(name=next(_names), namespace=team, gpus=gpus, **fields)


def burst(plane, team, meanwhile=lambda: None):
    with ThreadPoolExecutor(200) as pool:
        calls = [pool.submit(refusal, plane, gpu_pod(team)) for _ in range(200)]
        meanwhile()
        return [call.result() for call in calls]


def ledger(plane):
    return json.loads(plane.get(*LEDGER)["data"]["ledger.json"])


def entries(plane, team):
    return [entry for entry in ledger(plane)["entries"] if entry["namespace"] == team]


def rewrite(plane, change):
    stored = plane.get(*LEDGER)
    contents = json.loads(stored["data"]["ledger.json"])
    change(contents)
    return plane.replace(stored | {"data": {"ledger.json": json.dumps(contents)}})


def test_200_concurrent_creates_admit_exactly_the_total_and_deleting_frees_it(plane, replicas):
    refusals = burst(plane, "burst")
    assert refusals.count(None) == len(plane.list("Pod", "burst")) == TOTAL
    assert all('"cluster-total"' in each.log.read_text() for each in replicas)

    eventually(lambda: not entries(plane, "burst"))
    first, second, *_ = (each["metadata"]["name"] for each in plane.list("Pod", "burst"))
    plane.delete("Pod", first, "burst")
    plane.patch("Pod", second, "burst", {"status": {"phase": "Succeeded"}}, subresource="status")
    eventually(lambda: plane.create(gpu_pod("burst", 2)), timeout=20)
    assert "maxTotal is 20" in refusal(plane, gpu_pod("burst"))


def create_until_prebooked(plane, team):
    def is_prebooked():
        plane.create(gpu_pod(team))
        return any(entry["uid"].startswith("prebooking/") for entry in entries(plane, team))

    plane.create(gpu_pod(team))
    # An earlier test's burst may have left the ledger contended, and then nothing is prebooked.
    eventually(lambda: rewrite(plane, lambda contents: contents.pop("contended", None)))
    eventually(is_prebooked, interval=0)


def test_a_total_with_room_to_prebook_is_still_reached_exactly(plane):
    create_until_prebooked(plane, "roomy")
    refusals = burst(plane, "roomy")
    eventually(lambda: not entries(plane, "roomy"))
    assert len(plane.list("Pod", "roomy")) == ROOMY, set(refusals)


def test_pods_admitted_on_a_prebooking_count_when_its_replica_has_died(plane, replicas):
    create_until_prebooked(plane, "roomy-killed")
    for _ in range(5):
        plane.create(gpu_pod("roomy-killed"))
    for each in replicas:
        each.kill()
    for each in replicas:
        each.start()
    burst(plane, "roomy-killed")
    assert ROOMY / 2 < len(plane.list("Pod", "roomy-killed")) <= ROOMY


def test_a_replica_killed_mid_burst_lets_no_more_in(plane, replicas):
    def kill():
        eventually(lambda: plane.list("Pod", "killed"), interval=0)
        replicas[0].kill()

    try:
        burst(plane, "killed", kill)
    finally:
        replicas[0].start()
    burst(plane, "killed")
    assert 0 < len(plane.list("Pod", "killed")) <= TOTAL


def test_dry_runs_book_nothing(plane):
    assert [refusal(plane, gpu_pod("dry", TOTAL), dry_run=True) for _ in range(3)] == [None] * 3
    plane.create(gpu_pod("dry", TOTAL))
    assert "maxTotal is 20" in refusal(plane, gpu_pod("dry"), dry_run=True)


def test_a_replica_set_that_a_quota_blocks_does_not_starve_others(plane, replicas):
    quota = {
        "hard": {"pods": "0"},
        "scopeSelector": {"matchExpressions": [{"scopeName": "NotTerminating", "operator": "Exists"}]},
    }
    plane.create({"kind": "ResourceQuota", "metadata": {"name": "none", "namespace": "stuck"}, "spec": quota})
    eventually(lambda: plane.get("ResourceQuota", "none", "stuck")["status"].get("used"))
    plane.create(workload("Deployment", gpu_pod("stuck", 2)))
    eventually(lambda: any("earlier pods" in each.log.read_text() for each in replicas))
    assert len(entries(plane, "stuck")) == 2
    plane.create(gpu_pod("stuck", 16, activeDeadlineSeconds=60))
    plane.delete("Deployment", "app", "stuck")


def test_a_late_template_is_held_to_the_total(plane):
    for _ in range(3):
        plane.create(gpu_pod("late", 0, templates=["template"]))
    assert "the pods that use it ask for 21 cards" in refusal(plane, template(request(count=7), namespace="late"))
    plane.create(template(request(count=6), namespace="late"))
    assert "maxTotal is 20" in refusal(plane, gpu_pod("late", 3))
    eventually(lambda: len(plane.list("ResourceClaim", "late")) == 3 and not entries(plane, "late"))
    plane.create(gpu_pod("late", 2))


def test_the_entry_of_a_failed_create_expires(plane, replicas):
    never_stored = gpu_pod("expiry", TOTAL)
    assert replicas[0].post("/validate", review(never_stored))["allowed"]
    assert "20 of them by creates still in flight" in refusal(plane, gpu_pod("expiry"))

    def age(contents):
        for entry in contents["entries"]:
            entry["booked"] = time.time() - 46

    eventually(lambda: rewrite(plane, age))
    eventually(lambda: plane.create(gpu_pod("expiry", TOTAL)))


def test_a_replica_whose_view_is_behind_the_last_writers_says_to_retry(plane):
    stored = plane.create(gpu_pod("behind", TOTAL))
    eventually(lambda: not entries(plane, "behind"))
    assert ledger(plane)["seen"]["Pod"] >= int(stored["metadata"]["resourceVersion"])
    plane.delete("Pod", stored["metadata"]["name"], "behind")

    seen = ledger(plane)["seen"]
    eventually(lambda: rewrite(plane, lambda contents: contents.update(seen=seen | {"Pod": 10**9})))
    try:
        answer = eventually(lambda: "behind the" in (told := refusal(plane, gpu_pod("behind"))) and told)
        assert "[total-retry]" in answer
    finally:
        eventually(lambda: rewrite(plane, lambda contents: contents.update(seen=seen)))
    eventually(lambda: plane.create(gpu_pod("behind")))


def queue(plane, team, count, gpus=1):
    return [plane.create(gpu_pod(team, gpus, schedulingGates=GATE))["metadata"]["name"] for _ in range(count)]


def past_the_gate(plane, team):
    return [each["metadata"]["name"] for each in plane.list("Pod", team) if not each["spec"].get("schedulingGates")]


def ungate(plane, team, name):
    with suppress(RequestFailed):
        plane.patch("Pod", name, team, {"spec": {"schedulingGates": None}})


def test_creates_releases_and_gates_removed_by_hand_share_one_total(plane):
    blocker = plane.create(gpu_pod("race", TOTAL))
    waiting = queue(plane, "race", 30)
    with ThreadPoolExecutor(20) as pool:
        for index, name in enumerate(reversed(waiting)):
            pool.submit(ungate, plane, "race", name)
            pool.submit(refusal, plane, gpu_pod("race"))
            if index == 5:
                plane.delete("Pod", blocker["metadata"]["name"], "race")
    eventually(lambda: len(past_the_gate(plane, "race")) >= TOTAL and not entries(plane, "race"), timeout=90)
    assert len(past_the_gate(plane, "race")) == TOTAL


@contextmanager
def pods_frozen(plane, team):
    """No pod of the namespace can be edited."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}
    refuse = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}}}
    bind = {"policyName": team, "validationActions": ["Deny"], "matchResources": here}
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": team}}
    kinds = {"ValidatingAdmissionPolicy": refuse, "ValidatingAdmissionPolicyBinding": bind}
    objects = [header | {"kind": kind, "spec": spec} for kind, spec in kinds.items()]
    plane.kubectl("create", "-f", "-", input=objects)
    probe = ("label", "pod", plane.create(gpu_pod(team, 0))["metadata"]["name"], "-n", team, "a=b", "--dry-run=server")
    eventually(lambda: plane.kubectl(*probe, check=False).returncode)
    plane.delete("Pod", probe[2], team)
    yield
    plane.kubectl("delete", "-f", "-", input=objects)


def test_a_leader_that_dies_between_booking_and_release_loses_nothing(plane, replicas):
    with pods_frozen(plane, "orphan"):
        queue(plane, "orphan", 3, TOTAL // 2)
        eventually(lambda: len(entries(plane, "orphan")) == 2)
        leader = eventually(lambda: next((one for one in replicas if "_leader 1" in one.get("/metrics")), None))
        leader.kill()
    try:
        assert "maxTotal is 20" in eventually(
            lambda: "calling" not in (told := refusal(plane, gpu_pod("orphan"))) and told
        )
        eventually(lambda: len(past_the_gate(plane, "orphan")) >= 2 and not entries(plane, "orphan"), timeout=90)
        assert len(past_the_gate(plane, "orphan")) == 2
    finally:
        leader.start()


def test_without_a_ledger_enforce_says_to_retry_and_warn_admits(plane):
    eventually(lambda: plane.create(gpu_pod("broken")))
    plane.patch(*LEDGER, {"immutable": True})
    try:
        assert "the ledger of totals cannot be reached (retry in a moment)" in refusal(plane, gpu_pod("broken"))
        plane.create(gpu_pod("warned"))
    finally:
        plane.delete(*LEDGER)
    eventually(lambda: plane.create(gpu_pod("broken")))
