"""The HTTP routes."""

import re
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache
from time import perf_counter

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from webhook.admission.decision import Decision
from webhook.admission.review import MalformedReview, Review, read_review, write_answer
from webhook.cluster.webhooks import TIMEOUT_SECONDS
from webhook.cluster.world import World
from webhook.server.admitter import Admitter
from webhook.server.indexer import Indexer
from webhook.server.metrics import Metrics
from webhook.tls.source import peer_allowed

LARGEST_REVIEW = 32 << 20
SHARE_OF_TIMEOUT = 0.8
"""The rest is for the answer to travel."""


class Routes:
    def __init__(self, world: World, client_names: Collection[str] | None = None) -> None:
        """With `client_names`, reviews need a verified client certificate, of one of those names if any."""
        self.world = world
        self.admitter = Admitter(world)
        self.indexer = Indexer(world)
        self.metrics = Metrics(world)
        self.draining = False
        self._client_names = client_names

    def application(self) -> web.Application:
        app = web.Application(client_max_size=LARGEST_REVIEW + 1)
        app.router.add_post("/mutate", self._reviews("mutate", self.admitter.mutate))
        app.router.add_post("/validate", self._reviews("validate", self.admitter.validate))
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        return app

    def _reviews(
        self, route: str, decide: Callable[[Review, float], Awaitable[Decision]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            started = perf_counter()
            if self._client_names is not None and not peer_allowed(
                request.get_extra_info("peercert"), self._client_names
            ):
                return web.Response(status=403, text="a client certificate of the API server is required\n")
            if (size := request.content_length or 0) > LARGEST_REVIEW:
                raise web.HTTPRequestEntityTooLarge(LARGEST_REVIEW, size)
            try:
                review = read_review(await request.read())
            except MalformedReview as error:
                self.metrics.count_malformed(route)
                return web.Response(status=400, text=f"{error}\n")
            decision = await decide(review, started + SHARE_OF_TIMEOUT * _timeout(request.rel_url.raw_query_string))
            response = web.Response(body=write_answer(review.uid, decision), content_type="application/json")
            if self.draining:
                # The API server does not retry on a connection that closes under it, so hand each one back closed.
                response.force_close()
            self.metrics.observe(route, review.kind, decision, perf_counter() - started)
            return response

        return handle

    async def _healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        """A stale view stays ready: an old answer to a cap is better than none."""
        if self.draining:
            return web.Response(status=503, text="shutting down\n")
        if not self.world.synced.is_set():
            waiting = [kind for kind, reflector in self.world.reflectors.items() if not reflector.synced.is_set()]
            return web.Response(status=503, text=f"not yet listed: {', '.join(waiting)}\n")
        if self.indexer.is_starting:
            return web.Response(status=503, text="counting pods\n")
        age = self.world.age()
        return web.Response(text=f"ok, but the cluster view is {age:.0f}s old\n" if age >= 1 else "ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=await self.metrics.render(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@lru_cache(maxsize=64)
def _timeout(query: str) -> float:
    """The API server says how long it will wait, as in `?timeout=5s`."""
    given = re.search(r"(?:^|&)timeout=(\d{1,6}(?:\.\d+)?)(m?)s(?:&|$)", query)
    return float(given[1]) / (1000 if given[2] else 1) if given else TIMEOUT_SECONDS
