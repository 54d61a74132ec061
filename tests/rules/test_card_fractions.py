"""Shared units as parts of a card, and amounts that are for each card."""

import json
from fractions import Fraction as F

import pytest

from tests.queue.simulation import Simulation
from tests.support.builders import I915, container, device_class, gpus, node, pod, policy, resource_slice, sidecar
from tests.support.gpu_models import GPU, PRODUCT, asking, gpu_node, gpu_pod, of_model
from tests.support.offline import NOW, check, codes, context_of
from webhook.manifests.redaction import redacted
from webhook.model.nodes.node import HAMI_ANNOTATION
from webhook.rules.device_limit.usage import LimitUsageIndex

SHARED, REPLICAS, MEMORY, COUNT = (f"{GPU}.{name}" for name in ("shared", "replicas", "memory", "count"))
MILLICORES = "gpu.intel.com/millicores"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
MEGABYTES, PERCENT, CORES = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"


def offering(resources, labels=None, name="node", registered=None):
    manifest = node(name, labels=labels)
    manifest["status"]["capacity"].update({resource: str(amount) for resource, amount in resources.items()})
    manifest["metadata"]["annotations"] = {HAMI_ANNOTATION: registered} if registered else {}
    return manifest


def taking(limits, **fields):
    return pod(container(limits={name: str(amount) for name, amount in limits.items()}), **fields)


def mig(profile):
    return f"nvidia.com/mig-{profile}"


def counting(*cluster, **devices):
    return context_of([policy("DeviceLimit", devices=devices, maxTotal=99)], cluster)


def held(context):
    return LimitUsageIndex.current(context, NOW).accounts["policy"].total


SLICED = offering({GPU: 8}, {REPLICAS: "4", PRODUCT: "T4-SHARED"}, "sliced")
HAMI = offering({GPU: 20}, registered=json.dumps([{"devmem": 24000, "count": 10}, {"devmem": 16000, "count": 10}]))
FLEX = offering({I915: 20, MILLICORES: 2000})

