"""One release through AKS's edits, exemption by label and an outage, so the tests run in order."""

import json

import pytest

from tests.e2e.reservations import bound, gpu_pod, held, is_gated, reservation, stored, unschedulable
from tests.support.builders import (
    NAMESPACE,
    NVIDIA,
    claim,
    container,
    device,
    device_class,
    first_available,
    gpus,
    namespace,
    node,
    offered,
    pod,
    policy,
    request,
    resource_slice,
    subrequest,
    template,
    workload,
)
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import CHART, UNSCHEDULABLE
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.history import FIRST_RELEASE
from tests.support.release import cluster
from tests.support.warden import enforce
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.bypass import CLOSED_ENTRY, RESERVED_PREFIX
from webhook.manifests.webhook_config import AKS_OPT_OUT
from webhook.rules.reservation.access_labels import GPU_LABEL

CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
ADDED_BY_AKS = [
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
]
NIC, RDMA = "nic.example.com", "rdma.example.com"
NIC_TEMPLATE = f"{RESERVED_PREFIX}nic"
VALUES = UNSCHEDULABLE | {
    "exemptNamespaceLabels": ["example.com/system", "tier=platform"],
    "bypassDeviceClasses": [NIC, RDMA],
    "viewPolicies": {"allUsers": True},
}
DOWN = "failed calling webhook"


@pytest.fixture(scope="module")
def release(kube_bin):
    with cluster() as release:
        for obj in (
            namespace(),
            namespace("team-b"),
            node(gpus=8),
            device_class(),
            device_class(NIC),
            resource_slice("node", gpus(4)),
            resource_slice("node", [device(f"nic-{index}") for index in range(4)], driver=NIC),
            template(name="gpu"),
        ):
            release.plane.create(obj)
        yield release


@pytest.fixture
def plane(release):
    return release.plane


def act_as_aks(plane):
    """Its admissions enforcer updates each configuration that has not opted out, and adds what a selector lacks."""
    for kind in CONFIGURATIONS:
        obj = plane.get(kind, "gpuwarden")
        if "true" not in (obj["metadata"].get(part, {}).get(AKS_OPT_OUT) for part in ("labels", "annotations")):
            for expressions in (entry["namespaceSelector"]["matchExpressions"] for entry in obj["webhooks"]):
                expressions += [each for each in ADDED_BY_AKS if each not in expressions]
            plane.kubectl("replace", "--field-manager=admissionsenforcer", "-f", "-", input=obj)


def entries(plane):
    return [entry for kind in CONFIGURATIONS for entry in plane.get(kind, "gpuwarden")["webhooks"]]


def selector_keys(plane):
    return {each["key"] for entry in entries(plane) for each in entry["namespaceSelector"]["matchExpressions"]}


def refusal(plane, obj):
    try:
        plane.create(obj, dry_run=True)
    except RequestFailed as error:
        return error.message
    return ""


def is_closed(plane):
    return any(entry["name"] == CLOSED_ENTRY and entry.get("rules") for entry in entries(plane))


def test_upgrades_work_after_aks_has_edited_the_released_chart(release, plane, source_of):
    released = source_of(FIRST_RELEASE) / "charts" / "gpuwarden"
    release.apply(chart=released, **UNSCHEDULABLE)
    act_as_aks(plane)
    assert 'with "admissionsenforcer"' in release.helm("upgrade", "gpuwarden", released, check=False).stderr
    for flag, prefix in (("--reuse-values", "example.com/a"), ("--reset-then-reuse-values", "example.com/b")):
        notes = release.apply(flag, resourcePrefixes=[prefix]).stdout
        act_as_aks(plane)
        assert prefix in str(entries(plane))
        assert "resetSelectors=true" in notes


def test_one_forced_upgrade_takes_the_selectors_back_for_good(release, plane):
    changed = release.helm("upgrade", "gpuwarden", CHART, values=VALUES, check=False)
    assert 'with "admissionsenforcer"' in changed.stderr, "new exemptions must not be dropped in silence"
    release.apply("--force-conflicts", resetSelectors=True, **UNSCHEDULABLE)
    act_as_aks(plane)
    assert selector_keys(plane) == {"kubernetes.io/metadata.name"}
    assert "AKS" not in release.apply(**VALUES).stdout
    assert selector_keys(plane) == {"kubernetes.io/metadata.name", "example.com/system", "tier"}


@pytest.fixture(scope="module")
def installed(release):
    release.apply(**VALUES)
    eventually(lambda: "choose another name" in refusal(release.plane, claim(name=NIC_TEMPLATE)))


