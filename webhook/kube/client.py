"""The Kubernetes API, with plain dictionaries for objects."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from copy import copy
from typing import Any, Literal, TypeVar

import aiohttp
import msgspec

from webhook.kube.credentials import Credentials
from webhook.kube.resources import RESOURCES
from webhook.kube.transport import MAX_RETRIES, ApiCall, Query, Transport, WriteCheck, read_failure
from webhook.kube.transport import ApiError as ApiError
from webhook.kube.wire import UNDECODABLE, decode_sent
from webhook.model.errors import InputError

Object = dict[str, Any]
PatchType = Literal["merge", "json", "strategic", "apply"]
_Shape = TypeVar("_Shape")

FIELD_MANAGER = "gpuwarden"
WATCH_GRACE_SECONDS = 10
# Splitting a page cannot be interrupted, so pages are sized in bytes.
PAGE_BYTES = 384 << 10
FIRST_PAGE_ITEMS = 20
MAX_PAGE_ITEMS = 500

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, rename="camel"):
    api_version: str
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


@asynccontextmanager
async def connect(kubeconfig: str | None = None, *, probe: bool = True) -> AsyncIterator["Api"]:
    """Yield a client for the cluster.

    Raises InputError without credentials and, if `probe` is set, when the API server does not accept them.
    """
    credentials = await asyncio.to_thread(Credentials, kubeconfig)
    async with aclosing(Transport(credentials)) as transport:
        api = Api(transport)
        if probe:
            try:
                await api.request("GET", "/api")
            except ApiError as error:
                refusal = f"{credentials.server} does not accept these credentials: {error}"
                raise InputError(refusal if error.status in (401, 403) else str(error)) from None
        yield api


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress the API errors with these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._check_write: WriteCheck = lambda: None
        self._served: dict[str, str] = {}

    def with_write_check(self, check_write: WriteCheck) -> "Api":
        """Return a client on the same connections, which also calls `check_write` just before it sends any write."""

        def both() -> None:
            self._check_write()
            check_write()

        client = copy(self)
        client._check_write = both
        return client

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return await self._unless_absent("GET", self._path(kind, namespace, name))

    async def create(self, obj: Object, dry_run: bool = False, subresource: str | None = None) -> Object:
        path = _path_of(obj, named=bool(subresource), subresource=subresource)
        query = {"fieldManager": FIELD_MANAGER, "dryRun": "All" if dry_run else None}
        return await self.request("POST", path, obj, query)

    async def replace(self, obj: Object, subresource: str | None = None) -> Object:
        """Replace an object. Fails with 409 if it has changed since the resourceVersion that it carries."""
        path = _path_of(obj, named=True, subresource=subresource)
        return await self.request("PUT", path, obj, {"fieldManager": FIELD_MANAGER})

    async def patch(
        self,
        kind: str,
        name: str,
        namespace: str | None,
        body: Any,
        type: PatchType = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Object:
        force = "true" if type == "apply" else None
        query = {"fieldManager": FIELD_MANAGER, "force": force, "dryRun": "All" if dry_run else None}
        path = self._path(kind, namespace, name, subresource)
        return await self.request("PATCH", path, body, query, _PATCH_TYPES[type])

    async def delete(
        self,
        kind: str,
        name: str,
        namespace: str | None = None,
        uid: str | None = None,
        dry_run: bool = False,
        grace_seconds: int | None = None,
    ) -> bool:
        """Delete an object, and return whether there was one."""
        options = {"propagationPolicy": "Background", **_delete_options(uid, dry_run, grace_seconds)}
        return await self._unless_absent("DELETE", self._path(kind, namespace, name), options) is not None

    async def evict(
        self, namespace: str, name: str, uid: str, dry_run: bool = False, grace_seconds: int | None = None
    ) -> None:
        """Evict a pod.

        Fails with 429 while a disruption budget forbids it, 404 if the pod is gone and 409 if it was replaced.
        """
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": _delete_options(uid, dry_run, grace_seconds),
        }
        # A disruption budget may hold for hours, and the caller has other pods to try.
        await self.request("POST", self._path("Pod", namespace, name, "eviction"), eviction, retries=0)

    async def list(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        label_selector: str | None = None,
        field_selector: str | None = None,
    ) -> AsyncIterator[Object]:
        """Yield the objects of a kind. Fails with 404 if the cluster does not serve the kind."""
        query = {"labelSelector": label_selector, "fieldSelector": field_selector}
        async for page in self.pages(kind, namespace, query):
            for item in page.items or ():
                yield {"apiVersion": page.api_version, "kind": kind, **await _decode(item, dict)}

    async def pages(self, kind: str, namespace: str | None = None, query: Query | None = None) -> AsyncIterator[Page]:
        """Yield the pages of one consistent list, with their items not yet decoded."""
        query = {**(query or {}), "limit": FIRST_PAGE_ITEMS}
        content = await self._first_page(kind, namespace, query)
        while True:
            page = await _decode(content, Page)
            yield page
            if not page.metadata.next_page:
                return
            fitting = PAGE_BYTES * len(page.items) // len(content) if page.items else MAX_PAGE_ITEMS
            query = {**query, "limit": max(1, min(fitting, MAX_PAGE_ITEMS)), "continue": page.metadata.next_page}
            content = await self._transport.read(ApiCall("GET", self._path(kind, namespace), query))

    @asynccontextmanager
    async def watch(
        self, kind: str, namespace: str | None, query: Query, seconds: int
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """Stream events until the server ends the watch after `seconds`. If it does not, the connection is dead."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        call = ApiCall("GET", self._path(kind, namespace), query, seconds=seconds + WATCH_GRACE_SECONDS)
        async with self._transport.open(call) as response, aclosing(_events(response.content)) as events:
            yield events

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Query | None = None,
        content_type: str = "application/json",
        retries: int = MAX_RETRIES,
    ) -> Object:
        if method == "GET":
            call = ApiCall(method, path, query or {}, retries=retries)
        else:
            content = msgspec.json.encode({} if body is None else body)
            call = ApiCall(
                method, path, query or {}, content, content_type, retries=retries, check_write=self._check_write
            )
        return await _decode(await self._transport.read(call), dict)

    def _path(self, kind: str, namespace: str | None, name: str | None = None, subresource: str | None = None) -> str:
        if name == "":
            raise ValueError(f"an empty name would address every {kind}")
        return RESOURCES[kind].path(namespace, name, subresource, version=self._served.get(kind))

    async def _first_page(self, kind: str, namespace: str | None, query: Query) -> bytes:
        resource = RESOURCES[kind]
        for version in resource.versions:
            with ignoring(404):
                content = await self._transport.read(ApiCall("GET", resource.path(namespace, version=version), query))
                self._served[kind] = version
                return content
        raise ApiError(404, "NotFound", f"the cluster does not serve {kind} in {' or '.join(resource.versions)}")

    async def _unless_absent(self, method: str, path: str, body: Any = None) -> Object | None:
        with ignoring(404):
            return await self.request(method, path, body)
        return None


