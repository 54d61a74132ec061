"""Retries, proxies and guarded writes, on the way to a real API server."""

import asyncio
import ssl
import time
from contextlib import suppress
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from tests.support.api import Cable, config_map, kubeconfig, pod
from tests.support.control_plane import free_port, until
from webhook.controller.queue.gates import remove_gate
from webhook.controller.queue.release import in_time
from webhook.kube.client import connect
from webhook.kube.transport import MAX_RETRIES, ApiError
from webhook.model.pods.pod import read_pod


class Throttle:
    """Passes calls on to the API server, unless it has a refusal lined up for them."""

    def __init__(self, plane, session):
        self.plane, self.session = plane, session
        self.tls = ssl.create_default_context(cafile=plane.ca_file)
        self.lined_up = []
        self.calls = []

    async def handle(self, request):
        self.calls.append(request.path_qs)
        if self.lined_up and (refusal := self.lined_up.pop(0)):
            status, seconds = refusal
            return web.Response(status=status, headers={"Retry-After": seconds} if seconds else {})
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url, body = self.plane.url + request.raw_path, await request.read()
        async with self.session.request(request.method, url, headers=headers, data=body, ssl=self.tls) as answer:
            passed_on = {name: answer.headers[name] for name in ("Retry-After",) if name in answer.headers}
            return web.Response(status=answer.status, body=await answer.read(), headers=passed_on)


@pytest.fixture
async def throttled(plane, tmp_path, aiohttp_raw_server):
    async with aiohttp.ClientSession() as session:
        throttle = Throttle(plane, session)
        server = await aiohttp_raw_server(throttle.handle)
        async with connect(kubeconfig(plane, tmp_path, server=str(server.make_url(""))), probe=False) as api:
            yield api, throttle


async def test_a_throttled_page_is_asked_for_again(plane, throttled, namespace):
    api, throttle = throttled
    names = [f"map-{index:02}" for index in range(25)]
    for name in names:
        plane.create(config_map(namespace, name))
    throttle.lined_up = [None, (429, "0"), (503, "0")]
    assert [obj["metadata"]["name"] async for obj in api.list("ConfigMap", namespace)] == names
    assert ["continue" in call for call in throttle.calls] == [False, True, True, True]


WRITES = {
    "throttled once": ([(429, "0")], 2, True),
    "throttled for good": ([(429, "0")] * 50, 1 + MAX_RETRIES, False),
    "no Retry-After": ([(429, None)], 1, False),
    "a Retry-After that is no number": ([(429, "soon")], 1, False),
    "perhaps stored": ([(504, "0")], 1, False),
}


@pytest.mark.parametrize(("refusals", "calls", "stored"), WRITES.values(), ids=list(WRITES))
async def test_retries_of_a_write(plane, throttled, namespace, refusals, calls, stored):
    api, throttle = throttled
    throttle.lined_up = list(refusals)
    with suppress(ApiError):
        await api.create(config_map(namespace, "a"))
    assert (len(throttle.calls), bool(plane.get("ConfigMap", "a", namespace))) == (calls, stored)


async def test_the_callers_deadline_ends_the_wait(throttled):
    api, throttle = throttled
    throttle.lined_up = [(429, "9" * 400)]
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await api.get("Namespace", "default")
    assert len(throttle.calls) == 1


async def test_a_disruption_budget_is_reported_at_once(plane, throttled, namespace):
    api, throttle = throttled
    uid = plane.create(pod(namespace, "a"))["metadata"]["uid"]
    plane.patch("Pod", "a", namespace, {"status": {"phase": "Running"}}, subresource="status")
    # With no controller to fill in the budget's status, the refusal comes with a Retry-After.
    metadata = {"namespace": namespace, "name": "all"}
    plane.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"minAvailable": 1, "selector": {}}})
    with pytest.raises(ApiError, match=r"disruption budget.*429"):
        await api.evict(namespace, "a", uid)
    assert len(throttle.calls) == 1


class Guard:
    asked, closed = 0, False

    def __call__(self):
        self.asked += 1
        if self.closed:
            raise ApiError(0, "NotLeader", "too late")


async def test_the_guard_is_asked_after_a_back_off(plane, throttled, namespace):
    (api, throttle), guard = throttled, Guard()
    throttle.lined_up = [(429, "2")]
    write = asyncio.create_task(api.with_write_check(guard).create(config_map(namespace, "a")))
    await until(lambda: throttle.calls)
    guard.closed = True
    with pytest.raises(ApiError, match="too late"):
        await write
    assert len(throttle.calls) == 1


async def test_a_second_guard_leaves_the_first_in_place(api, namespace):
    first = Guard()
    first.closed = True
    with pytest.raises(ApiError, match="too late"):
        await api.with_write_check(first).with_write_check(Guard()).create(config_map(namespace, "a"))


async def test_a_throttled_release_is_not_sent_again_after_its_booking_has_run_out(throttled, namespace):
    api, throttle = throttled
    throttle.lined_up = [(429, "2")]
    with pytest.raises(ApiError, match="booking has run out"):
        await remove_gate(
            api.with_write_check(partial(in_time, time.monotonic() + 1)), read_pod(pod(namespace, "queued"))
        )
    assert len(throttle.calls) <= 1


async def test_the_guard_is_asked_after_the_wait_for_a_connection(plane, api, namespace):
    guard = Guard()
    guarded = api.with_write_check(guard)
    # One finds an open connection, some need a handshake, and the rest wait for the pool.
    writes = [asyncio.create_task(guarded.create(config_map(namespace, f"map-{index}"))) for index in range(100)]
    await asyncio.sleep(0)
    assert guard.asked >= 100
    guard.closed = True
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert {outcome.reason for outcome in outcomes[1:]} == {"NotLeader"}
    assert {obj["metadata"]["name"] async for obj in guarded.list("ConfigMap", namespace)} <= {"map-0"}
    await api.create(config_map(namespace, "unguarded"))


async def http_handshake(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")


async def socks_handshake(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\0")
    await reader.readexactly(10)
    writer.write(b"\5\0\0\1" + bytes(6))


@pytest.mark.parametrize(("scheme", "handshake"), [("http", http_handshake), ("socks5", socks_handshake)])
async def test_proxy_url(plane, tmp_path, scheme, handshake):
    cable = Cable(plane.port)

    async def tunnel(reader, writer):
        await handshake(reader, writer)
        await cable.relay(reader, writer)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connect(kubeconfig(plane, tmp_path, cluster={"proxy-url": url})) as api:
            assert await api.get("Namespace", "default")
            assert cable.writers
            cable.mend()
    config = kubeconfig(plane, tmp_path, cluster={"proxy-url": f"{scheme}://127.0.0.1:{free_port()}"})
    async with connect(config, probe=False) as api:
        with pytest.raises(ApiError, match="cannot reach"):
            await api.get("Namespace", "default")


async def test_a_proxy_that_refuses_does_not_show_its_password(plane, tmp_path):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Who\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = f"http://me:secret@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connect(kubeconfig(plane, tmp_path, cluster={"proxy-url": url}), probe=False) as api:
            with pytest.raises(ApiError, match=r": the proxy answered 407 Who$"):
                await api.get("Namespace", "default")