def test_all_users_may_read_policies_and_not_write_them(plane, installed):
    assert plane.kubectl("get", ",".join(POLICY_KINDS), "--as=alice").returncode == 0
    assert "forbidden" in plane.kubectl("delete", "devicelimit", "cap", "--as=alice", check=False).stderr


def nic(name="nic", **fields):
    return request(name, NIC, **fields)


def either(*classes):
    return first_available(*(subrequest(f"choice-{index}", name) for index, name in enumerate(classes)))


REQUESTS = {
    "one class": ([nic()], True),
    "two such classes": ([nic(), request("rdma", RDMA)], True),
    "alternatives of such classes": ([either(NIC, RDMA)], True),
    "a GPU": ([request()], False),
    "a GPU in a later request": ([nic(), request()], False),
    "a GPU as the fallback": ([either(NIC, NVIDIA)], False),
    "a GPU as the first choice": ([nic(), either(NVIDIA, NIC)], False),
    "a class with a longer name": ([request("nic", f"{NIC}.gpu")], False),
}


@pytest.mark.parametrize("build", [claim, template])
@pytest.mark.parametrize(("requests", "is_spared"), REQUESTS.values(), ids=list(REQUESTS))
def test_an_outage_spares_claims_for_only_the_named_classes(plane, installed, build, requests, is_spared):
    plain, reserved = (refusal(plane, build(*requests, name=name)) for name in ("plain", f"{RESERVED_PREFIX}a"))
    assert (plain, reserved) == ("", "") if is_spared else DOWN in plain and "choose another name" in reserved


def test_a_generated_name_is_reserved_too(plane, installed):
    unnamed = claim() | {"metadata": {"generateName": RESERVED_PREFIX, "namespace": NAMESPACE}}
    assert "choose another name" in refusal(plane, unnamed)


PODS = {
    "reserved names": (pod(templates=[NIC_TEMPLATE], claims=[f"{RESERVED_PREFIX}b"]), True),
    "another template too": (pod(templates=[NIC_TEMPLATE, "gpu"]), False),
    "another claim too": (pod(templates=[NIC_TEMPLATE], claims=["gpu"]), False),
    "a GPU resource too": (pod(templates=[NIC_TEMPLATE], gpus=1), False),
    "in an init container": (pod(templates=[NIC_TEMPLATE], init=[container("init", gpus=1)]), False),
    "only its own name for the claim": (
        pod(resourceClaims=[{"name": NIC_TEMPLATE, "resourceClaimTemplateName": "gpu"}]),
        False,
    ),
}


@pytest.mark.parametrize(("manifest", "is_spared"), PODS.values(), ids=list(PODS))
def test_and_pods_and_workloads_that_can_have_no_others(plane, installed, manifest, is_spared):
    for obj in (manifest, workload("Deployment", manifest), workload("CronJob", manifest)):
        message = refusal(plane, obj)
        assert not message if is_spared else DOWN in message


def test_such_a_pod_gets_its_device_during_the_outage(plane, installed):
    plane.create(template(nic(), name=NIC_TEMPLATE))
    plane.create(pod(name="router", templates=[NIC_TEMPLATE]))
    eventually(lambda: plane.get("Pod", "router", NAMESPACE)["spec"].get("nodeName"))
    plane.create(pod(name="early", templates=[f"{RESERVED_PREFIX}missing"]))


def test_only_administrators_may_set_an_exempting_label(plane, installed):
    plane.kubectl("create", "rolebinding", "alice", "-n", NAMESPACE, "--clusterrole=cluster-admin", "--user=alice")
    plane.kubectl("create", "clusterrole", "creator", "--verb=create", "--resource=namespaces")
    plane.kubectl("create", "clusterrolebinding", "creator", "--clusterrole=creator", "--user=alice")
    plane.kubectl("create", "rolebinding", "bob", "-n", OWN_NAMESPACE, "--clusterrole=cluster-admin", "--user=bob")
    plane.kubectl("create", "rolebinding", "bob", "-n", NAMESPACE, "--clusterrole=cluster-admin", "--user=bob")

    def label(user, labels, *flags):
        patch = json.dumps({"metadata": {"labels": labels}})
        command = "patch", "namespace", NAMESPACE, "--type=merge", "-p", patch, f"--as={user}"
        return plane.kubectl(*command, *flags, check=False).stderr

    def create(labels):
        return plane.kubectl("create", "-f", "-", "--as=alice", input=namespace("new", labels), check=False).stderr

    eventually(lambda: not label("alice", {"tier": "team"}))
    for denied in (
        label("alice", {"tier": "platform"}),
        label("alice", {"example.com/system": ""}, "--subresource=status"),
        create({"example.com/system": "x"}),
    ):
        assert "exempts from GPU policies" in denied
    assert not create(None)
    eventually(lambda: not label("bob", {"tier": "platform"}))
    eventually(lambda: not refusal(plane, pod(gpus=8)))
    assert not label("alice", {"other": "label"})
    assert not label("alice", {"tier": None})
    eventually(lambda: DOWN in refusal(plane, pod(gpus=8)))


