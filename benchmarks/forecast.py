"""`why` and `plan` on a large, full cluster with a long queue. Reading the cluster is left out."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from random import Random
from time import process_time

from benchmarks.bench import Bench, Result
from tests.support import builders
from tests.support.builders import policy
from tests.support.offline import NOW, context_of
from webhook.adapters.marks import QUEUED, QUEUED_VERSION
from webhook.forecast.answer import answer_from_cluster
from webhook.forecast.preview import preview
from webhook.forecast.refusals import refusals
from webhook.model.decoding import Json
from webhook.queue.history import History
from webhook.rules.context import PolicyContext
from webhook.workloads.names import WorkloadName

ROWS = ("why", "plan")
GPUS_PER_NODE, NODES_PER_TEAM = 8, 20
SIZES = (1, 1, 1, 2, 2, 4, 8, 8, 16, 32)
HOURS = (1, 2, 4, 8, 12, 24)
GOAL_SECONDS = 2


async def measure(bench: Bench) -> list[Result]:
    nodes = bench.sizes.nodes // 5
    teams, waiting = [f"team-{number}" for number in range(nodes // NODES_PER_TEAM)], 5 * nodes
    objects = list(cluster(Random(3), nodes, teams, waiting))

    def why(context: PolicyContext) -> str:
        last = objects[-1]["metadata"]
        answer = answer_from_cluster(WorkloadName("Job", last["name"], last["namespace"]), context, NOW)
        return f"position {answer.position}"

    def plan(context: PolicyContext) -> str:
        new = context.with_policies(context_of(list(policies(nodes, teams, moved=0.5))).policies)
        refusals(new, context, NOW)
        starts, stops = preview(new, context.policies, History(), NOW)
        return f"{len(stops)} stop, {len(starts)} start"

    def timed(name: str, command: Callable[[PolicyContext], str]) -> Result:
        context, started = context_of(list(policies(nodes, teams)), objects), process_time()
        outcome, seconds = command(context), process_time() - started
        what = f"`{name}` on {nodes:,} nodes with {waiting:,} waiting: CPU, over {GOAL_SECONDS} s"
        return Result(what, f"{seconds:.2f} s; {outcome}", seconds / GOAL_SECONDS, 1)

    return [timed(name, command) for name, command in zip(ROWS, (why, plan), strict=True) if name in bench.rows]


def policies(nodes: int, teams: list[str], moved: float = 0) -> Iterator[Json]:
    """`moved` is the part of the first team's quota that the second gets."""
    nominal = nodes * GPUS_PER_NODE // len(teams)
    yield policy("FairShare", "root", quotas=[{"name": "gpu"}], reclaim="Evict")
    for number, team in enumerate(teams):
        quotas = [{"name": "gpu", "nominal": int(nominal * (1 + moved * {0: -1, 1: 1}.get(number, 0)))}]
        yield policy("FairShare", team, parent="root", match={"namespaces": [team]}, quotas=quotas)
    yield policy("Placement", groups="Auto")
    yield policy("DeviceLimit", maxPerPod=GPUS_PER_NODE)


def cluster(rng: Random, nodes: int, teams: list[str], waiting: int) -> Iterator[Json]:
    """Each team uses just its quota. Jobs differ in size, CPU and time limit."""
    yield from map(builders.namespace, teams)
    for number in range(nodes):
        yield builders.node(name := f"node-{number}", GPUS_PER_NODE, cpu="128", memory="1Ti")
        gpus = rng.choice((1, 2, 4, 8))
        for part in range(GPUS_PER_NODE // gpus):
            running = _pod(rng, teams[number % len(teams)], gpus, name=f"{name}-{part}", nodeName=name)
            started = NOW - timedelta(seconds=rng.randrange(running["spec"]["activeDeadlineSeconds"]))
            running["metadata"]["uid"] = running["metadata"]["name"]
            yield running | {"status": {"phase": "Running", "startTime": started.isoformat()}}
    for number in range(waiting):
        gpus = rng.choice(SIZES)
        pods = max(gpus // GPUS_PER_NODE, 1)
        counts = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
        job = builders.workload(
            "Job", _pod(rng, rng.choice(teams), gpus // pods), f"job-{number}", suspend=True, **counts
        )
        created = (NOW - timedelta(seconds=waiting - number)).isoformat()
        job["metadata"] |= {
            "uid": f"job-{number}",
            "creationTimestamp": created,
            "annotations": {QUEUED: QUEUED_VERSION},
        }
        yield job


def _pod(rng: Random, team: str, gpus: int, **fields: str) -> Json:
    container = builders.container(gpus=gpus, limits={"cpu": str(gpus * rng.choice((2, 4, 8, 12)))})
    return builders.pod(container, namespace=team, activeDeadlineSeconds=3600 * rng.choice(HOURS), **fields)
