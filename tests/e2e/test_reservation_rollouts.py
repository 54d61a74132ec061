"""A rollout in the lead time of a maintenance window, with the real controllers and scheduler."""

import pytest

from tests.e2e.reservations import WHOLE, held, reservation
from tests.queue.simulation import cohort
from tests.support.builders import container, namespace, node, pod, workload
from tests.support.control_plane import eventually
from tests.support.warden import enforce, installed

SERVICES = {"queued": "Deployment", "plain": "Deployment", "ordered": "StatefulSet"}


@pytest.fixture(scope="module")
def plane(control_plane):
    for obj in (*map(namespace, SERVICES), *(node(name, gpus=WHOLE, labels={"pool": "plugin"}) for name in "abc")):
        control_plane.create(obj)
    with installed(control_plane) as warden:
        yield control_plane
        assert "Traceback" not in warden.log.read_text()


def images(plane, where):
    """Return those of the bound pods. It plays the kubelet too."""
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    bound = [each for each in plane.list("Pod", where) if "nodeName" in each["spec"]]
    for each in bound:
        if "deletionTimestamp" in each["metadata"]:
            plane.delete("Pod", each["metadata"]["name"], where)
        elif each["status"]["phase"] == "Pending":
            plane.patch("Pod", each["metadata"]["name"], where, ready, "strategic", "status")
    return [each["spec"]["containers"][0]["image"] for each in bound]


def test_services_on_full_nodes_keep_their_replicas(plane):
    def all_run(image):
        return [images(plane, where) for where in SERVICES] == [[image] * 4] * len(SERVICES)

    enforce(plane, cohort("queued", 8, match={"namespaces": ["queued"]}))
    for where, kind in SERVICES.items():
        plane.create(workload(kind, pod(container(gpus=1, image="old"), namespace=where), replicas=4))
    eventually(lambda: all_run("old"), timeout=45)
    enforce(plane, reservation(nodes="All", perPod=None, **{"for": None}))
    eventually(lambda: len(held(plane)) == 3)
    for where, kind in SERVICES.items():
        assert "held" not in plane.kubectl("set", "image", "-n", where, f"{kind}/app", "main=new").stderr
    eventually(lambda: all_run("new"), timeout=90)
