"""Costly selectors, conditions and searches delay only their own namespace. Work is measured in steps."""

from datetime import timedelta
from itertools import count

import pytest

from tests.queue.simulation import Simulation, cohort, releases, team, victims
from tests.support.builders import (
    attribute,
    claim,
    container,
    device,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
)
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of
from webhook.model.budget import Budget
from webhook.placement import allowance, checker
from webhook.queue.cycle import run_cycle
from webhook.queue.preemption.search import LONGEST_WAIT_FOR_COUNTS_SECONDS
from webhook.rules.context_index import FREE_STEPS_PER_POD, STEPS_PER_NAMESPACE
from webhook.rules.device_limit.usage import LimitUsageIndex

PODS = 12
HARDWARE = [device_class(), node("plugin", gpus=8), node("dra"), resource_slice("dra", gpus(8))]
SHARES = [cohort(), team("slow", 32), team("other", 8)]
NIC = [device_class("nic", 'device.driver == "nic.example.com"'), resource_slice("dra", gpus(2), "nic.example.com")]
_serial = count()


def selector(width):
    """True after about `width` cubed rounds, and unlike any other, so that no cache has it."""
    numbers = list(range(width))
    return f"{numbers}.all(a, {numbers}.all(b, {numbers}.all(c, a + b + c + size(device.driver) > -{next(_serial)})))"


def pause():
    """Stands for other requests, which are waiting."""


@pytest.fixture
def steps(monkeypatch):
    """Calls a function, and gives the steps that it spent on selectors, conditions and searches."""
    spent, spend = [0], Budget.spend

    def counting(budget, amount=1):
        spent[0] += amount if budget.left < 1 << 40 else 0
        spend(budget, amount)

    def measure(work):
        spent[0] = 0
        work()
        return spent[0]

    monkeypatch.setattr(Budget, "spend", counting)
    return measure


def work_off(context):
    while waiting := context.backlog.next():
        context.evaluate(waiting, pause)


def claimants(width, device_class_name="gpu.nvidia.com", namespace="slow", pods=PODS):
    for name in (f"p{index}" for index in range(pods)):
        yield claim(request(device_class=device_class_name, where=selector(width)), name=name, namespace=namespace)
        yield pod(name=name, namespace=namespace, claims=[name])


def totals_of(objects, **spec):
    context = context_of([policy("DeviceLimit", "total", maxTotal=100, **spec)], [*HARDWARE, *NIC, *objects])
    index = context.index(LimitUsageIndex, NOW)
    return context, index, index.accounts["total"].by_namespace


def test_a_refresh_spends_one_allowance_and_counts_the_worst_case(steps):
    context, index, held = totals_of([*claimants(16, "nic"), *claimants(1, "nic", "honest", pods=2)])
    assert steps(lambda: index.refresh(pause)) < STEPS_PER_NAMESPACE + PODS * FREE_STEPS_PER_POD + 5_000
    assert held == {"slow": PODS}
    assert steps(lambda: index.refresh(pause)) == 0

    work_off(context)
    index.refresh(pause)
    assert (held, index.estimated) == ({}, set())


def test_without_others_waiting_the_count_is_final_at_once():
    _, index, held = totals_of(claimants(16, "nic", pods=2))
    index.refresh()
    assert (held, index.estimated) == ({}, set())


def test_an_inconclusive_selector_is_not_run_again_for_new_hardware(steps):
    context, index, held = totals_of(claimants(60, pods=2))
    index.refresh()
    context.cluster.apply(resource_slice("dra", gpus(3, model="new"), pool="new", name="new"))
    assert steps(lambda: (index.refresh(pause), work_off(context))) < 1_000
    assert (held, index.estimated) == ({"slow": 2}, set())


