"""JSON logs, one object a line, written by a thread so that a slow reader cannot stall admission."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from webhook.model.decoding import Json

FLUSH_SECONDS = 0.05
MOST_WAITING = 20_000

_encode = msgspec.json.Encoder().encode
_waiting: deque[bytes] = deque(maxlen=MOST_WAITING)


def record(entry: Json) -> None:
    """Cheaper than `logging`, for what is written once a review."""
    _waiting.append(_encode(entry))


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
        while _waiting or not stopping.is_set():
            time.sleep(FLUSH_SECONDS)
            if lines := [_waiting.popleft() for _ in range(len(_waiting))]:
                with suppress(OSError):
                    stream.write(b"\n".join(lines) + b"\n")
                    stream.flush()

    logging.basicConfig(level=level.upper(), handlers=[_Handler()], force=True)
    writer = threading.Thread(target=write, name="logs", daemon=True)
    writer.start()
    try:
        yield
    finally:
        stopping.set()
        writer.join(timeout=1)
