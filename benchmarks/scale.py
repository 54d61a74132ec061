"""Latency, stalls and memory under limits, defaults, a capacity check, a hold and shares, on a replayed cluster."""

import asyncio
import re
import sys
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from random import Random
from time import perf_counter

import jsonpatch
import msgspec

from benchmarks import cap, cluster
from benchmarks.bench import Bench, Result, Server, ms
from benchmarks.load import Job, Load, Samples, post
from benchmarks.pods import TEAMS, new_pod, review_of, uid
from tests.support.offline import write
from webhook.cluster.state import KINDS
from webhook.kube.client import connect
from webhook.model.decoding import Json

SMALL = 50
MOST_MEBIBYTES = 300
RELIST_SECONDS = 90
SETTLED_CORES = 0.4
VERDICTS = {"fits": "fits", "busy": "busy", "never": "never", "new-selector": "fits", "uuid": "fits", "total": "fits"}
HARD = ("costly-selector", "hard-search")
STALLS = (*HARD, "relist")

_KUBECONFIG = "replayer.kubeconfig"
_VERDICT_OF_CODE = {"busy": "busy", "never-fits": "never", "capacity-unknown": "unknown"}


class Rig:
    """One server on one replayer. Each row starts once the server has caught up with the one before."""

    def __init__(self, bench: Bench, server: Server, replayer: Server, load: Load) -> None:
        self.bench, self.server, self._replayer, self._load = bench, server, replayer, load
        self._rate = bench.sizes.rate
        self.count = int(bench.sizes.seconds * self._rate)
        self._rng = Random(3)
        self._patches: dict[str, list[Json]] = {}

    async def warm_up(self) -> None:
        """Also learns each namespace's mutation, so that /validate can be encoded beforehand."""
        reviews = [self._review(team, cluster.BY_VERDICT["fits"][0]) for team in TEAMS]
        samples = await self._load.closed_loop([[post("/mutate", review)] for review in reviews], 1)
        for team, response in zip(TEAMS, samples.responses(), strict=True):
            self._patches[team] = msgspec.json.decode(b64decode(response["patch"])) if "patch" in response else []
        await self._load.closed_loop([job for row in cluster.BY_VERDICT for job in self.jobs(row, 100)], 1)
        for _ in range(RELIST_SECONDS):  # The leader builds its own indexes after the replica is ready.
            before = self.server.cpu_seconds()
            await asyncio.sleep(1)
            if self.server.cpu_seconds() - before < SETTLED_CORES:
                break

    def jobs(self, row: str, count: int) -> list[Job]:
        teams = cluster.TOTALLED if row == "total" else cluster.CAPPED
        if templates := cluster.BY_VERDICT.get("fits" if row == "total" else row):
            asked = [(self._rng.choice(teams), self._rng.choice(templates)) for _ in range(count)]
        else:
            asked = [cluster.probe(row, index) for index in range(min(count, cluster.PROBES))]
        jobs = []
        for team, template in asked:
            review = self._review(team, template)
            before = post("/mutate", review)
            request = review["request"]
            request |= {"uid": uid(self._rng), "object": jsonpatch.apply_patch(request["object"], self._patches[team])}
            jobs.append([before, post("/validate", review)])
        return jobs

    async def latency(self, row: str) -> Samples:
        jobs = self.jobs(row, self.count)
        await self._until_done("/booked")
        with self.bench.profiling(row, self.server):
            before = self.server.cpu_seconds()
            samples = await self._load.open_loop(jobs, self._rate)
        samples.cpu_seconds = self.server.cpu_seconds() - before
        return samples

    async def beside_hard_requests(self, row: str) -> tuple[Samples, Samples]:
        """Ordinary pods, and the hard ones, of which one is in flight at all times."""
        ordinary, hard = self.jobs("fits", self.count), self.jobs(row, cluster.PROBES)
        await self._until_done("/booked")
        with self.bench.profiling(row, self.server):
            others = asyncio.create_task(self._load.open_loop(ordinary, self._rate, until=lambda: hog.done()))
            hog = asyncio.create_task(self._load.closed_loop(hard, 1, until=others.done))
            return await others, await hog

    async def during_relist(self) -> tuple[Samples, float]:
        """Every watch expires at once."""
        jobs = self.jobs("fits", RELIST_SECONDS * self._rate)
        await self._until_done("/booked")
        with self.bench.profiling("relist", self.server):
            relist = asyncio.create_task(self._until_done("/relist", start=True))
            return await self._load.open_loop(jobs, self._rate, until=relist.done), await relist

    async def seconds_to_list(self) -> float:
        """To fetch and decode every list that a server starts with, and keep nothing."""
        started = perf_counter()
        async with connect(str(self.bench.folder / _KUBECONFIG), probe=False) as api:
            for kind in KINDS:
                async for page in api.pages(kind):
                    for item in page.items or ():
                        msgspec.json.decode(item)
        return perf_counter() - started

    async def _until_done(self, path: str, start: bool = False) -> float:
        """The seconds until the replayer has nothing left under `path`."""
        started, look = perf_counter(), f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        async with Load(self._replayer.port, self.bench.tls, 1) as control, asyncio.timeout(2 * RELIST_SECONDS):
            request = post(path, {}) if start else look
            while msgspec.json.decode((await control.closed_loop([[request]], 1)).answers[0])["left"]:
                request = look
                await asyncio.sleep(0.05)
        return perf_counter() - started

    def _review(self, team: str, template: str) -> Json:
        return review_of(self._rng, new_pod(self._rng, team, "train", uid(self._rng), template=template))


