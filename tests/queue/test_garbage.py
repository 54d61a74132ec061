"""The server freezes what outlives a slow garbage collection, so what it makes often must have no cycles."""

import gc
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.queue.all_kinds import AllKinds
from webhook.forecast.forecast import forecast


@contextmanager
def no_cycles_left():
    """Fails if an object of the product is left that only the garbage collector could free."""
    gc.collect()
    gc.disable()
    try:
        yield
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        left = Counter(type(obj).__name__ for obj in gc.garbage if type(obj).__module__.startswith("webhook."))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert not left


def busy_world(seed):
    world = AllKinds(seed)
    for _ in range(12):
        world.arrive()
    world.round()
    return world


@pytest.mark.parametrize("seed", range(6))
def test_reviews_cycles_policy_edits_and_new_leaders_leave_no_cycles(seed):
    world = busy_world(seed)
    with no_cycles_left():
        for turn in range(8):
            world.arrive()
            world.administer()
            world.round()
            world.round()
            world.kubernetes.finish_a_turn()
            if turn % 3 == 0:
                world.change_leader()


@pytest.mark.parametrize("seed", range(6))
def test_a_forecast_leaves_no_cycles_and_so_no_copy_of_the_cluster(seed):
    world = busy_world(seed)

    def forecast_on_a_copy():
        with world.context.with_policies(world.context.policies, world.cluster.copied()) as private:
            forecast(private, world.history.forked(), world.now)
        private.close()

    with no_cycles_left():
        forecast_on_a_copy()
