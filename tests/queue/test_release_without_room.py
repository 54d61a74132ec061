"""The gate waits for nothing that only release can bring."""

from datetime import timedelta

import pytest

from tests.queue.simulation import GATE, Simulation, cohort, in_group, team
from tests.support.builders import I915, container, node, policy
from webhook.model.node_constraints import Requirement

OTHER_GATE = [*GATE, {"name": "example.com/slices"}]


def two_nodes(quota=8, **root):
    return Simulation([cohort(nominal=quota, **root), team("a"), team("b")], [node(gpus=2), node("other", gpus=2)])


def released(simulation):
    return [info.pod.key for entry in simulation.plan().releases for info in entry.members]


def test_as_many_pods_go_to_the_scheduler_as_it_can_make_room_for():
    simulation = two_nodes()
    simulation.start("spare", 2, priority=-1)
    simulation.start("spare", 2, on="other", priority=0)
    simulation.submit("a", times=4)
    for _ in range(3):
        simulation.step(bind=False)
    assert len(simulation.released) == 2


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


def test_priority_within_a_share_is_left_to_the_scheduler_unless_the_share_preempts():
    for preempt, evictions in ((None, 0), ("LowerPriority", 1)):
        simulation = two_nodes(preempt=preempt)
        for name in ("node", "other"):
            simulation.start("a", 2, on=name)
        simulation.submit("a", priority=10)
        simulation.step(bind=False)
        assert (len(simulation.released), len(simulation.evicted)) == (1 - evictions, evictions)


@pytest.mark.parametrize(("priority", "avoided"), [(0, ("other",)), (1, ())])
def test_it_is_kept_off_nodes_where_the_scheduler_could_take_another_share_s_pod(priority, avoided):
    simulation = two_nodes()
    simulation.start("spare", 2)
    simulation.start("b", 2, on="other", priority=priority)
    urgent = simulation.submit("a", priority=10)
    pins = (Requirement("kubernetes.io/hostname", "NotIn", avoided),) if avoided else ()
    assert (released(simulation), simulation.plan().pins.get(urgent, ())) == ([urgent], pins)


def test_it_is_kept_off_those_nodes_although_its_victim_has_such_a_neighbour_too():
    simulation = two_nodes()
    simulation.start("spare")
    simulation.start("b")
    simulation.start("b", 2, on="other")
    urgent = simulation.submit("a", priority=10)
    assert simulation.plan().pins.get(urgent) == (Requirement("kubernetes.io/hostname", "NotIn", ("other",)),)


def test_a_pod_without_devices_may_be_what_is_in_the_way():
    simulation = Simulation([cohort(nominal=8), team("a")], [node(gpus=2, cpu="4")])
    simulation.start("spare", 0, containers=[container(limits={"cpu": "4"})], priority=-1)
    urgent = simulation.submit("a", containers=[container(limits={I915: 1, "cpu": "1"})])
    assert released(simulation) == [urgent]


@pytest.mark.parametrize(("spare", "goes"), [(["node"], 0), (["node", "other"], 2)])
def test_a_group_goes_only_if_the_scheduler_can_make_room_for_all_of_it(spare, goes):
    simulation = two_nodes()
    for name in ("node", "other"):
        simulation.start("spare", 2, on=name, priority=-1 if name in spare else 0)
    simulation.submit("a", 2, times=2, **in_group("job", 2))
    assert len(released(simulation)) == goes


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
    assert released(simulation) == [key]


@pytest.mark.parametrize(("priority", "others"), [(0, 2), (1, 1)])
def test_a_pod_behind_another_gate_keeps_its_room_only_from_those_that_it_would_preempt(priority, others):
    simulation = two_nodes()
    simulation.submit("a", 2, priority=priority, schedulingGates=OTHER_GATE[1:])
    simulation.submit("b", 2, times=2)
    for _ in range(3):
        simulation.step()
        simulation.now += timedelta(hours=1)
    assert len(simulation.released) == others


def test_the_reason_points_to_when_no_room_only_if_that_would_help():
    simulation = two_nodes(quota=4)
    simulation.start("spare", 2)
    simulation.start("spare", 2, on="other")
    assert "whenNoRoom: Release" in simulation.reason(simulation.submit("a")).text
    assert "whenNoRoom" not in simulation.reason(simulation.submit("a", 5)).text
    hopeless = simulation.reason(simulation.submit("a", nodeSelector={"pool": "misspelled"})).text
    assert "cannot be scheduled" in hopeless
    assert "whenNoRoom" not in hopeless
