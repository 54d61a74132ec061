"""What each release costs the cycle behind a long queue, beside a short one. It is the pure core, in this process."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from time import process_time
from typing import Any
from unittest.mock import patch

from benchmarks.bench import Bench, Result, ms
from tests.support import builders
from tests.support.builders import policy
from tests.support.offline import NOW, context_of
from webhook.adapters.marks import QUEUED, QUEUED_VERSION
from webhook.forecast import rehearsal
from webhook.forecast.clock import advance
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.pods.pod import Pod
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.queue.plan import Plan

WAITING_PER_SHARE = 25
GPUS_PER_NODE = 8
SIZES = (1, 1, 1, 2, 2, 4, 8)
GOAL = 2


async def measure(bench: Bench) -> list[Result]:
    """Both queues wait for the same nodes."""
    waiting = bench.sizes.waiting // 2
    nodes = waiting // WAITING_PER_SHARE
    short = max(waiting // 10, 2 * WAITING_PER_SHARE)
    slow, fast = (seconds_per_release(nodes, count, releases=short // 5) for count in (waiting, short))
    what = (
        f"CPU for each release with {waiting:,} waiting and {waiting // WAITING_PER_SHARE} shares,"
        f" over that with {short} and {short // WAITING_PER_SHARE}"
    )
    return [Result(what, f"{ms(slow)}, {ms(fast)}", slow / fast, GOAL)]


def seconds_per_release(nodes: int, waiting: int, releases: int) -> float:
    """End the pods of a full cluster one at a time. Return the CPU of the refreshes and cycles, for each start."""
    rng, teams = Random(9), [f"team-{number}" for number in range(waiting // WAITING_PER_SHARE)]
    context = context_of(list(_policies(nodes, teams)), _cluster(rng, nodes, teams, waiting))
    seconds = 0.0

    def end_of(pod: Pod, now: datetime) -> datetime:
        return now + timedelta(seconds=rng.uniform(1, 600))

    def timed_cycle(*arguments: Any, **options: Any) -> Plan:
        nonlocal seconds
        started = process_time()
        plan = run_cycle(*arguments, **options, may_end_early=True)
        seconds += process_time() - started
        return plan

    world = rehearsal.Rehearsal(context, History(), NOW, end_of, Budget.unlimited())
    world.cycle()  # The first builds the indexes.
    with patch.object(rehearsal, "run_cycle", timed_cycle):
        while len(world.started) < releases:
            advance(world, world.next_departure)
            has_more = True
            while has_more:
                started = process_time()
                world.index  # noqa: B018 - Reading it refreshes it.
                seconds += process_time() - started
                has_more = world.cycle()
    return seconds / len(world.started)


def _policies(nodes: int, teams: list[str]) -> Iterator[Json]:
    quotas = [{"name": "gpu", "nominal": nodes * GPUS_PER_NODE // len(teams)}]
    yield policy("FairShare", "root", quotas=[{"name": "gpu"}])
    for team in teams:
        yield policy("FairShare", team, parent="root", match={"namespaces": [team]}, quotas=quotas)


def _cluster(rng: Random, nodes: int, teams: list[str], waiting: int) -> Iterator[Json]:
    """Yield full nodes, on which each team uses its quota, and suspended Jobs of which no two ask for the same."""
    yield from map(builders.namespace, teams)
    for number in range(nodes):
        yield builders.node(node := f"node-{number}", GPUS_PER_NODE, cpu="128", memory="1Ti")
        gpus = rng.choice(SIZES)
        for part in range(GPUS_PER_NODE // gpus):
            running = builders.pod(
                name=f"{node}-{part}", namespace=teams[number % len(teams)], gpus=gpus, nodeName=node
            )
            running["metadata"]["uid"] = running["metadata"]["name"]
            yield running | {"status": {"phase": "Running", "startTime": NOW.isoformat()}}
    for number in range(waiting):
        limits = {"cpu": f"{rng.randrange(500, 8000)}m", "memory": f"{1024 + number}Mi"}
        main = builders.container(gpus=rng.choice(SIZES), limits=limits)
        job = builders.workload("Job", builders.pod(main, namespace=rng.choice(teams)), f"job-{number}", suspend=True)
        created = (NOW - timedelta(seconds=waiting - number)).isoformat()
        marks = {"creationTimestamp": created, "annotations": {QUEUED: QUEUED_VERSION}}
        job["metadata"] |= {"uid": f"job-{number}", "generation": 1, **marks}
        yield job