SIZES = {
    "a whole card": (offering({GPU: 8}, {REPLICAS: "1"}), {GPU: 2}, 2),
    "no labels": (offering({GPU: 8}), {GPU: 1}, 1),
    "labels that make no sense": (offering({GPU: 8}, {REPLICAS: "many", MEMORY: "0"}), {GPU: 1}, 1),
    "time slices": (SLICED, {GPU: 3}, F(3, 4)),
    "renamed replicas": (offering({SHARED: 8}, {REPLICAS: "4"}), {SHARED: 1}, F(1, 4)),
    "a whole card beside renamed replicas": (offering({GPU: 1, SHARED: 4}, {REPLICAS: "4"}), {GPU: 1}, 1),
    "replicas without a label": (offering({SHARED: 8}), {SHARED: 1}, 1),
    **{
        profile: (offering({mig(profile): 1}), {mig(profile): 1}, cards)
        for profile, cards in {
            "1g.5gb": F(1, 7),
            "1g.10gb.me": F(1, 7),
            "1g.20gb": F(1, 4),
            "2g.20gb": F(2, 7),
            "3g.40gb": F(1, 2),
            "4g.40gb": F(4, 7),
            "7g.80gb": 1,
            "1g.6gb": F(1, 4),
            "4g.24gb": 1,
            "unheard-of": 1,
        }.items()
    },
    "1g.10gb of 40": (offering({mig("1g.10gb"): 4}, {MEMORY: "40960"}), {mig("1g.10gb"): 1}, F(1, 4)),
    "1g.10gb of 80": (offering({mig("1g.10gb"): 7}, {MEMORY: "81559"}), {mig("1g.10gb"): 7}, 1),
    "MIG, single": (offering({GPU: 7}, {PRODUCT: "A100-SXM4-40GB-MIG-1g.5gb", MEMORY: "4864"}), {GPU: 1}, F(1, 7)),
    "MIG, single and sliced": (
        offering({GPU: 4}, {PRODUCT: "A100-SXM4-40GB-MIG-3g.20gb-SHARED", REPLICAS: "2"}),
        {GPU: 1},
        F(1, 4),
    ),
    "MIG, mixed and sliced": (
        offering({mig("1g.5gb.shared"): 14}, {mig("1g.5gb.replicas"): "2", REPLICAS: "8"}),
        {mig("1g.5gb.shared"): 1},
        F(1, 14),
    ),
    **{
        f"Intel by {label}": (offering({I915: 20}, {f"gpu.intel.com/{label}": value}), {I915: 3}, F(3, 10))
        for label, value in {"device.count": "2", "device-id.0380-56c0.count": "2", "cards": "card0.card1"}.items()
    },
    "GKE's time-sharing": (offering({GPU: 8}, {GKE_CLIENTS: "4"}), {GPU: 1}, F(1, 4)),
    "GKE's partitions": (offering({GPU: 7}, {GKE_PARTITION: "1g.5gb"}), {GPU: 1}, F(1, 7)),
    "GKE's shared partitions": (offering({GPU: 14}, {GKE_PARTITION: "1g.5gb", GKE_CLIENTS: "2"}), {GPU: 1}, F(1, 14)),
    "AMD's passthrough": (offering({"amd.com/gpu_pf": 8}), {"amd.com/gpu_pf": 8}, 8),
    "AMD's virtual functions": (offering({"amd.com/gpu_vf": 8}), {"amd.com/gpu_vf": 2}, 2),
    **{
        name: (offering({name: 8}), {name: 1}, cards)
        for name, cards in {
            "amd.com/spx_nps1": 1,
            "amd.com/dpx_nps2": F(1, 2),
            "amd.com/cpx_nps4": F(1, 8),
            "amd.com/gpu": 1,
            "nvidia.com/GRID_T4-2Q": F(1, 8),
            "nvidia.com/NVIDIA_A10-12Q": F(1, 2),
            "nvidia.com/NVIDIA_A10-24C": 1,
            "nvidia.com/GRID_A100-3-20C": F(1, 2),
            "nvidia.com/NVIDIA_Z9-4Q": 1,
            "nvidia.com/GA102GL_A10": 1,
        }.items()
    },
    "AMD's partitions by one name": (
        offering(
            {"amd.com/gpu": 24},
            {"amd.com/compute-memory-partition": "cpx_nps1", "amd.com/gpu.product-name": "AMD_Instinct_MI300A"},
        ),
        {"amd.com/gpu": 3},
        F(1, 2),
    ),
    "Intel without labels": (offering({I915: 10}), {I915: 1}, 1),
    "Intel by its millicores": (FLEX, {I915: 1}, F(1, 10)),
    "millicores are for all of the cards": (FLEX, {I915: 2, MILLICORES: 500}, F(1, 2)),
    "few millicores still take a unit": (FLEX, {I915: 1, MILLICORES: 1}, F(1, 10)),
    "megabytes are for each card": (HAMI, {GPU: 2, MEGABYTES: 4000}, F(1, 2)),
    "a percentage": (HAMI, {GPU: 1, PERCENT: 30}, F(3, 10)),
    "megabytes win over a percentage": (HAMI, {GPU: 1, MEGABYTES: 8000, PERCENT: 1}, F(1, 2)),
    "more cores than memory": (HAMI, {GPU: 1, PERCENT: 10, CORES: 60}, F(3, 5)),
    "cores alone come with all the memory": (HAMI, {GPU: 1, CORES: 10}, 1),
    "no more than a card": (HAMI, {GPU: 1, CORES: 900, MEGABYTES: 10**6}, 1),
    "an older HAMi": (
        offering({GPU: 10}, registered="GPU-1,10,32000,100,NVIDIA-V100,0,true:"),
        {GPU: 1, MEGABYTES: 8000},
        F(1, 4),
    ),
    "memory by label": (offering({GPU: 10}, {MEMORY: "16000", COUNT: "1"}), {GPU: 1, MEGABYTES: 4000}, F(1, 4)),
    "megabytes of an unknown card": (offering({GPU: 10}), {GPU: 1, MEGABYTES: 4000}, 1),
}


@pytest.mark.parametrize(("on", "limits", "cards"), SIZES.values(), ids=list(SIZES))
def test_a_unit_is_its_part_of_a_card(on, limits, cards):
    for fields in ({}, {"nodeName": on["metadata"]["name"]}):
        assert held(counting(on, taking(limits, **fields))) == cards
    assert held(counting(redacted(on), taking(limits))) == cards


def test_a_policy_that_names_resources_counts_their_units():
    assert held(counting(SLICED, gpu_pod(), resources=[GPU])) == 1
    assert held(counting(FLEX, pod(gpus=3), resources=["gpu.intel.com/*"])) == 3
    assert held(counting(SLICED, gpu_pod(), resources=[GPU], fractions="Auto")) == F(1, 4)


def test_under_whole_a_unit_is_a_card_and_a_weight_wins():
    assert held(counting(SLICED, gpu_pod(), fractions="Whole")) == 1
    assert held(counting(SLICED, gpu_pod(), weights={"nvidia.com/*": 0.5})) == F(1, 2)


