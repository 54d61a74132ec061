"""The same work under Kueue and under gpuwarden, each on a new control plane. Five teams share one pool."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from statistics import median
from time import monotonic
from typing import NamedTuple

from benchmarks import kueue
from benchmarks.bench import Bench, Result, Server
from benchmarks.testbed import BRIEF, Cost, Testbed
from tests.support import builders, kueue_queues, live_cluster, warden
from tests.support.control_plane import ControlPlane, eventually
from tests.support.gpu_models import GPU
from webhook.model.decoding import Json
from webhook.model.kueue import KUEUE_GROUP, KUEUE_QUEUE_LABEL

TEAMS = tuple(f"team-{letter}" for letter in "abcde")
GPUS_PER_NODE = 8
PODS_PER_WAITING_JOB = 20
CPU_GOALS = {"many-jobs": 4, "plain-pods": 4, "backlog": 2, "big-job": 1}
FREED_QUOTA_GOAL = 3
ROWS_WITH_FLOOR = ("many-jobs", "backlog", "big-job")
ROWS = (*CPU_GOALS, "freed-quota")


class Product(NamedTuple):
    name: str
    run: Callable[[Bench, ControlPlane], AbstractContextManager[Server]]
    set_quotas: Callable[[ControlPlane, int], None]
    """Gives each team so many GPUs, which the others may borrow."""
    labels: dict[str, str]
    """Those that send a workload to the queue."""
    waiting_path: str
    """The objects that show that a waiting Job has been taken in."""


class Outcome(NamedTuple):
    what: str
    cost: Cost
    seconds_to_refill: float = 0


async def measure(bench: Bench) -> list[Result]:
    kueue.program_and_manifests()
    rows, results = bench.rows, []
    for row, scenario in SCENARIOS.items():
        refills = row == "backlog" and "freed-quota" in rows
        if row not in rows and not refills:
            continue
        theirs, ours = (_run(bench, row, product, scenario) for product in (KUEUE, GPUWARDEN))
        if row in rows:
            what = f"`{row}`, {ours.what}: Kueue's CPU with the API server's and etcd's, over ours"
            figures = f"Kueue {_describe(theirs.cost)}; gpuwarden {_describe(ours.cost)}"
            if row in ROWS_WITH_FLOOR:
                figures += f"; no queue but an empty webhook {_describe(_run(bench, row, EMPTY, scenario).cost)}"
            results.append(Result(what, figures, theirs.cost.cpu / ours.cost.cpu, CPU_GOALS[row], at_least=True))
        if refills:
            what = "`freed-quota`: from a Job's end until the next one's pods are bound: Kueue's time, over ours"
            slow, fast = theirs.seconds_to_refill, ours.seconds_to_refill
            results.append(Result(what, f"{slow:.2f} s, {fast:.2f} s", slow / fast, FREED_QUOTA_GOAL, at_least=True))
    return results


def _run(bench: Bench, row: str, product: Product, scenario: Callable[[Testbed, Product, Bench], Outcome]) -> Outcome:
    with ControlPlane() as plane, product.run(bench, plane) as server, closing(Testbed(plane, server)) as testbed:
        testbed.submit(map(builders.namespace, TEAMS))
        with bench.profiling(row if product is GPUWARDEN else "", server):
            outcome = scenario(testbed, product, bench)
    writes = ", ".join(f"{count} {resource}" for resource, count in outcome.cost.writes.most_common())
    print(f"  {row} under {product.name}: {_describe(outcome.cost)}: {writes}", file=sys.stderr)
    return outcome


def _describe(cost: Cost) -> str:
    parts = f"{cost.product:.1f} + {cost.api_server_and_etcd:.1f} s"
    return f"{parts}, done in {cost.wall:.1f} s, {cost.writes.total():,} writes"


def _many_jobs(testbed: Testbed, product: Product, bench: Bench) -> Outcome:
    count = bench.sizes.jobs
    _furnish(testbed, product, gpus=bench.sizes.job, quota=count // 5)
    with testbed.metered() as cost:
        testbed.submit(_job(product, f"job-{index}", _team(index), 1, {BRIEF: "true"}) for index in range(count))
        testbed.wait_for("Jobs were complete", count, testbed.complete_jobs)
    return Outcome(f"{count} one-pod Jobs", cost)


def _plain_pods(testbed: Testbed, product: Product, bench: Bench) -> Outcome:
    count = bench.sizes.jobs
    _furnish(testbed, product, gpus=bench.sizes.job, quota=bench.sizes.job)
    with testbed.metered() as cost:
        testbed.submit(_pod(f"pod-{index}", _team(index), product.labels) for index in range(count))
        testbed.wait_for("pods were bound", count, testbed.bound)
    return Outcome(f"{count} bare pods", cost)


def _big_job(testbed: Testbed, product: Product, bench: Bench) -> Outcome:
    pods = bench.sizes.job
    _furnish(testbed, product, gpus=pods, quota=pods)
    with testbed.metered() as cost:
        testbed.submit([_job(product, "big", TEAMS[0], pods)])
        testbed.wait_for("pods were bound", pods, testbed.bound)
    return Outcome(f"a Job of {pods} pods", cost)


def _backlog(testbed: Testbed, product: Product, bench: Bench) -> Outcome:
    """Meter the arrival of Jobs at a full pool. Then end the running Jobs in turn, and time each successor."""
    count, pods = bench.sizes.jobs // 5, PODS_PER_WAITING_JOB
    gpus, taken_in = pods * len(TEAMS), set[str]()
    _furnish(testbed, product, gpus=gpus, quota=gpus)
    testbed.submit(_job(product, f"first-{team}", team, pods) for team in TEAMS)
    testbed.wait_for("pods were bound", gpus, testbed.bound)

    def note(obj: Json) -> None:
        if obj["kind"] != "Job" or obj["status"].get("conditions") or obj["status"].get("active") == pods:
            taken_in.add(obj["metadata"]["uid"])

    backlog = [_job(product, f"next-{index}", _team(index), pods) for index in range(count)]
    has_queue = product is not EMPTY
    if not has_queue:
        for job in backlog:
            job["spec"]["suspend"] = True
    testbed.watch(product.waiting_path, note)
    with testbed.metered() as cost:
        testbed.submit(backlog)
        testbed.wait_for("Jobs were taken in", len(TEAMS) + count, taken_in)
    seconds = []
    for turn, team in enumerate(TEAMS if has_queue and "freed-quota" in bench.rows else ()):
        if len(testbed.bound) != gpus + pods * turn:
            raise RuntimeError(f"{product.name} started more pods than the quota allows")
        started = monotonic()
        testbed.finish(f"first-{team}")
        testbed.wait_for("pods were bound", gpus + pods * (turn + 1), testbed.bound)
        seconds.append(monotonic() - started)
        testbed.wait_until_quiet()
    return Outcome(f"{count} waiting Jobs of {pods} pods", cost, median(seconds or [0]))


def _furnish(testbed: Testbed, product: Product, gpus: int, quota: int) -> None:
    sizes = (min(GPUS_PER_NODE, gpus - first) for first in range(0, gpus, GPUS_PER_NODE))
    testbed.submit(builders.node(f"node-{index}", size, GPU) for index, size in enumerate(sizes))
    product.set_quotas(testbed.plane, quota // len(TEAMS))


def _team(index: int) -> str:
    return TEAMS[index % len(TEAMS)]


def _pod(name: str, team: str, labels: dict[str, str]) -> Json:
    return builders.pod(builders.container(gpus=1, resource=GPU), name=name, namespace=team, labels=labels)


def _job(product: Product, name: str, team: str, pods: int, pod_labels: dict[str, str] | None = None) -> Json:
    """Return a Job that starts whole under both products."""
    group = live_cluster.group(name, pods) if pods > 1 else {}
    job = live_cluster.job(_pod(name, team, group | (pod_labels or {})), pods)
    job["metadata"]["labels"] = product.labels
    return job


@contextmanager
def _run_gpuwarden(bench: Bench, plane: ControlPlane) -> Iterator[Server]:
    """Run one replica that takes its policies from custom resources, and so writes their status as Kueue does."""
    replica = warden.Warden(bench.folder, "--kubeconfig", plane.kubeconfig)
    plane.create(builders.namespace(warden.OWN_NAMESPACE))
    warden.register(plane, replica.url, replica.certs)
    with replica:
        warden.wait_until_called(plane)
        yield Server(replica.process.pid, replica.port)


@contextmanager
def _run_empty_webhook(bench: Bench, plane: ControlPlane) -> Iterator[Server]:
    """Run a webhook that allows everything behind gpuwarden's configurations, which is the least that they can cost."""
    with bench.module("empty") as server:
        warden.register(plane, f"https://127.0.0.1:{server.port}", bench.certs)
        yield server