@pytest.fixture(scope="module")
def server(release, installed):
    with release.replicas(1, "--lease=4s") as (replica,):
        enforce(
            release.plane,
            policy("DeviceLimit", "total", maxTotal=3),
            policy("FairShare", "team", quotas=[{"name": "gpu", "nominal": 2}], match={"namespaces": [NAMESPACE]}),
        )
        yield replica


def test_a_pod_that_was_spared_gets_no_gpu_past_the_queue(plane, server):
    early = plane.get("Pod", "early", NAMESPACE)
    assert "queue-claim-late" in refusal(plane, offered(claim(), early, f"{RESERVED_PREFIX}missing"))


def test_a_namespace_that_gains_the_label_is_freed_and_counts_again_without_it(plane, server):
    def node_of(name):
        return plane.get("Pod", name, NAMESPACE)["spec"].get("nodeName")

    elsewhere = pod(namespace="team-b", gpus=2)
    plane.create(pod(name="first", gpus=2))
    eventually(lambda: node_of("first"))
    assert plane.create(pod(name="second", gpus=2))["spec"]["schedulingGates"]
    assert "cluster-total" in refusal(plane, elsewhere)
    plane.kubectl("label", "namespace", NAMESPACE, "example.com/system=yes")
    eventually(lambda: node_of("second"))
    eventually(lambda: not refusal(plane, elsewhere), timeout=90)
    plane.kubectl("label", "namespace", NAMESPACE, "example.com/system-")
    eventually(lambda: "cluster-total" in refusal(plane, elsewhere))
    eventually(lambda: plane.create(pod(gpus=1), dry_run=True)["spec"].get("schedulingGates"))


def test_a_hold_lets_a_namespace_by_once_it_gains_the_label(plane, server):
    repelled = gpu_pod("repelled", on="held", namespace="operator", schedulingGates=[{"name": "example.com/other"}])
    queued = gpu_pod("queued", on="held", namespace="operator")
    plane.delete("DeviceLimit", "total")
    for obj in (namespace("operator"), node("held", gpus=4, labels={"pool": "plugin"})):
        plane.create(obj)
    eventually(lambda: plane.create(repelled))
    enforce(plane, reservation(whenBlocked="Wait"))
    eventually(lambda: held(plane) and GPU_LABEL in stored(plane, repelled)["metadata"].get("labels", ()))
    plane.patch("Pod", "repelled", "operator", {"spec": {"schedulingGates": None}})
    unschedulable(plane, repelled)
    plane.create(queued)
    assert is_gated(plane, queued)
    plane.kubectl("label", "namespace", "operator", "tier=platform")
    assert [bound(plane, each) for each in (repelled, queued)] == ["held", "held"]


def test_the_bypass_is_closed_while_a_policy_counts_one_of_its_classes(release, plane, server):
    two, cap = claim(nic(count=2)), policy("DeviceLimit", "nics", maxPerPod=1, devices={"deviceClasses": [NIC]})
    enforce(plane, cap)
    assert "pod-cap" in refusal(plane, two)
    eventually(lambda: is_closed(plane))
    plane.delete("DeviceLimit", "nics")
    eventually(lambda: not is_closed(plane))
    enforce(plane, cap)
    eventually(lambda: is_closed(plane))
    eventually(lambda: f"counts devices of the class {NIC}" in server.log.read_text())
    assert "pod-cap" in refusal(plane, two)
    server.kill()
    release.apply(**VALUES, resourcePrefixes=["example.com/c"])
    for obj in (two, template(nic()), pod(templates=[NIC_TEMPLATE])):
        assert DOWN in refusal(plane, obj)
    release.apply(**UNSCHEDULABLE)
    assert not [entry for entry in entries(plane) if "bypass" in entry["name"]]
    left = plane.list("ValidatingAdmissionPolicy", labelSelector="app.kubernetes.io/name=gpuwarden")
    assert [each["metadata"]["name"] for each in left] == ["gpuwarden-queue-marks"]
