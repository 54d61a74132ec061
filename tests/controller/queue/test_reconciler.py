"""What the leader does with an old view."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

from tests.queue.simulation import Simulation, cohort, run, team
from webhook.controller.queue.leader import Surroundings
from webhook.controller.queue.reconciler import MAX_CACHE_AGE_SECONDS, QueueReconciler


def test_nothing_is_released_until_the_view_is_fresh():
    simulation = Simulation([cohort(), team("a", 1)])
    simulation.submit("a")
    ages, changed, ages_left = [MAX_CACHE_AGE_SECONDS + 1] * 3, asyncio.Event(), asyncio.Queue()

    def age():
        changed.set()
        return ages.pop() if ages else 0

    async def ages_left_at_first_write():
        cache = SimpleNamespace(context=simulation.context, cluster=simulation.cluster, age=age)
        cache.subscribe = lambda: nullcontext(changed)
        around = Surroundings(simulation.cluster, "gpuwarden", lambda: simulation.now, Mock(), Mock(), "pause")
        running = asyncio.create_task(QueueReconciler(cache, simulation.api, Mock(), around).run())
        try:
            return await asyncio.wait_for(ages_left.get(), 30)
        finally:
            running.cancel()
            await asyncio.wait([running])

    simulation.api.on_write = lambda *_: ages_left.put_nowait(len(ages))
    assert run(ages_left_at_first_write()) == 0
