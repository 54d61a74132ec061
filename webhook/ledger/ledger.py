"""Makes totals exact: replicas record what they admit in one ConfigMap, in batches, by compare-and-swap.

Each writer also records how far its cache has come, and the next one waits until its own has come as far. So an
entry can go as soon as any writer has seen its object, and no amount of lag lets a pod go uncounted.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from webhook.cache.cache import ClusterCache
from webhook.cache.runner import Requeue, run_all, run_loop
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.ledger.batch import Batch
from webhook.ledger.expiry import EXPIRY_SECONDS, Expiry, failing_namespaces, updated_failures
from webhook.ledger.format import NAME, Contents, UnreadableLedger, as_config_map, read_contents
from webhook.ledger.prebooking import OPEN_SECONDS, Prebookings, basis_of, may_be_prebooked
from webhook.ledger.progress import Progress
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.rules.attributes import Finding
from webhook.rules.context import STALE_SECONDS, STEPS_PER_STORED_POD
from webhook.rules.device_limit.booking import Booking
from webhook.rules.device_limit.releases import Release
from webhook.rules.device_limit.totals import AssumedUsage, EntryIdentity, LedgerEntry
from webhook.rules.device_limit.usage import LimitUsageIndex, limits_with_totals

log = logging.getLogger(__name__)
T = TypeVar("T")

FORGET_SECONDS = 600
"""No replica waits for resourceVersions this old, since a watch may never pass them."""
ROUND_SECONDS = 6
CATCH_UP_SECONDS = 3
UNENFORCED_SECONDS = 1
RELISTING_SECONDS = 1
POLL_SECONDS = 0.1
SETTLE_SECONDS = 1
SWEEP_SECONDS = 2
_LARGEST_BATCH = 64
_FAILED = "the ledger of totals failed; gpuwarden's log has the details"


class _Unavailable(Exception):
    """The ledger cannot be used. The message is shown to whoever made the request."""


class _Behind(_Unavailable):
    """Another replica has seen objects that this one has not."""


class _Request(NamedTuple):
    judge: Callable[[Batch], Any]
    """Returns the answer, or None to be asked again later."""
    fail: Callable[[str, bool], Any]
    """Returns the answer if the ledger cannot be used, given why, and whether this replica's cache is behind."""
    dry_run: bool
    answer: asyncio.Future[Any]


class _Reading(NamedTuple):
    contents: Contents
    resource_version: str


