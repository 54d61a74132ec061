"""The queue between a real API server and a real scheduler."""

import asyncio
import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.queue.simulation import GATE, in_group
from tests.support.builders import device_class, gpus, namespace, node, pod, policy, resource_slice, template, workload
from tests.support.control_plane import RequestFailed, eventually
from tests.support.offline import gpuwarden
from tests.support.warden import credentials, enforce, installed
from webhook.controller.queue.cleanup import release_all
from webhook.controller.queue.gates import is_gone, remove_gate
from webhook.kube.client import connect
from webhook.kube.transport import ApiError
from webhook.manifests.files import read_documents
from webhook.model.pods.pod import read_pod

TEAMS = ("team-a", "team-b")
EXAMPLE = [each.body for each in read_documents([str(Path(__file__).parents[2] / "policies/fair-share.yaml")])]
RECLAIMING = EXAMPLE[0] | {"spec": EXAMPLE[0]["spec"] | {"reclaim": "Evict"}}
OTHER = {"name": "example.com/other"}


@pytest.fixture(scope="module")
def warden(control_plane):
    hardware = [node("n1", gpus=8), node("n2", gpus=8), node("dra"), device_class(), resource_slice("dra", gpus(2))]
    for obj in (*map(namespace, TEAMS), *hardware):
        control_plane.create(obj)
    with installed(control_plane) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def plane(control_plane, warden):
    enforce(control_plane, *EXAMPLE)
    yield control_plane
    for team in TEAMS:
        control_plane.request("DELETE", f"/api/v1/namespaces/{team}/pods", {"gracePeriodSeconds": 0})


def submit(plane, team, names, gpus=1, **fields):
    return [plane.create(pod(name=f"pod-{name}", namespace=team, gpus=gpus, **fields)) for name in names]


def bound(plane):
    pods = (each for each in plane.list("Pod") if "nodeName" in each["spec"])
    return Counter(each["metadata"]["namespace"] for each in pods if "deletionTimestamp" not in each["metadata"])


def gates(plane, name, team="team-a"):
    return plane.get("Pod", f"pod-{name}", team)["spec"].get("schedulingGates", [])


def told(plane, created, text):
    selector = f"involvedObject.uid={created['metadata']['uid']}"
    return any(text in each["message"] for each in plane.list("Event", fieldSelector=selector))


def stop_terminating(plane):
    """As a kubelet would."""
    for each in plane.list("Pod"):
        if "deletionTimestamp" in (meta := each["metadata"]):
            plane.delete("Pod", meta["name"], meta["namespace"])


def condition(plane, name, kind):
    return next((each for each in plane.get("FairShare", name)["status"]["conditions"] if each["type"] == kind), {})


def waiting_pod(plane, **fields):
    (created,) = submit(plane, "team-a", ["waits"], **in_group("never-whole", 2), **fields)
    return created


def test_a_pod_is_gated_released_and_bound_and_keeps_other_gates(plane):
    assert submit(plane, "team-a", ["plain"])[0]["spec"]["schedulingGates"] == GATE
    submit(plane, "team-a", ["both"], schedulingGates=[OTHER])
    eventually(lambda: bound(plane) == {"team-a": 1} and gates(plane, "both") == [OTHER])


def test_two_floods_end_at_one_to_three(plane, warden):
    for name in ("n1", "n2"):
        plane.patch("Node", name, None, {"spec": {"unschedulable": True}})
    # Pods of the same second are ordered by name.
    last = [submit(plane, team, range(10, 30))[-1] for team in TEAMS]
    eventually(lambda: all(told(plane, each, "no node has room") for each in last))
    for name in ("n1", "n2"):
        plane.patch("Node", name, None, {"spec": {"unschedulable": False}})
    eventually(lambda: bound(plane) == {"team-a": 4, "team-b": 12})
    eventually(lambda: told(plane, last[1], 'it asks for 1 gpu, and share "research" uses 16 of 16'))
    status = {"share": "250", "usage": {"gpu": "12"}, "waiting": 8}
    eventually(lambda: status.items() <= plane.get("FairShare", "team-b")["status"].items())
    metrics = warden.get("/metrics")
    assert 'gpuwarden_share{share="team-a"} 250.0' in metrics
    assert 'gpuwarden_queue_pods{share="team-b"} 8.0' in metrics
    assert "gpuwarden_queue_wait_seconds_count 0" not in metrics


def test_a_late_team_gets_its_share_back_across_a_change_of_leader(plane, warden):
    enforce(plane, RECLAIMING)
    early = submit(plane, "team-a", range(16))
    eventually(lambda: bound(plane) == {"team-a": 16})
    late = submit(plane, "team-b", range(14))
    eventually(lambda: bound(plane) == {"team-a": 4})
    eventually(lambda: told(plane, late[0], "have to stop first"))
    eventually(lambda: any(told(plane, each, 'so that share "team-b" gets its part') for each in early))
    warden.stop()
    warden.start()
    submit(plane, "team-a", range(16, 20))
    stop_terminating(plane)
    eventually(lambda: bound(plane) == {"team-a": 4, "team-b": 12})
    assert len(plane.list("Pod", "team-a")) == 8


