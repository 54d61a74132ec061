"""Caps, claim defaults and the capacity check, between a real API server and a real scheduler."""

import pytest

from tests.support.builders import (
    I915,
    INTEL,
    NAMESPACE,
    NVIDIA,
    attribute,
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
    selectors,
    template,
    workload,
)
from tests.support.control_plane import RequestFailed, eventually
from tests.support.offline import gpuwarden
from tests.support.warden import enforce, installed

PRODUCT = attribute("productName")
CAP = policy("DeviceLimit", "one-intel-gpu", maxPerPod=1, devices={"resources": [I915], "deviceClasses": [INTEL]})
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def fall_back_to(product):
    fallback = {"name": product.lower(), "selectors": selectors(f'{PRODUCT} == "{product}"')}
    return policy(
        "ClaimDefaults",
        "flexible",
        requests={"deviceClassName": NVIDIA},
        fallback=[fallback],
        match={"namespaces": [NAMESPACE]},
    )


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (
        namespace(),
        namespace("team-b"),
        device_class(NVIDIA),
        device_class(INTEL),
        device_class("alias.example.com", f'device.driver == "{INTEL}"'),
        node("l4"),
        resource_slice("l4", gpus(4, productName="L4")),
        node("t4"),
        resource_slice("t4", gpus(1, productName="T4")),
        node("intel", gpus=4),
        resource_slice("intel", gpus(4), driver=INTEL),
    ):
        control_plane.create(obj)
    with installed(control_plane) as running:
        enforce(
            control_plane,
            CAP,
            fall_back_to("L4"),
            policy("CapacityCheck", "capacity", match={"namespaces": ["team-b"]}),
        )
        yield running


@pytest.fixture
def plane(control_plane, warden):
    return control_plane


def apply(plane, *objects, flags=()):
    return plane.kubectl("apply", *flags, "-f", "-", input=list(objects), check=False)


@pytest.mark.parametrize("where", ["default", NAMESPACE, "team-b"])
def test_a_pod_over_the_cap_is_refused_in_any_namespace(plane, where):
    result = apply(plane, pod(gpus=2, namespace=where))
    assert result.returncode == 1
    assert (
        f'DeviceLimit "one-intel-gpu": [pod-cap] the pod asks for 2 devices (2 {I915}), maxPerPod is 1' in result.stderr
    )


@pytest.mark.parametrize("where", ["kube-system", "gpuwarden"])
def test_system_namespaces_and_its_own_are_exempt(plane, where):
    eventually(lambda: plane.get("Namespace", where))
    assert plane.create(pod(gpus=2, namespace=where), dry_run=True)


def test_a_cpu_pod_is_stored_as_it_came(plane):
    stored = plane.create(pod(name="cpu"))
    assert stored["spec"]["containers"][0]["resources"] == {}
    assert "annotations" not in stored["metadata"]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_workload_over_the_cap_is_refused_at_apply(plane, kind):
    with pytest.raises(RequestFailed, match="pod-cap"):
        plane.create(workload(kind, pod(gpus=2)))
    assert plane.create(workload(kind, pod(gpus=1)), dry_run=True)


def test_an_update_that_breaks_the_cap_is_refused(plane):
    plane.apply(workload("Deployment", pod(init=[container("warm", gpus=1)], gpus=1), name="grows", replicas=0))
    for greedy in (pod(gpus=2), pod(init=[container("warm", gpus=1, restartPolicy="Always")], gpus=1)):
        with pytest.raises(RequestFailed, match="pod-cap"):
            plane.apply(workload("Deployment", greedy, name="grows", replicas=0))


def test_claims_created_just_before_their_pod_add_up(plane):
    for round_ in range(10):
        names = [f"before-{round_}-{index}" for index in range(2)]
        plane.create(claim(request(device_class=INTEL), name=names[0]))
        plane.create(claim(request(device_class="alias.example.com"), name=names[1]))
        with pytest.raises(RequestFailed, match="pod-cap"):
            plane.create(pod(name=f"before-{round_}", claims=names))


@pytest.mark.parametrize(("build", "field"), [(claim, "claims"), (template, "templates")])
def test_a_claim_or_template_just_after_its_pod_is_checked_against_it(plane, build, field):
    for round_ in range(10):
        name = f"late-{field}-{round_}"
        plane.create(pod(name=name, gpus=1, **{field: [name]}))
        with pytest.raises(RequestFailed, match=f'in pod "{name}"'):
            plane.create(build(request(device_class=INTEL), name=name))


def test_the_scheduler_gives_a_rewritten_claim_its_fallback(plane):
    wish = request(where=f'{PRODUCT} == "H100"')
    result = apply(
        plane,
        claim(wish, name="own"),
        template(wish, name="made"),
        pod(name="flexible", claims=["own"], templates=["made"]),
    )
    assert 'request "gpu" now tries requested, l4, in that order' in result.stderr
    bound = eventually(lambda: (found := plane.get("Pod", "flexible", NAMESPACE))["spec"].get("nodeName") and found)
    assert bound["spec"]["nodeName"] == "l4"
    for name in ("own", bound["status"]["resourceClaimStatuses"][0]["resourceClaimName"]):
        results = plane.get("ResourceClaim", name, NAMESPACE)["status"]["allocation"]["devices"]["results"]
        assert [each["request"] for each in results] == ["gpu/l4"]
    assert "exactly" in plane.get("ResourceClaimTemplate", "made", NAMESPACE)["spec"]["spec"]["devices"]["requests"][0]


