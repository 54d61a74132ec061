"""Keeps a local copy of one kind current: list, then watch."""

import asyncio
import logging
import random
import time
from array import array
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

import msgspec

from webhook.cluster.listings import KINDS_WITH_LISTING, listing_of
from webhook.kube.client import Api, Object
from webhook.kube.error_log import ErrorLog
from webhook.kube.resources import RESOURCES
from webhook.kube.transport import ApiError
from webhook.kube.wire import decode_object, decode_sent
from webhook.model.backoff import next_delay
from webhook.model.errors import InputError

log = logging.getLogger(__name__)

SLICE_SECONDS = 0.0002  # The loop that runs this also answers admission.
FIRST_LIST_SLICE_SECONDS = 0.005  # No review is answered yet.
WATCH_SECONDS = (30, 45)  # Short, because only a watch that fails to end reveals a silently dead connection.
SETTLED_SECONDS = 1  # A watch that ends sooner proves nothing.
FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 3
UNSERVED_RETRY_SECONDS = 5
# Gone, or a resourceVersion from the future after etcd was restored.
_RELIST_STATUSES = (410, 504)
_SHARDS = 4096


class Sink(Protocol):
    """The copy that a reflector keeps current. A key is "namespace/name", or "name" for a cluster-scoped kind."""

    def apply(self, obj: Object) -> None: ...
    def remove(self, kind: str, key: str) -> None: ...
    def keys(self, kind: str) -> Iterable[str]: ...
    def version(self, kind: str, key: str) -> str | None: ...


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Header(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_header = msgspec.json.Decoder(_Header).decode


async def _metadata_of(content: msgspec.Raw) -> _Metadata:
    return (await decode_sent(content, _decode_header)).metadata


class _SeenKeys:
    """A set of keys, stored as 64-bit hashes.

    A set of the keys themselves takes ten times the memory, and stalls the loop when it grows.
    """

    def __init__(self) -> None:
        self._shards: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))

    def add(self, key: str) -> None:
        self._shards[hash(key) % _SHARDS].append(hash(key))

    def __contains__(self, key: str) -> bool:
        return hash(key) in self._shards[hash(key) % _SHARDS]


