"""A backlog goes without nominated nodes only where they would change nothing."""

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, team
from tests.support.builders import container, node, policy

HUNGRY = {"containers": [container(gpus=1, limits={"cpu": "30"})]}


def backlog(*policies):
    nodes = [node(f"n{at}", gpus=8, labels={"zone": "a"}) for at in range(3)]
    simulation = Simulation([cohort(), team("a", 100), team("b", 100), *policies], nodes)
    for namespace in "ab":
        simulation.submit(namespace, times=4)
    return simulation


def test_interchangeable_pods_are_left_to_the_scheduler():
    simulation = backlog()
    plan = simulation.plan(most=4)
    assert (len(plan.releases), plan.nodes, simulation.history.nodes) == (4, {}, {})


def test_what_one_cycle_can_release_is_no_backlog():
    assert len(backlog().plan(most=8).nodes) == 8


@pytest.mark.parametrize(
    "other",
    [
        {"gpus": 8},
        {"nodeSelector": {"zone": "a"}},
        {"times": 2, **in_group("job", 2)},
        {"gpus": 8, "schedulingGates": []},
    ],
    ids=["larger", "fewer nodes", "group", "larger and on its way"],
)
def test_one_pod_that_the_choice_could_harm_gets_the_others_their_nodes(other):
    simulation = backlog()
    simulation.submit("b", **other)
    assert len(simulation.plan(most=4).nodes) == 4


def test_a_placement_packs_a_backlog_too():
    plan = backlog(policy("Placement")).plan(most=4)
    assert (len(plan.nodes), len(set(plan.nodes.values()))) == (4, 1)


@pytest.mark.parametrize(
    ("running", "other", "nominated"),
    [
        (-1, HUNGRY, 4),
        (0, {**HUNGRY, "priority": 1}, 4),
        (1, {**HUNGRY, "priority": 1}, 4),
        (0, {**HUNGRY, "priority": 1, "preemptionPolicy": "Never"}, 0),
        (0, HUNGRY, 0),
        (-1, {"priority": 1}, 0),
    ],
    ids=["all outrank a running pod", "one does", "it outranks the backlog", "never preempts", "equals", "one size"],
)
def test_pods_of_several_sizes_get_their_nodes_if_one_that_found_no_room_would_preempt(running, other, nominated):
    simulation = backlog()
    simulation.start("a", on="n0", priority=running)
    simulation.submit("b", **other)
    assert len(simulation.plan(most=4).nodes) == nominated
