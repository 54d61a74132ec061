"""A cycle may end once nothing more can start. That changes when reasons are found, and never who goes first."""

from datetime import timedelta
from random import Random

import pytest

from tests.queue.simulation import Simulation, cohort, releases, team, victims
from tests.queue.test_passing_over import varied_backlog
from tests.support.builders import container, node
from tests.support.gpu_models import asking, gpu_node, quotas_by_model
from webhook.queue.order import early_end

TEAMS = [f"team-{number}" for number in range(12)]


@pytest.fixture
def ends_at_once(monkeypatch):
    monkeypatch.setattr(early_end, "LEAST_FAILED_TURNS", 0)


def full_pool(seed=0, waiting=120, nominal=8):
    """Each team fills one node. Its waiting pods differ in CPU and memory, so that few are passed over."""
    rng = Random(seed)
    nodes = [node(name, 8, cpu="64", memory="1Ti") for name in TEAMS]
    queue = Simulation([cohort(), *(team(name, nominal) for name in TEAMS)], nodes)
    for name in TEAMS:
        queue.start(name, 2, on=name, times=4)
    for number in range(waiting):
        limits = {"cpu": f"{1000 + number}m", "memory": f"{9000 - number}Mi"}
        queue.submit(rng.choice(TEAMS), containers=[container(gpus=rng.choice((1, 2, 2, 4, 8)), limits=limits)])
    return queue


def test_cycles_end_early_only_until_a_complete_one_is_due():
    queue = full_pool()
    complete = queue.cycle(may_end_early=True)
    short = queue.cycle(may_end_early=True)
    assert (complete.is_complete, short.is_complete, short.has_more_to_start) == (True, False, False)
    assert len(short.reasons) == early_end.LEAST_FAILED_TURNS < len(complete.reasons)
    queue.now += early_end.LONGEST_GAP
    assert queue.cycle(may_end_early=True).is_complete


def test_a_short_queue_gets_every_turn_in_every_cycle():
    queue = full_pool(waiting=early_end.LEAST_FAILED_TURNS)
    assert all(queue.cycle(may_end_early=True).is_complete for _ in range(2))


@pytest.mark.usefixtures("ends_at_once")
@pytest.mark.parametrize("nominal", [6, 8, 10], ids=["short of quota", "short of both", "short of room"])
@pytest.mark.parametrize("seed", range(3))
def test_the_same_workloads_start_as_in_a_complete_cycle(seed, nominal):
    queue, rng, ended_early, started = full_pool(seed, nominal=nominal), Random(seed), 0, 0
    queue.cycle()
    for _ in range(30):
        queue.delete(rng.choice(queue.running()).key)
        complete, short = queue.plan(), queue.cycle(may_end_early=True)
        assert list(releases(short)) == list(releases(complete))
        ended_early, started = ended_early + short.has_ended_early, started + len(short.starts)
        for key in releases(short):
            queue.bind(key)
    assert ended_early > 10
    assert started


@pytest.mark.usefixtures("ends_at_once")
@pytest.mark.parametrize("seed", range(6))
def test_with_preemption_it_does_the_first_part_of_what_a_complete_cycle_does(seed):
    queue = varied_backlog(seed, 60)
    for running in queue.running()[:6]:
        queue.step()
        if running.key in queue.manifests:
            queue.delete(running.key)
        complete, short = queue.plan(), queue.plan(may_end_early=True)
        assert list(short.outcomes) == list(complete.outcomes)[: len(short.outcomes)]
        assert victims(short) == victims(complete)[: len(victims(short))]


def large_pod_behind_a_stream():
    queue = Simulation([cohort(), team("small", 20), team("large", 1)], [node(gpus=8)])
    running = [queue.start("small") for _ in range(8)]
    large = queue.submit("large", 4)
    queue.cycle()
    return queue, running, large


def starving_large_pod():
    queue, running, large = large_pod_behind_a_stream()
    for key in running[:6]:
        queue.delete(key)
        queue.submit("small")
        queue.step()
    return queue, large


@pytest.mark.usefixtures("ends_at_once")
def test_a_workload_without_a_turn_is_overtaken_all_the_same():
    queue, running, large = large_pod_behind_a_stream()
    for key in running[:2]:
        queue.delete(key)
    queue.submit("small", 1)
    complete, short = queue.plan(), queue.plan(may_end_early=True)
    assert short.has_ended_early
    assert short.reason_for(queue.index.lines.of_pod[large]).code == "ahead"
    assert short.observed.overtaken == complete.observed.overtaken != {}


@pytest.mark.usefixtures("ends_at_once")
def test_what_is_set_aside_outlasts_a_cycle_that_ends_before_that_turn():
    queue, _ = starving_large_pod()
    before = queue.history.observed
    assert before.set_aside_nodes == ("node",)
    plan = queue.cycle(may_end_early=True)
    assert plan.has_ended_early
    assert not plan.reasons
    after = plan.observed
    assert (after.set_aside_nodes, after.set_aside_trees) == (before.set_aside_nodes, before.set_aside_trees)
    assert (after.set_aside_for, after.timers) == (before.set_aside_for, before.timers)


