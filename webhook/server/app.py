"""The HTTP routes."""

import asyncio
import re
from collections.abc import Collection
from functools import lru_cache
from time import perf_counter

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from webhook.admission.review import MalformedReview, read_review, write_answer
from webhook.cache.cache import ClusterCache
from webhook.kube.wire import UNDECODABLE, count_values, decode_sent
from webhook.manifests.webhook_config import TIMEOUT_SECONDS
from webhook.server.answer import Answer
from webhook.server.handler import ReviewHandler
from webhook.server.indexer import Indexer
from webhook.server.metrics import Metrics
from webhook.tls.source import peer_allowed

LARGEST_REVIEW = 32 << 20
MOST_VALUES = 2_000_000
"""The most JSON keys and values in a review.

Each takes 2 bytes or more of the 1.5 MiB that etcd stores, and an update has two objects.
"""
SHARE_OF_TIMEOUT = 0.8
"""The part of the API server's timeout that deciding may take. The rest is for the answer to travel."""

_MANY_VALUES = 100_000
"""A review of this many can take tens of megabytes once decoded, so they take turns."""
_decode = msgspec.json.Decoder().decode


class Routes:
    def __init__(self, cache: ClusterCache, client_names: Collection[str] | None = None) -> None:
        """Set up the routes.

        With `client_names`, reviews need a verified client certificate. Unless the collection is empty, the certificate
        must have one of those names.
        """
        self.cache = cache
        self.handler = ReviewHandler(cache)
        self.indexer = Indexer(cache)
        self.metrics = Metrics(cache)
        self.draining = False
        self._client_names = client_names
        self._large_review = asyncio.Lock()
        self._phases = {"/mutate": self.handler.mutate, "/validate": self.handler.validate}
        self._pages = {"/healthz": self._healthz, "/readyz": self._readyz, "/metrics": self._metrics}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer a request of aiohttp's low-level server. With five fixed paths, a router would only be a cost."""
        started = perf_counter()
        path, _, query = request.raw_path.partition("?")
        if path not in self._phases or request.method != "POST":
            return await self._page(path, request.method)
        names = self._client_names
        if names is not None and not peer_allowed(request.get_extra_info("peercert"), names):
            return web.Response(status=403, text="a client certificate of the API server is required\n")
        deadline = started + SHARE_OF_TIMEOUT * _timeout(query)
        body = request.content.read_nowait() if request.content.is_eof() else await _body(request)
        if len(body) < 2 * _MANY_VALUES or (values := await count_values(body, MOST_VALUES)) < _MANY_VALUES:
            return await self._answer(request, path, body, started, deadline)
        if values > MOST_VALUES:
            self.metrics.count_malformed(path[1:])
            return web.Response(status=413, text=f"the review has over {MOST_VALUES:,} JSON keys and values\n")
        async with self._large_review:
            if perf_counter() > deadline:
                return web.Response(status=503, text="too many large reviews at once; retry in a moment\n")
            return await self._answer(request, path, body, started, deadline)

    async def _answer(
        self, request: web.BaseRequest, path: str, body: bytes, started: float, deadline: float
    ) -> web.StreamResponse:
        try:
            review = read_review(await decode_sent(body, _decode))
        except (MalformedReview, *UNDECODABLE) as error:
            self.metrics.count_malformed(path[1:])
            problem = error if isinstance(error, MalformedReview) else f"the body is not JSON: {error}"
            return web.Response(status=400, text=f"{problem}\n")
        if len(body) > _MANY_VALUES:
            await asyncio.sleep(0)
        decision = await self._phases[path](review, deadline)
        # The API server does not retry on a connection that closes under it, so draining hands each one back closed.
        response = Answer(write_answer(review.uid, decision), keep_open=request.keep_alive and not self.draining)
        self.metrics.observe(path[1:], review.kind, decision, perf_counter() - started)
        return response

    async def _page(self, path: str, method: str) -> web.Response:
        if path in self._phases:
            raise web.HTTPMethodNotAllowed(method, ["POST"])
        if path not in self._pages:
            raise web.HTTPNotFound
        if method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(method, ["GET", "HEAD"])
        return await self._pages[path]()

    async def _healthz(self) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self) -> web.Response:
        """Answer the readiness probe. A stale cache stays ready, since an old answer to a cap is better than none."""
        if self.draining:
            return web.Response(status=503, text="shutting down\n")
        if not self.cache.synced.is_set():
            waiting = [kind for kind, reflector in self.cache.reflectors.items() if not reflector.synced.is_set()]
            return web.Response(status=503, text=f"not yet listed: {', '.join(waiting)}\n")
        if self.indexer.is_starting:
            return web.Response(status=503, text="counting pods\n")
        age = self.cache.age()
        return web.Response(text=f"ok, but the cache is {age:.0f}s old\n" if age >= 1 else "ok\n")

    async def _metrics(self) -> web.Response:
        return web.Response(body=await self.metrics.render(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _body(request: web.BaseRequest) -> bytes:
    """Read a body that did not arrive together with its headers."""
    if (size := request.content_length or 0) > LARGEST_REVIEW:
        raise web.HTTPRequestEntityTooLarge(LARGEST_REVIEW, size)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    return await request.clone(client_max_size=LARGEST_REVIEW + 1).read()


@lru_cache(maxsize=64)
def _timeout(query: str) -> float:
    """Return how many seconds the API server will wait, which it states as in `?timeout=5s`."""
    match = re.search(r"(?:^|&)timeout=(\d{1,6}(?:\.\d+)?)(m?)s(?:&|$)", query)
    return float(match[1]) / (1000 if match[2] else 1) if match else TIMEOUT_SECONDS
