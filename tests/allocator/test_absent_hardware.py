"""Hardware that is away makes a pod wait, and what could never fit is still refused."""

import pytest

from tests.allocator.judging import holding, judge, machine
from tests.support.builders import (
    I915,
    INTEL,
    NVIDIA,
    attribute,
    claim,
    container,
    device,
    device_class,
    gpus,
    node,
    pod,
    request,
    resource_slice,
)
from webhook.cluster.state import ClusterState

GPU = "nvidia.com/gpu"
BIG = {"nodeSelector": {"kubernetes.io/hostname": "big"}}
OTHERS = [device_class(), node("cpu"), node("plugin", gpus=2), *machine("small", gpus(2, productName="L4"))]
H100S = gpus(8, productName="H100")
UNHEALTHY = {"key": f"{NVIDIA}/xid", "value": "79", "effect": "NoSchedule"}


def at_zero(resource=I915, **fields):
    manifest = node("big", gpus=1, resource=resource, **fields)
    manifest["status"]["allocatable"][resource] = manifest["status"]["capacity"][resource] = "0"
    return manifest


def wanting(count=1, product=None):
    return claim(request(count=count, where=product and f'{attribute("productName")} == "{product}"'))


def verdict(cluster, wish, **spec):
    if wish["kind"] != "Pod":
        cluster.apply(wish)
        wish = pod(claims=["claim"], **spec)
    return judge(wish, cluster)[0].verdict


def after(*changes):
    """A cluster that has seen these objects, and the removal of those given as (kind, name)."""
    cluster = ClusterState.of(OTHERS)
    for change in changes:
        cluster.remove(*change) if isinstance(change, tuple) else cluster.apply(change)
    return cluster


WIPED = ("ResourceSlice", f"big-{NVIDIA}")
VANISHED = [*machine("big", H100S), WIPED]
HALVES = [resource_slice("big", H100S[half::2], name=f"half-{half}", slices=2) for half in (0, 1)]
LABELLED = [node("big", labels={f"{GPU}.present": "true"})]
BY_DRA = device_class(extendedResourceName=GPU)

REMEMBERED = {
    "a plugin that is down": ([node("big", gpus=8), at_zero()], pod(gpus=8), "busy"),
    "and stays down": ([node("big", gpus=8), at_zero(), at_zero(labels={"a": "b"})], pod(gpus=9), "never"),
    "one that is back with fewer": ([node("big", gpus=8), at_zero(), node("big", gpus=4)], pod(gpus=8), "never"),
    "a node that is deleted": ([node("big", gpus=8), at_zero(), ("Node", "big")], pod(gpus=8), "never"),
    "vanished slices": (VANISHED, wanting(8, "H100"), "busy"),
    "more than they had": (VANISHED, wanting(9), "never"),
    "a value that they did not have": (VANISHED, wanting(1, "B200"), "never"),
    "slices that go one by one": (
        [node("big"), *HALVES, ("ResourceSlice", "half-0"), ("ResourceSlice", "half-1")],
        wanting(8),
        "busy",
    ),
    "and have begun to come back": ([*VANISHED, HALVES[0]], wanting(8), "busy"),
    "a device that the driver has withdrawn": (
        [*machine("big", H100S), resource_slice("big", H100S[1:], generation=2)],
        wanting(8),
        "busy",
    ),
    "a UUID among them": (
        [*machine("big", [device("gpu-0", uuid="GPU-1")]), WIPED],
        claim(request(where=f'{attribute("?uuid")}.orValue("") == "GPU-1"')),
        "busy",
    ),
    "other devices in their place": ([*VANISHED, resource_slice("big", [device("mig-0")])], wanting(8), "never"),
    "a renamed pool does not count twice": ([*VANISHED, resource_slice("big", H100S, pool="new")], wanting(9), "never"),
    "a new node of the same name": ([*VANISHED, ("Node", "big"), node("big")], wanting(8), "never"),
}

