"""Where pods go, and which go together."""

import re
from collections import Counter

import pytest

from tests.queue.simulation import GATE, PREFERENCE, Simulation, cohort, in_group, nominations, team
from tests.support.builders import (
    container,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    template,
    workload,
)
from tests.support.offline import check
from webhook.model.nodes.constraints import Requirement
from webhook.model.pods.pod import read_pod
from webhook.placement.pins import pin_patch

RACK, BLOCK = "example.com/rack", "example.com/block"
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def placed(*sizes, **spec):
    return Simulation([policy("Placement", **spec)], [node(f"n{at}", gpus=size) for at, size in enumerate(sizes)])


def racks(*sizes, **spec):
    nodes = [
        node(f"r{rack}-{at}", gpus=8, labels={RACK: f"r{rack}", BLOCK: f"b{rack // 2}"})
        for rack, size in enumerate(sizes)
        for at in range(size)
    ]
    return Simulation([policy("Placement", **spec)], nodes)


def by_node(simulation):
    return Counter(running.node for running in simulation.running())


def by_rack(simulation, namespace=None):
    return Counter(running.node.partition("-")[0] for running in simulation.running(namespace))


def test_small_pods_fill_one_node_before_the_next():
    simulation = placed(8, 8, 8)
    for _ in range(10):
        simulation.submit("a")
        simulation.step()
    assert sorted(by_node(simulation).values()) == [2, 8]


def test_a_burst_is_packed_like_a_trickle_and_small_nodes_go_first():
    simulation = placed(8, 2, 8, 4)
    simulation.submit("a", times=7)
    simulation.step()
    assert by_node(simulation) == {"n1": 2, "n3": 4, "n0": 1}


def test_claims_are_packed_too():
    cluster = [device_class(), template(request(), namespace="a")]
    for name, size in (("large", 8), ("small", 2)):
        cluster += [node(name), resource_slice(name, gpus(size))]
    simulation = Simulation([policy("Placement")], cluster)
    simulation.submit("a", 0, templates=["template"], times=3)
    assert Counter(nominations(simulation.plan()).values()) == {"small": 2, "large": 1}


def test_devices_are_not_stranded_behind_used_up_cpu():
    simulation = Simulation([policy("Placement")], [node("lean", gpus=4, cpu="16"), node("rich", gpus=8, cpu="128")])
    key = simulation.submit("a", containers=[container(gpus=1, limits={"cpu": "16"})])
    assert nominations(simulation.plan()) == {key: "rich"}


@pytest.mark.parametrize("richer", [{"cpu": "128"}, {"memory": "768Gi"}])
def test_the_richest_node_is_kept_for_the_pod_that_fits_no_other(richer):
    usual = {"gpus": 8, "cpu": "96", "memory": "384Gi"}
    cluster = [node("a-rich", **usual | richer), node("b-usual", **usual), node("c-cordoned", 8, unschedulable=True)]
    simulation = Simulation([policy("Placement")], cluster)
    hungry = simulation.submit("a", containers=[container(gpus=1, limits={"cpu": "24", "memory": "90Gi"})])
    large = simulation.submit("a", containers=[container(gpus=8, limits=richer)])
    assert nominations(simulation.plan()) == {hungry: "b-usual", large: "a-rich"}


def test_the_scheduler_chooses_where_it_was_asked_to():
    simulation = placed(8, 8, strategy="Scheduler")
    simulation.submit("a")
    simulation.submit("a", 2)
    plan = simulation.plan()
    assert (len(plan.starts), nominations(plan)) == (2, {})


def test_a_pods_own_preference_goes_before_packing():
    simulation = Simulation([policy("Placement")], [node(gpus=2), node("roomy", gpus=8, labels={"disk": "ssd"})])
    choosy, plain = simulation.submit("a", affinity=PREFERENCE), simulation.submit("a")
    assert nominations(simulation.plan()) == {choosy: "roomy", plain: "node"}


def test_without_a_share_only_groups_wait_for_room():
    simulation = placed(8)
    simulation.start("a", 8, on="n0")
    lone, member = simulation.submit("a"), simulation.submit("a", times=2, **in_group("job", 2))
    simulation.step()
    assert (simulation.released, simulation.reason(member).code) == ([lone], "room")


def test_groups_get_a_rack_each_and_the_next_follows_whole():
    simulation = racks(3, 3, 3, keepTogether=[{"key": RACK, "required": True}])
    for name in "abcd":
        simulation.submit(name, 8, times=2, **in_group("job", 2))
    simulation.settle()
    assert sorted(tuple(by_rack(simulation, name).items()) for name in "abcd") == [
        (),
        *(((f"r{at}", 2),) for at in range(3)),
    ]
    freed = by_rack(simulation, "b")
    for running in simulation.running("b"):
        simulation.delete(running.key)
    simulation.settle()
    assert by_rack(simulation, "d") == freed
    assert all(running.spec.node_constraints.node_selector for running in simulation.running())


