"""Carries one call to the API server: connections, logging in, retries, and the last check before a write."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
import aiohttp_socks
import msgspec
from aiohttp.abc import AbstractStreamWriter

from webhook import __version__
from webhook.kube.credentials import Credentials
from webhook.kube.wire import UNDECODABLE
from webhook.model.errors import InputError

log = logging.getLogger(__name__)

Query = Mapping[str, str | int | None]
# Raises ApiError when a write may no longer be sent.
WriteCheck = Callable[[], None]

REQUEST_SECONDS = 30
CONNECT_SECONDS = 5
REFRESH_SECONDS = 30
RELOGIN_SECONDS = 5
MAX_RETRIES = 10  # As in client-go.
MAX_RETRY_AFTER_SECONDS = 30

# Inflating a large list would cost the event loop more than reading it.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": f"gpuwarden/{__version__}"}
_SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class ApiError(Exception):
    """A call failed. Status 0 means that no answer came, with the reason "Timeout", "Unreachable" or "NotLeader"."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(f"{message} ({status} {reason})" if status else message)
        self.status = status
        self.reason = reason
        self.message = message


class _Status(msgspec.Struct):
    message: str
    code: int = 0
    reason: str = "Unknown"


def read_failure(content: bytes, status: int, reason: str) -> ApiError:
    try:
        answer = msgspec.json.decode(content, type=_Status)
    except UNDECODABLE:
        return ApiError(status, reason, content[:200].decode(errors="replace").strip())
    return ApiError(answer.code or status, answer.reason, answer.message)


@dataclass(frozen=True, slots=True)
class ApiCall:
    method: str
    path: str
    query: Query = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    seconds: float = REQUEST_SECONDS  # For one attempt.
    retries: int = MAX_RETRIES
    check_write: WriteCheck = lambda: None

    @property
    def is_watch(self) -> bool:
        return "watch" in self.query


class _CheckedBody(aiohttp.BytesPayload):
    """A body that runs the write check last of all.

    That is after the waits for a connection and its handshake, with no pause before the send.
    """

    def __init__(self, body: bytes, check_write: WriteCheck) -> None:
        super().__init__(body)
        self._check_write = check_write

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._check_write()
        await super().write_with_length(writer, content_length)


class Transport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._relogin_at = -math.inf
        self._relogin_lock = asyncio.Lock()
        # Watches hold their connections, so they have a pool of their own.
        # More than the queue's writes and Events can use, so that the Lease and the ledger do not wait behind them.
        self._calls = _session(credentials, limit=100)
        self._watches = _session(credentials, limit=0)
        # A connection keeps buffers as large as the pages that it has read, so few should read any.
        self._pages = _session(credentials, limit=0)
        self._refresher = asyncio.create_task(self._keep_logged_in())

    async def aclose(self) -> None:
        self._refresher.cancel()
        await self._watches.close()
        await self._pages.close()
        await self._calls.close()

    async def read(self, call: ApiCall) -> bytes:
        async with self.open(call) as response:
            return await response.read()

    @asynccontextmanager
    async def open(self, call: ApiCall) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the successful response. Failures, also while it is read, become ApiError."""
        server = self._credentials.server
        try:
            async with await self._send_with_retries(call) as response:
                yield response
        except TimeoutError:
            raise ApiError(0, "Timeout", f"the API server at {server} did not answer in time") from None
        except (aiohttp.ClientError, OSError, *_SOCKS_ERRORS) as error:
            call.check_write()  # aiohttp reports that check's refusal as a broken connection.
            raise ApiError(0, "Unreachable", f"cannot reach the API server at {server}: {_cause(error)}") from None

    async def _send_with_retries(self, call: ApiCall) -> aiohttp.ClientResponse:
        retries, may_log_in = call.retries, True
        while True:
            credentials = self._credentials
            response = await self._send(call, credentials)
            if response.status < 300:
                return response
            async with response:
                failure = read_failure(await response.read(), response.status, response.reason or "Unknown")
            if response.status == 401 and may_log_in and await self._log_in_again(credentials):
                may_log_in = False
            elif retries and (seconds := _retry_after(call, response)) is not None:
                retries -= 1
                await asyncio.sleep(seconds)
            else:
                raise failure

    async def _send(self, call: ApiCall, credentials: Credentials) -> aiohttp.ClientResponse:
        call.check_write()
        session = self._watches if call.is_watch else self._pages if "continue" in call.query else self._calls
        return await session.request(
            call.method,
            credentials.server + call.path,
            params={name: value for name, value in call.query.items() if value},
            data=None if call.body is None else _CheckedBody(call.body, call.check_write),
            headers=[("Content-Type", call.content_type), *credentials.headers],
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=call.seconds, sock_connect=CONNECT_SECONDS),
        )

    async def _keep_logged_in(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await asyncio.to_thread(self._credentials.refresh)
            except Exception as error:
                log.warning("cannot refresh the cluster credentials: %s", error)

    async def _log_in_again(self, refused: Credentials) -> bool:
        """Reload the credentials unless that was just done. Return whether there are newer ones to try."""
        async with self._relogin_lock:
            if self._credentials is refused and time.monotonic() >= self._relogin_at:
                self._relogin_at = time.monotonic() + RELOGIN_SECONDS
                try:
                    self._credentials = await asyncio.to_thread(Credentials, refused.kubeconfig)
                except InputError as error:
                    log.warning("cannot reload the cluster credentials: %s", error)
        return self._credentials is not refused


def _session(credentials: Credentials, limit: int) -> aiohttp.ClientSession:
    connector: aiohttp.TCPConnector
    if credentials.socks_proxy:
        connector = aiohttp_socks.ProxyConnector.from_url(credentials.socks_proxy, limit=limit, keepalive_timeout=60)
    else:
        connector = aiohttp.TCPConnector(limit=limit, keepalive_timeout=60)
    return aiohttp.ClientSession(connector=connector, headers=_HEADERS, cookie_jar=aiohttp.DummyCookieJar())


def _retry_after(call: ApiCall, response: aiohttp.ClientResponse) -> float | None:
    """Return how long to wait before sending the call again, or None unless the server asks for that and it is safe."""
    # After a 5xx a write may have been stored, and a watch may need a new list.
    repeatable = response.status == 429 or (response.status >= 500 and call.method == "GET" and not call.is_watch)
    seconds = response.headers.get("Retry-After", "")
    return min(float(seconds), MAX_RETRY_AFTER_SECONDS) if repeatable and seconds.isdecimal() else None


def _cause(error: Exception) -> object:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text has the proxy's URL, password included.
        return f"the proxy answered {error.status} {error.message}"
    return getattr(error, "os_error", error)
