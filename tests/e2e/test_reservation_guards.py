"""What keeps held nodes free: guard pods, refused bindings and eviction."""

import asyncio
from contextlib import contextmanager

import pytest

from tests.e2e.reservations import (
    GATE,
    OWNER,
    ROUTES,
    binding_rules,
    bound,
    clear,
    condition,
    furnish,
    gpu_pod,
    guards,
    held,
    in_seconds,
    marks,
    node_of,
    owner_pod,
    report,
    reservation,
    stored,
    ungate,
    unschedulable,
)
from tests.support.builders import NAMESPACE, pod, workload
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.warden import credentials, enforce, installed
from webhook.controller.reservation.cleanup import end_all_holds
from webhook.kube.client import connect


@pytest.fixture(scope="module")
def warden(control_plane):
    furnish(control_plane)
    with installed(control_plane) as running:
        yield running


@pytest.fixture
def plane(control_plane, warden):
    yield control_plane
    clear(control_plane)


def reasons_of_events(plane, name):
    return {each["reason"] for each in plane.list("Event", "default") if each["involvedObject"]["name"] == name}


@pytest.mark.parametrize("route", ROUTES)
def test_pods_older_than_the_reservation_are_kept_away_and_start_when_the_hold_ends(plane, route):
    first = f"{route}-a"
    fond = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [first]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [fond]}}
    free = plane.create(gpu_pod("free", route, affinity=affinity, schedulingGates=GATE))
    pinned = plane.create(
        gpu_pod("pinned", route, on=first, tolerations=[{"operator": "Exists"}], schedulingGates=GATE)
    )
    enforce(plane, reservation(route))
    eventually(lambda: held(plane) == [first])
    ungate(plane, free)
    ungate(plane, pinned)
    no_gpu = plane.create(pod(name="no-gpu", nodeSelector={"kubernetes.io/hostname": first}))
    assert bound(plane, free) != first
    assert bound(plane, no_gpu) == first
    assert unschedulable(plane, pinned)
    plane.delete("Reservation", route)
    assert bound(plane, pinned) == first
    eventually(lambda: not held(plane) and not marks(plane))


def test_a_pod_that_gets_past_the_guard_is_refused_its_binding_and_loses_its_devices(plane):
    intruder = plane.create(gpu_pod("intruder", "dra", on="dra-a", schedulingGates=GATE))
    with labels_forbidden(plane, "intruder"):
        enforce(plane, reservation("dra"))
        eventually(lambda: held(plane) and refuses_binding(plane, intruder, "dra-a", "pods/binding"))
        ungate(plane, intruder)
        eventually(lambda: "node-held" in str(stored(plane, intruder)["status"]))
        assert bound(plane, plane.create(owner_pod("run", "dra", on="dra-a"))) == "dra-a"
    assert not node_of(plane, intruder)


