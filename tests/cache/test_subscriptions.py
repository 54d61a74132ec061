"""Replacing the policies leaves nothing of the old ones behind, even with the garbage collector off."""

import asyncio
import gc
import weakref
from datetime import timedelta

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import node, pod, policy
from tests.support.offline import NOW
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyResources
from webhook.cluster.state import ClusterState
from webhook.kinds.table import kinds_in

HOLD = {"start": NOW.isoformat(), "duration": "1h", "for": {"namespaces": ["ml"]}}


@pytest.fixture
def cache():
    source = PolicyResources()
    cache = ClusterCache(source, ClusterState.of([node(gpus=8), pod(gpus=1, namespace="a", nodeName="node")]))
    for stored in (cohort(), team("a", 4), policy("Reservation", **HOLD)):
        source.apply(stored)
    edit(cache, 1)
    gc.disable()
    yield cache
    gc.enable()


def edit(cache, generation, **spec):
    limit = policy("DeviceLimit", maxTotal=generation, **spec)
    limit["metadata"]["generation"] = generation
    cache.source.apply(limit)


def build_indexes(context, now=NOW):
    indexes = [context.index(index, now) for kind in kinds_in(context.policies) for index in kind.indexes]
    for index in indexes:
        index.refresh()
    return [weakref.ref(index) for index in indexes]


def test_an_edit_frees_the_indexes(cache):
    indexes = build_indexes(cache.context)
    assert len(cache.cluster.dirty_pods) >= len(indexes) == 3
    edit(cache, 2)
    assert cache.cluster.dirty_pods == []
    assert [index() for index in indexes] == [None] * 3


async def test_work_in_flight_keeps_its_subscriptions_until_it_ends(cache):
    subscribed = []

    def work(context, now, pause):
        edit(cache, 2)
        build_indexes(context)
        subscribed.extend(cache.cluster.dirty_pods)

    await cache.evaluate(work)
    assert subscribed
    assert cache.cluster.dirty_pods == []


def test_an_exclusion_that_expires_frees_the_indexes_that_honoured_it(cache):
    edit(cache, 2, exclude=[{"namespaces": ["a"], "until": (NOW + timedelta(minutes=1)).isoformat()}])
    before = build_indexes(cache.context)
    build_indexes(cache.context, NOW + timedelta(minutes=2))
    assert not cache.context.is_outdated
    assert [index() for index in before] == [None] * 3


async def test_a_subscriber_hears_of_changes_until_it_leaves(cache):
    with cache.subscribe() as changed:
        cache.cluster.apply(node("second"))
        await asyncio.wait_for(changed.wait(), 30)
    changed.clear()
    cache.cluster.apply(node("third"))
    assert not changed.is_set()
