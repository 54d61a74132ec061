"""Whom a round evicts."""

from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, team
from tests.support.builders import node, policy
from webhook.queue.preemption.victims import STUCK_TERMINATING
from webhook.workloads.workload import identity


def pool(quota=8, reclaim="Evict", cluster=None, a=None, b=None):
    return Simulation([cohort(nominal=quota, reclaim=reclaim), team("a", **a or {}), team("b", **b or {})], cluster)


WORKED_EXAMPLES = {
    "the first rule evicts two of four": ([2, 2, 2, 2], 4, [3, 2]),
    "the second rule evicts the only one": ([8], 4, [0]),
    "neither rule lets equals swap": ([8], 8, []),
    "nobody goes if that is not enough": ([2, 2, 2, 2], 8, []),
    "victims that turn out needless are restored": ([3, 4, 1], 2, [1]),
}


@pytest.mark.parametrize(("running", "asked", "victims"), WORKED_EXAMPLES.values(), ids=list(WORKED_EXAMPLES))
def test_the_two_rules(running, asked, victims):
    simulation = pool()
    keys = [simulation.start("a", size) for size in running]
    simulation.submit("b", asked)
    simulation.settle()
    assert simulation.evicted == [keys[position] for position in victims]
    assert simulation.gpus("b") == [asked if victims else 0]


SETTINGS = {
    "off by default": ({"reclaim": None}, 0),
    "on for the claimant alone": ({"reclaim": None, "b": {"reclaim": "Evict"}}, 1),
    "off for the claimant alone": ({"b": {"reclaim": "Never"}}, 0),
    "never from a share that only warns": ({"a": {"mode": "Warn"}}, 0),
    "never from a share within its quota": ({"quota": 0, "a": {"nominal": 8}}, 0),
    "not past the claimant's borrowing limit": ({"b": {"borrowingLimit": 0}}, 0),
}


@pytest.mark.parametrize(("settings", "evictions"), SETTINGS.values(), ids=list(SETTINGS))
def test_who_may_reclaim_from_whom(settings, evictions):
    simulation = pool(**settings)
    simulation.start("a", times=8)
    simulation.submit("b")
    simulation.step()
    assert len(simulation.evicted) == evictions


@pytest.mark.parametrize(("quota", "installed"), [(16, 100), (100, 16)], ids=["short of quota", "short of room"])
def test_a_late_team_gets_its_share_and_no_more(quota, installed):
    simulation = pool(quota, cluster=[node(gpus=installed)], b={"weight": 3})
    simulation.submit("a", times=20)
    simulation.settle()
    simulation.submit("b", times=20)
    simulation.settle()
    assert (simulation.gpus("a", "b"), len(simulation.evicted)) == ([4, 12], 12)


def test_an_owner_reclaims_without_comparing_shares():
    simulation = pool(0, a={"weight": 1000}, b={"nominal": 8})
    simulation.start("a", 2, times=4)
    simulation.submit("b", 8)
    simulation.settle()
    assert simulation.gpus("a", "b") == [0, 8]


def test_the_lowest_priority_goes_first():
    simulation = pool(2)
    humble, _ = simulation.start("a", priority=-1), simulation.start("a")
    simulation.submit("b")
    simulation.step()
    assert simulation.evicted == [humble]


def test_nobody_else_is_evicted_while_victims_stop_even_under_a_new_leader():
    simulation = pool()
    simulation.start("a", 2, times=4)
    claimant = simulation.submit("b", 4)
    for _ in range(3):
        simulation.step()
        simulation.change_leader()
    assert (len(simulation.evicted), simulation.released, simulation.reason(claimant).code) == (2, [], "reclaim")


def test_room_that_comes_free_first_stays_with_the_claimant():
    simulation = pool()
    simulation.start("a", times=8)
    simulation.submit("b", 4)
    simulation.step()
    simulation.delete(simulation.evicted[0])
    simulation.submit("a")
    assert not simulation.step()


def test_others_keep_off_a_preemptors_node_but_not_for_ever():
    simulation = pool(100, cluster=[node(gpus=4), node("other", gpus=1)], b={"weight": 9})
    simulation.start("a")
    simulation.submit("b", 4)
    simulation.step()
    elsewhere = simulation.submit("a")
    simulation.step()
    assert simulation.cluster.pods[elsewhere].node == "other"
    assert simulation.reason(waiting := simulation.submit("a")).code == "kept"
    simulation.now += STUCK_TERMINATING + timedelta(minutes=1)
    for _ in range(2):
        simulation.step()
    assert waiting in simulation.released


def test_nobody_is_evicted_for_a_pod_that_no_node_could_take():
    simulation = pool(cluster=[node(gpus=8)])
    simulation.start("a", times=8)
    simulation.submit("b", nodeSelector={"pool": "none"})
    assert not simulation.step()


def test_victims_come_from_nodes_that_the_claimant_can_use():
    simulation = pool(100, cluster=[node(gpus=2), node("other", gpus=8)])
    useful = simulation.start("a", times=2)
    simulation.start("a", on="other", times=8)
    simulation.submit("b", nodeSelector={"kubernetes.io/hostname": "node"})
    simulation.step()
    assert simulation.evicted == [useful]


def test_a_group_is_evicted_whole():
    simulation = pool()
    simulation.start("a", 2, times=4, **in_group("job", 4))
    simulation.submit("b", 2)
    simulation.settle()
    assert (len(simulation.evicted), simulation.gpus("a", "b")) == (4, [0, 2])


def test_a_pod_that_may_not_be_evicted_is_passed_over():
    simulation = pool(2)
    older, guarded = simulation.start("a"), simulation.start("a")
    simulation.history.spared[identity(simulation.cluster.pods[guarded])] = simulation.now + timedelta(minutes=1)
    simulation.submit("b")
    simulation.step()
    assert simulation.evicted == [older]


def test_a_share_that_is_ahead_only_once_a_sibling_has_lost_a_pod_is_looked_at_again():
    shares = [
        cohort(reclaim="Evict"),
        cohort("lab", 3, parent="root"),
        team("a", 6, parent="lab"),
        team("b", parent="lab"),
        team("shop", 5),
    ]
    simulation = Simulation(shares, [node(gpus=14)])
    big = simulation.start("b", 6)
    simulation.start("shop", times=8)
    simulation.submit("a", 7)
    simulation.step()
    assert [key.partition("/")[0] for key in simulation.evicted] == ["b", "shop"]
    assert big in simulation.evicted
    simulation.settle()
    assert simulation.gpus("a") == [7]


def test_a_share_that_is_ahead_only_once_a_sibling_has_lost_a_pod_may_lose_one_too():
    shares = [cohort(reclaim="Evict"), cohort("side", 2, parent="root", weight=0), team("far", 2)]
    simulation = Simulation([*shares, team("asks", 4, parent="side"), team("near", 4, parent="side")])
    for name, size, times in (("asks", 4, 1), ("near", 4, 2), ("far", 2, 2)):
        simulation.start(name, size, times=times)
    simulation.submit("asks", 2)
    simulation.step()
    assert sorted(key.partition("/")[0] for key in simulation.evicted) == ["far", "near"]


def test_a_pending_pod_outside_the_shares_is_not_counted_on_the_room_of_a_preemptor():
    simulation = Simulation([cohort(), team("a", 8), policy("Placement")], [node(gpus=8)])
    victim = simulation.start("outside", 8)
    simulation.submit("outside", 8, schedulingGates=[])
    urgent = simulation.submit("a", 4, priority=1)
    simulation.step()
    simulation.delete(victim)
    simulation.step()
    assert (simulation.evicted, simulation.released) == ([victim], [urgent])
