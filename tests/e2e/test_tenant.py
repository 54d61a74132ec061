"""What someone sees who has only `view` in one namespace and the chart's role. The tests share one queue, in order."""

import json
import os
import re
import shlex
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.queue.simulation import cohort, in_group, team
from tests.support.builders import NAMESPACE, device_class, namespace, policy, subrequest, workload
from tests.support.control_plane import RequestFailed, eventually
from tests.support.gpu_models import GPU, PRODUCT, gpu_node, gpu_pod
from tests.support.helm import render
from tests.support.offline import gpuwarden
from tests.support.warden import COMMAND, enforce, installed
from webhook.model.pods.pod import QUEUE_GATE, WAIT_REASON

OTHER, ROLE = "team-b", "gpuwarden-view-policies"
PAGE = Path(__file__).parents[2] / "docs" / "tenants.md"
START = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:00Z")
POLICIES = (
    cohort(),
    team("shared", 3, match={"namespaces": [NAMESPACE, OTHER]}),
    team("elsewhere", 0),
    policy("DeviceLimit", "cap", maxPerPod=4, maxPerNamespace=6, maxTotal=10),
    policy("Placement", "pack"),
    policy("CapacityCheck", "fits", whenNever="Warn"),
    policy("ClaimDefaults", "fallback", fallback=[subrequest("any")]),
    policy(
        "Reservation",
        "nightly",
        nodeSelector={"matchLabels": {PRODUCT: "L4"}},
        start=START,
        duration="1h",
        leadTime="2h",
        **{"for": {"namespaces": ["ml-prod"]}},
    ),
)


@pytest.fixture(scope="module")
def warden(control_plane):
    plane = control_plane
    hardware = (gpu_node("h100", "H100", 8), gpu_node("l4", "L4", **{"kubernetes.io/os": "linux"}), device_class())
    for obj in (namespace(), namespace(OTHER), *hardware, *render("--show-only", "templates/view-policies.yaml")):
        plane.create(obj)
    plane.create(gpu_pod(name="secret-running", namespace=OTHER, nodeName="l4"))
    plane.create(gpu_pod(2, name="running", nodeName="h100"))
    with installed(plane) as running:
        enforce(plane, *POLICIES)
        for name, where in (("a-secret", OTHER), ("b-mine", NAMESPACE), ("c-secret", OTHER), ("d-mine", NAMESPACE)):
            # Of pods created within one second, those of team-a would sort first.
            plane.create(gpu_pod(name=name, namespace=where, priorityClassName=ranked(plane, name)))
        yield running
        assert "Traceback" not in running.log.read_text()


def ranked(plane, name):
    plane.kubectl("create", "priorityclass", name, "--value", str(200 - ord(name[0])), "--preemption-policy", "Never")
    return name


@pytest.fixture
def plane(control_plane, warden):
    return control_plane


def credentials(plane, name, *, role=True):
    plane.kubectl("create", "serviceaccount", name, "-n", NAMESPACE)
    account = f"--serviceaccount={NAMESPACE}:{name}"
    plane.kubectl("create", "rolebinding", name, "-n", NAMESPACE, "--clusterrole=view", account)
    if role:
        plane.kubectl("create", "clusterrolebinding", name, f"--clusterrole={ROLE}", account)
    user = f"--as=system:serviceaccount:{NAMESPACE}:{name}"
    for what in ("pods", *(["fairshares"] if role else [])):
        eventually(
            lambda what=what: (
                not plane.kubectl("auth", "can-i", "list", what, "-n", NAMESPACE, user, check=False).returncode
            )
        )
    return plane.kubeconfig_for(NAMESPACE, name)


@pytest.fixture(scope="module")
def tenant(control_plane, warden):
    return credentials(control_plane, "tenant")


def view(kubeconfig):
    result = gpuwarden("status", "-n", NAMESPACE, "--kubeconfig", kubeconfig, "-o", "json")
    assert result.exit_code == 0, result.output
    assert "secret" not in result.output
    return json.loads(result.stdout)


def wait_until_it_sees_what_an_administrator_does(plane, tenant):
    def views_agree():
        assert view(tenant) == view(plane.kubeconfig)
        return True

    eventually(views_agree)


def places(kubeconfig):
    return {each["name"]: (each["share"], each["position"]) for each in view(kubeconfig)["queue"]}


def annotations(plane, name):
    return plane.get("Pod", name, NAMESPACE)["metadata"].get("annotations", {})


def test_a_tenant_sees_what_an_administrator_works_out(plane, tenant):
    wait_until_it_sees_what_an_administrator_does(plane, tenant)
    shown = view(tenant)
    assert places(tenant) == {"b-mine": ("shared", 2), "d-mine": ("shared", 4)}
    assert all("uses 3 of 3" in each["reason"] for each in shown["queue"])
    assert [(each["name"], each["usage"], each["waiting"]) for each in shown["shares"]] == [
        ("root", {"gpu": 3}, 4),
        ("shared", {"gpu": 3}, 4),
    ]
    unset = {"maxPerDevice": {}, "defaultRuntimeSeconds": None, "maxRuntimeSeconds": None}
    assert shown["limits"] == [
        {"name": "cap", "maxPerNamespace": 6, "maxTotal": 10, **unset, "used": 3, "namespaces": {NAMESPACE: 2}}
    ]
    assert [(each["model"], each["free"], each["held"]) for each in shown["models"]] == [("H100", 6, 0), ("L4", 3, 3)]
    assert [(each["start"], bool(each["problems"])) for each in shown["reservations"]] == [(START, True)]


