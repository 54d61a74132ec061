"""Runs the chosen rows, and prints them as Markdown."""

import gc
import os
import platform
import re
import sys
import tempfile
import traceback
from pathlib import Path

import click
import uvloop

from benchmarks import (
    cap,
    check,
    cycle,
    forecast,
    group,
    live,
    placement,
    releases,
    reviews,
    scale,
    snapshot,
    versus,
    week,
)
from benchmarks.bench import FULL, QUICK, Bench, PeerMissing, Result, py_spy
from benchmarks.demand import TRACE_NODES, TRACE_PODS
from benchmarks.replayer import EVENTS_PER_SECOND
from benchmarks.tables import PAGE, as_table, with_block
from tests.support.control_plane import ProgramsMissing

TOPICS = {
    "cap": ("cap",),
    "latency": tuple(scale.VERDICTS),
    "stalls": scale.STALLS,
    "memory": ("memory",),
    "create": ("create",),
    "queue": ("queue",),
    "kueue": versus.ROWS,
    "releases": ("releases",),
    "cycle": cycle.ROWS,
    "reviews": reviews.ROWS,
    "group": ("group",),
    "placement": tuple(placement.ROWS),
    "week": ("week",),
    "forecast": forecast.ROWS,
    "check": ("check",),
    "snapshot": snapshot.ROWS,
}
NAMES = list(dict.fromkeys(name for topic, rows in TOPICS.items() for name in (topic, *rows)))
RUNS = (
    (cap.measure, ("cap",)),
    (scale.measure, ("latency", "stalls", "memory")),
    (live.creation, ("create",)),
    (live.queue, ("queue",)),
    (versus.measure, ("kueue",)),
    (releases.measure, ("releases",)),
    (cycle.measure, ("cycle",)),
    (reviews.measure, ("reviews",)),
    (group.measure, ("group",)),
    (placement.measure, ("placement",)),
    (week.measure, ("week",)),
    (forecast.measure, ("forecast",)),
    (check.measure, ("check",)),
    (snapshot.measure, ("snapshot",)),
)
METHOD = f"""\
Servers are real processes behind TLS, with metrics and default logging on. Every review differs, and half of those
for the cap are refused. Latencies are at a fixed rate, whatever the answers do.
Latency, stalls and memory are measured with a replayer in place of an API server.
It sends {EVENTS_PER_SECOND} watch events a second.
There a latency is a pod's /mutate plus its /validate, at {{rate}} pods a second; the cap's p99 is that of one /validate
at the same rate. In the row `total` it includes the write to the ledger, and each pod brings two more events.
The other live rows use a real control plane, whose scheduler may make 500 calls a second."""
EPILOG = f"""\b
ROWS (default: all):
  cap        CPU and latency of a per-pod cap, beside OPA
  latency    by the size of the cluster; or one of {", ".join(scale.VERDICTS)}
  stalls     of ordinary pods; or one of {", ".join(scale.STALLS)}
  memory     peak memory and time to ready
  create     creating a pod through a real API server
  queue      releases a second, beside the scheduler's binds
  kueue      beside the Kueue in KUEUE and KUEUE_CONFIG; or one of {", ".join(versus.ROWS)}
  releases   CPU for each release behind a long queue, beside a short one
  cycle      CPU for each pod that starts, by the size of the cluster; or one of {", ".join(cycle.ROWS)}
  reviews    of a large workload, beside those of its pods; or one of {", ".join(reviews.ROWS)}
  group      placing a large group, beside admitting its pods
  placement  GPUs placed, beside the stock scheduler; or one of {", ".join(placement.ROWS)}
  week       idle cards and waits in a week of jobs, with backfill and without
  forecast   the commands on a long queue; or one of {", ".join(forecast.ROWS)}
  check      each command on small inputs
  snapshot   the commands on a large snapshot; or one of {", ".join(snapshot.ROWS)}"""


@click.command(epilog=EPILOG)
@click.argument("rows", nargs=-1, type=click.Choice(NAMES), metavar="[ROWS]...")
@click.option("--quick", is_flag=True, help="A tenth of the size. Shows that the rows run, not that goals are met.")
@click.option(
    "--profile",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Sample the server with py-spy during each row, into DIR/ROW.txt and DIR/ROW.folded. `memory` is its start.",
)
@click.option("--rate", type=click.IntRange(1), help="Pods a second for latency, stalls and memory.")
@click.option(
    "--trace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Place the pods of Alibaba's cluster-trace-gpu-v2023, from its CSV files, in place of generated ones.",
)
@click.option(
    "--samples", type=click.IntRange(1), default=1, help="How many seeds to use for placement and for the week."
)
@click.option("--node-step", type=click.IntRange(1, 1000), metavar="N", help="Placement uses every Nth node.")
@click.option(
    "--update", is_flag=True, help="Rewrite the tables in docs/performance.md of which all rows were measured."
)
def main(
    rows: tuple[str, ...],
    quick: bool,
    rate: int | None,
    profile: Path | None,
    trace: Path | None,
    samples: int,
    node_step: int | None,
    update: bool,
) -> None:
    """Measure gpuwarden against its goals. Exits with 1 if a row could not be measured."""
    if trace and (missing := [name for name in (TRACE_NODES, TRACE_PODS) if not (trace / name).is_file()]):
        raise click.BadParameter(f"{trace} lacks {' and '.join(missing)}", param_hint="--trace")
    if update and (quick or profile or rate):
        raise click.UsageError("--update takes only figures without --quick, --profile and --rate")
    chosen = {row for name in rows or TOPICS for row in TOPICS.get(name, (name,))}
    load, results, failed = os.getloadavg()[0], list[Result](), False
    left_out = ""
    gc.disable()  # A collection in the load generator would look like a slow answer.
    with tempfile.TemporaryDirectory(prefix="gpuwarden-bench-") as folder:
        sizes = QUICK if quick else FULL
        sizes = sizes._replace(rate=rate or sizes.rate, samples=samples, node_step=node_step or sizes.node_step)
        bench = Bench(Path(folder), sizes, chosen, profile and profile.absolute(), trace)
        for measure, topics in RUNS:
            offered = [row for topic in topics for row in TOPICS[topic]]
            if wanted := [row for row in offered if row in chosen]:
                print(f"measuring {', '.join(wanted)}", file=sys.stderr)
                try:
                    if profile and py_spy():
                        profile.mkdir(parents=True, exist_ok=True)
                    results += (measured := uvloop.run(measure(bench)))
                    if update and wanted == offered and not any(result.flaw for result in measured):
                        page = with_block(PAGE.read_text(), topics[0], as_table(measured))
                        PAGE.write_text(with_block(page, "machine", f"{_hardware()}."))
                except PeerMissing as error:
                    left_out += f"\n\nNot measured: {', '.join(wanted)}, since {error}."
                    failed = failed or bool(rows)  # They were asked for by name.
                except Exception as error:  # The other rows are still worth having.
                    print(error if isinstance(error, ProgramsMissing) else traceback.format_exc(), file=sys.stderr)
                    failed = True
                gc.collect()
    print(as_table(results))
    caveats = " Quick size." * quick + " Profiled, which slows the server." * bool(profile)
    print(f"\n{_hardware()}; load average {load:.1f} at the start.{caveats}{left_out}")
    print(f"\n{METHOD.format(rate=bench.sizes.rate)}")
    sys.exit(failed or any(result.flaw for result in results))


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, {memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
