import pytest

from tests.support.builders import (
    I915,
    INTEL,
    NVIDIA,
    allocated,
    attribute,
    claim,
    device,
    device_class,
    first_available,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    selectors,
    subrequest,
    template,
    workload,
)
from tests.support.kueue import INSTALLED
from tests.support.offline import NOW, check, codes, context_of
from webhook.admission.offline import admit
from webhook.model.errors import dotted

PRODUCT = attribute("productName")
CLUSTER = [
    device_class(NVIDIA),
    device_class(INTEL),
    node("l4", labels={"pool": "small"}),
    resource_slice("l4", gpus(2, productName="L4")),
    node("i915", gpus=4),
]
FULL = [allocated(claim(request(count=2), name="other"), "l4", "gpu-0", "gpu-1")]
H100S = resource_slice("h100", gpus(8, productName="H100", nvlink=True))
H100 = claim(request(where=f'{PRODUCT} == "H100"'))
LINKED = claim(request(where=attribute("nvlink")))
SPARE = {"scaledToZero": [{"node": {"metadata": {"labels": {"pool": "big"}}}, "resourceSlices": [H100S]}]}
GPU_TAINT = [node("big", gpus=8, taints=[{"key": I915, "value": "present", "effect": "NoSchedule"}])]
OWN_TAINT = [node("big", gpus=8, taints=[{"key": "spot", "effect": "NoSchedule"}])]
GATES = [{"name": "kueue.x-k8s.io/admission"}]
DAEMON = pod(gpus=1, nodeSelector={"pool": "small"})
DAEMON["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "agent", "controller": True}]
PLUGIN_DOWN = node("big", gpus=8) | {"status": {"allocatable": {"cpu": "8", I915: "0"}}}
UNHEALTHY = [gpu | {"taints": [{"key": "xid", "effect": "NoSchedule"}]} for gpu in gpus(1, productName="H100")]
ALL_DIFFERENT = claim(request(count=2), constraints=[{"distinctAttribute": f"{NVIDIA}/productName"}])
WARM = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
NO_WAITING = {"whenBusy": "Deny"}

CASES = {
    "a plugin that is down": ({}, [PLUGIN_DOWN], [pod(gpus=8)], "warn busy"),
    "a driver that is down": (
        {},
        [node("h100", labels={"pool": "big"})],
        [template(), workload("Job", pod(templates=["template"], nodeSelector={"pool": "big"}))],
        "warn busy",
    ),
    "an unhealthy device": ({}, [node("h100"), resource_slice("h100", UNHEALTHY)], [H100], "warn busy"),
    "an attribute that only absent devices have": (
        {},
        [node("h100"), H100S, resource_slice("h100", [])],
        [LINKED],
        "warn selector-fails",
    ),
    "what only 1.34 places": (NO_WAITING, [], [ALL_DIFFERENT], "warn capacity-unknown"),
    "what only later versions place": (
        NO_WAITING,
        [device_class(extendedResourceName="nvidia.com/gpu")],
        [pod(WARM | {"name": "main"}, init=[WARM | {"name": "warm"}])],
        "warn capacity-unknown",
    ),
    "what 1.34 places now, and later versions once devices are free": (
        NO_WAITING,
        [
            resource_slice("l4", [*gpus(2, productName="L4"), device("other", productName="T4")]),
            allocated(claim(name="other"), "l4", "other"),
        ],
        [ALL_DIFFERENT],
        "warn busy",
    ),
    "fits": ({}, [], [claim()], None),
    "a CPU pod is not looked at": ({}, [], [pod(nodeSelector={"pool": "none"})], None),
    "too many for any node": ({}, [], [pod(gpus=5)], "deny never-fits"),
    "a claim that matches nothing": ({}, [], [H100], "deny never-fits"),
    "a template that asks too much": ({}, [], [template(request(count=3))], "deny never-fits"),
    "a workload that does": ({}, [], [workload("Deployment", pod(gpus=5))], "deny never-fits"),
    "a pod kept away from its devices": ({}, [], [pod(gpus=1, nodeSelector={"pool": "small"})], "deny never-fits"),
    "a misspelled class": ({}, [], [claim(request(device_class="gpu.nvida.com"))], "deny never-fits"),
    "whenNever: Warn": ({"whenNever": "Warn"}, [], [pod(gpus=5)], "warn never-fits"),
    "whenNever: Allow": ({"whenNever": "Allow"}, [], [pod(gpus=5)], None),
    "a failing selector": ({}, [], [LINKED], "deny selector-fails"),
    "a failing selector on devices in use": ({}, FULL, [LINKED], "deny selector-fails"),
    "whenSelectorFails: Warn": ({"whenSelectorFails": "Warn"}, [], [LINKED], "warn selector-fails"),
    "a claim whose pod may avoid the failing devices": ({}, [node("h100"), H100S], [LINKED], "warn selector-fails"),
    "a pod that does not": ({}, [node("h100"), H100S], [LINKED, pod(claims=["claim"])], "deny selector-fails"),
    "a template that may yet be kept from them": (
        {},
        [node("h100"), H100S],
        [LINKED, workload("Job", pod(claims=["claim"]), suspend=True)],
        "warn selector-fails",
    ),
    "a function that is not known": ({}, [], [claim(request(where="device.driver.future()"))], "warn capacity-unknown"),
    "busy": ({}, FULL, [claim()], "warn busy"),
    "whenBusy: Deny": ({"whenBusy": "Deny"}, FULL, [claim(), pod(claims=["claim"])], "deny busy"),
    "busy never refuses a workload": (
        {"whenBusy": "Deny"},
        FULL,
        [template(), workload("Job", pod(templates=["template"]))],
        "warn busy",
    ),
    "nor a template": ({"whenBusy": "Deny"}, FULL, [template()], "warn busy"),
    "a driver that has published nothing": ({}, [], [claim(request(device_class=INTEL))], "warn capacity-unknown"),
    "a resource that no node offers": (
        {},
        [],
        [pod(*[{"name": "a", "resources": {"limits": {"amd.com/gpu": 1}}}])],
        "warn capacity-unknown",
    ),
    "a half-published pool": (
        {},
        [node("half"), resource_slice("half", gpus(1, productName="L4"), slices=2)],
        [H100],
        "warn capacity-unknown",
    ),
    "a cordoned node": ({}, [node("h100", unschedulable=True), H100S], [H100, pod(claims=["claim"])], "warn busy"),
    "a node that is not ready": (
        {},
        [node("h100", ready=False, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]), H100S],
        [H100, pod(claims=["claim"])],
        "warn busy",
    ),
    "a claim that does not exist yet": ({}, [], [pod(claims=["later"])], "warn capacity-unknown"),
    "hardware that is scaled to zero": (
        SPARE,
        [],
        [H100, pod(claims=["claim"], nodeSelector={"pool": "big"})],
        "warn needs-scale-up",
    ),
    "even where busy is refused": (
        SPARE | {"whenBusy": "Deny"},
        FULL,
        [claim(), pod(claims=["claim"])],
        "warn needs-scale-up",
    ),
    "a taint that admission may tolerate for a workload's pods": (
        {},
        GPU_TAINT,
        [workload("StatefulSet", pod(gpus=8))],
        "warn capacity-unknown",
    ),
    "but has not for this pod": ({}, GPU_TAINT, [pod(gpus=8)], "deny never-fits"),
    "any other taint": ({}, OWN_TAINT, [workload("Job", pod(gpus=8))], "deny never-fits"),
    "unless the Job is suspended": (
        {},
        OWN_TAINT,
        [workload("Job", pod(gpus=8), suspend=True)],
        "warn capacity-unknown",
    ),
    "or is Kueue's": (
        {},
        [*OWN_TAINT, INSTALLED],
        [workload("StatefulSet", pod(gpus=8, labels={"kueue.x-k8s.io/queue-name": "a"}))],
        "warn capacity-unknown",
    ),
    "or the pod is gated": ({}, OWN_TAINT, [pod(gpus=8, schedulingGates=GATES)], "warn capacity-unknown"),
    "a gated pod that no toleration helps": ({}, OWN_TAINT, [pod(gpus=9, schedulingGates=GATES)], "deny never-fits"),
    "a DaemonSet's pod for a node without GPUs": ({}, [], [DAEMON], "warn never-fits"),
    "more than even that has": (SPARE, [], [claim(request(count=9))], "deny never-fits"),
}


