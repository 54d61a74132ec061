"""The commands that read a live cluster."""

import json

import pytest

from tests.support.builders import (
    NVIDIA,
    claim,
    container,
    device_class,
    gpus,
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    workload,
)
from tests.support.card_hours import period, stored
from tests.support.control_plane import eventually
from tests.support.offline import gpuwarden, write
from tests.support.scheduling import mounts
from webhook.model.card_hours.stored_format import MONTH_NAMES

SECRET = "hunter2"


@pytest.fixture(scope="module")
def live(control_plane, tmp_path_factory):
    certs = tmp_path_factory.mktemp("certs")
    manifests = json.loads(
        gpuwarden("manifests", "--url", "https://127.0.0.1:1", "--cert-dir", certs, "-o", "json").stdout
    )
    control_plane.kubectl(
        "apply", "-f", "-", input=[each for each in manifests["items"] if each["kind"] == "CustomResourceDefinition"]
    )
    control_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    leaky = container(claims=["claim"], env=[{"name": "TOKEN", "value": SECRET}], args=[SECRET])
    config = [{"opaque": {"driver": NVIDIA, "parameters": {"token": SECRET}}}]
    objects = [
        namespace(),
        device_class(NVIDIA),
        node(gpus=2),
        resource_slice("node", gpus(4)),
        claim(request(count=3), config=config),
        pod(leaky, claims=["claim"], annotations={"note": SECRET}),
        workload("CronJob", pod(container(gpus=2, command=[SECRET]))),
        policy("DeviceLimit", mode="Audit", maxPerPod=1),
        namespace("gpuwarden"),
        *(stored(name, period(0, 3600, {("team-a", "", ""): 1})) for name in MONTH_NAMES[:2]),
    ]
    for obj in objects:
        control_plane.kubectl("apply", "-f", "-", input=[obj]) if obj["kind"] != "Node" else control_plane.create(obj)
    eventually(lambda: control_plane.get("Pod", "pod", "team-a")["spec"].get("nodeName"))
    return "--kubeconfig", control_plane.kubeconfig


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_a_snapshot_has_no_secrets_and_gives_the_live_answers(live, tmp_path, output):
    snapshot = tmp_path / f"cluster.{output}"
    snapshot.write_text(gpuwarden("snapshot", *live, "-o", output).stdout)
    assert SECRET not in snapshot.read_text()
    wish = write(tmp_path / "wish.yaml", claim(request(count=2), name="more"), pod(name="more", claims=["more"]))
    capacity = write(tmp_path / "capacity.yaml", policy("CapacityCheck"))
    answers = {}
    for command in (("fit", wish), ("check", "-p", capacity, wish), ("audit",), ("status",)):
        answers[command[0]] = json.loads(gpuwarden(*command, "-o", "json", *live).stdout)
        assert answers[command[0]] == json.loads(gpuwarden(*command, "-o", "json", "-c", snapshot).stdout)
    assert answers["fit"][0]["verdict"] == "busy"
    assert sorted(each["kind"] for each in answers["audit"]) == ["CronJob", "Pod", "ResourceClaim"]
    assert answers["status"]["pools"][0]["utilization"] == 0.75


def test_a_claim_is_missing_from_a_cluster_that_has_none(live, tmp_path):
    snapshot = tmp_path / "cluster.json"
    snapshot.write_text(gpuwarden("snapshot", *live).stdout)
    wish = write(tmp_path / "wish.yaml", pod(name="more", gpus=1, volumes=mounts("typo")))
    for source in (live, ("-c", snapshot)):
        (answer,) = json.loads(gpuwarden("fit", "-o", "json", *source, wish).stdout)
        assert answer["reasons"] == ['PersistentVolumeClaim "typo" does not exist']


def test_the_clusters_own_policies_judge_unless_others_are_given(live, tmp_path):
    manifest = write(tmp_path / "pod.yaml", pod(name="new", gpus=2, annotations={"gpuwarden.dev/expect": "allowed"}))
    other = write(tmp_path / "other.yaml", policy("DeviceLimit", "other", maxPerContainer=1))

    def said(*flags):
        (found,) = json.loads(gpuwarden("check", "-o", "json", *live, *flags, manifest).stdout)
        return [(each["policy"], each["code"]) for each in found["audited"] + found["violations"]]

    assert said() == [("policy", "pod-cap")]
    assert said("-p", other) == [("other", "container-cap")]
    assert [gpuwarden("test", *live, *flags, manifest).exit_code for flags in ((), ("-p", other))] == [0, 1]


def test_what_kubectl_prints_is_a_snapshot(live, control_plane, tmp_path):
    snapshot = tmp_path / "cluster.yaml"
    snapshot.write_text(
        control_plane.kubectl(
            "get",
            "-A",
            "-o",
            "yaml",
            "nodes,resourceslices.v1beta1.resource.k8s.io,resourceclaims.v1beta1.resource.k8s.io",
        ).stdout
    )
    assert json.loads(gpuwarden("status", "-o", "json", "-c", snapshot).stdout)["pools"][0]["utilization"] == 0.75
