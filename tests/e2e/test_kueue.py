"""Kueue's labels without Kueue, and then with its CRD and the test in the part of its controller."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.queue.simulation import cohort
from tests.support.builders import namespace, node, pod, workload
from tests.support.control_plane import eventually
from tests.support.kueue import CRD, EVERY_MARK, ITS_GATE, POD_SET, QUEUE_NAME, kueue_workload
from tests.support.warden import enforce, installed
from tests.support.workloads import controlled_by
from webhook.adapters.marks import QUEUED


def job(name, gpus=1, **spec):
    made = workload("Job", pod(gpus=gpus), name, suspend=True, **spec)
    return made | {"metadata": made["metadata"] | {"labels": QUEUE_NAME}}


def bound(plane):
    return sorted(each["metadata"]["name"].split("-")[0] for each in plane.list("Pod") if "nodeName" in each["spec"])


@pytest.fixture(scope="module")
def plane(control_plane):
    for obj in (namespace(), node(gpus=32), job("older")):
        control_plane.create(obj)
    with installed(control_plane) as warden:
        enforce(control_plane, cohort("research", 3))
        yield control_plane
        assert "Traceback" not in warden.log.read_text()


def test_without_kueue_its_jobs_are_queued_and_a_second_apply_changes_nothing(plane):
    def apply_all():
        plane.kubectl("apply", "-f", "-", input=job("client"))
        plane.kubectl("apply", "--server-side", "-f", "-", input=job("server"))

    def suspended():
        return {each["metadata"]["name"] for each in plane.list("Job") if each["spec"]["suspend"]}

    apply_all()
    eventually(lambda: bound(plane) == ["client", "older", "server"])
    plane.kubectl("apply", "-f", "-", input=job("waits"))
    apply_all()
    plane.kubectl("apply", "-f", "-", input=job("waits"))
    assert suspended() == {"waits"}
    assert QUEUED in plane.get("Job", "waits", "team-a")["metadata"]["annotations"]
    by_hand = ("patch", "job", "client", "-n", "team-a", "-p", '{"spec": {"suspend": true}}', "--dry-run=server")
    assert plane.kubectl(*by_hand, "-o", "jsonpath={.spec.suspend}").stdout == "true"


def test_past_a_full_share_run_only_the_pods_that_kueue_has_admitted(plane):
    plane.create(CRD)
    eventually(lambda: plane.create(pod(name="probe", gpus=8, schedulingGates=ITS_GATE), dry_run=True))
    plane.create(pod(name="marked", gpus=1, **EVERY_MARK))
    for name in ("forged", "single"):
        plane.create(pod(name=name, gpus=1, schedulingGates=ITS_GATE))
    plane.create(kueue_workload(plane.get("Pod", "single", "team-a"), name="single"))
    for name in ("forged", "single"):
        label = {"op": "add", "path": "/metadata/labels", "value": POD_SET}
        plane.patch("Pod", name, "team-a", [{"op": "remove", "path": "/spec/schedulingGates/0"}, label], "json")

    created = plane.create(job("batch", gpus=4, parallelism=2))
    assert QUEUED not in created["metadata"].get("annotations", ())
    plane.create(kueue_workload(created, pods=2, gpus=4))
    plane.patch("Job", "batch", "team-a", {"spec": {"suspend": False, "template": {"metadata": {"labels": POD_SET}}}})
    eventually(lambda: bound(plane) == ["batch", "batch", "client", "older", "server", "single"])
    assert all(plane.get("Pod", name, "team-a")["spec"]["schedulingGates"] for name in ("marked", "forged"))


def test_a_tenants_pods_that_race_for_one_place_get_one(plane):
    rights = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    plane.create({"kind": "RoleBinding", "metadata": {"name": "tenant", "namespace": "team-a"}, **rights})
    owner = plane.create(job("owner", managedBy="example.com/nobody"))
    plane.create(kueue_workload(owner, name="one-place"))
    eventually(lambda: not plane.patch("Job", "owner", "team-a", {"spec": {"suspend": False}})["spec"]["suspend"])

    def create(number):
        racer = controlled_by(pod(name=f"racer-{number}", gpus=1), owner, POD_SET)
        return plane.kubectl("create", "--as=tenant", "-o", "jsonpath={.spec.schedulingGates}", "-f", "-", input=racer)

    with ThreadPoolExecutor() as pool:
        assert all(created.stdout for created in pool.map(create, range(3)))
    eventually(lambda: bound(plane).count("racer") == 1)


def test_a_job_without_the_label_is_handed_to_a_kueue_that_takes_it(plane):
    def stored():
        return plane.get("Job", "unlabelled", "team-a")

    created = plane.create(workload("Job", pod(gpus=1), "unlabelled"))
    assert QUEUED in created["metadata"]["annotations"]
    plane.create(kueue_workload(created, name="unlabelled"))
    eventually(lambda: QUEUED not in stored()["metadata"].get("annotations", ()))
    assert stored()["spec"]["suspend"]
    resumed = {"spec": {"suspend": False, "template": {"metadata": {"labels": POD_SET}}}}
    plane.patch("Job", "unlabelled", "team-a", resumed)
    eventually(lambda: "unlabelled" in bound(plane))
    assert bound(plane).count("racer") == 1