def test_the_worst_case_of_a_device_that_spans_cards_is_all_of_them():
    pair = {"name": "pair", "consumesCounters": [{"counterSet": c, "counters": {"m": {"value": "8"}}} for c in "ab"]}
    spanning = resource_slice("dra", [pair], pool="pairs", name="pairs", counters={"a": {"m": 8}, "b": {"m": 8}})
    _, index, held = totals_of([spanning, *claimants(60, pods=1)])
    index.refresh(pause)
    assert held == {"slow": 2}


def test_namespaces_take_turns_in_the_backlog():
    context, index, _ = totals_of([*claimants(16, pods=3), *claimants(16, namespace="also", pods=3)])
    index.refresh(pause)
    order = []
    while waiting := context.backlog.next():
        order.append(waiting.namespace)
        context.evaluate(waiting, pause)
    assert order[:2] * 3 == order
    assert set(order) == {"slow", "also"}


def test_a_condition_that_pods_make_costly_applies_until_it_has_been_run(steps):
    condition = "object.spec.containers.exists(a, object.spec.containers.exists(b, a.image != b.image))"
    wide = [container(f"c{index}", gpus=int(not index)) for index in range(40)]
    pods = [pod(*wide, name=f"p{index}", namespace="slow") for index in range(PODS)]
    context, index, held = totals_of(pods, match={"condition": condition})
    assert steps(lambda: index.refresh(pause)) < STEPS_PER_NAMESPACE + (PODS + 1) * FREE_STEPS_PER_POD
    assert held["slow"] >= PODS - 2

    work_off(context)
    context.cluster.apply(device_class("another"))
    assert steps(lambda: index.refresh(pause)) < 1_000
    assert (held, index.estimated) == ({}, set())


def test_a_review_lets_others_run_during_a_costly_condition():
    condition = "object.spec.containers.exists(a, object.spec.containers.exists(b, a.image != b.image))"
    wide = pod(*(container(f"c{index}", gpus=int(not index)) for index in range(40)))

    def pauses(**spec):
        seen = []
        context = context_of([policy("DeviceLimit", maxPerPod=1, **spec)])
        validate(review_of(review(wide)["request"]), context, NOW, lambda: seen.append(True))
        return len(seen)

    assert pauses(match={"condition": condition}) > pauses() + 5


def cycle(simulation, seconds=1):
    simulation.now += timedelta(seconds=seconds)
    plan = simulation.plan(pause=pause)
    keys = list(releases(plan))
    for key in keys:
        simulation.edit(key, "spec", schedulingGates=[])
    return keys


def queued(width, pods):
    simulation = Simulation(SHARES, HARDWARE)
    for index in range(pods):
        simulation.cluster.apply(claim(request(where=selector(width)), name=f"c{index}", namespace="slow"))
        simulation.submit("slow", 0, claims=[f"c{index}"])
    return simulation


def test_the_queue_releases_others_first_and_costly_pods_in_the_end(steps):
    simulation = queued(60, pods=4)
    plain, released = simulation.submit("other"), []
    assert steps(lambda: released.extend(cycle(simulation))) < 2 * STEPS_PER_NAMESPACE
    assert released == [plain]

    work_off(simulation.context)
    assert len(cycle(simulation)) == 4
    simulation.cluster.apply(resource_slice("dra", gpus(3, model="new"), pool="new", name="new"))
    for _ in range(3):
        simulation.submit("other")
        assert steps(lambda: cycle(simulation)) < 2 * STEPS_PER_NAMESPACE
    assert simulation.gpus("other") == [4]


@pytest.fixture
def endless_search(monkeypatch):
    """The search for any pod of the namespace `slow` takes all the steps that it is given."""
    real = checker.fit

    def exhausting(requirements, cluster, budget, **where):
        if not requirements.key.startswith("slow/"):
            return real(requirements, cluster, budget, **where)
        given.append(budget.left)
        budget.left = -1
        return checker.Fit("unknown")

    given = []
    monkeypatch.setattr(checker, "fit", exhausting)
    return given


