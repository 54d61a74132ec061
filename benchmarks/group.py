"""Placing one large group among many nodes, beside admitting its pods. Both are the pure core, in this process."""

from collections.abc import Iterator
from random import Random
from statistics import median
from time import process_time

from benchmarks.bench import Bench, Result
from benchmarks.pods import TEAMS, new_pod, running
from benchmarks.reviews import admit
from tests.support import builders
from tests.support.builders import policy
from tests.support.offline import NOW, context_of
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.model.decoding import Json
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

RACK, BLOCK = "example.com/rack", "example.com/block"
NODES_PER_RACK, RACKS_PER_BLOCK = 20, 50
GPUS_PER_NODE = 8
PART_IN_USE = 0.4
RUNS = 3


async def measure(bench: Bench) -> list[Result]:
    nodes, rng = bench.sizes.nodes, Random(8)
    size, cards = nodes * 512 // 5000, nodes * GPUS_PER_NODE
    policies = [
        policy("DeviceLimit", maxPerPod=GPUS_PER_NODE, maxTotal=cards),
        policy("FairShare", match={"namespaces": list(TEAMS[:2])}, quotas=[{"name": "gpu", "nominal": cards}]),
        policy("CapacityCheck"),
        policy("Placement", keepTogether=[{"key": RACK}, {"key": BLOCK}]),
    ]
    context = context_of(policies, _cluster(rng, nodes))
    index = WorkloadIndex.current(context, NOW)
    admitted, placed, flaw = [], [], ""
    for run in range(RUNS):
        seconds, pods = zip(*(_admit(context, rng, f"run-{run}", size) for _ in range(size)), strict=True)
        started = process_time()
        index.refresh()
        plan = run_cycle(index, History(), NOW)
        placed.append(process_time() - started)
        admitted.append(sum(seconds))
        told = {release.node for start in plan.starts for release in start.pods} - {""}
        flaw = flaw or ("" if len(told) == size else f"{len(told)} pods got a node")
        for pod in pods:
            context.cluster.remove("Pod", f"{TEAMS[0]}/{pod}")
        index.refresh()
    what = f"Placing a group of {size} eight-GPU pods among {nodes:,} nodes: CPU, over admitting its pods"
    figures = f"{median(placed):.2f} s, {median(admitted):.2f} s"
    return [Result(what, figures, median(placed) / median(admitted), 1, flaw=flaw)]


def _cluster(rng: Random, nodes: int) -> Iterator[Json]:
    yield from map(builders.namespace, TEAMS[:2])
    for index in range(nodes):
        rack, name = index // NODES_PER_RACK, f"node-{index:04}"
        labels = {RACK: f"rack-{rack}", BLOCK: f"block-{rack // RACKS_PER_BLOCK}"}
        yield builders.node(name, GPUS_PER_NODE, cpu="128", memory="1Ti", labels=labels)
        if rng.random() < PART_IN_USE:
            yield running(rng, new_pod(rng, TEAMS[1], "other", "other", i915=rng.choice((1, 2, 4, 8))), name)


def _admit(context: PolicyContext, rng: Random, group: str, size: int) -> tuple[float, str]:
    """Admit and store one pod. Return the CPU of its reviews, and its name."""
    pod = new_pod(rng, TEAMS[0], group, group, i915=GPUS_PER_NODE)
    pod["spec"] = new_pod(Random(group), TEAMS[0], group, group, i915=GPUS_PER_NODE)["spec"]
    pod["metadata"]["labels"] |= {GROUP_LABEL: group, GROUP_SIZE: str(size)}
    seconds, stored = admit(context, pod)
    context.cluster.apply(stored)
    return seconds, stored["metadata"]["name"]
