"""GPU pods that no share matches are named by their namespace."""

import json

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import I915, container, namespace, node, pod
from tests.support.offline import gpuwarden, write

TREE = [cohort(), team("team-b", 8)]


def test_whoever_waits_for_room_is_told_the_namespaces():
    simulation = Simulation(TREE, [node(gpus=8)])
    strays = [simulation.start(name, 2) for name in ("stray-a", "stray-b", "stray-b")]
    waiting = simulation.submit("team-b", 8)
    assert simulation.reason(waiting).text.endswith("no share matches hold GPUs, in namespaces stray-a, stray-b")
    simulation.delete(strays[0])
    assert simulation.reason(waiting).text.endswith("in namespace stray-b")


IGNORED = {
    "another resource": pod(container(gpus=1, resource="example.com/nic"), nodeName="node"),
    "GPUs that no quota counts": pod(container(gpus=1, resource="nvidia.com/gpu"), nodeName="node"),
    "not bound": pod(gpus=1),
    "finished": pod(gpus=1, nodeName="node") | {"status": {"phase": "Succeeded"}},
    "exempt": pod(gpus=1, namespace="kube-system", nodeName="node"),
    "in a share that only warns": pod(gpus=1, namespace="trial", nodeName="node"),
}


@pytest.mark.parametrize("manifest", IGNORED.values(), ids=list(IGNORED))
def test_other_pods_are_not_named(manifest):
    tree = [cohort(nominal=8, devices={"resources": [I915]}), team("team-b"), team("trial", mode="Warn")]
    assert Simulation(tree, [node(gpus=8), manifest]).index.unshared.by_namespace() == []


@pytest.fixture
def snapshot(tmp_path):
    strays = [pod(name=f"secret-{number}", gpus=3, nodeName="node") for number in range(2)]
    return write(tmp_path / "cluster.yaml", *TREE, namespace(), namespace("team-b"), node(gpus=8), *strays)


@pytest.mark.parametrize("command", ["audit", "audit -o json", "status", "status -o html", "status -n team-b"])
def test_commands_name_the_namespace_and_no_pod(snapshot, command):
    run = gpuwarden(*command.split(), "-c", snapshot)
    assert (run.exit_code, "team-a" in run.output, "secret" in run.output) == (0, True, False)


def test_json_has_the_figures(snapshot):
    status = json.loads(gpuwarden("status", "-o", "json", "-c", snapshot).stdout)
    assert status["unshared"] == [{"namespace": "team-a", "pods": 2, "cards": 6}]