@pytest.mark.parametrize("verb", [("apply",), ("apply", "--server-side"), ("replace",)], ids=" ".join)
def test_the_original_claim_can_be_applied_again(plane, verb):
    name = f"again-{len(''.join(verb))}"
    original = claim(request(where=f'{PRODUCT} == "H100"'), name=name)
    enforce(plane, fall_back_to("L4"))
    plane.kubectl(*(verb if verb[0] == "apply" else ["create"]), "-f", "-", input=[original])
    stored = plane.get("ResourceClaim", name, NAMESPACE)["spec"]
    assert [each["name"] for each in stored["devices"]["requests"][0]["firstAvailable"]] == ["requested", "l4"]
    for product in ("L4", "T4"):
        enforce(plane, fall_back_to(product))
        plane.kubectl(*verb, "-f", "-", input=[original])
        assert plane.get("ResourceClaim", name, NAMESPACE)["spec"] == stored
    edited = claim(request(count=2), name=name)
    assert plane.kubectl(*verb, "-f", "-", input=[edited], check=False).returncode == 1


def test_a_misspelled_attribute_is_refused_with_the_right_spelling(plane):
    result = apply(plane, claim(request(where=f'{attribute("prodctName")} == "L4"'), namespace="team-b"))
    assert result.returncode == 1
    assert 'no such key: prodctName; did you mean "productName"?' in result.stderr


def test_a_claim_that_only_has_to_wait_is_admitted_with_a_warning(plane):
    def only_t4(name):
        return claim(request(where=f'{PRODUCT} == "T4"'), name=name, namespace="team-b")

    assert apply(plane, only_t4("first"), pod(name="first", namespace="team-b", claims=["first"])).stderr == ""
    eventually(lambda: plane.get("Pod", "first", "team-b")["spec"].get("nodeName"))
    result = apply(plane, only_t4("second"))
    assert result.returncode == 0
    assert 'Warning: CapacityCheck "capacity": [busy] has to wait for free capacity' in result.stderr


def test_a_misspelled_policy_is_refused_at_apply(plane):
    result = apply(plane, policy("DeviceLimit", "typo", maxPerPd=1))
    assert 'spec.maxPerPd: unknown field; did you mean "maxPerPod"?' in result.stderr
    assert plane.get("DeviceLimit", "typo") is None


def conditions(plane, kind, name):
    return {each["type"]: each for each in plane.get(kind, name).get("status", {}).get("conditions", ())}


def test_a_policy_says_when_its_pods_never_reach_the_webhook(plane):
    enforce(plane, policy("DeviceLimit", "fpga", maxPerPod="1", devices={"resources": ["example.com/fpga"]}))
    assert "example.com/fpga" in conditions(plane, "DeviceLimit", "fpga")["Matched"]["message"]
    assert {name: each["status"] for name, each in conditions(plane, "DeviceLimit", "one-intel-gpu").items()} == {
        "Ready": "True",
        "Matched": "True",
    }


def test_with_the_server_killed_only_new_gpu_objects_are_refused(plane, warden):
    plane.create(pod(name="running", gpus=1))
    plane.create(claim(name="rewritten"))
    plane.apply(workload("Deployment", pod(gpus=1), name="serving", replicas=2))
    warden.kill()
    try:
        plane.create(pod(name="cpu-in-outage"))
        plane.create(workload("Job", pod(), name="cpu-in-outage"))
        eventually(lambda: plane.get("Pod", "cpu-in-outage", NAMESPACE)["spec"].get("nodeName"))
        edited = pod(container(gpus=1, limits={"cpu": "2"}, image="new"), container("logs"))
        plane.apply(workload("Deployment", edited, name="serving", replicas=0))
        for kind, name in (("pod", "running"), ("resourceclaim", "rewritten"), ("deployment", "serving")):
            plane.kubectl("label", "-n", NAMESPACE, kind, name, "edited=yes")
            plane.kubectl("delete", "-n", NAMESPACE, kind, name, "--wait=false")
        for refused in (pod(name="new", gpus=1), claim(name="new"), workload("Job", pod(gpus=1))):
            with pytest.raises(RequestFailed, match="failed calling webhook"):
                plane.create(refused)
        plane.create(policy("DeviceLimit", "unchecked", maxPerPd=1))
    finally:
        warden.start()
    ready = eventually(lambda: conditions(plane, "DeviceLimit", "unchecked").get("Ready"))
    assert (ready["status"], ready["reason"]) == ("False", "Invalid")


def test_kubectl_applies_what_manifests_prints(control_plane, warden):
    printed = gpuwarden("manifests", "--url", warden.url, "--cert-dir", warden.certs).stdout
    applied = control_plane.kubectl("apply", "-f", "-", input=printed).stdout
    assert len(applied.splitlines()) == printed.count("\nkind: ")