def test_a_disruption_budget_steers_the_choice_of_victims_and_keeps_no_team_from_its_part(plane):
    def stopping():
        return [each["metadata"]["name"] for each in plane.list("Pod") if "deletionTimestamp" in each["metadata"]]

    enforce(plane, RECLAIMING)
    on_n1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
    node_of(plane, *submit(plane, "team-a", ["elsewhere"], 4, nodeSelector={"kubernetes.io/hostname": "n2"}))
    node_of(plane, *submit(plane, "team-a", ["free"], 4, **on_n1))
    # But for its budget, the later one would go first.
    node_of(plane, *submit(plane, "team-a", ["guarded"], 4, labels={"guard": "yes"}, **on_n1))
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    plane.patch("Pod", "pod-guarded", "team-a", ready, subresource="status")
    plane.kubectl("create", "pdb", "guard", "-n", "team-a", "--selector=guard=yes", "--min-available=1")
    eventually(lambda: plane.get("PodDisruptionBudget", "guard", "team-a")["status"]["currentHealthy"] == 1)
    for victim in ("pod-free", "pod-guarded"):
        (late,) = submit(plane, "team-b", [f"for-{victim}"], 4, **on_n1)
        assert eventually(stopping) == [victim]
        stop_terminating(plane)
        assert node_of(plane, late) == "n1"


def node_of(plane, created):
    meta = created["metadata"]
    return eventually(lambda: plane.get("Pod", meta["name"], meta["namespace"])["spec"].get("nodeName"))


def test_a_group_is_released_together(plane):
    first = submit(plane, "team-a", range(2), 4, **in_group("job", 3))[0]
    eventually(lambda: told(plane, first, 'group "job" has'))
    assert gates(plane, 0) == gates(plane, 1) == GATE
    submit(plane, "team-a", [2], 4, **in_group("job", 3))
    eventually(lambda: bound(plane) == {"team-a": 3})


def test_pods_wait_for_their_template_and_then_for_its_devices(plane):
    created = submit(plane, "team-a", range(3), 0, templates=["late"])
    eventually(lambda: told(plane, created[0], '"late" does not exist yet'))
    plane.create(template(name="late"))
    eventually(lambda: bound(plane) == {"team-a": 2} and told(plane, created[2], "no node has room"), timeout=60)
    assert gates(plane, 2) == GATE


def test_what_can_never_be_held_is_refused(plane):
    with pytest.raises(RequestFailed, match="share-too-small"):
        plane.create(workload("Job", pod(gpus=17)))


def test_a_tenant_can_neither_remove_the_gate_nor_bind_past_it(plane):
    plane.kubectl("create", "serviceaccount", "tenant", "-n", "team-a")
    plane.kubectl("create", "role", "pods", "-n", "team-a", "--verb=*", "--resource=pods")
    plane.kubectl("create", "rolebinding", "pods", "-n", "team-a", "--role=pods", "--serviceaccount=team-a:tenant")
    waiting_pod(plane)
    patch = [plane.bin / "kubectl", "--kubeconfig", plane.kubeconfig_for("team-a", "tenant"), "patch", "pod"]
    patch += ["pod-waits", "-n", "team-a", "--type=merge", "-p", '{"spec": {"schedulingGates": null}}']

    def refusal(manager):
        return subprocess.run([*patch, f"--field-manager={manager}"], capture_output=True, text=True).stderr

    eventually(lambda: "queue-gate-removed" in refusal("kubectl"))
    assert "queue-gate-removed" in refusal("gpuwarden")
    with pytest.raises(RequestFailed, match="queue-gate-removed"):
        plane.patch("Pod", "pod-waits", "team-a", {"spec": {"schedulingGates": None}})
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "pod-waits"}, "target": {"name": "n1"}}
    with pytest.raises(RequestFailed, match="schedulingGates"):
        plane.request("POST", "/api/v1/namespaces/team-a/pods/pod-waits/binding", binding)


def test_a_pod_that_arrives_while_mutation_is_down_is_refused(plane):
    kind = "MutatingWebhookConfiguration"
    working = plane.get(kind, "gpuwarden")["webhooks"]

    def refusal():
        try:
            plane.create(pod(gpus=1), dry_run=True)
        except RequestFailed as error:
            return error.message
        return ""

    plane.patch(kind, "gpuwarden", None, {"webhooks": working[1:]})
    try:
        assert "retry in a moment" in eventually(refusal)
    finally:
        plane.patch(kind, "gpuwarden", None, {"webhooks": working})
        eventually(lambda: not refusal())


