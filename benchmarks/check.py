"""Target 7: how long `check` takes to start and answer."""

import subprocess
import sys
from random import Random
from statistics import median
from time import perf_counter

from benchmarks.bench import GPUWARDEN, Bench, Result
from benchmarks.cap import CAP
from benchmarks.pods import TEAMS, new_pod
from tests.offline import write

RUNS = 7


async def measure(bench: Bench) -> list[Result]:
    manifest = write(bench.folder / "pod.yaml", new_pod(Random(7), TEAMS[0], "train", "none", i915=1))
    commands = (
        (*GPUWARDEN, "check", "-p", write(bench.folder / "cap.yaml", CAP), manifest),
        (sys.executable, "-c", "import aiohttp"),
    )
    check, aiohttp = map(median, zip(*([*map(_seconds, commands)] for _ in range(RUNS)), strict=True))
    return [Result(7, "`check`, over `import aiohttp`", f"{check:.2f} s, {aiohttp:.2f} s", check / aiohttp, 3)]


def _seconds(command: tuple[str, ...]) -> float:
    started = perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - started
