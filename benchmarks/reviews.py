"""The reviews of a workload with many pods, beside one with few. It is the pure core, in this process."""

from random import Random
from statistics import median
from time import process_time

import msgspec

from benchmarks import cluster
from benchmarks.bench import Bench, Result, ms
from benchmarks.pods import new_pod, uid
from tests.support import builders, live_cluster
from tests.support.offline import NOW, context_of, review
from webhook.admission import decide
from webhook.admission.review import read_review, write_answer
from webhook.model.decoding import Json
from webhook.rules.context import PolicyContext

ROWS = ("deployment", "job", "group-job")
FEW, MANY = 3, 200
RUNS = 15
GOAL = 2


async def measure(bench: Bench) -> list[Result]:
    nodes, rng, results = bench.sizes.nodes // 5, Random(10), []
    # With such large quotas, no workload is refused early.
    context = context_of(cluster.policies(100 * nodes), cluster.objects(nodes))
    for row in (row for row in ROWS if row in bench.rows):
        for route in ("device plugin", "DRA"):
            runs = [[admit(context, _workload(rng, row, route, pods))[0] for pods in (MANY, FEW)] for _ in range(RUNS)]
            many, few = map(median, zip(*runs, strict=True))
            what = f"`{row}` by {route} on {nodes:,} nodes: CPU of its reviews with {MANY} pods, over {FEW}"
            results.append(Result(what, f"{ms(many)}, {ms(few)}", many / few, GOAL))
    return results


def admit(context: PolicyContext, obj: Json) -> tuple[float, Json]:
    """Return the CPU of both reviews, from their bytes to those of the answers, and the object as it is stored."""
    seconds = 0.0
    for phase in (decide.mutate, decide.validate):
        body, started = msgspec.json.encode(review(obj)), process_time()
        request = read_review(msgspec.json.decode(body))
        write_answer(request.uid, decision := phase(request, context, NOW))
        seconds += process_time() - started
        if not decision.allowed:
            raise RuntimeError(decision.message)
        obj = decision.mutated or obj
    return seconds, obj


def _workload(rng: Random, row: str, route: str, pods: int) -> Json:
    name, by_claim = f"app-{uid(rng)}", route == "DRA"
    pod = new_pod(rng, rng.choice(cluster.CAPPED), name, name, i915=int(not by_claim), template="l4-1" * by_claim)
    if row == "deployment":
        return builders.workload("Deployment", pod, name, replicas=pods)
    pod["metadata"]["labels"] |= live_cluster.group(name, pods) if row == "group-job" else {}
    return live_cluster.job(pod, pods, name)