class Ledger:
    def __init__(self, cache: ClusterCache, api: Api) -> None:
        self._cache, self._api = cache, api
        self._progress = Progress(cache, self._object_changed)
        self._requests: list[_Request] = []
        self._deferred: list[_Request] = []
        """The requests that wait for earlier creates to appear."""
        self._wake = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._settling: asyncio.TimerHandle | None = None
        self._last = _Reading(Contents(), "")
        self._uids: set[str] = set()
        self._last_written_version: str | None = None
        self._expiry = Expiry(api, self._progress)
        self._prebookings = Prebookings()
        self._unreached: Mapping[str, int] = {}
        self._impossible: dict[str, int] = {}
        self._unreadable = ("", 0.0)
        self._errors = ErrorLog(log)

    async def book(self, booking: Booking, dry_run: bool, seconds: float) -> list[Finding]:
        """Return the final findings of the totals, and make the booking unless an enforced policy objects.

        A dry run books nothing.
        """

        is_needed = booking.quota or any(policy.is_enforced for policy in booking.policies)
        if not is_needed and self._cache.reflectors and self._cache.reflectors["Pod"].age() > RELISTING_SECONDS:
            return []  # No entry could be settled meanwhile, so the ledger would fill up and refuse what a cap allows.

        def fail(problem: str, is_behind: bool) -> list[Finding]:
            """Return the findings for when the ledger cannot be used.

            Caps outlast an outage of the ledger on the cache's verdict, unless that is known to be out of date.
            """
            return booking.retry(problem) if is_behind or is_needed else []

        entry = booking.entry(Budget(STEPS_PER_STORED_POD)) if may_be_prebooked(booking) and not dry_run else None
        is_busy = entry and self._prebookings.is_busy(entry.namespace)
        basis = basis_of(booking.attrs.context)
        if entry and self._prebookings.admit(entry, basis):
            return []

        def judge(batch: Batch) -> list[Finding] | None:
            findings = batch.book(booking, dry_run)
            is_wanted = entry and is_busy and findings == [] and self._prebookings.is_wanted(entry.namespace)
            if entry and is_wanted and not self._deferred and (prebooking := batch.prebook(entry)):
                self._prebookings.offer(prebooking, basis)
            return findings

        seconds = seconds if booking.enforced or booking.quota else min(seconds, UNENFORCED_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                return await self._ask(judge, fail, dry_run)
        except TimeoutError:
            return booking.retry("the ledger of totals did not answer in time")

    async def book_releases(self, releases: Sequence[Release]) -> list[Pod]:
        """Book the releases, and return the pods that were booked.

        Their gates must come off within `RELEASE_WITHIN_SECONDS`.
        """
        return await self._ask(lambda batch: batch.book_releases(releases), lambda problem, is_behind: [], False)

    async def drain(self) -> None:
        """Give back the prebooked cards, which would otherwise stay booked until they expire."""
        if self._prebookings.stop():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ask(lambda batch: True, lambda *_: True, False), CATCH_UP_SECONDS)

    def _ask(
        self, judge: Callable[[Batch], T | None], fail: Callable[[str, bool], T], dry_run: bool
    ) -> asyncio.Future[T]:
        request = _Request(judge, fail, dry_run, asyncio.get_running_loop().create_future())
        self._requests.append(request)
        self._wake.set()
        return request.answer

    async def run(self) -> None:
        await self._cache.synced.wait()
        await run_all(run_loop("keeping the ledger", self._serve), run_loop("sweeping the ledger", self._sweep))

    async def _serve(self) -> Requeue:
        await self._wake.wait()
        self._wake.clear()
        try:
            async with asyncio.timeout(ROUND_SECONDS):
                while not await self._attempt():  # noqa: ASYNC110 (the jitter keeps replicas from colliding again)
                    await asyncio.sleep(random.uniform(0, 0.005))
            self._errors.clear()
        except (ApiError, TimeoutError, _Unavailable) as error:
            problem = str(error) if isinstance(error, _Unavailable) else "the ledger of totals cannot be reached"
            cause = str(error) or "timed out"
            self._errors.report(f"cannot use the ConfigMap {self._cache.namespace}/{NAME}: {cause}", problem)
            self._fail(problem, is_behind=isinstance(error, _Behind))
        except Exception:
            log.exception("keeping the ledger failed")
            self._fail(_FAILED)
        return Requeue()

    def _fail(self, problem: str, is_behind: bool = False) -> None:
        self._last_written_version = None
        requests, self._requests = self._requests, []
        for request in requests:
            if not request.answer.done():
                request.answer.set_result(request.fail(problem, is_behind))

    async def _attempt(self) -> bool:
        """Judge the waiting requests, write the ledger and answer them. Return False if it must be read again first."""
        # Most often nobody else has written since, and the write itself will tell.
        is_guess = self._last.resource_version == self._last_written_version and any(
            not pending.dry_run for pending in self._requests
        )
        # A request that comes during the read may be newer than what is read, so it waits for the next round.
        count = min(len(self._requests), _LARGEST_BATCH)
        contents, version = self._last if is_guess else await self._read()
        if self._cache.age() > STALE_SECONDS:
            raise _Unavailable("gpuwarden's cache is out of date")
        if version != self._last_written_version:
            await self._catch_up(contents)
        usage = await self._cache.evaluate(LimitUsageIndex.current)
        # No await from here to the write: usage, entries and versions must be of one moment.
        now = time.time()
        entries, replaced = self._prebookings.replaced_in(contents.entries)
        expired = [entry for entry in entries if entry in self._expiry]
        unsettled = self._progress.unsettled([entry for entry in entries if entry not in self._expiry])
        failed = [entry for entry in expired if not self._progress.has_arrived(entry)]
        enforced = {name for name, policy in usage.policies.items() if policy.is_enforced}
        failures = updated_failures(contents.failures, failed, enforced, now)
        batch = Batch(
            usage, unsettled, now, self._expiry.known_for, failing_namespaces(failures, now), contents.contended
        )
        requests = [request for request in self._requests[:count] if not request.answer.done()]
        answers = [_answer(batch, request) for request in requests]
        can_settle = len(unsettled) < len(entries)
        if batch.has_booked or replaced or batch.contended != contents.contended or (can_settle and not requests):
            new_contents = Contents(
                tuple(batch.entries.values()), self._progress.seen(), now, failures, batch.contended
            )
            if not await self._write(new_contents, version):
                return False
            if self._prebookings.written(replaced):
                asyncio.get_running_loop().call_later(OPEN_SECONDS, self._wake.set)
        elif is_guess:
            self._last = self._last._replace(resource_version="")
            return False
        elif can_settle:
            self._settle_later()
        del self._requests[:count]
        if self._requests:
            self._wake.set()
        for request, findings in zip(requests, answers, strict=True):
            if findings is None:
                self._deferred.append(request)
                self._wake_soon()
            elif not request.answer.done():
                request.answer.set_result(findings)
        return True

    async def _catch_up(self, contents: Contents) -> None:
        """Wait until this replica's cache has come as far as that of the ledger's last writer, or raise _Behind."""
        deadline = time.monotonic() + CATCH_UP_SECONDS
        is_recent = abs(time.time() - contents.written) < FORGET_SECONDS
        seen = {
            kind: version
            for kind, version in contents.seen.items()
            if is_recent and self._impossible.get(kind) != version
        }
        with self._cache.subscribe() as changed:
            while not self._progress.has_reached(seen):
                if time.monotonic() > deadline:
                    self._unreached = seen
                    raise _Behind("this replica's cache is behind the others'")
                changed.clear()
                # A list or a bookmark moves a cache forward without changing anything in it.
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), POLL_SECONDS)

    async def _read(self) -> _Reading:
        stored = await self._api.get("ConfigMap", NAME, self._cache.namespace)
        version = stored["metadata"]["resourceVersion"] if stored else ""
        if version and version == self._last.resource_version:
            return self._last
        try:
            return self._remember(read_contents(stored) if stored else Contents(), version)
        except UnreadableLedger as error:
            if self._unreadable[0] != version:
                self._unreadable = version, time.monotonic()
            # Whatever it held has expired by then.
            if time.monotonic() - self._unreadable[1] > EXPIRY_SECONDS:
                return self._remember(Contents(), version)
            raise _Unavailable(f"the ledger of totals cannot be read and will be replaced: {error}") from None

    async def _write(self, contents: Contents, version: str) -> bool:
        """Store the ledger by compare-and-swap. Return False if another replica wrote it first."""
        config_map = as_config_map(contents, self._cache.namespace, version)
        try:
            stored = await (self._api.replace if version else self._api.create)(config_map)
        except ApiError as error:
            if error.status != 409 and not (version and error.status == 404):
                raise
            self._last_written_version = None
            return False
        self._last_written_version = self._remember(contents, stored["metadata"]["resourceVersion"]).resource_version
        return True

    def _remember(self, contents: Contents, version: str) -> _Reading:
        self._last, self._uids = _Reading(contents, version), {entry.uid for entry in contents.entries}
        self._expiry.track(contents.entries)
        return self._last

    def _object_changed(self, uid: str) -> None:
        if uid in self._uids:
            if self._deferred:
                self._retry_deferred()
            self._settle_later()

    def _settle_later(self) -> None:
        """Schedule the removal of the entries whose objects have arrived.

        Every replica ignores such an entry, so removals can wait and share one write.
        """

        def ring() -> None:
            self._settling = None
            self._wake.set()

        self._settling = self._settling or asyncio.get_running_loop().call_later(SETTLE_SECONDS, ring)

    def _retry_deferred(self) -> None:
        # At the back, because a round that is under way has counted those in front.
        self._requests += self._deferred
        self._deferred = []
        self._wake.set()

    def _wake_soon(self) -> None:
        def ring() -> None:
            self._alarm = None
            self._retry_deferred()

        self._alarm = self._alarm or asyncio.get_running_loop().call_later(POLL_SECONDS, ring)

    async def _sweep(self) -> Requeue:
        """Find the entries of creates that failed, and start a round that settles those left by a dead replica."""
        await self._expiry.sweep(self._last.contents.entries)
        with suppress(ApiError):
            await self._find_impossible_versions()
        if limits_with_totals(self._cache.context.policies) or self._uids:
            self._wake.set()
        return Requeue(SWEEP_SECONDS)

    async def _find_impossible_versions(self) -> None:
        """Note the awaited resourceVersions that the cluster itself has not reached, as after a restore of etcd."""
        unreached, self._unreached = self._unreached, {}
        for kind, version in unreached.items():
            if not self._progress.has_reached({kind: version}):
                pages = [page async for page in self._api.pages(kind, self._cache.namespace)]
                if version > int(pages[0].metadata.resource_version):
                    self._impossible[kind] = version


