"""JSON logs, one object a line, written by a thread so that a slow reader cannot stall admission."""

import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from webhook.model.decoding import Json

FLUSH_SECONDS = 0.05
MOST_WAITING = 20_000

_encode = msgspec.json.Encoder().encode
_waiting: deque[bytes] = deque()
_dropped = 0


def record(entry: Json) -> None:
    """Queue one log line. Reviews call this directly, since `logging` costs too much. See docs/design/server.md."""
    global _dropped
    if len(_waiting) < MOST_WAITING:
        _waiting.append(_encode(entry))
    else:
        _dropped += 1


class _Handler(logging.Handler):
    def emit(self, log: logging.LogRecord) -> None:
        entry = {"time": datetime.now(UTC), "level": log.levelname.lower(), "message": log.getMessage()}
        if log.exc_info:
            entry["exception"] = logging.Formatter().formatException(log.exc_info)
        record(entry)


@contextmanager
def logging_to(stream: BinaryIO, level: str) -> Iterator[None]:
    stopping = threading.Event()

    def write() -> None:
        reported = _dropped
        while not stopping.wait(FLUSH_SECONDS) or _waiting:
            lines, dropped = [_waiting.popleft() for _ in range(len(_waiting))], _dropped - reported
            notice = {"time": datetime.now(UTC), "level": "error", "message": "log records dropped", "count": dropped}
            try:
                stream.write(b"\n".join([*lines, _encode(notice) + b"\n" if dropped else b""]))
                stream.flush()
                reported += dropped
            except OSError:
                reported -= len(lines)

    logging.basicConfig(level=level.upper(), handlers=[_Handler()], force=True)
    writer = threading.Thread(target=write, name="logs", daemon=True)
    writer.start()
    try:
        yield
    finally:
        stopping.set()
        writer.join(timeout=1)
