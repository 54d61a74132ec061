"""The per-pod cap beside OPA and an empty handler."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from random import Random

from benchmarks.bench import ROOT, Bench, Result, Server, ms
from benchmarks.load import Job, Load, Samples, post
from benchmarks.pods import TEAMS, new_pod, review_of, uid
from tests.support.builders import I915, namespace, policy
from tests.support.offline import write

CAP = policy("DeviceLimit", "cap", maxPerPod=1, devices={"resources": [I915]})
RATE = 500
CLIENTS = 8
ROUNDS = 12


@contextmanager
def cap_only(bench: Bench, root: Path = ROOT) -> Iterator[Server]:
    namespaces = write(bench.folder / "namespaces.yaml", *map(namespace, TEAMS))
    with bench.gpuwarden([CAP], "-c", namespaces, root=root) as server:
        yield server


def reviews(seed: int, count: int, path: str = "/validate") -> list[Job]:
    """Every other one is over the cap."""
    rng = Random(seed)
    pods = (new_pod(rng, rng.choice(TEAMS), "train", uid(rng), i915=1 + index % 2) for index in range(count))
    return [[post(path, review_of(rng, pod))] for pod in pods]


async def measure(bench: Bench) -> list[Result]:
    async with AsyncExitStack() as stack:
        starts = {"gpuwarden": cap_only(bench), "OPA": bench.opa(), "empty": bench.module("empty")}
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        loads = {
            name: await stack.enter_async_context(Load(server.port, bench.tls)) for name, server in servers.items()
        }
        cpu, latency = dict.fromkeys(servers, 0.0), {name: Samples() for name in servers}
        per_round, paced = bench.sizes.reviews // ROUNDS, int(bench.sizes.seconds * RATE / ROUNDS) // 2 * 2
        with bench.profiling("cap", servers["gpuwarden"]):
            # Taking turns spreads the machine's moods over all three.
            for turn in range(ROUNDS):
                for name, server in servers.items():
                    jobs = reviews(turn, 200 + per_round + paced, "/" if name == "OPA" else "/validate")
                    await loads[name].closed_loop(jobs[:200], CLIENTS)
                    before = server.cpu_seconds()
                    await loads[name].closed_loop(jobs[200:-paced], CLIENTS)
                    cpu[name] += server.cpu_seconds() - before
                    latency[name].extend(await loads[name].open_loop(jobs[-paced:], RATE))
    allowed = {name: sum(answer["allowed"] for answer in latency[name].responses()) for name in ("gpuwarden", "OPA")}
    flaw = "; ".join(f"{name} gave wrong verdicts" for name, count in allowed.items() if 2 * count != ROUNDS * paced)
    rates = {name: per_round * ROUNDS / seconds for name, seconds in cpu.items()}
    return [
        Result(
            "Cap: reviews per CPU second, over OPA's",
            ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items()),
            rates["gpuwarden"] / rates["OPA"],
            2.5,
            at_least=True,
            flaw=flaw,
        ),
        Result(
            f"Cap: p99 at {RATE}/s, over OPA's",
            ", ".join(f"{name} {ms(run.p99)} (median {ms(run.median)})" for name, run in latency.items()),
            latency["gpuwarden"].p99 / latency["OPA"].p99,
            1,
            flaw=flaw,
        ),
    ]
