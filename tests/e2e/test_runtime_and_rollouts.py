"""Deadlines, rolling updates and messages, with every party but the kubelet."""

import pytest

from tests.queue.simulation import cohort
from tests.support.builders import container, namespace, node, pod, policy, workload
from tests.support.control_plane import RequestFailed, eventually
from tests.support.warden import enforce, installed

ASK = "Ask in #gpu-help"
TIME = policy("DeviceLimit", "time", defaultRuntime="1h", maxRuntime="2h", message=ASK)
SHARE = cohort("serving", 8, match={"namespaces": ["serving", "team-a"]}, message=ASK)
TOTAL = policy("DeviceLimit", "total", maxPerNamespace=8, match={"namespaces": ["capped"]})


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (*map(namespace, ("team-a", "serving", "capped")), node(gpus=32)):
        control_plane.create(obj)
    with installed(control_plane) as running:
        enforce(control_plane, TIME, SHARE, TOTAL)
        yield running


@pytest.fixture
def plane(control_plane, warden):
    yield control_plane
    control_plane.request("DELETE", "/api/v1/namespaces/team-a/pods", {"gracePeriodSeconds": 0})


def apply(plane, obj, *flags):
    """What kubectl warns of."""
    return plane.kubectl("apply", *flags, "-f", "-", input=obj).stderr


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_a_pod_keeps_its_default_through_a_second_apply_and_can_only_shorten_it(plane, flags):
    assert f"stopped after 1h (set the pod's activeDeadlineSeconds to choose the time). {ASK}" in apply(
        plane, pod(gpus=1), *flags
    )
    eventually(lambda: plane.get("Pod", "pod", "team-a")["spec"].get("nodeName"))
    assert not apply(plane, pod(gpus=1), *flags)
    assert plane.get("Pod", "pod", "team-a")["spec"]["activeDeadlineSeconds"] == 3600
    for longer in (None, 3601):
        with pytest.raises(RequestFailed, match="activeDeadlineSeconds"):
            plane.patch("Pod", "pod", "team-a", {"spec": {"activeDeadlineSeconds": longer}})
    assert plane.patch("Pod", "pod", "team-a", {"spec": {"activeDeadlineSeconds": 60}})


def test_a_long_deadline_is_refused_and_a_cron_jobs_edit_is_warned_of(plane):
    long = pod(gpus=1, activeDeadlineSeconds=7201)
    with pytest.raises(RequestFailed, match=f"runtime-cap.*{ASK}"):
        plane.create(long)
    assert "runtime-default" in apply(plane, workload("CronJob", pod(gpus=1), suspend=True))
    assert "runtime-cap" in apply(plane, workload("CronJob", long, suspend=True))


@pytest.mark.parametrize("where", ["serving", "capped"])
def test_a_rolling_update_without_room_is_warned_of_and_finishes_as_advised(plane, where):
    def app(image, **spec):
        return workload("Deployment", pod(container(gpus=4, image=image), namespace=where), replicas=2, **spec)

    def images():
        """Plays the kubelet too."""
        ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        bound = [each for each in plane.list("Pod", where) if "nodeName" in each["spec"]]
        for each in bound:
            assert each["spec"]["activeDeadlineSeconds"] == 3600
            if "deletionTimestamp" in each["metadata"]:
                plane.delete("Pod", each["metadata"]["name"], where)
            elif each["status"]["phase"] == "Pending":
                plane.patch("Pod", each["metadata"]["name"], where, ready, "strategic", "status")
        return [each["spec"]["containers"][0]["image"] for each in bound]

    def told(text):
        return any(text in each["message"] and each["message"].endswith(ASK) for each in plane.list("Event", where))

    advice = "set maxSurge: 0 and maxUnavailable: 1"
    assert advice in apply(plane, app("old"))
    eventually(lambda: images() == ["old", "old"])
    assert advice in plane.kubectl("set", "image", "-n", where, "deployment/app", "main=new").stderr
    eventually(lambda: where == "capped" or told('waiting in share "serving"'))
    assert not apply(plane, app("new", strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}))
    eventually(lambda: images() == ["new", "new"], timeout=60)
    plane.delete("Deployment", "app", where)
    eventually(lambda: not images())