@pytest.mark.parametrize(
    ("pods", "expected"), [(2, {"r1": 2}), (3, {"r0": 3}), (5, {"r0": 3, "r1": 2}), (6, {"r2": 4, "r3": 2})]
)
def test_a_group_takes_the_smallest_domain_or_as_few_as_possible(pods, expected):
    simulation = racks(3, 2, 4, 4, keepTogether=[{"key": RACK}, {"key": BLOCK, "required": True}])
    simulation.submit("a", 8, times=pods, **in_group("job", pods))
    simulation.step()
    assert by_rack(simulation) == expected


def test_a_replacement_joins_its_group_s_required_domain():
    simulation = racks(2, 3, keepTogether=[{"key": RACK, "required": True}])
    lost = simulation.submit("a", 8, times=2, **in_group("job", 2))
    simulation.step()
    freed = simulation.cluster.pods[lost].node
    simulation.delete(lost)
    intruder = simulation.start("b", 1, on=freed)
    simulation.submit("a", 8, **in_group("job", 2))
    assert not simulation.step()
    simulation.delete(intruder)
    simulation.step()
    assert by_rack(simulation, "a") == {"r0": 2}


_APART = {
    "podAntiAffinity": {
        REQUIRED: [
            {
                "topologyKey": HOSTNAME,
                "labelSelector": {"matchExpressions": [{"key": "gpuwarden.dev/group", "operator": "Exists"}]},
            }
        ]
    }
}
_PORT = [container(gpus=1, ports=[{"containerPort": 29500, "hostPort": 29500}])]


@pytest.mark.parametrize("fields", [{"affinity": _APART}, {"containers": _PORT}])
def test_groups_of_one_pod_for_each_node_start_whole(fields):
    simulation = placed(8, 8, 8)
    for name in ("first", "second"):
        last = simulation.submit("a", times=2, **in_group(name, 2), **fields)
    simulation.settle()
    assert list(by_node(simulation).values()) == [1, 1]
    assert re.search("host port 29500/TCP is in use|matches its anti-affinity", simulation.reason(last).text)


def test_a_second_run_under_one_name_is_a_new_group():
    simulation = placed(8, 8, 8)
    simulation.submit("a", 8, times=2, controller="first", **in_group("job", 2))
    simulation.step()
    simulation.submit("a", 8, times=2, controller="second", **in_group("job", 2))
    simulation.step()
    assert simulation.gpus("a") == [16]


@pytest.mark.parametrize(
    ("groups", "annotations", "released"),
    [("Auto", {}, 0), ("Labelled", {}, 3), ("Auto", {"gpuwarden.dev/group-size": "1"}, 3)],
)
def test_an_indexed_job_is_a_group(groups, annotations, released):
    simulation = placed(8, 8, groups=groups)
    job = workload("Job", pod(gpus=8), completionMode="Indexed", parallelism=3, completions=3)
    job["metadata"] |= {"namespace": "a", "uid": "job"}
    simulation.cluster.apply(job)
    simulation.submit("a", 8, times=3, controller="job", annotations=annotations)
    simulation.step()
    assert len(simulation.released) == released


def test_groups_take_a_total_in_turn():
    simulation = Simulation([policy("DeviceLimit", maxTotal=6), cohort(nominal=100), team("a"), team("b")])
    for _ in range(4):
        last = [simulation.submit(name, **in_group("job", 4)) for name in "ab"]
    simulation.settle()
    assert simulation.gpus("a", "b") == [4, 0]
    assert simulation.reason(last[1]) == (
        "cluster-total",
        'its group asks for 4 cards, and maxTotal of DeviceLimit "policy" has 4 of 6 in use',
    )
    for running in simulation.running():
        simulation.delete(running.key)
    simulation.settle()
    assert simulation.gpus("a", "b") == [0, 4]


@pytest.mark.parametrize(("asked", "allowed"), [(2, True), (5, False)])
def test_a_queued_pod_is_refused_only_by_a_total_that_it_could_never_fit(asked, allowed):
    cluster = [node(gpus=8), pod(name="running", gpus=4, nodeName="node")]
    result = check([policy("DeviceLimit", maxTotal=4), policy("Placement")], pod(gpus=asked), cluster=cluster)
    assert (result.decision.allowed, result.obj["spec"]["schedulingGates"]) == (allowed, GATE)


def test_a_pin_leaves_the_author_s_fields_alone_and_never_widens_an_affinity():
    pins, expression = [Requirement(RACK, "In", ("r1",))], {"key": RACK, "operator": "In", "values": ["r1"]}
    assert pin_patch(read_pod(pod()), pins, None) == {"nodeSelector": {RACK: "r1"}}
    assert pin_patch(read_pod(pod(nodeSelector={RACK: "r1"})), pins, None) == {}
    patch = pin_patch(read_pod(pod(nodeSelector={"disk": "ssd"})), pins, None)
    assert patch == {
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}}
    }
    disk, absent = {"key": "disk", "operator": "Exists"}, {"key": RACK, "operator": "DoesNotExist"}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [disk]}, {}]}}}
    patch = pin_patch(read_pod(pod(affinity=affinity)), [Requirement(RACK, "DoesNotExist")], affinity)
    assert patch["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == [
        {"matchExpressions": [disk, absent]},
        {},
    ]