@pytest.mark.usefixtures("ends_at_once")
def test_a_new_workload_that_could_preempt_gets_its_turn_at_once():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 4), team("b", 4)], [node(gpus=8)])
    queue.start("a", 4, times=2, controller="job")
    queue.submit("a", 4)
    queue.cycle()
    assert queue.cycle(may_end_early=True).has_ended_early
    queue.submit("b", 4)
    assert victims(queue.cycle(may_end_early=True))


def test_a_cycle_in_which_nobody_may_borrow_does_not_put_off_the_next_complete_one():
    queue = full_pool()
    queue.cycle()
    queue.now += early_end.LONGEST_GAP
    assert queue.cycle(may_end_early=True, may_borrow=False).is_complete
    assert queue.cycle(may_end_early=True).is_complete


def test_a_clock_that_is_set_back_does_not_put_off_the_next_complete_cycle():
    queue = full_pool()
    queue.cycle()
    queue.now -= timedelta(minutes=10)
    assert queue.cycle(may_end_early=True).is_complete


@pytest.mark.usefixtures("ends_at_once")
@pytest.mark.parametrize("by_name", [False, True], ids=["by the queue's pods", "by pods with a nodeName"])
def test_only_those_are_overtaken_that_a_complete_cycle_would_count(by_name):
    strict = team("strict", 20, queueingStrategy="StrictFIFO")
    queue = Simulation([cohort(), team("small", 20), team("large", 1), strict], [node(gpus=8)])
    running = [queue.start("small") for _ in range(8)]
    queue.submit("large", 4)
    queue.submit("large", 3, nodeSelector={"no": "such"})
    for gpus in (4, 3):
        queue.submit("strict", gpus)
    queue.cycle()
    queue.delete(running[0])
    (queue.start if by_name else queue.submit)("small", priority=1, preemptionPolicy="Never")
    complete, short = queue.plan(), queue.plan(may_end_early=True)
    assert short.has_ended_early
    assert short.observed.overtaken == complete.observed.overtaken
    assert len(short.observed.overtaken) == 2


@pytest.mark.usefixtures("ends_at_once")
def test_the_workload_behind_an_alike_one_in_back_off_is_the_one_that_is_overtaken():
    queue, running, first = large_pod_behind_a_stream()
    second = queue.submit("large", 4)
    ids = [queue.index.lines.of_pod[key].id for key in (first, second)]
    queue.history.back_off(ids[0], queue.now, 3600, 3600, "its pods never came")
    queue.cycle()
    queue.delete(running[0])
    queue.submit("small")
    plan = queue.cycle(may_end_early=True)
    assert (plan.has_ended_early, plan.observed.overtaken) == (True, {ids[1]: 1})


@pytest.mark.usefixtures("ends_at_once")
def test_nothing_stays_set_aside_for_a_workload_that_has_gone():
    queue, large = starving_large_pod()
    assert queue.history.observed.set_aside_trees == ("root",)
    queue.delete(large)
    queue.submit("small", 8)
    plan = queue.cycle(may_end_early=True)
    assert (plan.has_ended_early, plan.observed.set_aside_trees, plan.observed.set_aside_nodes) == (True, (), ())


def test_a_cycle_that_has_more_to_start_is_not_followed_by_one_that_ends_early():
    queue = full_pool()
    queue.cycle()
    assert queue.cycle(may_end_early=True, most_starts=0).has_more_to_start
    assert queue.cycle(may_end_early=True).is_complete


@pytest.mark.usefixtures("ends_at_once")
def test_nodes_stay_set_aside_on_whichever_gpu_model_they_were_kept():
    with_nodes = 0
    for seed in range(8):
        rng = Random(seed)
        quotas = (quotas_by_model(H100=rng.choice((1, 4, 8)), L4=rng.choice((1, 4, 8))) for _ in "abc")
        teams = (team(name, quotas=own) for name, own in zip("abc", quotas, strict=True))
        hardware = [gpu_node("h", "H100", 4), gpu_node("l", "L4", 8)]
        queue = Simulation([cohort(quotas=quotas_by_model(H100=0, L4=0)), *teams], hardware)
        for _ in range(25):
            queue.submit(rng.choice("abc"), times=rng.randint(1, 2), **asking(rng.choice((1, 1, 1, 2, 4))))
            if queue.running() and rng.random() < 0.6:
                queue.delete(rng.choice(queue.running()).key)
            queue.settle()
            before, after = queue.history.observed, queue.plan(may_end_early=True).observed
            assert (after.set_aside_nodes, after.set_aside_trees) == (before.set_aside_nodes, before.set_aside_trees)
            with_nodes += bool(before.set_aside_nodes)
    assert with_nodes > 10