class Reflector:
    def __init__(
        self,
        api: Api,
        kind: str,
        sink: Sink,
        *,
        namespace: str | None = None,
        field_selector: str | None = None,
        store: Callable[[msgspec.Raw, Object], Awaitable[None]] | None = None,
    ) -> None:
        """Set up the reflector.

        `store` takes the place of `sink.apply` for objects that may take long to read. It is given their JSON, and a
        header with their kind.
        """
        self.kind = kind
        self.synced = asyncio.Event()
        self.resource_version = ""  # The sink holds every change up to this one.
        self.is_absent = False  # The cluster does not serve the kind, or it is optional and forbidden.
        self._api = api
        self._sink = sink
        self._store = store
        self._namespace = namespace
        self._query = {"fieldSelector": field_selector}
        self._following = False
        self._current_at = time.monotonic()
        self._slice_ends = 0.0
        self._errors = ErrorLog(log)

    def age(self) -> float:
        """Return the seconds since the sink was last known to be current."""
        return 0.0 if self._following else time.monotonic() - self._current_at

    async def run(self) -> None:
        listed = False
        backoff = 0.0
        while True:
            try:
                listed = listed or await self._list()
                if not listed:
                    await self._wait_until_served()
                    continue
                if await self._watch():
                    backoff = 0.0
                    continue
            except ApiError as error:
                is_absent = RESOURCES[self.kind].is_absent(error.status)
                listed = listed and not is_absent and error.status not in _RELIST_STATUSES
                self._report(error)
            except Exception:
                listed = False
                log.exception("following %s failed", self.kind)
            backoff = next_delay(backoff, FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
            await asyncio.sleep(backoff * random.uniform(0.5, 1))

    async def _list(self) -> bool:
        """Bring the sink up to date in place. Return False if the cluster does not serve the kind."""
        started = time.monotonic()
        # A sink that starts empty has nothing to skip, and nothing to sweep.
        seen = _SeenKeys() if any(self._sink.keys(self.kind)) else None
        version = ""
        try:
            async for page in self._api.pages(self.kind, self._namespace, self._query):
                version, header = page.metadata.resource_version, {"apiVersion": page.api_version, "kind": self.kind}
                for item in page.items or ():
                    await self._pace()
                    if seen:
                        metadata = await _metadata_of(item)
                        seen.add(key := metadata.key)
                        if self._sink.version(self.kind, key) == metadata.resource_version:
                            continue
                    await self._apply(item, header)
        except ApiError as error:
            if version or not RESOURCES[self.kind].is_absent(error.status):
                raise
            if error.status == 403 and not self.is_absent:
                log.warning("doing without %s; grant list and watch on it", self.kind)
        self.is_absent = not version
        if self.kind in KINDS_WITH_LISTING:  # Before the sweep, so that what may not be listed never looks deleted.
            self._sink.apply(listing_of(self.kind, is_complete=not self.is_absent))
        if seen:
            await self._sweep(seen)
        self.resource_version = version
        self._current_at = started
        self.synced.set()
        return bool(version)

    async def _sweep(self, seen: _SeenKeys) -> None:
        try:
            gone = await self._unseen(self._sink.keys(self.kind), seen)
        except RuntimeError:  # Someone else changed the sink meanwhile, so pay for a copy.
            gone = await self._unseen(list(self._sink.keys(self.kind)), seen)
        for key in gone:
            self._sink.remove(self.kind, key)
            await self._pace()

    async def _unseen(self, keys: Iterable[str], seen: _SeenKeys) -> list[str]:
        missing = []
        for key in keys:
            if key not in seen:
                missing.append(key)
            await self._pace()
        return missing

    async def _watch(self) -> bool:
        """Follow one watch to its end. Return False if that came suspiciously soon."""
        query = {**self._query, "resourceVersion": self.resource_version}
        settled_at = time.monotonic() + SETTLED_SECONDS
        try:
            async with self._api.watch(self.kind, self._namespace, query, random.randint(*WATCH_SECONDS)) as events:
                self._following = True
                async for event in events:
                    metadata = await _metadata_of(event.object)
                    if event.type == "DELETED":
                        self._sink.remove(self.kind, metadata.key)
                    elif event.type != "BOOKMARK":
                        await self._apply(event.object, {"kind": self.kind})
                    self.resource_version = metadata.resource_version
                    self._current_at = time.monotonic()
                    await self._pace()
        except ApiError as error:
            # A connection that breaks was alive until now. One that fell silent may have died at any time.
            if self._following and error.reason == "Unreachable" and time.monotonic() > settled_at:
                self._current_at = time.monotonic()
                return True
            raise
        finally:
            self._following = False
        if time.monotonic() < settled_at:
            return False
        self._current_at = time.monotonic()
        self._errors.clear()
        return True

    async def _wait_until_served(self) -> None:
        self._following = True
        try:
            await asyncio.sleep(UNSERVED_RETRY_SECONDS)
        finally:
            self._following = False
            self._current_at = time.monotonic()

    async def _apply(self, content: msgspec.Raw, header: Object) -> None:
        try:
            if self._store:
                await self._store(content, header)
            else:
                self._sink.apply(await decode_object(content, header))
        except InputError as error:
            log.warning("skipping %s %s: %s", self.kind, (await _metadata_of(content)).key, error)
        except Exception:  # One odd object must not freeze the cache of all the others.
            log.exception("skipping %s %s", self.kind, (await _metadata_of(content)).key)

    async def _pace(self) -> None:
        if time.perf_counter() > self._slice_ends:
            await asyncio.sleep(0)
            seconds = SLICE_SECONDS if self.synced.is_set() else FIRST_LIST_SLICE_SECONDS
            self._slice_ends = time.perf_counter() + seconds

    def _report(self, error: ApiError) -> None:
        if error.status == 410:
            log.info("listing %s again: %s", self.kind, error)
        else:
            remedy = "; grant list and watch on it" if error.status == 403 else ""
            self._errors.report(f"cannot follow {self.kind}, and will keep trying: {error}{remedy}", error.reason)
