"""A cluster that has seen any history answers like one built from its present objects. SEEDS=500 runs more."""

import ast
import copy
import os
import random

import pytest

from tests.allocator.judging import judge
from tests.allocator.scenarios import Scenario
from tests.support import builders as build
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.allocator.utilization import utilization
from webhook.allocator.whatif import place, vacate
from webhook.cluster.state import ClusterState
from webhook.model.nodes.absent_hardware import AbsentHardware
from webhook.model.pods.pod import read_pod

SEEDS = range(int(os.environ.get("SEEDS", "25")))
MILDER = {"never": ("busy", "unknown"), "unknown": ("busy",), "error": ("busy",)}


def key_of(obj):
    meta = obj["metadata"]
    return obj["kind"], "/".join(filter(None, (meta.get("namespace"), meta["name"])))


def varied(obj, scenario, rng):
    """Another version of the object."""
    obj = copy.deepcopy(obj)
    spec = obj["spec"]
    match obj["kind"], rng.randrange(4):
        case "Node", 0:
            spec["unschedulable"] = True
        case "Node", 1:
            del obj["status"]["allocatable"]["cpu"]
        case "Node", _:
            obj["metadata"]["labels"]["rack"] = rng.choice(["r0", "r1", "r2"])
        case "ResourceSlice", 0:
            spec["pool"]["generation"] += rng.choice([-1, 1])
        case "ResourceSlice", 1:
            spec["pool"]["name"] = rng.choice(scenario.nodes)
        case "ResourceSlice", 2:
            spec["devices"] = spec.get("devices", [])[:0:-1]
        case "ResourceSlice", _ if "nodeName" in spec:
            del spec["nodeName"]
            spec |= rng.choice([{"allNodes": True}, {"nodeName": rng.choice(scenario.nodes)}])
        case "ResourceClaim", _:
            obj.pop("status", None)
        case "Pod", 0:
            obj["status"] = {"phase": "Succeeded"}
        case "Pod", _:
            spec["nodeName"] = rng.choice(scenario.nodes)
        case "DeviceTaintRule", _:
            spec["deviceSelector"] = {"pool": rng.choice(scenario.nodes)}
        case "DeviceClass", _:
            del spec["extendedResourceName"]
    return obj


def with_tags(scenario):
    """The scenario with `parentUUID` under a name that does not give it away as unique."""
    text = repr((scenario.objects, scenario.pod)).replace("parentUUID", "tag")
    scenario.objects, scenario.pod = ast.literal_eval(text)
    return scenario


def other_tags(scenario, count):
    """A slice that uses up the values that are remembered as common."""
    devices = [build.device(f"d{index}", tag=f"other-{index}") for index in range(count)]
    return build.resource_slice("elsewhere", devices, scenario.driver)


def answers(cluster, scenario, availability=None):
    """Node by node, since which of several nodes is named depends on the order in which they came."""
    availability = availability or cluster.availability
    found = {"verdict": judge(scenario.pod, cluster, availability=availability)[0].verdict}
    for name in scenario.nodes:
        result, devices = judge(scenario.pod, cluster, availability=availability, among=cluster.nodes.named([name]))
        found[name] = result.verdict, devices
    return found | {pool: utilization(pool, availability) for pool in cluster.inventory.pools}


@pytest.mark.parametrize("seed", SEEDS)
def test_history_leaves_no_trace_but_that_of_absent_hardware(seed):
    rng, scenario, cluster = random.Random(seed), Scenario(seed), ClusterState()
    if seed % 2:
        cluster.apply(others := other_tags(with_tags(scenario), rng.randint(58, 64)))
        cluster.remove(*key_of(others))
    present = {}
    for _ in range(4):
        changes = rng.sample(scenario.objects, len(scenario.objects)) + rng.choices(scenario.objects, k=3)
        for index, obj in enumerate(changes):
            disturbance = rng.random() if index >= len(scenario.objects) else rng.uniform(0.6, 3)
            if disturbance < 0.3:
                present.pop(key_of(obj), None)
                cluster.remove(*key_of(obj))
            else:
                present[key_of(obj)] = varied(obj, scenario, rng) if disturbance < 0.9 else obj
                cluster.apply(present[key_of(obj)])
        fresh = ClusterState.of(present.values())
        remembered, cluster.absent = cluster.absent, AbsentHardware(cluster.availability)
        fresh.absent = AbsentHardware(fresh.availability)
        assert answers(cluster, scenario) == answers(fresh, scenario)
        cluster.absent = remembered
        without_memory = judge(scenario.pod, fresh)[0].verdict
        assert judge(scenario.pod, cluster)[0].verdict in (without_memory, *MILDER.get(without_memory, ()))
    for key in rng.sample(sorted(present), len(present)):
        cluster.remove(*key)
    inventory, availability = cluster.inventory, cluster.availability
    assert not any(
        (
            inventory.pools,
            inventory.layouts,
            inventory.incomplete,
            availability.equipped,
            availability.states,
            availability.node_infos,
            cluster.absent.nodes,
        )
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fork_changes_like_the_cluster_would_and_leaves_it_alone(seed):
    scenario = Scenario(seed)
    cluster = ClusterState.of(scenario.objects)
    before, fork = answers(cluster, scenario), cluster.availability.fork()
    for pod in cluster.pods.values():
        vacate(pod, cluster, fork)
    for key in cluster.claims:
        fork.allocate(key, None)
    idle = ClusterState.of(
        obj for obj in scenario.objects if obj["kind"] == "Node" or not (obj["kind"] == "Pod" or "status" in obj)
    )
    assert answers(cluster, scenario, fork) == answers(idle, scenario)
    result, _ = judge(scenario.pod, cluster, availability=fork)
    if result.verdict == "fits":
        second = fork.fork()
        place(requirements_of(read_pod(scenario.pod), cluster), result, second)
        assert result.allocations.items() <= second.allocations.items()
        assert answers(cluster, scenario, fork) == answers(idle, scenario)
    assert answers(cluster, scenario) == before


def test_a_fork_does_not_see_nodes_change():
    cluster = ClusterState.of([build.node(gpus=1, unschedulable=True)])
    availability = cluster.availability.fork()
    cluster.apply(build.node(gpus=1))
    requirements = requirements_of(read_pod(build.pod(gpus=1)), cluster)
    assert (fit(requirements, cluster, availability=availability).verdict, fit(requirements, cluster).verdict) == (
        "busy",
        "fits",
    )
