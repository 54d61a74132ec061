from datetime import UTC, datetime

import pytest

from tests.queue.simulation import cohort, team
from tests.quota.card_hours.test_meter import SHARES, Metered
from tests.support.builders import (
    NVIDIA,
    allocated,
    claim,
    container,
    device,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    template,
)
from tests.support.gpu_models import GPU, PRODUCT, gpu_node, gpu_pod, requiring
from webhook.model.card_hours.itemized_usage import UNKNOWN, summed_by
from webhook.rules.free_gpus import free_gpus

H100S = resource_slice("node", gpus(4, productName="H100"))
MIXED = resource_slice("node", [device("gpu-0", productName="H100"), device("gpu-1", productName="L4")])
CLAIM = allocated(claim(), "node", "gpu-0")
IS_L4 = f'device.attributes["{NVIDIA}"].productName == "L4"'


def metering(*objects, policies=SHARES):
    metered = Metered(policies)
    for obj in objects:
        metered.cluster.apply(obj)
    return metered


def models(metered, stored_models=None):
    """Returns the cards by model, over 100 seconds."""
    used = metered.measure(0, 100, stored_models).used
    return {model: seconds / 100 for (model,), seconds in summed_by(used, ["model"]).items()}


CASES = {
    "a device plugin": ([gpu_node("node", "H100")], gpu_pod(2), {"H100": 2}),
    "a device's attribute before the node's label": (
        [gpu_node("node", "other", 0), H100S, CLAIM],
        pod(claims=["claim"]),
        {"H100": 1},
    ),
    "the label for a device without one": ([gpu_node("node", "A30", 0), CLAIM], pod(claims=["claim"]), {"A30": 1}),
    "one request with two models": (
        [MIXED, allocated(claim(request(count=2)), "node", "gpu-0", "gpu-1")],
        pod(claims=["claim"]),
        {"H100": 1, "L4": 1},
    ),
    "a resource that DRA serves": ([H100S, device_class(extendedResourceName=GPU)], gpu_pod(2), {"H100": 2}),
    "a template whose claim is gone": ([MIXED, template(request(where=IS_L4))], pod(templates=["template"]), {"L4": 1}),
}


@pytest.mark.parametrize(("objects", "a_pod", "expected"), CASES.values(), ids=list(CASES))
@pytest.mark.parametrize("end", [None, 100], ids=["running", "first seen finished"])
def test_the_model_is_the_one_that_status_shows(objects, a_pod, expected, end):
    metered = metering(*objects)
    metered.see(100, a_pod, end=end)
    assert models(metered) == expected
    assert expected.keys() <= {use.model for use in free_gpus(metered.context, datetime.now(UTC)).models}


def test_the_schedulers_claim_tells_the_model_of_a_resource():
    metered = metering(MIXED, device_class(extendedResourceName=GPU), allocated(claim(), "node", "gpu-1"))
    metered.see(0, gpu_pod(), extendedResourceClaimStatus={"resourceClaimName": "claim"})
    assert models(metered) == {"L4": 1}


def test_of_two_models_that_a_lost_claim_could_have_had_none_is_guessed():
    metered = metering(gpu_node("node", "H100", 0), MIXED, template())
    metered.see(100, pod(templates=["template"]), end=100)
    assert models(metered) == {UNKNOWN: 1}


def test_where_nothing_names_it_the_label_that_a_quota_selects_does():
    quotas = [{"name": "big", "nominal": 8, "devices": {"nodeSelector": {"matchLabels": {"pool": "h100"}}}}]
    quotas += [{"name": "nic", "nominal": 8, "devices": {"resources": ["example.com/nic"]}}]
    share = policy("FairShare", "team-a", match={"namespaces": ["team-a"]}, quotas=quotas)
    metered = metering(gpu_node("node", "", pool="h100"), gpu_node("named", "H200", pool="h100"), policies=[share])
    metered.see(0, pod(container(limits={GPU: "1", "example.com/nic": "8"})))
    metered.see(0, gpu_pod(2, namespace="unshared"))
    metered.see(0, gpu_pod(4, name="on-named", nodeName="named"))
    assert models(metered) == {"h100": 3, "H200": 4, UNKNOWN: 8}


@pytest.mark.parametrize("refresh", [True, False])
@pytest.mark.parametrize("a_pod", [gpu_pod(), pod(claims=["claim"])], ids=["device plugin", "DRA"])
def test_a_node_that_goes_takes_no_model_with_it(a_pod, refresh):
    metered = metering(gpu_node("node", "H100"), H100S, CLAIM)
    metered.see(0, a_pod, refresh=refresh)
    metered.cluster.remove("Node", "node")
    metered.cluster.remove("ResourceSlice", H100S["metadata"]["name"])
    metered.delete(100)
    assert models(metered) == {"H100": 1}


@pytest.mark.parametrize("a_pod", [gpu_pod(), pod(claims=["claim"])], ids=["device plugin", "DRA"])
def test_a_replica_that_never_saw_the_node_goes_by_the_record(a_pod):
    earlier = metering(gpu_node("elastic", "H100"), resource_slice("elastic", gpus(1, productName="H100")))
    later = metering()
    for metered in (earlier, later):
        metered.cluster.apply(allocated(claim(), "elastic", "gpu-0"))
        metered.see(0, a_pod | {"spec": a_pod["spec"] | {"nodeName": "elastic"}})
    assert models(later) == {UNKNOWN: 1}
    assert models(later, earlier.meter.node_models({})) == {"H100": 1}


@pytest.mark.parametrize("fields", [{"nodeSelector": {PRODUCT: "L4"}}, requiring([(PRODUCT, "In", "L4")])])
def test_or_else_by_what_the_pod_required(fields):
    metered = metering()
    metered.see(0, gpu_pod(nodeName="gone", **fields))
    assert models(metered) == {"L4": 1}


def test_an_allocation_that_arrives_late_or_goes_early_leaves_nothing_unknown():
    metered = metering(MIXED, claim())
    metered.see(0, pod(claims=["claim"]))
    for metered.now, state in ((10, CLAIM), (90, claim())):
        metered.cluster.apply(state)
        metered.refresh()
    assert models(metered) == {"H100": 1}


def test_a_new_name_applies_from_then_on():
    metered = metering(node(gpus=4, resource=GPU, labels={PRODUCT: "L4"}))
    metered.see(0, gpu_pod())
    metered.now = 25
    metered.cluster.apply(gpu_node("node", "L4-SHARED"))
    assert models(metered) == {"L4": 0.25, "L4-SHARED": 0.75}


def test_a_claim_that_two_shares_hold_counts_for_each_and_once_for_its_namespace():
    urgent = team("a-urgent", match={"selector": {"matchLabels": {"urgent": "yes"}}})
    metered = metering(H100S, CLAIM, policies=[cohort(nominal=8), team("team-a"), urgent])
    metered.see(100, pod(claims=["claim"]), 0, 60)
    metered.see(100, pod(name="urgent", claims=["claim"], labels={"urgent": "yes"}), 40, 100)
    assert metered.used() == ({"team-a": 100}, {"team-a": 60, "a-urgent": 60})
    assert models(metered) == {"H100": 1}
