"""What the rows share: sizes, processes to measure, and the form of a result."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from typing import NamedTuple

from tests.support.control_plane import ProgramsMissing, free_port
from tests.support.offline import write
from webhook.model.decoding import Json
from webhook.tls.directory import ensure_directory

ROOT = Path(__file__).parent.parent
GPUWARDEN = (sys.executable, "-m", "webhook")
OPA_VERSION = "1.17"
START_SECONDS = 300


class PeerMissing(Exception):
    """The user has not provided a program to compare with. Its rows are left out, and the run says so."""


class Sizes(NamedTuple):
    nodes: int
    seconds: float
    """Of each latency row."""
    rate: int
    """Pods a second, on the replayed cluster."""
    reviews: int
    creates: int
    waiting: int
    node_step: int
    """Placement uses one node in so many of its 1,200."""
    rounds: int
    """Of pods leaving and arriving."""
    job: int
    """Pods of the large Job."""
    jobs: int
    """How many small Jobs, or bare pods, are submitted at once."""
    days: float
    """Of the replayed jobs."""
    samples: int = 1


FULL = Sizes(
    nodes=5000,
    seconds=12,
    rate=50,
    reviews=12_000,
    creates=400,
    waiting=10_000,
    node_step=8,
    rounds=10,
    job=800,
    jobs=500,
    days=7,
)
QUICK = Sizes(
    nodes=500,
    seconds=2,
    rate=25,
    reviews=1500,
    creates=60,
    waiting=600,
    node_step=40,
    rounds=2,
    job=80,
    jobs=50,
    days=0.5,
)


class Result(NamedTuple):
    what: str
    figures: str
    ratio: float
    bound: float
    at_least: bool = False
    flaw: str = ""
    """Why the figures do not measure what they should."""

    @property
    def verdict(self) -> str:
        if self.flaw:
            return f"invalid: {self.flaw}"
        return "met" if (self.ratio >= self.bound if self.at_least else self.ratio <= self.bound) else "**missed**"


@dataclass
class Server:
    pid: int
    port: int
    seconds_to_ready: float = 0

    def cpu_seconds(self) -> float:
        """Of all threads, from the clock that clock_getcpuclockid(3) names. /proc counts only in ticks of 10 ms."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def mebibytes(self, measure: str) -> float:
        """`VmRSS` for now, `VmHWM` for the peak."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition(f"{measure}:")[2].split()[0]) / 1024


class Bench:
    def __init__(
        self, folder: Path, sizes: Sizes, rows: set[str], profiles: Path | None, trace: Path | None = None
    ) -> None:
        self.folder, self.sizes, self.rows, self._profiles, self.trace = folder, sizes, rows, profiles, trace
        self.certs = ensure_directory(folder / "certs")
        self.tls = ssl.create_default_context(cafile=self.certs / "ca.crt")

    @contextmanager
    def gpuwarden(self, policies: list[Json], *flags: object, profile: str = "", root: Path = ROOT) -> Iterator[Server]:
        """`profile` is the row that its start belongs to."""
        port = free_port()
        given = ("--port", port, "--cert-dir", self.certs, "-p", write(self.folder / f"{port}.yaml", *policies))
        started = time.perf_counter()
        with self.running("gpuwarden", port, *GPUWARDEN, "serve", *given, *flags, root=root) as server:
            with self.profiling(profile, server):
                self._wait_until_ready(port)
                server.seconds_to_ready = time.perf_counter() - started
            yield server

    @contextmanager
    def module(self, name: str, *arguments: object) -> Iterator[Server]:
        port = free_port()
        with self.running(
            name, port, sys.executable, "-m", f"benchmarks.{name}", port, self.certs, *arguments
        ) as server:
            yield server

    @contextmanager
    def opa(self) -> Iterator[Server]:
        port, policy = free_port(), Path(__file__).with_name("cap.rego")
        flags = ("--server", "--skip-version-check", "--log-level", "error", "--addr", f"127.0.0.1:{port}")
        tls = ("--tls-cert-file", self.certs / "tls.crt", "--tls-private-key-file", self.certs / "tls.key")
        with self.running("opa", port, _opa(), "run", *flags, *tls, policy) as server:
            yield server

    @contextmanager
    def profiling(self, row: str, server: Server) -> Iterator[None]:
        if self._profiles is None or row not in self.rows:
            yield
            return
        stacks = self._profiles / f"{row}.folded"
        command = [py_spy(), "record", "-p", str(server.pid), "-r", "250", "-f", "raw", "-F", "--nonblocking"]
        with subprocess.Popen([*command, "-o", stacks], stdout=subprocess.DEVNULL) as spy:
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)
        if stacks.exists():
            stacks.with_suffix(".txt").write_text(_hottest(stacks.read_text()))

    def _wait_until_ready(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        with closing(HTTPSConnection("127.0.0.1", port, timeout=30, context=self.tls)) as connection:
            while time.monotonic() < deadline:
                connection.request("GET", "/readyz")
                if (response := connection.getresponse()).read() and response.status == 200:
                    return
                time.sleep(0.05)
        raise TimeoutError("gpuwarden did not become ready")

    @contextmanager
    def running(self, name: str, port: int, *command: object, root: Path = ROOT) -> Iterator[Server]:
        log, deadline = self.folder / f"{name}-{port}.log", time.monotonic() + START_SECONDS
        with (
            log.open("wb") as out,
            subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, cwd=root) as process,
        ):
            try:
                while not _listens(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{name} did not start:\n{log.read_text()[-2000:]}")
                    time.sleep(0.02)
                yield Server(process.pid, port)
            except Exception as error:
                error.add_note(f"The log of {name} ends with:\n{log.read_text()[-1500:]}")
                raise
            finally:
                process.kill()
        if "Traceback" in (text := log.read_text()):
            print(f"{name} logged an error: {text[text.index('Traceback') :][:2000]}", file=sys.stderr)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


def py_spy() -> str:
    if found := shutil.which("py-spy", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
        return found
    raise ProgramsMissing("--profile needs py-spy: pip install py-spy")


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def _opa() -> Path:
    prefix = Path.home() / ".cache" / "gpuwarden" / "opa"
    if not (prefix / "bin" / "opa").exists():
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if not installer:
            raise ProgramsMissing(f"install micromamba, or put OPA at {prefix}/bin/opa")
        command = [installer, "create", "-y", "-q", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        result = subprocess.run([*command, f"opa={OPA_VERSION}"], capture_output=True, text=True)
        if result.returncode:
            raise ProgramsMissing(f"{installer} could not install OPA: {result.stderr[-500:]}")
    return prefix / "bin" / "opa"


def _hottest(folded: str) -> str:
    own: Counter[str] = Counter()
    within: Counter[str] = Counter()
    for line in folded.splitlines():
        stack, _, samples = line.rpartition(" ")
        if not samples.isdigit():  # py-spy reads a running process, and now and then gets a torn name.
            continue
        own[stack.rpartition(";")[2]] += int(samples)
        within.update(dict.fromkeys(stack.split(";"), int(samples)))
    total = own.total()
    lines = [f"{total} samples"]
    for title, counts in (("In the function itself", own), ("With what it calls", within)):
        lines += ["", title, *(f"{samples / total:6.1%}  {name}" for name, samples in counts.most_common(40))]
    return "\n".join(lines) + "\n"