@pytest.mark.parametrize(("spec", "existing", "objects", "expected"), CASES.values(), ids=list(CASES))
def test_verdicts(spec, existing, objects, expected):
    decision = check([policy("CapacityCheck", **spec)], *objects, cluster=[*CLUSTER, *existing]).decision
    found = [f"deny {each.code}" for each in decision.violations] + [f"warn {each.code}" for each in decision.notices]
    assert found == ([expected] if expected else [])


def test_a_stale_view_refuses_nothing():
    context = context_of([policy("CapacityCheck")], CLUSTER)
    context.cache_age = lambda: 600
    decision = admit(pod(gpus=5), context, NOW).decision
    assert (decision.allowed, [each.code for each in decision.notices]) == (True, ["capacity-unknown"])


def test_a_fallback_does_not_hide_a_misspelled_attribute():
    policies = [policy("CapacityCheck"), policy("ClaimDefaults", fallback=[{"name": "any", "selectors": []}])]
    result = check(policies, claim(request(where=f'{attribute("productname")} == "L4"')), cluster=CLUSTER)
    assert codes(result) == ["selector-fails"]
    assert "productName" in result.decision.message


def test_a_class_that_the_view_lacks_is_looked_up_before_a_refusal():
    result = check([policy("CapacityCheck")], claim(request(device_class="just-made")), cluster=CLUSTER)
    assert ("DeviceClass", "", "just-made") in result.decision.missing


NVLINK, FINE = attribute("nvlink"), f'{PRODUCT} == "L4"'
SECOND_FAILS = request("second", selectors=selectors(FINE, NVLINK))
FIELDS = {
    "the selector": (
        [claim(request("first"), SECOND_FAILS)],
        "spec.devices.requests[1].exactly.selectors[1].cel.expression",
    ),
    "in a template": (
        [template(request(where=NVLINK))],
        "spec.spec.devices.requests[0].exactly.selectors[0].cel.expression",
    ),
    "of an alternative": (
        [claim(first_available(subrequest("large", count=9), subrequest("linked", where=NVLINK)))],
        "spec.devices.requests[0].firstAvailable[1].selectors[0].cel.expression",
    ),
    "of its class": (
        [device_class("linked", NVLINK), claim(request(device_class="linked"))],
        "spec.devices.requests[0].exactly.deviceClassName",
    ),
    "a workload's reference": (
        [template(name="fine"), template(request(where=NVLINK)), workload("Job", pod(templates=["fine", "template"]))],
        "spec.template.spec.resourceClaims[1]",
    ),
}


@pytest.mark.parametrize(("objects", "field"), FIELDS.values(), ids=list(FIELDS))
def test_a_failing_selector_is_blamed_on_its_field(objects, field):
    (finding,) = check([policy("CapacityCheck")], *objects, cluster=CLUSTER).decision.violations
    assert (finding.code, dotted(finding.path)) == ("selector-fails", field)