@contextmanager
def labels_forbidden(plane, name):
    """As another admission controller may have it."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}
    check = {"expression": "!has(object.metadata.labels)"}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [check],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "other", "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        plane.create({"kind": kind, "metadata": {"name": "other"}, "spec": spec})
    label = ("label", "pod", name, "a=b", "--namespace", NAMESPACE, "--dry-run=server")
    try:
        yield eventually(lambda: plane.kubectl(*label, check=False).returncode)
    finally:
        plane.delete("ValidatingAdmissionPolicyBinding", "other")


def refuses_binding(plane, obj, target, resource):
    name = obj["metadata"]["name"]
    path = f"/api/v1/namespaces/{NAMESPACE}/" + ("bindings" if resource == "bindings" else f"pods/{name}/binding")
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": target}}
    try:
        plane.request("POST", path, binding, dryRun="All")
    except RequestFailed as error:
        return "node-held" in error.message
    return False


def test_both_binding_resources_are_guarded_for_held_nodes_only_and_again_after_a_reinstall(plane):
    enforce(plane, reservation())
    outsider = plane.create(gpu_pod("outsider", schedulerName="by-hand"))
    for resource in ("pods/binding", "bindings"):
        eventually(lambda resource=resource: refuses_binding(plane, outsider, "plugin-a", resource))
        assert not refuses_binding(plane, outsider, "plugin-b", resource)
    narrowed = [[{"name": "held", "expression": 'object.target.name in ["plugin-a"]'}]] * 2
    assert binding_rules(plane) == narrowed
    eventually(lambda: held(plane))

    async def release():
        async with connect(str(credentials(plane))) as api:
            return await end_all_holds(api, OWN_NAMESPACE)

    assert asyncio.run(release()) == ["plugin-a"]
    eventually(lambda: binding_rules(plane) == narrowed and held(plane) == ["plugin-a"])


def test_all_pods_are_kept_away_but_for_the_owners_and_exempt_ones_until_the_off_switch(plane):
    enforce(plane, reservation(holdAgainst="AllPods"))
    (name,) = eventually(lambda: held(plane))
    there = {"nodeSelector": {"kubernetes.io/hostname": name}}
    outsider, *welcome = (plane.create(pod(namespace=each, **there)) for each in (NAMESPACE, OWNER, "kube-system"))
    assert [bound(plane, each) for each in welcome] == [name, name]
    assert unschedulable(plane, outsider)
    plane.patch("Namespace", "gpuwarden", None, {"metadata": {"labels": {"gpuwarden.dev/off": "true"}}})
    try:
        assert bound(plane, outsider) == name
        eventually(lambda: not held(plane) and not binding_rules(plane))
    finally:
        plane.patch("Namespace", "gpuwarden", None, {"metadata": {"labels": {"gpuwarden.dev/off": None}}})
    eventually(lambda: held(plane))
    assert bound(plane, plane.create(owner_pod("run", **there))) == name


def test_under_all_pods_daemons_get_in_and_pods_that_only_claim_to_be_do_not_stay(plane):
    enforce(plane, reservation(holdAgainst="AllPods"))
    (name,) = eventually(lambda: held(plane))
    there = {"nodeSelector": {"kubernetes.io/hostname": name}}

    def claiming(api_version):
        obj = pod(name=api_version.replace("/", "-"), labels={"pod-template-generation": "1"}, **there)
        owner = {"apiVersion": api_version, "kind": "DaemonSet", "name": "none", "uid": "1", "controller": True}
        obj["metadata"]["ownerReferences"] = [owner]
        return plane.create(obj)

    collected, unknown = claiming("apps/v1"), claiming("apps/v9")
    eventually(lambda: not (found := stored(plane, collected)) or "deletionTimestamp" in found["metadata"])
    eventually(lambda: "node-held" in str(stored(plane, unknown)["status"]))
    plane.create(workload("DaemonSet", pod(**there), name="agent"))
    try:
        assert bound(plane, eventually(lambda: plane.list("Pod", NAMESPACE, labelSelector="app=agent"))[0]) == name
    finally:
        plane.delete("DaemonSet", "agent", NAMESPACE)


def test_a_guard_that_is_refused_deleted_or_failed_is_reported_and_made_again(plane, warden):
    def limit(kind, spec):
        plane.apply(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": "own", "namespace": OWN_NAMESPACE}, "spec": spec}
        )

    def risk():
        return condition(plane, "plugin", "AtRisk")

    def replaced(old):
        return eventually(lambda: [new for new in guards(plane) if new["metadata"]["uid"] != old["metadata"]["uid"]])[0]

    limit("ResourceQuota", {"hard": {"pods": "0", "requests.cpu": "0", "limits.memory": "0"}})
    try:
        eventually(lambda: plane.get("ResourceQuota", "own", OWN_NAMESPACE)["status"].get("used"))
        enforce(plane, reservation())
        eventually(lambda: risk().get("reason") == "CannotHold" and "exceeded quota" in risk()["message"])
        assert 'at_risk{reason="CannotHold",reservation="plugin"} 1.0' in warden.get("/metrics")
        limit("ResourceQuota", {"hard": {"pods": "9", "requests.cpu": "0", "limits.memory": "0"}})
        (first,) = eventually(lambda: guards(plane))
    finally:
        plane.delete("ResourceQuota", "own", OWN_NAMESPACE)
    assert first["spec"]["priority"] == 10**9
    eventually(lambda: risk()["status"] == "False")

    # A leader that chose afresh would now take another node.
    plane.create(gpu_pod("small", namespace=OWNER, nodeName="plugin-a"))
    limit("LimitRange", {"limits": [{"type": "Container", "min": {"cpu": "10m"}}]})
    try:
        plane.delete("Pod", first["metadata"]["name"], OWN_NAMESPACE)
        second = replaced(first)
        report(plane, second, "Failed")
        eventually(lambda: "the guard pod on plugin-a has failed" in risk()["message"])
        assert [each["spec"]["nodeName"] for each in (second, replaced(second))] == ["plugin-a"] * 2
    finally:
        plane.delete("LimitRange", "own", OWN_NAMESPACE)


def test_a_reservation_that_cannot_be_met_says_so_ahead_of_its_hold(plane, warden):
    enforce(plane, reservation(name="greedy", pods=4, leadTime="1s"))
    eventually(lambda: condition(plane, "greedy", "AtRisk").get("reason") == "NotEnoughNodes")
    assert "room for 3 of 4 pods" in condition(plane, "greedy", "AtRisk")["message"]
    eventually(lambda: "NotEnoughNodes" in reasons_of_events(plane, "greedy"))
    assert 'gpuwarden_reservation_at_risk{reason="NotEnoughNodes",reservation="greedy"} 1.0' in warden.get("/metrics")
    assert not held(plane)


def test_eviction_waits_for_the_start_and_respects_budgets_and_permissions(plane):
    plain, guarded = (plane.create(gpu_pod(each, nodeName="plugin-a", labels={"app": each})) for each in ("x", "y"))
    bystander = plane.create(pod(name="no-gpu", nodeName="plugin-a"))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    plane.patch("Pod", "y", NAMESPACE, {"status": ready}, subresource="status")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "y"}}}
    plane.create({"kind": "PodDisruptionBudget", "metadata": {"name": "y", "namespace": NAMESPACE}, "spec": budget})
    eventually(lambda: plane.get("PodDisruptionBudget", "y", NAMESPACE)["status"].get("currentHealthy"))

    def leaving():
        return ["deletionTimestamp" in stored(plane, each)["metadata"] for each in (plain, guarded, bystander)]

    def refused_for(reason):
        return eventually(lambda: condition(plane, "evicting", "Evicted").get("reason") == reason)

    spec = {
        "name": "evicting",
        "atStart": "Evict",
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "plugin-a"}},
    }
    enforce(plane, reservation(**spec))
    eventually(lambda: {"Holding", "OutsidersRemain"} <= reasons_of_events(plane, "evicting"))
    assert leaving() == [False, False, False]

    rules = plane.get("ClusterRole", "gpuwarden")["rules"]
    without = [rule for rule in rules if rule["resources"] != ["pods/eviction"]]
    plane.patch("ClusterRole", "gpuwarden", None, {"rules": without})
    try:
        enforce(plane, reservation(start=in_seconds(1), **spec))
        assert refused_for("EvictionForbidden")
    finally:
        plane.patch("ClusterRole", "gpuwarden", None, {"rules": rules})
    assert refused_for("DisruptionBudget")
    assert leaving() == [True, False, False]
    plane.delete("PodDisruptionBudget", "y", NAMESPACE)
    eventually(lambda: leaving() == [True, True, False])
    assert held(plane) == ["plugin-a"]