def test_a_pod_without_a_node_counts_its_worst_case():
    cluster = SLICED, gpu_node("whole", "H100")
    assert held(counting(*cluster, gpu_pod())) == 1
    assert held(counting(*cluster, gpu_pod(nodeName="sliced"))) == F(1, 4)
    assert held(counting(*cluster, gpu_pod(nodeSelector={REPLICAS: "4"}))) == F(1, 4)
    assert held(counting(*cluster, gpu_pod(), **of_model("T4-SHARED"))) == F(1, 4)
    assert held(counting(SLICED, gpu_pod(nodeSelector={PRODUCT: "B200"}))) == 1
    served = device_class(extendedResourceName=GPU), node("dra"), resource_slice("dra", gpus(1))
    assert held(counting(SLICED, *served, gpu_pod())) == 1


@pytest.mark.parametrize(
    ("on", "limits", "cards"),
    [
        (offering({GPU: 8}, {MEMORY: "80000", COUNT: "8"}), {GPU: 1, MEGABYTES: 1}, 1),
        (offering({GPU: 8}), {GPU: 1, PERCENT: 1}, 1),
        (offering({GPU: 16}), {GPU: 1, PERCENT: 1}, 1),
        (offering({GPU: 32}, {REPLICAS: "4"}), {GPU: 1, PERCENT: 1}, F(1, 4)),
        (offering({I915: 2}), {I915: 1, MILLICORES: 1}, 1),
    ],
)
def test_amounts_that_its_node_ignores_gain_a_pod_nothing(on, limits, cards):
    assert held(counting(on, taking(limits, nodeName="node"))) == cards


def test_containers_add_up_as_for_the_scheduler():
    def part(percent):
        return {"limits": {GPU: "1", PERCENT: str(percent)}}

    init = [sidecar(**part(10)), container("warm", **part(70))]
    assert held(counting(HAMI, pod(container(**part(20)), init=init))) == F(8, 10)
    assert held(counting(HAMI, pod(container(**part(50)), container("more", **part(50)), init=init))) == F(11, 10)


def test_counts_follow_the_nodes_but_not_their_passing_faults():
    context = counting(SLICED, FLEX, gpu_pod(name="bound", nodeName="sliced"), pod(gpus=1, nodeName="node"))
    assert held(context) == F(1, 4) + F(1, 10)
    for fault in (offering({GPU: 0}, name="sliced"), offering({I915: 0, MILLICORES: 0})):
        context.cluster.apply(fault)
    context.cluster.remove("Node", "node")
    context.cluster.apply(gpu_pod(name="pending"))
    assert held(context) == F(2, 4) + F(1, 10)
    context.cluster.apply(offering({GPU: 4}, {REPLICAS: "2"}, "sliced"))
    assert held(context) == F(2, 2) + F(1, 10)


def test_totals_count_cards_and_caps_count_devices():
    limit = policy("DeviceLimit", maxPerNamespace=1, maxPerPod=2)
    pods = [gpu_pod(name=f"pod-{index}") for index in range(5)]
    assert codes(check([limit], *pods[:4], cluster=[SLICED])) == []
    assert codes(check([limit], *pods, cluster=[SLICED])) == ["namespace-total"]
    assert codes(check([limit], gpu_pod(3), cluster=[SLICED])) == ["pod-cap"]


def test_the_queue_counts_each_model_by_its_own_units():
    quotas = [{"name": name, "nominal": 1, "devices": of_model(name)} for name in ("T4-SHARED", "H100")]
    share = policy("FairShare", quotas=quotas)
    queue = Simulation([share], [SLICED, gpu_node("whole", "H100")])
    queue.submit("a", times=7, **asking())
    queue.settle()
    assert sorted(each.node for each in queue.running()) == ["sliced"] * 4 + ["whole"]


@pytest.mark.parametrize(
    ("field", "code"),
    [("maxPerNamespace", "namespace-total"), ("maxPerPod", "pod-cap"), ("maxPerContainer", "container-cap")],
)
def test_a_limit_on_an_amount_counts_it_for_each_card(field, code):
    limit = policy("DeviceLimit", devices={"resources": [MEGABYTES]}, **{field: 4000})
    assert [codes(check([limit], taking({GPU: cards, MEGABYTES: 3000}))) for cards in (0, 1, 2)] == [[], [], [code]]


@pytest.mark.parametrize("resource", ["amd.com/gpu_pf", "amd.com/gpu_vf", "nvidia.com/pgpu"])
def test_a_cap_counts_cards_that_are_passed_through(resource):
    assert codes(check([policy("DeviceLimit", maxPerPod=1)], taking({resource: 8}))) == ["pod-cap"]