def test_costly_searches_get_a_bounded_part_of_the_time_and_stall_nobody(endless_search):
    simulation = Simulation(SHARES, HARDWARE)
    for size in range(1, 7):
        simulation.submit("slow", size)
    for second in range(allowance.LONGEST_DELAY_SECONDS):
        plain = [simulation.submit("other")] if second < 3 else []
        assert cycle(simulation) == plain
    earned = allowance.MOST_SAVED_STEPS + allowance.LONGEST_DELAY_SECONDS * allowance.STEPS_PER_SECOND
    assert 0 < sum(endless_search) < earned + len(endless_search) * allowance.FREE_STEPS
    assert len(cycle(simulation)) == 6


def test_hard_searches_are_spread_over_cycles(steps):
    # A Latin square of a cyclic group of even order has no transversal, and only trying everything shows it.
    cells = [(row, column) for row in range(10) for column in range(10)]
    square = [device(f"d{row}-{column}", a=row, b=column, c=(row + column) % 10) for row, column in cells]
    simulation = Simulation(
        [cohort(nominal=8), *SHARES[1:]], [device_class(), node(gpus=8), resource_slice("node", square)]
    )
    distinct = [{"distinctAttribute": f"gpu.nvidia.com/{name}"} for name in "abc"]
    for index in range(4):
        wanted = request(count=10, where=f"{attribute('a')} != 0 || {attribute('b')} != {index}")
        simulation.cluster.apply(claim(wanted, name=f"c{index}", namespace="slow", constraints=distinct))
        simulation.submit("slow", 0, claims=[f"c{index}"])
    simulation.index.refresh()
    plain, released = simulation.submit("other"), []
    spent = steps(lambda: released.extend(cycle(simulation)))
    assert plain in released
    assert allowance.STEPS_FOR_A_RETRY < spent < allowance.MOST_SAVED_STEPS + STEPS_PER_NAMESPACE
    assert len(simulation.running("slow")) < 4
    for _ in range(8):
        cycle(simulation)
    assert len(simulation.running("slow")) == 4
    assert steps(lambda: cycle(simulation)) < STEPS_PER_NAMESPACE


def test_nobody_is_evicted_for_a_pod_whose_search_is_put_off(endless_search):
    simulation = Simulation([cohort(reclaim="Evict"), team("slow", 8), team("other")], [node(gpus=8)])
    simulation.start("other", times=8)
    simulation.submit("slow", 2)
    assert not simulation.plan(pause=pause).preemptions
    assert endless_search


def test_an_estimate_evicts_nobody_at_first_and_protects_nobody_for_long():
    shares = [cohort(reclaim="Evict"), team("slow"), team("other", 2)]
    simulation = Simulation(shares, [*HARDWARE, *NIC])
    for index in range(2):
        wanted = request(device_class="nic", where=selector(16))
        simulation.cluster.apply(claim(wanted, name=f"c{index}", namespace="slow"))
        simulation.submit("slow", 0, claims=[f"c{index}"], schedulingGates=[])
    simulation.submit("other")
    index, evicts = simulation.leader.refreshed_index(simulation.context, simulation.now, pause), []
    for _ in range(LONGEST_WAIT_FOR_COUNTS_SECONDS + 1):
        evicts.append(bool(victims(run_cycle(index, simulation.history, simulation.now, pause))))
        simulation.now += timedelta(seconds=1)
    assert evicts == [False] * LONGEST_WAIT_FOR_COUNTS_SECONDS + [True]


def test_many_ordinary_selectors_are_released_in_one_cycle():
    simulation = Simulation(SHARES, HARDWARE)
    for index in range(8):
        wanted = request(where=f"{attribute('index')} == {index} && {next(_serial)} >= 0")
        simulation.cluster.apply(claim(wanted, name=f"c{index}", namespace="slow"))
        simulation.submit("slow", 0, claims=[f"c{index}"])
    assert len(cycle(simulation)) == 8
