"""Ways to a GPU other than asking for it in a new pod, while the server runs and while it is down."""

import json

import pytest

from tests.queue.simulation import GATE, cohort
from tests.support.builders import container, namespace, node, pod, policy, workload
from tests.support.control_plane import RequestFailed, eventually
from tests.support.other_webhooks import patching
from tests.support.warden import enforce, installed

GPU = "nvidia.com/gpu"
ALL = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
CAP = policy("DeviceLimit", "cap", maxPerPod=1, maxPerDevice={"cpu": 4}, maxRuntime="1h")
SHARE = cohort("research", 8, match={"selector": {"matchLabels": {"team": "research"}}})
IN_SHARE = {"team": "research"}


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (namespace(), node(gpus=8, resource=GPU)):
        control_plane.create(obj)
    with installed(control_plane) as running:
        enforce(control_plane, CAP, SHARE)
        eventually(lambda: control_plane.create(pod(name="plain")))
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def plane(control_plane, warden):
    return control_plane


def resize(plane, name, limits):
    resized = {"spec": {"containers": [container(limits=limits)]}}
    return plane.patch("Pod", name, "team-a", resized, "strategic", "resize")


def request_cpu(plane, name, cpu):
    resized = {"spec": {"containers": [{"name": container()["name"], "resources": {"requests": {"cpu": cpu}}}]}}
    return plane.patch("Pod", name, "team-a", resized, "strategic", "resize")


def create_with_cpu(plane, name, gpus):
    main = container(gpus=gpus, resource=GPU)
    main["resources"] = main.get("resources", {}) | {"requests": {"cpu": "1"}}
    plane.create(pod(main, name=name))


def debug(plane, name, **fields):
    added = {"spec": {"ephemeralContainers": [{"name": name, "image": "app", **fields}]}}
    return plane.patch("Pod", "plain", "team-a", added, "strategic", "ephemeralcontainers")


def pod_reviews(warden):
    lines = warden.get("/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith('gpuwarden_reviews_total{kind="Pod"'))


def test_a_resize_adds_no_gpu(plane):
    with pytest.raises(RequestFailed, match="devices-resized"):
        resize(plane, "plain", {GPU: "1"})


def test_only_a_gpu_pods_growth_is_reviewed(plane, warden):
    create_with_cpu(plane, "trainer", gpus=1)
    create_with_cpu(plane, "web", gpus=0)
    with pytest.raises(RequestFailed, match="per-device-cap"):
        request_cpu(plane, "trainer", "10")
    assert request_cpu(plane, "trainer", "2")
    before = pod_reviews(warden)
    assert request_cpu(plane, "trainer", "900m")
    assert request_cpu(plane, "web", "10")
    assert pod_reviews(warden) == before


def test_an_update_of_the_status_moves_no_pod_out_of_its_share(plane):
    plane.create(pod(container(gpus=1, resource=GPU, limits={"cpu": "1"}), name="member", labels=IN_SHARE))
    with pytest.raises(RequestFailed, match="share-changed"):
        plane.patch("Pod", "member", "team-a", {"metadata": {"labels": {"team": "none"}}}, subresource="status")


def test_the_variable_is_refused_without_a_gpu_too(plane):
    exposing = pod(container(env=ALL))
    for obj in (exposing, *(workload(kind, exposing) for kind in ("Deployment", "StatefulSet", "Job", "CronJob"))):
        with pytest.raises(RequestFailed, match="visible-devices"):
            plane.create(obj, dry_run=True)
    plane.create(workload("Deployment", pod(), replicas=0))
    edit = plane.kubectl("set", "env", "-n", "team-a", "deployment/app", "NVIDIA_VISIBLE_DEVICES=all", check=False)
    assert "visible-devices" in edit.stderr
    with pytest.raises(RequestFailed, match="visible-devices"):
        debug(plane, "debug", env=ALL)
    plugin = plane.kubectl("create", "--dry-run=server", "-f", "-", input=workload("DaemonSet", exposing))
    assert "visible-devices" in plugin.stderr


def test_a_gpu_that_a_later_webhook_adds_gets_the_gate_and_the_deadline(plane, warden):
    add = {"op": "add", "path": "/spec/containers/0/resources", "value": {"limits": {GPU: "1"}}}
    with patching(plane, warden.certs, "zzz-injector", {"role": "executor"}, [add]):
        spec = plane.create(pod(labels=IN_SHARE | {"role": "executor"}), dry_run=True)["spec"]
    assert (spec["schedulingGates"], spec["activeDeadlineSeconds"]) == (GATE, 3600)


def test_other_pods_cost_no_further_call(plane, warden):
    def calls(manifest):
        before = pod_reviews(warden)
        plane.create(manifest, dry_run=True)
        return pod_reviews(warden) - before

    assert calls(pod(container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]))) == 0
    assert calls(pod(container(gpus=1, resource=GPU), activeDeadlineSeconds=60)) == 2


def test_an_outage_stops_only_devices_and_loses_no_policy(plane, warden):
    others = [
        policy("Placement", "pack", match={"namespaces": ["packed"]}),
        policy("CapacityCheck", "fits"),
    ]
    enforce(plane, *others)
    warden.kill()
    plane.create(pod(container(env=ALL), name="exposing"))
    assert debug(plane, "during", env=ALL)
    assert resize(plane, "member", {"cpu": "2"})
    assert request_cpu(plane, "trainer", "500m")
    assert request_cpu(plane, "web", "11")
    with pytest.raises(RequestFailed, match="failed calling webhook"):
        request_cpu(plane, "trainer", "10")
    with pytest.raises(RequestFailed, match="failed calling webhook"):
        resize(plane, "plain", {GPU: "1"})
    for each in (CAP, *others):
        plane.patch(each["kind"], each["metadata"]["name"], None, {"spec": {"misspelt": True}})

    warden.start()
    with pytest.raises(RequestFailed, match="pod-cap"):
        plane.create(pod(container(gpus=2, resource=GPU)), dry_run=True)
    for each in (CAP, *others):
        assert f'gpuwarden_policies{{policy_kind="{each["kind"]}"}} 1.0' in warden.get("/metrics")
    eventually(lambda: "last valid version stays" in json.dumps(plane.get("DeviceLimit", "cap")["status"]))
