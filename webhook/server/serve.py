"""Starts the server's parts, and stops them in an order that loses no request."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import timedelta

from aiohttp import web

from webhook import __version__
from webhook.cache.cache import ClusterCache
from webhook.cache.card_hours import CardHours
from webhook.cache.policy_sources import PolicyFiles, PolicyResources
from webhook.cel import warm_up
from webhook.controller.leader import Leader
from webhook.kinds.reading import is_policy
from webhook.kube.client import Api, connect
from webhook.kube.transport import ApiError
from webhook.ledger.ledger import Ledger
from webhook.manifests.loading import cluster_of, load_objects, policies_in
from webhook.manifests.webhook_config import CONFIGURATIONS
from webhook.model.errors import InputError
from webhook.rules.exemptions import Exemptions
from webhook.server.app import Routes
from webhook.server.gc_tuning import Freezer
from webhook.tls.directory import DirectorySource
from webhook.tls.secret import SecretSource
from webhook.tls.source import CertificateSource

log = logging.getLogger(__name__)

KEEPALIVE_SECONDS = 600
"""This is longer than the API server keeps an idle connection, so that the API server is always the one to close."""


@dataclass(frozen=True)
class Settings:
    policies: tuple[str, ...]
    cluster: tuple[str, ...]
    kubeconfig: str | None
    host: str
    port: int
    namespace: str
    exempt: Exemptions
    cert_dir: str
    cert_secret: str | None
    cert_hosts: tuple[str, ...]
    cert_lifetime: timedelta
    client_ca: str | None
    client_names: tuple[str, ...]
    drain: timedelta
    lease: timedelta
    guard_image: str


async def serve(settings: Settings) -> None:
    # From the start, because the first process of a container ignores any signal that it does not handle.
    stopped = _signal()
    warm_up()
    freezer = Freezer()
    freezer.install()
    async with AsyncExitStack() as stack:
        api = None if settings.cluster else await stack.enter_async_context(connect(settings.kubeconfig, probe=False))
        cache = _cache(settings, api)
        freezer.is_ready = cache.synced.is_set
        routes = Routes(cache, settings.client_names if settings.client_ca else None)
        obtained = asyncio.create_task(_certificate(settings, api))
        await asyncio.wait((obtained, stopped), return_when=asyncio.FIRST_COMPLETED)
        if obtained.cancel():
            return
        certificate = obtained.result()
        expiry = "gpuwarden_certificate_expiry_timestamp_seconds", "When the serving certificate expires."
        routes.metrics.add_gauge(*expiry, lambda: certificate.expires.timestamp())
        runner = await _listen(routes, certificate, settings)
        stack.push_async_callback(runner.cleanup)
        async with asyncio.TaskGroup() as tasks:
            background = list(map(tasks.create_task, (cache.run(), certificate.run(), _announce(cache))))
            background += [tasks.create_task(worker.run()) for worker in (routes.indexer, routes.handler.ledger)]
            leading = None
            if api:
                ledger, card_hours = routes.handler.ledger, CardHours(cache, api)
                assert isinstance(ledger, Ledger)
                background.append(tasks.create_task(card_hours.follow_totals()))
                background.append(tasks.create_task(routes.indexer.then(card_hours.keep_metering)))
                leader = Leader(cache, api, ledger, card_hours, settings.lease.total_seconds(), settings.guard_image)
                routes.metrics.add_gauge("gpuwarden_leader", "1 on the leader.", lambda: leader.elector.is_leader)
                leading = tasks.create_task(routes.indexer.then(leader.run))
            received = await stopped
            log.info("shutting down")
            routes.draining = True
            if leading:
                leading.cancel()
            await routes.handler.ledger.drain()
            if received == signal.SIGTERM:
                await asyncio.sleep(settings.drain.total_seconds())
            await runner.cleanup()
            for task in background:
                task.cancel()


def _cache(settings: Settings, api: Api | None) -> ClusterCache:
    source = PolicyFiles(settings.policies) if settings.policies else PolicyResources()
    documents = load_objects(settings.cluster)
    if isinstance(source, PolicyResources):
        if not policies_in(documents) and settings.cluster:
            log.warning("no policies in %s", ", ".join(settings.cluster))
        for document in documents:
            if is_policy(document.body):
                source.apply(document.body)
    return ClusterCache(source, cluster_of(documents), api, settings.namespace, settings.exempt)


async def _certificate(settings: Settings, api: Api | None) -> CertificateSource:
    if not settings.cert_secret:
        hosts = settings.cert_hosts if settings.host in ("0.0.0.0", "::", "") else (settings.host, *settings.cert_hosts)
        return DirectorySource(settings.cert_dir, hosts, client_ca=settings.client_ca)
    if api is None or not settings.cert_hosts:
        raise InputError("--cert-secret needs a live cluster, and at least one --cert-host")
    secret = settings.namespace, settings.cert_secret, settings.cert_hosts
    lifetime, client_ca = settings.cert_lifetime, settings.client_ca
    source = SecretSource(api, *secret, CONFIGURATIONS, lifetime=lifetime, client_ca=client_ca)
    while True:
        try:
            return await source.start()
        except ApiError as error:
            log.warning("waiting for the certificate Secret: %s", error)
            await asyncio.sleep(2)


async def _listen(routes: Routes, certificate: CertificateSource, settings: Settings) -> web.ServerRunner:
    server = web.Server(routes.handle, access_log=None, keepalive_timeout=KEEPALIVE_SECONDS, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=10)
    await runner.setup()
    try:
        site = web.TCPSite(runner, settings.host or None, settings.port, ssl_context=certificate.context, backlog=1024)
        await site.start()
    except OSError as error:
        raise InputError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    log.info("gpuwarden %s is listening on https://%s:%d", __version__, *runner.addresses[0][:2])
    return runner


async def _announce(cache: ClusterCache) -> None:
    await cache.synced.wait()
    log.info("ready, with %d nodes and %d policies", len(cache.cluster.nodes.by_name), len(cache.context.policies))


def _signal() -> asyncio.Task[int]:
    received: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    return asyncio.create_task(received.get())