def test_a_broken_tree_keeps_its_queue_across_a_restart_and_deleting_a_share_frees_it(plane, warden):
    def patch(name, **spec):
        return plane.kubectl("patch", "fairshare", name, "--type=merge", "-p", json.dumps({"spec": spec})).stderr

    def reason(name):
        return condition(plane, name, "Ready").get("reason")

    others = [
        policy("DeviceLimit", "total", maxTotal=16),
        policy("Placement", "packed"),
        policy("CapacityCheck", "capacity"),
    ]
    enforce(plane, RECLAIMING | {"spec": RECLAIMING["spec"] | {"quotas": [{"name": "gpu", "nominal": 4}]}}, *others)
    try:
        submit(plane, "team-a", range(2), 2)
        eventually(lambda: bound(plane) == {"team-a": 2})
        (waiting,) = submit(plane, "team-a", ["waits"], 2)
        assert 'did you mean "research"?' in patch("team-a", parent="reserch")
        eventually(lambda: reason("team-a") == "MissingParent" and told(plane, waiting, '"reserch" of "team-a"'))
        assert 'parent of "team-a", "team-b"' in plane.kubectl("delete", "fairshare", "research").stderr
        warden.kill()
        patch("team-b", wieght=1)
        warden.start()
        (late,) = submit(plane, "team-b", ["late"], 2)
        eventually(lambda: reason("team-b") == "Invalid" and told(plane, late, 'share "research" uses 4 of 4'))
        assert bound(plane) == {"team-a": 2}
        own = json.loads(gpuwarden("status", "-n", "team-b", "--kubeconfig", plane.kubeconfig, "-o", "json").stdout)
        assert [each["share"] for each in own["queue"]] == ["team-b"]
        plane.delete("Pod", "pod-0", "team-a")
        eventually(lambda: bound(plane) == {"team-a": 1, "team-b": 1})
        plane.delete("FairShare", "team-a")
        eventually(lambda: bound(plane) == {"team-a": 2, "team-b": 1})
    finally:
        for each in (*others, EXAMPLE[2]):
            plane.delete(each["kind"], each["metadata"]["name"])


def test_the_off_switch_releases_pods(plane):
    waiting_pod(plane)
    plane.kubectl("label", "namespace", "gpuwarden", "gpuwarden.dev/off=true")
    try:
        eventually(lambda: bound(plane) == {"team-a": 1})
    finally:
        plane.kubectl("label", "namespace", "gpuwarden", "gpuwarden.dev/off-")


def test_a_share_says_when_it_may_not_evict(plane):
    rules = plane.get("ClusterRole", "gpuwarden")["rules"]
    fewer = [rule for rule in rules if "pods/eviction" not in rule["resources"]]
    plane.patch("ClusterRole", "gpuwarden", None, {"rules": fewer})
    try:
        enforce(plane, RECLAIMING)
        submit(plane, "team-a", range(2), 8)
        eventually(lambda: bound(plane) == {"team-a": 2})
        submit(plane, "team-b", ["late"])
        eventually(lambda: condition(plane, "team-b", "CanEvict").get("reason") == "Forbidden", timeout=45)
    finally:
        plane.patch("ClusterRole", "gpuwarden", None, {"rules": rules})


def test_a_refused_release_is_retried(plane):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "object.metadata.name != 'pod-fluid'"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "frozen", "validationActions": ["Deny"]},
    }
    group = "admissionregistration.k8s.io/v1"
    collections = [f"/apis/{group}/validatingadmission{each}" for each in ("policies", "policybindings")]

    def is_frozen():
        try:
            plane.patch("Pod", "pod-fluid", "team-a", {"metadata": {"labels": {"touched": "yes"}}})
        except RequestFailed as error:
            return "frozen" in error.message
        return False

    (created,) = submit(plane, "team-a", ["fluid"], **in_group("pair", 2))
    for path, (kind, spec) in zip(collections, specs.items(), strict=True):
        plane.request("POST", path, {"apiVersion": group, "kind": kind, "metadata": {"name": "frozen"}, "spec": spec})
    try:
        eventually(is_frozen)
        submit(plane, "team-a", ["other"], **in_group("pair", 2))
        eventually(lambda: told(plane, created, "cannot remove the gate"))
    finally:
        for path in collections:
            plane.request("DELETE", f"{path}/frozen")
    eventually(lambda: bound(plane) == {"team-a": 2})


def test_a_release_leaves_a_newer_pod_of_the_same_name_alone(plane):
    async def release(older):
        async with connect(str(credentials(plane))) as api:
            await remove_gate(api, read_pod(older))

    older = waiting_pod(plane)
    plane.delete("Pod", "pod-waits", "team-a")
    waiting_pod(plane)
    with pytest.raises(ApiError) as refusal:
        asyncio.run(release(older))
    assert is_gone(refusal.value)
    assert gates(plane, "waits") == GATE


def test_gates_come_off_without_the_server(plane, warden):
    async def clean_up():
        async with connect(str(credentials(plane))) as api:
            return await release_all(api)

    waiting_pod(plane, schedulingGates=[OTHER])
    warden.stop()
    try:
        assert asyncio.run(clean_up()) == 1
        assert gates(plane, "waits") == [OTHER]
    finally:
        warden.start()
