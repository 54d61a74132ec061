"""A load generator that costs little: requests are encoded beforehand, and answers are read afterwards."""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Self, cast

import msgspec

from webhook.model.decoding import Json

ANSWER_SECONDS = 30
BACKLOG_SECONDS = 5
_GAVE_UP = b'{"response":{"allowed":false,"status":{"message":"not sent: every connection was busy"}}}'
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)

Job = Sequence[bytes]
"""Requests that are sent one after the other and timed as one, such as a pod's /mutate and /validate."""


def post(path: str, body: Json) -> bytes:
    content = msgspec.json.encode(body)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    return head.encode() + b"\r\n\r\n" + content


@dataclass
class Samples:
    seconds: list[float] = field(default_factory=list)
    answers: list[bytes] = field(default_factory=list)
    """To the last request of each job."""
    cpu_seconds: float = 0

    @property
    def median(self) -> float:
        return self.percentile(50)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    def percentile(self, rank: int) -> float:
        return sorted(self.seconds)[(len(self.seconds) * rank + 99) // 100 - 1]

    def responses(self) -> list[Json]:
        return [msgspec.json.decode(answer)["response"] for answer in self.answers]

    def extend(self, other: "Samples") -> None:
        self.seconds += other.seconds
        self.answers += other.answers


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._buffer = b""
        self._answer: asyncio.Future[bytes] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError("the server closed the connection"))

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, found, body = self._buffer.partition(b"\r\n\r\n")
        if found and (length := _LENGTH.search(head)) and len(body) >= int(length[1]):
            self._buffer = b""
            if self._answer and not self._answer.done():
                self._answer.set_result(body)

    def send(self, request: bytes) -> Awaitable[bytes]:
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer


class Load:
    """Keeps its connections open, as an API server does."""

    def __init__(self, port: int, tls: ssl.SSLContext, connections: int = 100) -> None:
        self._port, self._tls, self._size = port, tls, connections
        self._idle: asyncio.LifoQueue[_Connection] = asyncio.LifoQueue()

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        for _ in range(self._size):
            _, connection = await loop.create_connection(_Connection, "127.0.0.1", self._port, ssl=self._tls)
            self._idle.put_nowait(connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        while not self._idle.empty():
            self._idle.get_nowait().transport.abort()

    async def closed_loop(
        self, jobs: Iterable[Job], clients: int, until: Callable[[], bool] = lambda: False
    ) -> Samples:
        """Each client sends its next job as soon as it has an answer."""
        samples, waiting = Samples(), deque(jobs)

        async def client() -> None:
            while waiting and not until():
                await self._run(waiting.popleft(), perf_counter(), samples)

        await asyncio.gather(*(client() for _ in range(clients)))
        return samples

    async def open_loop(self, jobs: Iterable[Job], rate: float, until: Callable[[], bool] = lambda: False) -> Samples:
        """Jobs start at a fixed rate however slow the answers are. Waiting for a free connection counts."""
        samples, started = Samples(), perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for index, job in enumerate(jobs):
                await asyncio.sleep(started + index / rate - perf_counter())
                tasks.create_task(self._run(job, perf_counter(), samples))
                if until():
                    break
        return samples

    async def _run(self, job: Job, started: float, samples: Samples) -> None:
        try:
            async with asyncio.timeout(BACKLOG_SECONDS):
                connection = await self._idle.get()
        except TimeoutError:
            answer = _GAVE_UP
        else:
            async with asyncio.timeout(ANSWER_SECONDS):
                for request in job:
                    answer = await connection.send(request)
            self._idle.put_nowait(connection)
        samples.seconds.append(perf_counter() - started)
        samples.answers.append(answer)
