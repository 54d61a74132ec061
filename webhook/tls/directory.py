"""Certificates in a folder: made here once, or kept current by someone else, such as cert-manager."""

import asyncio
import logging
import os
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from webhook.kube.error_log import ErrorLog
from webhook.model.errors import InputError
from webhook.tls.issue import issue
from webhook.tls.source import CertificateSource

log = logging.getLogger(__name__)

CA, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
LIFETIME = timedelta(days=3650)  # Nothing renews these.


def ensure_directory(path: str | Path, hosts: Iterable[str] = ()) -> Path:
    """Make ca.crt, tls.crt and tls.key, unless the folder already has a certificate and its key."""
    if sys.platform == "win32":
        raise InputError("certificates for serve cannot be made on Windows; use WSL")

    import fcntl

    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _issue_if_missing(folder, hosts)
        finally:
            os.close(lock)
    except OSError as error:
        raise InputError(f"{folder}: cannot make certificates here: {error.strerror}") from None
    return folder


def _issue_if_missing(folder: Path, hosts: Iterable[str]) -> None:
    present = [name for name in (CA, CERTIFICATE, KEY) if (folder / name).exists()]
    missing = [name for name in (CERTIFICATE, KEY) if name not in present]
    if present and missing:
        remedy = "add what is missing, or empty the folder to have new certificates made"
        raise InputError(f"{folder} has {' and '.join(present)} but no {' or '.join(missing)}; {remedy}")
    if missing:
        issued = issue((*LOOPBACK, *hosts), LIFETIME)
        for name, content in ((KEY, issued.key), (CERTIFICATE, issued.certificate), (CA, issued.ca)):
            draft = folder / f".{name}"
            draft.touch(0o600 if name == KEY else 0o644)
            draft.write_bytes(content)
            draft.replace(folder / name)


class DirectorySource(CertificateSource):
    def __init__(
        self, path: str | Path, hosts: Iterable[str] = (), *, client_ca: str | Path | None = None, interval: float = 1
    ) -> None:
        super().__init__(client_ca)
        self._folder, self._interval = ensure_directory(path, hosts), interval
        self._loaded: tuple[bytes, bytes] | None = None
        self._reload()

    async def run(self) -> None:
        errors = ErrorLog(log)
        while True:
            await asyncio.sleep(self._interval)
            try:
                await asyncio.to_thread(self._reload)
                errors.clear()
            except InputError as error:
                errors.report(f"keeping the current certificate: {error}")

    def _reload(self) -> None:
        try:
            pair = (self._folder / CERTIFICATE).read_bytes(), (self._folder / KEY).read_bytes()
            if pair == self._loaded:
                return
            self._serve(*pair)
        except (OSError, ValueError) as error:
            raise InputError(f"{self._folder}: cannot use {CERTIFICATE} and {KEY}: {error}") from None
        self._loaded = pair
        level = logging.INFO if self.expires > datetime.now(UTC) else logging.ERROR
        log.log(level, "serving the certificate in %s, valid until %s", self._folder, self.expires)