def _delete_options(uid: str | None, dry_run: bool, grace_seconds: int | None) -> Object:
    return {"preconditions": {"uid": uid}, "dryRun": ["All"] if dry_run else None, "gracePeriodSeconds": grace_seconds}


def _path_of(obj: Object, named: bool, subresource: str | None) -> str:
    metadata = obj["metadata"]
    name = metadata["name"] if named else None
    return RESOURCES[obj["kind"]].path(metadata.get("namespace"), name, subresource, version=obj.get("apiVersion"))


async def _events(stream: aiohttp.StreamReader) -> AsyncGenerator[Event, None]:
    # aiohttp's own line reader gives up long before the size of a large object.
    unfinished = bytearray()
    async for chunk in stream.iter_any():
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            unfinished += chunk[start:end]
            event = await _decode(unfinished, Event)
            if event.type == "ERROR":
                raise read_failure(bytes(event.object), 500, "Unknown")
            yield event
            unfinished, start = bytearray(), end + 1
        unfinished += chunk[start:]


async def _decode(content: bytes | bytearray | msgspec.Raw, shape: type[_Shape]) -> _Shape:
    try:
        return await decode_sent(content, lambda sent: msgspec.json.decode(sent, type=shape))
    except UNDECODABLE as error:
        raise ApiError(0, "Unreachable", f"the answer is not from a Kubernetes API server: {error}") from None