def test_each_command_on_the_page_for_tenants(plane, tenant, tmp_path):
    # A pod that names its node cannot wait for the hold to end.
    plane.create(workload("Deployment", gpu_pod(nodeName="l4"), name="refused"))
    plane.create(gpu_pod(0, name="pending", nodeSelector={"disk": "none"}))
    plane.create(workload("Job", gpu_pod(), name="train"))
    plugin = tmp_path / "kubectl-gpuwarden"
    plugin.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    plugin.chmod(0o755)
    path = os.pathsep.join((str(tmp_path), str(plane.bin), os.environ["PATH"]))
    environment = os.environ | {"PATH": path, "KUBECONFIG": str(tenant), "KUBECACHEDIR": str(tmp_path / "cache")}
    expected = {
        "kubectl gpuwarden status -n NAMESPACE": ("b-mine", "uses 3 of 3", "H100", "nightly", "2 of 6"),
        "kubectl gpuwarden why job/JOB -n NAMESPACE": (
            'job/train waits in share "shared"',
            "uses 3 of 3",
            "other workloads: 1 card\n",
        ),
        "kubectl describe job JOB -n NAMESPACE": (f"{WAIT_REASON}: it asks for 1 gpu", "Queued"),
        "kubectl describe pod POD -n NAMESPACE": (f"{WAIT_REASON}: it asks for 1 gpu", "Queued"),
        "kubectl get events -n NAMESPACE --field-selector reason=FailedScheduling": ("pod/pending",),
        "kubectl get events -n NAMESPACE --field-selector reason=FailedCreate": ("node-held",),
        "kubectl get gpuwarden": ("cap", "shared", "nightly", "pack"),
        "kubectl describe KIND POLICY": ("Max Per Pod",),
    }
    for_tenants = PAGE.read_text()
    steps = [
        line for block in re.findall(r"^```sh\n(.*?)^```", for_tenants, re.S | re.M) for line in block.splitlines()
    ]
    assert not re.findall(r"`(?:kubectl|gpuwarden) [^`]*`", for_tenants), "a command outside a block is not tested"
    names = {
        "NAMESPACE": NAMESPACE,
        "JOB": "train",
        "job/JOB": "job/train",
        "POD": "b-mine",
        "KIND": "devicelimit",
        "POLICY": "cap",
    }
    for step in dict.fromkeys(steps):

        def works(step=step):
            command = [names.get(word, word) for word in step.split()]
            result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
            assert result.returncode == 0, result.stderr
            assert "warning" not in result.stderr
            assert "secret" not in result.stdout
            return all(text in result.stdout for text in expected[step])

        eventually(works, timeout=60)
    assert set(steps) == set(expected)
    plane.kubectl("delete", "deployment/refused", "job/train", "pod/pending", "-n", NAMESPACE)


def test_no_policy_names_a_waiting_pod_or_one_on_a_held_node(plane):
    assert "non-owner pods" in json.dumps(plane.get("Reservation", "nightly")["status"])
    assert "secret" not in plane.kubectl("get", "gpuwarden", "-o", "json").stdout
    assert any("secret-running" in each["message"] for each in plane.list("Event", "default"))


def test_kubectl_get_shows_what_matters(plane):
    def row(kind, name):
        header, line = plane.kubectl("get", kind, name).stdout.splitlines()
        starts = [found.start() for found in re.finditer(r"\S+", header)]
        return {title: line[at:].split("  ")[0] for title, at in zip(header.split(), starts, strict=True)}

    expected = {
        ("devicelimit", "cap"): {
            "PER-POD": "4",
            "PER-NAMESPACE": "6",
            "BUSIEST": "team-a=2",
            "TOTAL": "10",
            "USED": "3",
        },
        ("fairshare", "shared"): {
            "PARENT": "root",
            "QUOTA": "gpu=3",
            "USED": "gpu=3",
            "WAITING": "4",
            "MATCHED": "True",
        },
        ("reservation", "nightly"): {
            "OWNER": "ml-prod",
            "START": START,
            "AT-RISK": "True",
            "REASON": "OutsidersRemain",
        },
        ("placement", "pack"): {"STRATEGY": "Pack", "GROUPS": "Labelled", "WAITING": "4"},
        ("capacitycheck", "fits"): {"WHEN-NEVER": "Warn", "WHEN-BUSY": "Warn"},
        ("claimdefaults", "fallback"): {"FALLBACK": "any", "READY": "True"},
    }
    for which, cells in expected.items():
        eventually(lambda which=which, cells=cells: cells.items() <= row(*which).items())