NEVER_SEEN = {
    "a resource at 0 may be any amount": ([at_zero()], pod(gpus=8), {}, "busy"),
    "but the node must suit the pod": ([at_zero()], pod(container(gpus=8, limits={"cpu": "64"})), {}, "never"),
    "and be one that it selects": (
        [at_zero()],
        pod(gpus=8, nodeSelector={"kubernetes.io/hostname": "plugin"}),
        {},
        "never",
    ),
    "a label tells the amount": ([at_zero(labels={f"{I915}.count": "8"})], pod(gpus=9), {}, "never"),
    "also one that comes later": ([at_zero(), at_zero(labels={f"{I915}.count": "8"})], pod(gpus=9), {}, "never"),
    "with time slices": ([at_zero(labels={f"{I915}.count": "8", f"{I915}.replicas": "2"})], pod(gpus=9), {}, "busy"),
    "a node that moved to DRA has what its slices say": (
        [BY_DRA, at_zero(GPU), resource_slice("big", H100S)],
        pod(container(gpus=9, resource=GPU)),
        {},
        "never",
    ),
    "a plugin's nodes need no slices": (
        [BY_DRA, node("big", gpus=8, resource=GPU)],
        pod(container(gpus=9, resource=GPU), **BIG),
        {},
        "never",
    ),
    "a node without slices shows no sign of devices": ([node("big")], wanting(8), {}, "never"),
    "the pod selects only such nodes": ([node("big")], wanting(8), BIG, "busy"),
    "the node has the vendor's label": (LABELLED, wanting(1, "H100"), {}, "busy"),
    "which says that it has none": ([node("big", labels={f"{GPU}.present": "false"})], wanting(8), {}, "never"),
    "or is explained by a plugin": ([node("big", 8, GPU, labels={f"{GPU}.present": "true"})], wanting(8), {}, "never"),
    "the node has the vendor's taint": (
        [node("big", taints=[{"key": GPU, "effect": "NoSchedule"}])],
        wanting(8),
        {"tolerations": [{"key": GPU, "operator": "Exists"}]},
        "busy",
    ),
    "a claim still holds one of its devices": ([node("big"), holding("gpu-0", node="big")], wanting(8), {}, "busy"),
    "its other requests must still be possible": (
        [*LABELLED, device_class(INTEL), resource_slice("big", gpus(1), INTEL)],
        claim(request(count=8), request("second", INTEL, count=2)),
        {},
        "never",
    ),
    "a health taint": (machine("big", [gpu | {"taints": [UNHEALTHY]} for gpu in H100S]), wanting(8), {}, "busy"),
    "does not excuse too many": (
        machine("big", [gpu | {"taints": [UNHEALTHY]} for gpu in H100S]),
        wanting(9),
        {},
        "never",
    ),
}


@pytest.mark.parametrize(("changes", "wish", "expected"), REMEMBERED.values(), ids=list(REMEMBERED))
def test_what_a_running_cache_remembers(changes, wish, expected):
    assert verdict(after(*changes), wish) == expected


@pytest.mark.parametrize(("objects", "wish", "spec", "expected"), NEVER_SEEN.values(), ids=list(NEVER_SEEN))
def test_what_a_snapshot_can_tell(objects, wish, spec, expected):
    assert verdict(after(*objects), wish, **spec) == expected


def test_memory_beats_the_benefit_of_the_doubt():
    assert verdict(after(*VANISHED), wanting(9), **BIG) == "never"


def test_nothing_is_remembered_once_the_driver_is_back():
    cluster = after(*VANISHED, resource_slice("big", H100S))
    assert (verdict(cluster, wanting(8)), cluster.absent.nodes) == ("fits", 0)


def test_absent_hardware_is_not_counted_on_in_an_empty_cluster():
    cluster = after(*VANISHED, wanting(8))
    assert judge(pod(claims=["claim"]), cluster, availability=cluster.availability_if_empty)[0].verdict == "unknown"


def test_the_reason_names_the_node():
    result, _ = judge(pod(gpus=8), after(at_zero()))
    assert result.reasons(False)[0] == f'node "big" lists {I915} at 0, so its device plugin may be down'


OLD_MIG, NEW_MIG = "nvidia.com/mig-3g.20gb", "nvidia.com/mig-1g.5gb"
RECUT = {
    "a profile that was cut anew": (OLD_MIG, {NEW_MIG: 7}, {f"{NEW_MIG}.count": "7"}, "never"),
    "whole cards that were cut up": (GPU, {NEW_MIG: 7}, {f"{GPU}.count": "1", f"{GPU}.replicas": "0"}, "never"),
    "cards that were made whole": (OLD_MIG, {GPU: 1}, {}, "never"),
    "renamed for sharing": (GPU, {f"{GPU}.shared": 4}, {f"{GPU}.count": "1", f"{GPU}.replicas": "4"}, "never"),
    "another kernel driver": (I915, {"gpu.intel.com/xe": 4}, {}, "never"),
    "its labels still count it": (OLD_MIG, {NEW_MIG: 3}, {f"{OLD_MIG}.count": "2"}, "busy"),
    "the card is being cut": (OLD_MIG, {NEW_MIG: 3}, {"nvidia.com/mig.config.state": "pending"}, "busy"),
    "the plugin is down": (OLD_MIG, {NEW_MIG: 0}, {}, "busy"),
    "only another plugin is up": (GPU, {"nvidia.com/hostdev": 4}, {}, "busy"),
}


@pytest.mark.parametrize(("old", "offered", "labels", "expected"), RECUT.values(), ids=list(RECUT))
@pytest.mark.parametrize("was_seen", [True, False])
def test_a_resource_that_its_plugin_has_replaced_is_not_waited_for(was_seen, old, offered, labels, expected):
    recut = at_zero(old, labels=labels)
    recut["status"]["allocatable"].update({name: str(amount) for name, amount in offered.items()})
    cluster = ClusterState.of([node("big", gpus=2, resource=old), recut] if was_seen else [recut])
    alone, _ = judge(pod(container(gpus=2, resource=old)), cluster)
    cluster.apply(node("small", gpus=1, resource=old))
    beside_another, _ = judge(pod(container(gpus=2, resource=old)), cluster)
    # A resource that no node offers may yet come.
    assert (alone.verdict, beside_another.verdict) == ("busy" if expected == "busy" else "unknown", expected)
    for result in (alone, beside_another) if expected == "never" else ():
        assert f"offered instead: {next(iter(offered))}" in " ".join(result.reasons(False))
