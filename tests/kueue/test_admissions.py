"""The queue, under imported policies, starts what Kueue would."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.queue.simulation import Simulation
from tests.support.builders import container, namespace, node
from tests.support.gpu_models import GPU
from tests.support.kueue_queues import (
    cluster_queue,
    configuration,
    flavor,
    group,
    imported,
    kueue,
    local_queue,
    priority_class,
    team,
)
from webhook.adapters.marks import PRIORITY_CLASS_LABEL
from webhook.kueue.selectors import nodes_outside
from webhook.model.nodes.constraints import all_accept

POOLS = ("a100", "l4", "t4")
FLAVORS = [flavor("a100"), flavor("l4")]
ANY_NODE = flavor("any", nodeLabels={})


def queue_for(*objects, cluster=()):
    nodes = [node(pool, 16, GPU, cpu="128", labels={"pool": pool}) for pool in POOLS]
    return Simulation(imported(*objects).policies, [*nodes, *cluster])


def submit(queue, where, gpus=1, pool=None, cpu=0, **fields):
    asking = container(gpus=gpus, resource=GPU, limits={"cpu": str(cpu)} if cpu else None)
    return queue.submit(where, containers=[asking], **fields, **({"nodeSelector": {"pool": pool}} if pool else {}))


def lands_on(queue, *args, **fields):
    """The pool of a new pod. One that must wait is deleted, so that nothing is set aside for it."""
    key = submit(queue, *args, **fields)
    queue.settle()
    if not (pool := queue.cluster.pods[key].node):
        queue.delete(key)
    return pool or None


def share_of(queue, where, **fields):
    key = submit(queue, where, **fields)
    queue.settle()
    return queue.index.members[key].share.name if key in queue.index.members else ""


def test_borrowing_and_lending_limits_hold_for_each_flavor():
    queue = queue_for(*FLAVORS, *team("a", group(a100=(2, 1), l4=1)), *team("b", group(a100=4, l4=(4, None, 2))))
    asked = [(4, "a100"), (3, "a100"), (4, "l4"), (3, "l4")]
    assert [lands_on(queue, "a", *pod) for pod in asked] == [None, "a100", None, "l4"]


@pytest.mark.parametrize("cohort", ["lab", "another", None])
def test_a_queue_gets_no_flavor_that_it_does_not_list(cohort):
    queue = queue_for(*FLAVORS, *team("a", group(l4=1), cohortName=cohort), *team("b", group(a100=8)))
    assert [lands_on(queue, "a", pool=pool) for pool in ("a100", "t4", None, None)] == [None, None, "l4", None]


def test_each_queue_keeps_its_order_of_flavors():
    queue = queue_for(*FLAVORS, *team("a", group(a100=1, l4=1)), *team("b", group(l4=1, a100=1)))
    assert [lands_on(queue, where) for where in "abab"] == ["a100", "l4", "l4", "a100"]


def test_a_flavor_without_labels_does_not_clash_with_another_queues_flavor():
    queue = queue_for(flavor("a100"), ANY_NODE, *team("a", group(any=2)), *team("b", group(a100=2)))
    assert [lands_on(queue, "a", pool=pool) for pool in ("a100", "t4", None)] == ["a100", "t4", None]
    assert [lands_on(queue, "b", pool=pool) for pool in ("t4", None, None, None)] == [None, "a100", "a100", None]


def test_a_pod_counts_against_only_the_narrower_of_two_flavors():
    queue = queue_for(flavor("a100"), ANY_NODE, *team("a", group(a100=1, any=1)))
    assert [lands_on(queue, "a", pool=pool) for pool in ("a100", "l4", None)] == ["a100", "l4", None]


def test_the_cpu_of_several_flavors_is_added_up_and_that_is_said():
    both = group(a100=8, l4=8), group("cpu", a100=(4, 1), l4=4)
    objects = [*FLAVORS, *team("a", *both), *team("b", group(l4=8), group("cpu", l4="2500m"))]
    result = imported(*objects)
    assert result.quota("a", "cpu") == {"name": "cpu", "resource": "cpu", "nominal": 8, "borrowingLimit": "3.5"}
    assert result.quota("b", "cpu")["borrowingLimit"] == 4
    assert result.losses == ["ClusterQueue a: spec.resourceGroups", "ClusterQueue b: spec.resourceGroups"]
    queue = queue_for(*objects)
    assert [lands_on(queue, "b", cpu=cpu) for cpu in (7, 6)] == [None, "l4"]


def test_an_indexed_job_starts_whole():
    queue = queue_for(*FLAVORS, *team("a", group(l4=4)))
    lands_on(queue, "a", 2)
    template = {"containers": [container(gpus=1, resource=GPU)]}
    _, small = (queue.submit_job("a", pods=pods, template=template) for pods in (3, 2))
    queue.step()
    assert queue.resumed == [small]


def test_a_priority_class_keeps_its_effect():
    queue = queue_for(*FLAVORS, *team("a", group(l4=1)), priority_class("high", "100"))
    _, urgent = submit(queue, "a"), submit(queue, "a", labels={PRIORITY_CLASS_LABEL: "high"})
    queue.settle()
    assert queue.released == [urgent]


def test_queues_and_cohorts_that_admit_nothing_take_no_pods():
    closed = cluster_queue("closed", group(l4=1), namespaceSelector=None)
    idle, childless = cluster_queue("idle", group(l4=1)), kueue("Cohort", "empty", resourceGroups=[group(l4=1)])
    queue = queue_for(*FLAVORS, closed, local_queue("b", "closed"), idle, childless, *team("a", group(l4=1)))
    assert [share_of(queue, where) for where in "abc"] == ["a", "", ""]


def test_without_local_queues_the_selectors_decide():
    def selecting(name, value):
        return cluster_queue(name, group(l4=1), namespaceSelector={"matchLabels": {"team": value}})

    objects = [flavor("l4"), selecting("first", "x"), selecting("second", "y")]
    assert imported(*objects).status == 0
    assert imported(*objects, selecting("third", "y")).losses == ["ClusterQueue third: spec.namespaceSelector"]
    queue = queue_for(*objects, cluster=[namespace("a", {"team": "y"})])
    assert [share_of(queue, where) for where in "ab"] == ["second", ""]


def test_a_local_queue_whose_namespace_is_not_selected_is_reported():
    objects = [flavor("l4"), *team("a", group(l4=1), namespaceSelector={"matchLabels": {"team": "x"}})]
    assert imported(*objects, namespace("a", {"team": "x"})).losses == []
    assert imported(*objects, namespace("a")).losses == ["LocalQueue a/main: spec.clusterQueue"]


@pytest.mark.parametrize("label", ["kueue.x-k8s.io/local-queue-name", "kueue.x-k8s.io/queue-name"])
def test_in_a_namespace_with_several_local_queues_the_pods_label_decides(label):
    queues = [*team("b", group(l4=8)), cluster_queue("z", group(l4=8))]
    objects = [flavor("l4"), *queues, local_queue("a", "b", "batch"), local_queue("a", "z", "default")]
    assert imported(*objects).losses == ["LocalQueue a/batch: spec.clusterQueue"]
    queue = queue_for(*objects)
    names = ("batch", "default", "misspelled")
    assert [share_of(queue, "a", labels={label: name}) for name in names] == ["b", "z", "z"]
    assert [share_of(queue, where) for where in "ab"] == ["z", "b"]


def test_a_local_queue_without_devices_leaves_the_namespace_to_the_other():
    queues = [cluster_queue("cpu", group("cpu", any=8)), local_queue("a", "cpu", "default")]
    assert share_of(queue_for(ANY_NODE, *queues, *team("a", group(any=1))), "a") == "a"


def test_a_cohort_may_have_the_name_of_a_cluster_queue():
    result = imported(flavor("l4"), *team("lab", group(l4=1)))
    assert (result.status, result.spec("lab")["parent"]) == (0, "lab-cohort")


def test_the_configuration_says_what_a_resource_is():
    small, large = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-4g.20gb"
    costs = {small: "5Gi", large: "20Gi"}
    resources = {
        "deviceClassMappings": [{"name": "claimed", "deviceClassNames": ["gpu.nvidia.com"]}],
        "transformations": [{"input": name, "outputs": {"vram": cost}} for name, cost in costs.items()],
        "excludeResourcePrefixes": ["ephemeral"],
    }
    amounts = {"claimed": 2, "vram": "80Gi", "ephemeral-storage": "1Ti", "rdma/ib": 4, "google.com/tpu": 8}
    groups = (group(name, any=amount) for name, amount in amounts.items())
    result = imported(ANY_NODE, *team("a", *groups, cohortName=None), configuration(resources=resources))
    assert result.spec("a")["quotas"] == [
        {
            "name": "any-claimed",
            "nominal": 2,
            "devices": {"deviceClasses": ["gpu.nvidia.com"], "weights": {"gpu.nvidia.com": 1}},
        },
        {
            "name": "any-vram",
            "nominal": 4,
            "devices": {"resources": [small, large], "weights": {small: "0.25", large: 1}},
        },
        {"name": "rdma/ib", "resource": "rdma/ib", "nominal": 4},
        {"name": "any-tpu", "nominal": 8, "devices": {"resources": ["google.com/tpu"]}},
    ]
    assert result.status == 0
    assert result.errors.startswith("warning: add google.com/tpu to the chart's resourcePrefixes")


def test_quotas_beyond_what_a_share_can_have_are_named():
    names = [f"f{number:02}" for number in range(34)]
    result = imported(*map(flavor, names), *team("a", group(**dict.fromkeys(names, 1))))
    assert "so f32-gpu, f33-gpu are left out" in result.errors


LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy"))


@given(LABELS, st.lists(LABELS, max_size=4))
def test_the_nodes_outside_some_flavors_are_each_selected_once(labels, others):
    selectors = list(nodes_outside(labels, others))
    for values in product("xyz", repeat=3):
        of_node = dict(zip("abc", values, strict=True))
        is_outside = labels.items() <= of_node.items() and not any(other.items() <= of_node.items() for other in others)
        assert sum(all_accept(selector, of_node) for selector in selectors) == is_outside
