"""The reviews of a workload with many pods, beside those of its pods. It is the pure core, in this process."""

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


async def measure(bench: Bench) -> list[Result]:
    nodes, rng, results = bench.sizes.nodes // 5, Random(10), []
    # With such large quotas, no workload is refused early.
    context = context_of(cluster.policies(100 * nodes), cluster.objects(nodes))
    for row in (row for row in ROWS if row in bench.rows):
        for route in ("device plugin", "DRA"):
            many, few, each = map(median, zip(*(_run(context, rng, row, route) for _ in range(RUNS)), strict=True))
            what = f"`{row}` of {MANY} pods by {route} on {nodes:,} nodes: CPU of its reviews, over those of its pods"
            figures = f"{ms(many)} ({ms(few)} with {FEW} pods), {MANY} times {ms(each)}"
            results.append(Result(what, figures, many / (MANY * each), 1))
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


def _run(context: PolicyContext, rng: Random, row: str, route: str) -> list[float]:
    """Return the CPU to admit a large workload, a small one, and one pod. No two ask for the same CPU and memory."""
    objects = *(_workload(row, _pod(rng, route), pods) for pods in (MANY, FEW)), _pod(rng, route)
    return [admit(context, obj)[0] for obj in objects]


def _pod(rng: Random, route: str) -> Json:
    by_claim = route == "DRA"
    return new_pod(rng, rng.choice(cluster.CAPPED), "app", uid(rng), i915=int(not by_claim), template="l4-1" * by_claim)


def _workload(row: str, pod: Json, pods: int) -> Json:
    name = pod["metadata"]["name"]
    if row == "deployment":
        return builders.workload("Deployment", pod, name, replicas=pods)
    pod["metadata"]["labels"] |= live_cluster.group(name, pods) if row == "group-job" else {}
    return live_cluster.job(pod, pods, name)
