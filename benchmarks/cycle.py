"""What the cycle spends on each pod that it starts, in a large cluster and a small one. It is the pure core."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from random import Random
from statistics import median
from time import process_time

from benchmarks.bench import Bench, Result, ms
from tests.support import builders, scheduling
from tests.support.builders import policy
from tests.support.offline import NOW, context_of
from tests.support.scheduling import ZONE
from webhook.model.decoding import Json
from webhook.model.pods.pod import QUEUE_GATE
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.workloads.index import WorkloadIndex

GPUS_PER_NODE = 8
ZONES, APPS, BORROWERS = 5, 20, 10
RUNS = 3
GOAL = 2

FIELDS: dict[str, Callable[[str, str], Json]] = {
    "plain": lambda name, app: {},
    "bound-volumes": lambda name, app: {"volumes": scheduling.mounts(f"bound-{name}")},
    "new-volumes": lambda name, app: {"volumes": scheduling.mounts(f"new-{name}")},
    "anti-affinity": lambda name, app: {"affinity": scheduling.apart(scheduling.term(app=app))},
    "affinity": lambda name, app: {"affinity": scheduling.near(scheduling.term(ZONE, app=app))},
    "spread": lambda name, app: {"topologySpreadConstraints": [scheduling.spread(app=app)]},
    "preemption": lambda name, app: {},
}
"""What each row adds to the spec of a waiting pod, given the pod's name and its application."""
ROWS = tuple(FIELDS)


async def measure(bench: Bench) -> list[Result]:
    large, results = bench.sizes.nodes, list[Result]()
    small, pods = large // 10, large // 50
    for row in (row for row in ROWS if row in bench.rows):
        (slow, served), (fast, _) = (_seconds_per_pod(row, nodes, pods) for nodes in (large, small))
        what = f"`{row}`: the cycle's CPU for each of {pods} pods at {large:,} nodes, over {small}"
        flaw = "" if served == pods else f"{served} pods went ahead"
        results.append(Result(what, f"{ms(slow)}, {ms(fast)}", slow / fast, GOAL, flaw=flaw))
    return results


def _seconds_per_pod(row: str, nodes: int, pods: int) -> tuple[float, int]:
    """Return the CPU for each waiting pod, and how many of them started or preempted."""
    rng = Random(11)
    objects = (*_cluster(rng, nodes, is_full=row == "preemption"), *_waiting(rng, row, pods))
    index, seconds = WorkloadIndex.current(context_of(list(_policies(nodes)), objects), NOW), list[float]()
    for _ in range(RUNS):
        started = process_time()
        plan = run_cycle(index, History(), NOW)
        seconds.append(process_time() - started)
    return median(seconds) / pods, len(plan.starts) + len(plan.preemptions)


def _policies(nodes: int) -> Iterator[Json]:
    """One team owns the whole pool, and the others only borrow."""
    yield policy("FairShare", "root", quotas=[{"name": "gpu"}], reclaim="Evict")
    nominal = {builders.NAMESPACE: nodes * GPUS_PER_NODE} | {f"borrower-{number}": 0 for number in range(BORROWERS)}
    for team, cards in nominal.items():
        quotas = [{"name": "gpu", "nominal": cards}]
        yield policy("FairShare", team, parent="root", match={"namespaces": [team]}, quotas=quotas)


def _cluster(rng: Random, nodes: int, is_full: bool) -> Iterator[Json]:
    """Yield nodes that are half full or full, with the pods that run on them."""
    yield scheduling.storage_class()
    status = {"phase": "Running", "startTime": (NOW - timedelta(days=1)).isoformat()}
    for number in range(nodes):
        node, labels = f"node-{number}", {ZONE: f"zone-{number % ZONES}"}
        yield builders.node(node, GPUS_PER_NODE, cpu="128", memory="1Ti", labels=labels)
        yield scheduling.csi_node(node, scheduling.node_driver(limit=20))
        gpus = rng.choice((1, 2, 4))
        for part in range(GPUS_PER_NODE // gpus // (1 if is_full else 2)):
            name, team = f"{node}-{part}", f"borrower-{rng.randrange(BORROWERS)}"
            running = builders.pod(name=name, namespace=team, gpus=gpus, labels={"app": _app(rng)}, nodeName=node)
            running["metadata"]["uid"] = name
            yield running | {"status": status}


def _waiting(rng: Random, row: str, pods: int) -> Iterator[Json]:
    """Yield gated pods of which no two ask for the same, each with two volume claims that it may use."""
    for number in range(pods):
        name, app = f"waiting-{number}", _app(rng)
        yield from scheduling.bound_claim(f"bound-{name}", scheduling.on_nodes(ZONE, f"zone-{rng.randrange(ZONES)}"))
        yield scheduling.volume_claim(f"new-{name}")
        limits = {"cpu": f"{rng.randrange(500, 8000)}m", "memory": f"{1024 + number}Mi"}
        main, fields = builders.container(gpus=rng.choice((1, 2, 4)), limits=limits), FIELDS[row](name, app)
        waiting = builders.pod(main, name=name, labels={"app": app}, schedulingGates=[{"name": QUEUE_GATE}], **fields)
        waiting["metadata"]["uid"] = name
        yield waiting


def _app(rng: Random) -> str:
    return f"app-{rng.randrange(APPS)}"
