"""A seeded week of jobs on the real cycle, with backfill, without it, and in strict order."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.bench import Bench, Result
from tests.support import builders
from tests.support.builders import policy
from tests.support.offline import NOW, context_of
from webhook.adapters.marks import QUEUED, QUEUED_VERSION
from webhook.forecast.clock import advance, cards_by_share, next_moment
from webhook.forecast.rehearsal import Rehearsal
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.moments import FOREVER
from webhook.model.pods.pod import Pod
from webhook.queue.history import History
from webhook.queue.starvation.set_aside import SetAside

NODES, GPUS_PER_NODE, TEAMS = 32, 8, ("a", "b", "c", "d")
GPUS = NODES * GPUS_PER_NODE
LOAD = 0.95
SIZES = {1: 40, 2: 15, 4: 15, 8: 15, 16: 7, 32: 5, 64: 3}
"""GPUs, and the percentage of jobs that ask for as many."""
MEDIAN_SECONDS, SPREAD, LONGEST_SECONDS = 3600, 1.1, 86400
"""Of the log-normal lengths."""
SEED = 1


class Job(NamedTuple):
    name: str
    team: str
    gpus: int
    submitted: datetime
    seconds: int
    limit: int


class Outcome(NamedTuple):
    idle_card_hours: float
    """While some job waited."""
    largest_waits: list[float]
    mean_wait: float
    """Both in hours."""

    @property
    def p95(self) -> float:
        return sorted(self.largest_waits)[math.ceil(0.95 * len(self.largest_waits)) - 1]


async def measure(bench: Bench) -> list[Result]:
    weeks = [jobs_of(Random(SEED + sample), bench.sizes.days) for sample in range(bench.sizes.samples)]
    lent, unlent, strict = (
        _pooled([replay(jobs, strategy, backfills) for jobs in weeks])
        for strategy, backfills in (("BestEffortFIFO", True), ("BestEffortFIFO", False), ("StrictFIFO", True))
    )
    idle = ", ".join(f"{outcome.idle_card_hours:,.0f}" for outcome in (lent, unlent, strict))
    waits = ", ".join(f"{outcome.p95:.1f} h" for outcome in (lent, unlent, strict))
    means = ", ".join(f"{outcome.mean_wait:.1f} h" for outcome in (lent, unlent, strict))
    beside = "with backfill, over without; and under StrictFIFO"
    return [
        Result(f"Card-hours idle while work waits: {beside}", idle, lent.idle_card_hours / unlent.idle_card_hours, 0.5),
        Result(
            f"p95 of the {len(lent.largest_waits)} largest jobs' waits: {beside}", waits, lent.p95 / unlent.p95, 1.05
        ),
        Result(f"Mean wait of all jobs: {beside}", means, lent.mean_wait / unlent.mean_wait, 1),
    ]


def jobs_of(rng: Random, days: float) -> list[Job]:
    """They arrive at random, and ask for `LOAD` of the cluster's card-hours in all."""
    span, asked, jobs = days * 86400, 0, list[Job]()
    while asked < LOAD * GPUS * span:
        gpus = rng.choices(list(SIZES), list(SIZES.values()))[0]
        seconds = int(min(max(rng.lognormvariate(math.log(MEDIAN_SECONDS), SPREAD), 60), LONGEST_SECONDS))
        submitted = NOW + timedelta(seconds=int(rng.uniform(0, span)))
        jobs.append(
            Job(f"job-{len(jobs)}", rng.choice(TEAMS), gpus, submitted, seconds, int(seconds * rng.uniform(1, 3)))
        )
        asked += gpus * seconds
    return sorted(jobs, key=lambda job: job.submitted)


def replay(jobs: list[Job], strategy: str, backfills: bool) -> Outcome:
    """Until the last job has started. Without `backfills`, room is set aside just the same, and lent to nobody."""
    by_name, arriving = {job.name: job for job in jobs}, jobs[::-1]
    context = context_of(
        list(_policies(strategy)), [builders.node(f"n{n}", GPUS_PER_NODE, cpu="96") for n in range(NODES)]
    )

    def end_of(pod: Pod, now: datetime) -> datetime:
        return now + timedelta(seconds=by_name[pod.controller_uid].seconds)

    world, idle, waits = Rehearsal(context, History(), NOW, end_of, Budget.unlimited()), 0.0, dict[Job, float]()
    with nullcontext() if backfills else patch.object(SetAside, "_gone_by", lambda self, workload: FOREVER):
        while len(waits) < len(jobs):
            moment = min(next_moment(world), arriving[-1].submitted if arriving else FOREVER)
            if world.index.lines.workloads:
                free = GPUS - float(sum(cards_by_share(world.index).values()))
                idle += free * (moment - world.now) / timedelta(hours=1)
            advance(world, moment)
            while arriving and arriving[-1].submitted <= moment:
                context.cluster.apply(_manifest(arriving.pop()))
            while world.cycle():
                pass
            for job in (by_name[start.subject.name] for start in world.started):
                waits[job] = (moment - job.submitted) / timedelta(hours=1)
            world.started.clear()
    largest = [wait for job, wait in waits.items() if job.gpus == max(SIZES)]
    return Outcome(idle, largest, sum(waits.values()) / len(waits))


def _pooled(outcomes: list[Outcome]) -> Outcome:
    waits = [wait for outcome in outcomes for wait in outcome.largest_waits]
    mean = sum(outcome.mean_wait for outcome in outcomes) / len(outcomes)
    return Outcome(sum(outcome.idle_card_hours for outcome in outcomes), waits, mean)


def _policies(strategy: str) -> Iterator[Json]:
    yield policy("FairShare", "root", quotas=[{"name": "gpu"}], queueingStrategy=strategy)
    for team in TEAMS:
        quotas = [{"name": "gpu", "nominal": GPUS // len(TEAMS)}]
        yield policy("FairShare", team, parent="root", match={"namespaces": [team]}, quotas=quotas)
    yield policy("Placement", groups="Auto")


def _manifest(job: Job) -> Json:
    pods = max(job.gpus // GPUS_PER_NODE, 1)
    template = builders.pod(namespace=job.team, gpus=job.gpus // pods, activeDeadlineSeconds=job.limit)
    counts = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    manifest = builders.workload("Job", template, job.name, suspend=True, **counts)
    created = {"creationTimestamp": job.submitted.isoformat(), "annotations": {QUEUED: QUEUED_VERSION}}
    manifest["metadata"] |= {"uid": job.name, "generation": 1, **created}
    return manifest