@asynccontextmanager
async def _rig(bench: Bench, nodes: int) -> AsyncIterator[Rig]:
    print(f"  {nodes} nodes", file=sys.stderr)
    with bench.module("replayer", nodes) as replayer:
        place = {"server": f"https://127.0.0.1:{replayer.port}", "certificate-authority": str(bench.certs / "ca.crt")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "replayer",
            "clusters": [{"name": "replayer", "cluster": place}],
            "contexts": [{"name": "replayer", "context": {"cluster": "replayer"}}],
        }
        flags = "--kubeconfig", write(bench.folder / _KUBECONFIG, kubeconfig)
        with bench.gpuwarden(cluster.policies(nodes), *flags, profile="memory") as server:
            async with Load(server.port, bench.tls) as load:
                rig = Rig(bench, server, replayer, load)
                await rig.warm_up()
                yield rig


async def measure(bench: Bench) -> list[Result]:
    nodes, rate, results = bench.sizes.nodes, bench.sizes.rate, []
    rows = [row for row in VERDICTS if row in bench.rows]
    if rows:
        with cap.cap_only(bench) as server:
            async with Load(server.port, bench.tls) as load:
                await load.closed_loop(cap.reviews(0, 200), 1)
                cap_p99 = (await load.open_loop(cap.reviews(1, int(bench.sizes.seconds * rate)), rate)).p99
        async with _rig(bench, SMALL) as rig:
            small = {row: await rig.latency(row) for row in rows}
    if "memory" in bench.rows:
        async with _rig(bench, nodes // 10) as rig:
            await rig.during_relist()
            tenth = rig.server.mebibytes("VmHWM"), rig.server.seconds_to_ready
    async with _rig(bench, nodes) as rig:
        large = {row: await rig.latency(row) for row in rows}
        for row in rows:
            results += _flatness(row, small[row], large[row], cap_p99, nodes)
        if bench.rows.intersection(STALLS):
            usual = large.get("fits") or await rig.latency("fits")
        for row in (row for row in HARD if row in bench.rows):
            others, hard = await rig.beside_hard_requests(row)
            verdicts = ", ".join(f"{count} {verdict}" for verdict, count in _verdicts(hard).items())
            result = _stall(row, others, usual, f"hard ones took {ms(hard.median)} ({verdicts})")
            results.append(result._replace(flaw=result.flaw or _unexpected("unknown", hard)))
        resident = rig.server.mebibytes("VmRSS")
        if bench.rows & {"relist", "memory"}:
            others, seconds = await rig.during_relist()
        if "relist" in bench.rows:
            results.append(_stall("relist", others, usual, f"the relist took {seconds:.1f} s"))
        if "memory" in bench.rows:
            results += _growth(resident, rig.server, *tenth, nodes)
            ready, listed = rig.server.seconds_to_ready, await rig.seconds_to_list()
            what = "Time to ready, over only fetching and decoding the lists"
            results.append(Result(what, f"{ready:.1f} s, {listed:.1f} s", ready / listed, 3))
    return results


def _flatness(row: str, small: Samples, large: Samples, cap_p99: float, nodes: int) -> list[Result]:
    flaw = _unexpected(VERDICTS[row], small) or _unexpected(VERDICTS[row], large)
    cpu = ", ".join(ms(samples.cpu_seconds / len(samples.seconds)) for samples in (large, small))
    medians = f"{ms(large.median)}, {ms(small.median)}; all CPU per pod {cpu}"
    tails = f"{ms(large.p99)}, {ms(cap_p99)}"
    return [
        Result(
            f"`{row}`: median latency at {nodes:,} nodes, over {SMALL}",
            medians,
            large.median / small.median,
            2,
            flaw=flaw,
        ),
        Result(f"`{row}`: p99 latency, over the cap's", tails, large.p99 / cap_p99, 10, flaw=flaw),
    ]


def _stall(row: str, others: Samples, usual: Samples, note: str) -> Result:
    figures, flaw = f"{ms(others.p99)}, {ms(usual.p99)}; {note}", _unexpected("fits", others)
    return Result(f"`{row}`: p99 latency of other pods, over usual", figures, others.p99 / usual.p99, 3, flaw=flaw)


def _growth(resident: float, server: Server, tenth_peak: float, tenth_ready: float, nodes: int) -> list[Result]:
    peak, ready, span = server.mebibytes("VmHWM"), server.seconds_to_ready, f"at {nodes:,} nodes, over {nodes // 10}"
    sizes = f"{peak:.0f} MiB ({resident:.0f} MiB before the relist)"
    return [
        Result(f"Peak memory, over {MOST_MEBIBYTES} MiB", sizes, peak / MOST_MEBIBYTES, 1),
        Result(f"Peak memory {span}", f"{peak:.0f} MiB, {tenth_peak:.0f} MiB", peak / tenth_peak, 12),
        Result(f"Time to ready {span}", f"{ready:.1f} s, {tenth_ready:.1f} s", ready / tenth_ready, 12),
    ]


def _verdicts(samples: Samples) -> Counter[str]:
    def verdict(response: Json) -> str:
        said = " ".join([response.get("status", {}).get("message", ""), *response.get("warnings", ())])
        codes = re.findall(r'": \[([a-z-]+)\]', said)
        known = next((_VERDICT_OF_CODE[code] for code in codes if code in _VERDICT_OF_CODE), "fits")
        return known if response["allowed"] or known == "never" else f"refused ({said[:100]})"

    return Counter(map(verdict, samples.responses()))


def _unexpected(expected: str, samples: Samples) -> str:
    """The replayed churn frees a node for a moment now and then, which rightly changes a verdict."""
    others = [(verdict, count) for verdict, count in _verdicts(samples).most_common() if verdict != expected]
    if (total := sum(count for _, count in others)) <= len(samples.answers) // 200:
        return ""
    return f"{total} of {len(samples.answers)} not {expected}, mostly {others[0][0]}"
