"""What the leader does with an old view, and with evictions that are refused."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from webhook.controller.queue.preemption import VictimEvictor

from tests.queue.simulation import Simulation, cohort, team
from webhook.controller.queue.reconciler import MAX_CACHE_AGE_SECONDS, QueueReconciler
from webhook.kube.transport import ApiError


async def test_nothing_is_released_until_the_view_is_fresh():
    simulation = Simulation([cohort(), team("a", 1)])
    simulation.submit("a")
    ages, changed, ages_left = [MAX_CACHE_AGE_SECONDS + 1] * 3, asyncio.Event(), asyncio.Queue()

    def age():
        changed.set()
        return ages.pop() if ages else 0

    cache = SimpleNamespace(
        context=simulation.context,
        cluster=simulation.cluster,
        age=age,
        namespace="gpuwarden",
        subscribe=lambda: nullcontext(changed),
    )
    api = AsyncMock(**{"get.return_value": None, "patch.side_effect": lambda *_, **__: ages_left.put_nowait(len(ages))})
    api.guarded_by = lambda guard: api
    running = asyncio.create_task(QueueReconciler(cache, api, Mock(), Mock()).run())
    try:
        assert await asyncio.wait_for(ages_left.get(), 30) == 0
    finally:
        running.cancel()
        await asyncio.wait([running])


def contested():
    simulation = Simulation([cohort(reclaim="Evict"), team("a"), team("b", 8)])
    simulation.start("a", times=8)
    return simulation


async def evict_as_planned(simulation, evict):
    evictor = VictimEvictor(AsyncMock(**{"evict.side_effect": evict}), simulation.history, AsyncMock())
    evictor.expire_refusals()
    for preemptor, victims in simulation.plan().preemptors.items():
        if victims:
            evictor.add(preemptor, victims)
            await evictor.evict_next()


async def test_another_victim_is_chosen_after_a_conflict():
    simulation = contested()
    simulation.submit("b")
    await evict_as_planned(simulation, ApiError(409, "Conflict", "the object has been modified"))
    assert [len(victims) for victims in simulation.plan().preemptors.values()] == [1]


async def test_a_budget_that_allows_one_victim_of_two_does_not_cause_evictions_without_end():
    simulation = contested()
    simulation.submit("b", 2)
    evicted = []

    def one_at_a_time(namespace, name, uid, dry_run):
        if len(simulation.running("a")) < 8:
            raise ApiError(429, "TooManyRequests", "would violate the pod's disruption budget")
        if not dry_run:
            evicted.append(name)
            simulation.delete(f"{namespace}/{name}")

    for _ in range(6):
        await evict_as_planned(simulation, one_at_a_time)
        if len(simulation.running("a")) < 8:
            simulation.start("a")
    assert len(evicted) == 2