def _answer(batch: Batch, request: _Request) -> object:
    """Return the answer to one request. An exception fails only that request, and not the whole batch."""
    try:
        return request.judge(batch)
    except Exception:
        log.exception("a booking failed")
        return request.fail(_FAILED, True)


class MemoryLedger:
    """The ledger for serving a snapshot, which never shows what was admitted. Entries stay until the server stops."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._entries: dict[EntryIdentity, LedgerEntry] = {}
        self._assumed: AssumedUsage | None = None

    async def book(self, booking: Booking, dry_run: bool, seconds: float) -> list[Finding]:
        if not booking.policies:
            return []
        usage = LimitUsageIndex.current(self._cache.context, booking.attrs.now, None)
        if self._assumed is None or self._assumed.usage is not usage:
            self._assumed = AssumedUsage(usage, self._entries.values(), in_flight=False)
        entry = booking.entry(Budget(STEPS_PER_STORED_POD))
        findings = booking.findings(self._assumed, entry)
        if not dry_run and not any(finding.policy.is_enforced for finding in findings):
            self._entries[entry.identity] = entry
            self._assumed.add(entry)
        return findings

    async def drain(self) -> None:
        """Do nothing, since nothing is prebooked."""

    async def run(self) -> None:
        """Do nothing, since no entry arrives or expires."""
