"""How long each command takes to start and answer, on small inputs."""

import compileall
import subprocess
import sys
from random import Random
from statistics import median
from time import perf_counter

from benchmarks.bench import GPUWARDEN, ROOT, Bench, Result
from benchmarks.cap import CAP
from benchmarks.pods import TEAMS, new_pod
from tests.support import card_hours, kueue_queues
from tests.support.offline import write
from webhook.model.card_hours.stored_format import CURRENT_NAME

RUNS = 7
GOAL = 3


async def measure(bench: Bench) -> list[Result]:
    compileall.compile_dir(ROOT / "webhook", quiet=1)  # As an install does, and as aiohttp has had done.
    commands = _commands(bench)
    programs = [
        *((*GPUWARDEN, *arguments) for arguments in commands.values()),
        (sys.executable, "-c", "import aiohttp"),
    ]
    *times, aiohttp = map(median, zip(*([*map(_seconds, programs)] for _ in range(RUNS)), strict=True))
    return [
        Result(f"{what}, over `import aiohttp`", f"{took:.2f} s, {aiohttp:.2f} s", took / aiohttp, GOAL)
        for what, took in zip(commands, times, strict=True)
    ]


def _commands(bench: Bench) -> dict[str, tuple[str, ...]]:
    """Return the arguments of each command, by a description of it."""
    pod = new_pod(Random(7), TEAMS[0], "train", "none", i915=1)
    pod["metadata"]["annotations"] = {"gpuwarden.dev/expect": "allowed"}
    manifest, cap = write(bench.folder / "pod.yaml", pod), write(bench.folder / "cap.yaml", CAP)
    policies, snapshot = ("-p", str(ROOT / "policies")), ("-c", str(ROOT / "policies/demo/cluster.yaml"))
    hours = card_hours.stored(CURRENT_NAME, card_hours.period(0, 3600, {(TEAMS[0], "", "L4"): 8}))
    usage = write(bench.folder / "usage.yaml", hours)
    teams = (obj for team in TEAMS[:5] for obj in kueue_queues.team(team, kueue_queues.group(l4=8)))
    queues = write(bench.folder / "kueue.yaml", kueue_queues.flavor("l4"), *teams)
    return {
        "`check` with a cap": ("check", "-p", cap, manifest),
        "`check` with the example policies and a snapshot": ("check", *policies, *snapshot, manifest),
        "`test` with the same": ("test", *policies, *snapshot, manifest),
        "`status` with the same": ("status", *policies, *snapshot),
        "`audit` with the same": ("audit", *policies, *snapshot),
        "`fit` with that snapshot": ("fit", *snapshot, manifest),
        "`usage` of one hour": ("usage", "--since", "1970-01-01T00:00:00Z", "-c", usage),
        "`import kueue` of five teams": ("import", "kueue", queues),
    }


def _seconds(command: tuple[str, ...]) -> float:
    started = perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr[-2000:])
    return perf_counter() - started