def _set_shares(plane: ControlPlane, gpus: int) -> None:
    warden.enforce(plane, live_cluster.root(), *(live_cluster.share(team, gpus) for team in TEAMS))


def _set_cluster_queues(plane: ControlPlane, gpus: int) -> None:
    queues = (obj for team in TEAMS for obj in kueue_queues.team(team, kueue_queues.group(gpu=gpus)))
    for obj in (kueue_queues.kueue("ResourceFlavor", "gpu"), kueue_queues.kueue("Cohort", "lab"), *queues):
        eventually(lambda obj=obj: plane.create(obj))
    plane.kubectl("wait", "--for=condition=Active", "--timeout=100s", "localqueues", "--all", "--all-namespaces")


SCENARIOS = {"many-jobs": _many_jobs, "plain-pods": _plain_pods, "backlog": _backlog, "big-job": _big_job}
KUEUE = Product(
    "Kueue", kueue.running, _set_cluster_queues, {KUEUE_QUEUE_LABEL: "main"}, f"/apis/{KUEUE_GROUP}/v1beta2/workloads"
)
GPUWARDEN = Product("gpuwarden", _run_gpuwarden, _set_shares, {}, "/apis/batch/v1/jobs")
EMPTY = Product("an empty webhook", _run_empty_webhook, lambda plane, gpus: None, {}, GPUWARDEN.waiting_path)
