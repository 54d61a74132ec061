"""The gate waits for nothing that only release can bring."""

from datetime import timedelta

import pytest

from tests.queue.simulation import GATE, Simulation, cohort, in_group, team
from tests.support.builders import I915, container, node, policy

OTHER_GATE = [*GATE, {"name": "example.com/slices"}]


def two_nodes(quota=8, **root):
    return Simulation([cohort(nominal=quota, **root), team("a"), team("b")], [node(gpus=2), node("other", gpus=2)])


def released(simulation):
    simulation.step(bind=False)
    going, simulation.released = simulation.released, []
    return going


def test_lower_priorities_outside_the_shares_are_evicted_as_the_scheduler_would_and_only_then_is_a_pod_released():
    simulation = two_nodes()
    low = simulation.start("spare", 2, priority=-1)
    simulation.start("spare", 2, on="other", priority=0)
    simulation.submit("a", times=4)
    assert (released(simulation), simulation.evicted) == ([], [low])
    assert any(each.nominated == "node" for each in simulation.cluster.pods.values())
    simulation.delete(low)
    assert (len(released(simulation)), simulation.evicted) == (2, [low])


WAITS = {
    "without quota": ({"quota": 0}, "spare", {}, {}),
    "for pods of its own priority": ({}, "spare", {"priority": 10}, {}),
    "if its class never preempts": ({}, "spare", {}, {"preemptionPolicy": "Never"}),
    "for another share's pods": ({}, "b", {}, {}),
    "for its own protected pods": (
        {"protected": {"selector": {"matchLabels": {"x": "y"}}}},
        "a",
        {"labels": {"x": "y"}},
        {},
    ),
    "for its own young pods": ({"minRuntime": "2d"}, "a", {}, {}),
    "for pods on nodes that it cannot use": ({}, "spare", {}, {"nodeSelector": {"pool": "none"}}),
}


@pytest.mark.parametrize(("root", "namespace", "running", "urgent"), WAITS.values(), ids=list(WAITS))
def test_it_waits(root, namespace, running, urgent):
    simulation = two_nodes(**root)
    for name in ("node", "other"):
        simulation.start(namespace, 2, on=name, **running)
    simulation.submit("a", priority=10, **urgent)
    assert not simulation.step()


@pytest.mark.parametrize(("preempt", "quota", "evictions"), [(None, 8, 1), (None, 4, 0), ("LowerPriority", 4, 1)])
def test_priority_within_a_share_wins_room_as_at_the_scheduler_and_quota_only_if_the_share_preempts(
    preempt, quota, evictions
):
    simulation = two_nodes(quota, preempt=preempt)
    for name in ("node", "other"):
        simulation.start("a", 2, on=name)
    simulation.submit("a", priority=10)
    assert (released(simulation), len(simulation.evicted)) == ([], evictions)


def test_another_shares_pod_is_no_victim_of_priority_even_beside_one():
    simulation = two_nodes()
    outsider = simulation.start("spare", priority=5)
    simulation.start("b")
    simulation.start("b", 2, on="other")
    simulation.submit("a", priority=10)
    simulation.step()
    assert simulation.evicted == [outsider]


def test_a_pod_without_devices_may_be_what_is_in_the_way():
    simulation = Simulation([cohort(nominal=8), team("a")], [node(gpus=2, cpu="4")])
    neighbour = simulation.start("spare", 0, containers=[container(limits={"cpu": "4"})], priority=-1)
    simulation.submit("a", containers=[container(limits={I915: 1, "cpu": "1"})])
    simulation.step()
    assert simulation.evicted == [neighbour]


@pytest.mark.parametrize(("spare", "evictions"), [(["node"], 0), (["node", "other"], 2)])
def test_nobody_is_evicted_for_a_group_unless_all_of_it_then_has_room(spare, evictions):
    simulation = two_nodes()
    for name in ("node", "other"):
        simulation.start("spare", 2, on=name, priority=-1 if name in spare else 0)
    simulation.submit("a", 2, times=2, **in_group("job", 2))
    simulation.step()
    assert len(simulation.evicted) == evictions


EARLY = {"whenNoRoom": ({"whenNoRoom": "Release"}, {}), "another gate": ({}, {"schedulingGates": OTHER_GATE})}


@pytest.mark.parametrize(("root", "fields"), EARLY.values(), ids=list(EARLY))
@pytest.mark.parametrize("selector", [{}, {"pool": "scaled-to-zero"}], ids=["full", "no such node"])
def test_quota_and_totals_alone_decide(root, fields, selector):
    total = policy("DeviceLimit", "cap", match={"namespaces": ["b"]}, maxTotal=1)
    simulation = Simulation([cohort(**root), team("a", 3, borrowingLimit=0), team("b", 3), total], [node(gpus=1)])
    simulation.start("spare")
    for name in "ab":
        simulation.submit(name, times=5, nodeSelector=selector, **fields)
    assert sorted(key[0] for key in released(simulation)) == ["a", "a", "a", "b"]


BEHIND_A_GATE = {
    "outranks another share": ("b", {"priority": 1}, False),
    "outranks nobody": ("b", {}, True),
    "never preempts": ("b", {"priority": 1, "preemptionPolicy": "Never"}, True),
    "outranks its own share": ("a", {"priority": 1}, True),
    "outranks pods outside the shares": ("spare", {"priority": 1}, True),
    "has no node yet": ("b", {"priority": 1, "nodeSelector": {"pool": "new"}}, True),
}


@pytest.mark.parametrize(("running", "fields", "goes"), BEHIND_A_GATE.values(), ids=list(BEHIND_A_GATE))
def test_another_gate_is_no_way_to_preempt_another_share(running, fields, goes):
    simulation = two_nodes()
    victims = [simulation.start(running, 2, on=name) for name in ("node", "other")]
    key = simulation.submit("a", 2, schedulingGates=OTHER_GATE, **fields)
    assert released(simulation) == [key] * goes
    simulation.delete(victims[0])
    assert (released(simulation), simulation.evicted) == ([] if goes else [key], [])


@pytest.mark.parametrize(("priority", "others"), [(0, 2), (1, 1)])
def test_a_pod_behind_another_gate_keeps_its_room_only_from_those_that_it_would_preempt(priority, others):
    simulation = two_nodes()
    simulation.submit("a", 2, priority=priority, schedulingGates=OTHER_GATE[1:])
    simulation.submit("b", 2, times=2)
    for _ in range(3):
        simulation.step()
        simulation.now += timedelta(hours=1)
    assert len(simulation.released) == others


def test_under_release_the_queue_and_not_the_scheduler_preempts_within_a_share():
    simulation = two_nodes(whenNoRoom="Release", protected={"selector": {"matchLabels": {"x": "y"}}})
    simulation.start("a", 2, labels={"x": "y"})
    plain = simulation.start("a", 2, on="other", priority=1)
    simulation.submit("a", 2, priority=9)
    assert (released(simulation), simulation.evicted) == ([], [plain])