def test_device_plugin_gpus_are_in_the_metrics(warden):
    samples = (sample for family in text_string_to_metric_families(warden.get("/metrics")) for sample in family.samples)
    gpus = {
        (each.labels["model"], each.labels["state"]): each.value
        for each in samples
        if each.labels.get("source") == GPU and "state" in each.labels
    }
    assert {("H100", "used"): 2, ("H100", "free"): 6, ("L4", "used"): 1}.items() <= gpus.items()


def test_the_reason_costs_no_write_as_the_queue_moves_and_leaves_with_the_gate(plane, tenant):
    plane.kubectl("delete", "events", "--all", "-n", NAMESPACE)
    since = plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods")["metadata"]["resourceVersion"]
    for name, position in (("a-secret", 3), ("c-secret", 2)):
        plane.delete("Pod", name, OTHER)
        eventually(lambda position=position: places(tenant)["d-mine"] == ("shared", position))
    assert "uses 3 of 3" in annotations(plane, "d-mine")[WAIT_REASON]
    plane.request("DELETE", f"/api/v1/namespaces/{OTHER}/pods", {"gracePeriodSeconds": 0})
    eventually(lambda: places(tenant) == {"d-mine": ("shared", 1)})
    written = [event["object"] for event in plane.history("Pod", NAMESPACE, since)]
    assert {each["metadata"]["name"] for each in written} == {"b-mine"}
    for each in written:
        assert (WAIT_REASON in each["metadata"].get("annotations", {})) == bool(each["spec"].get("schedulingGates"))


def test_a_late_note_cannot_reach_a_released_pod(plane):
    patch = {"metadata": {"annotations": {WAIT_REASON: "late"}}, "spec": {"schedulingGates": [{"name": QUEUE_GATE}]}}
    with pytest.raises(RequestFailed) as refusal:
        plane.patch("Pod", "b-mine", NAMESPACE, patch, "strategic")
    assert refusal.value.status == 422


def test_a_waiting_pod_can_be_applied_again_and_keeps_its_other_gates(plane):
    gates = [{"name": "example.com/first"}, {"name": QUEUE_GATE}, {"name": "example.com/last"}]
    manifests = gpu_pod(name="applied"), gpu_pod(name="gated-thrice", schedulingGates=gates)
    plane.kubectl("apply", "-f", "-", input=manifests)
    eventually(lambda: all(WAIT_REASON in annotations(plane, name) for name in ("applied", "gated-thrice")))
    for flags in ((), ("--server-side",)):
        plane.kubectl("apply", *flags, "-f", "-", input=manifests)
        assert WAIT_REASON in annotations(plane, "applied")
    assert plane.get("Pod", "gated-thrice", NAMESPACE)["spec"]["schedulingGates"] == gates


def test_under_only_a_placement_and_then_only_a_total(plane, tenant):
    plane.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods", {"gracePeriodSeconds": 0})
    plane.kubectl("delete", "fairshares,reservations,capacitychecks,claimdefaults,devicelimits", "--all")
    eventually(lambda: "summary" in plane.get("Placement", "pack")["status"])
    for index in range(4):
        plane.create(gpu_pod(4, name=f"run-{index}", **in_group("run", 4)))
    plane.create(gpu_pod(name="copied", annotations={WAIT_REASON: "of the pod that it was copied from"}, nodeName="l4"))
    plane.create(gpu_pod(name="lone"))
    wait_until_it_sees_what_an_administrator_does(plane, tenant)
    queue = view(tenant)["queue"]
    assert [(each["share"], each["position"], each["placement"], each["group"]) for each in queue] == [
        ("", 1, "pack", {"name": "run", "size": 4})
    ] * 4
    eventually(lambda: plane.get("Pod", "lone", NAMESPACE)["spec"].get("nodeName"))
    eventually(lambda: annotations(plane, "copied") == annotations(plane, "lone") == {})
    plane.kubectl("delete", "pods", "-n", NAMESPACE, "-l", "gpuwarden.dev/group")
    plane.kubectl("delete", "placement", "pack")
    enforce(plane, policy("DeviceLimit", "total", maxPerNamespace=3))
    eventually(lambda: (shown := view(tenant))["models"] and shown["limits"][0]["namespaces"] == {NAMESPACE: 2})


def test_what_is_missing_is_said(plane, tenant):
    def said(kubeconfig, *flags):
        result = gpuwarden("status", "--kubeconfig", kubeconfig, *flags)
        return result.exit_code, result.stderr

    for (code, text), part in (
        (said(tenant), "add -n NAMESPACE"),
        (said(tenant, "-n", OTHER), "the role `view`"),
        (said(credentials(plane, "no-role", role=False), "-n", NAMESPACE), ROLE),
    ):
        assert code == 2
        assert part in text
    plane.kubectl("delete", "devicelimits", "--all")
    assert said(tenant, "-n", NAMESPACE) == (
        0,
        "warning: no policies in the cluster, so gpuwarden publishes no figures\n",
    )
