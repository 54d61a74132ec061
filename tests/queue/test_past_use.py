"""`usageHalfLife`, over simulated weeks."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import node

CARDS = 8
STEP = timedelta(hours=8)
STEPS_PER_WEEK = 21


def pool(b=None, **root):
    return Simulation([cohort(nominal=CARDS, **root), team("a"), team("b", **b or {})], [node(gpus=CARDS)])


def a_week(simulation, teams):
    """Both always have work, and the two oldest pods finish in each step. Gives the part that `a` got."""
    used = Counter()
    for _ in range(STEPS_PER_WEEK):
        for name in teams:
            waiting = sum(each.namespace == name and bool(each.spec.gates) for each in simulation.cluster.pods.values())
            if waiting < CARDS:
                simulation.submit(name, times=CARDS - waiting)
        simulation.settle()
        used.update(simulation.record_usage(STEP))
        for key in [key for key in simulation.released if key in simulation.manifests][:2]:
            simulation.delete(key)
    return used["a"] / used.total()


def test_the_team_that_had_the_cluster_alone_gets_less_and_that_fades_with_the_half_life():
    def weeks_after(half_life):
        simulation = pool(usageHalfLife=half_life)
        assert a_week(simulation, "a") == 1
        return [a_week(simulation, "ab") for _ in range(3)]

    without, short, long = map(weeks_after, (None, "24h", "168h"))
    assert long[0] < short[0] < without[0]
    assert long[0] < 0.35
    assert long[2] == pytest.approx(0.5, abs=0.1)
    assert short[1] == pytest.approx(0.5, abs=0.1)


def test_past_use_is_weighed():
    simulation = pool(usageHalfLife="168h", b={"weight": 3})
    parts = [a_week(simulation, "ab") for _ in range(3)]
    assert sum(parts) / 3 == pytest.approx(0.25, abs=0.05)


def test_equals_split_a_burst():
    simulation = pool(usageHalfLife="168h")
    for name in "ab":
        simulation.submit(name, times=CARDS)
    simulation.settle()
    assert simulation.gpus("a", "b") == [4, 4]


def test_it_is_never_the_cause_of_an_eviction():
    simulation = pool(usageHalfLife="168h", reclaim="Evict")
    a_week(simulation, "a")
    assert a_week(simulation, "ab") < 0.35
    a_week(simulation, "ab")
    assert len(simulation.evicted) <= CARDS // 2, "more than it takes to even out the teams once"
    assert all(key.startswith("a/") for key in simulation.evicted)


def test_a_share_s_own_quota_goes_before_past_use():
    simulation = Simulation([cohort(usageHalfLife="168h"), team("a", CARDS), team("b")], [node(gpus=CARDS)])
    assert a_week(simulation, "a") == a_week(simulation, "ab") == 1
