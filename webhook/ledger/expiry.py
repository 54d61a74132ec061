"""Finds the entries of creates that failed, and the namespaces where that keeps happening."""

import re
import time
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress

from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.ledger.format import Failures, PrebookedEntry
from webhook.ledger.progress import Progress
from webhook.model.pods.pod import QUEUE_GATE
from webhook.rules.device_limit.totals import EntryIdentity, LedgerEntry

EXPIRY_SECONDS = 45
"""The API server gives up on a create after 34 s. The rest is for clocks that differ."""
USUAL_SECONDS = 3
"""Nearly every create is stored within this, so no entry goes sooner, however far apart the clocks are."""
RELEASE_WITHIN_SECONDS = 10
"""A release that is sent later than this after its booking might outlast it."""
FAILING_SECONDS = 180
"""How long a namespace counts as failing after its second failure, and each further one."""
FORGIVEN_SECONDS = 600
_MOST_FAILING = 256
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")

_Key = tuple[EntryIdentity, float]


class Expiry:
    def __init__(self, api: Api, progress: Progress) -> None:
        self._api, self._progress = api, progress
        self._first_read: dict[_Key, float] = {}
        self._expired: set[_Key] = set()
        self._newest_pod: dict[_Key, int] = {}
        """For each abandoned prebooking, a resourceVersion at least as new as every pod that was admitted on it."""

    def __contains__(self, entry: LedgerEntry) -> bool:
        return _key(entry) in self._expired

    def track(self, entries: Iterable[LedgerEntry]) -> None:
        """Note when each entry was first read, and forget the entries that are gone. Pass all that the ledger has."""
        now = time.monotonic()
        self._first_read = {key: self._first_read.get(key, now) for key in map(_key, entries)}
        self._expired &= self._first_read.keys()
        self._newest_pod = {key: version for key, version in self._newest_pod.items() if key in self._first_read}

    async def sweep(self, entries: Iterable[LedgerEntry]) -> None:
        """Mark as expired each old entry whose object will not appear."""
        for entry in entries:
            with suppress(ApiError):
                if entry not in self and self._age(entry) > EXPIRY_SECONDS and not await self._is_on_its_way(entry):
                    self._expired.add(_key(entry))

    def known_for(self, entry: LedgerEntry) -> float:
        """Return the seconds since this replica first read the entry. No other replica's clock affects that."""
        now = time.monotonic()
        return now - self._first_read.get(_key(entry), now)

    def _age(self, entry: LedgerEntry) -> float:
        """Return the entry's age in seconds.

        Whatever time it states, it was booked before this replica first read it.
        """
        known = self.known_for(entry)
        return known if known < USUAL_SECONDS else max(time.time() - entry.booked, known)

    async def _is_on_its_way(self, entry: LedgerEntry) -> bool:
        """Return whether the entry is still needed, because the cache has yet to show its write.

        An open watch may be any distance behind, so only the API server can say that a create failed.
        """
        # A release also counts as arrived where a cache that lags has not even seen its pod.
        if not entry.is_release and self._progress.has_arrived(entry):
            return entry.kind != "Pod" and self._age(entry) < 2 * EXPIRY_SECONDS
        if not (_NAME.fullmatch(entry.namespace) and _NAME.fullmatch(entry.name)):
            return False
        if isinstance(entry, PrebookedEntry):
            return not self._progress.has_reached({"Pod": await self._newest_pod_under(entry)})
        stored = await self._api.get(entry.kind, entry.name, entry.namespace)
        if stored is None:
            return False
        metadata = stored["metadata"]
        if entry.is_release:
            is_gated = {"name": QUEUE_GATE} in stored["spec"].get("schedulingGates", ())
            return metadata["uid"] == entry.uid and not is_gated
        return bool(
            int(metadata["resourceVersion"]) > entry.replaced_version
            if entry.replaced_version
            else metadata["uid"] == entry.uid
        )

    async def _newest_pod_under(self, entry: LedgerEntry) -> int:
        """Return the resourceVersion that the cache must reach before this prebooking can go.

        Nobody knows the names of its pods, so the cache must have every pod that the namespace had when it expired.
        """
        if (newest := self._newest_pod.get(_key(entry))) is None:
            pods = self._api.list("Pod", entry.namespace)
            newest = max([int(pod["metadata"]["resourceVersion"]) async for pod in pods], default=0)
            self._newest_pod[_key(entry)] = newest
        return newest


def updated_failures(
    before: Mapping[str, Failures], failed: Iterable[LedgerEntry], enforced: Container[str], now: float
) -> dict[str, Failures]:
    """Return each namespace's record of failed creates, with those in `failed` added and old records dropped."""
    failures = {name: record for name, record in before.items() if abs(now - record.latest) < FORGIVEN_SECONDS}
    for entry in (entry for entry in failed if not (entry.is_release or isinstance(entry, PrebookedEntry))):
        if _NAME.fullmatch(entry.namespace) and any(
            charge.cards and charge.policy in enforced for charge in entry.charges
        ):
            record = failures.pop(entry.namespace, None)
            is_further = record is not None and (record.rounds > 1 or entry.booked > record.latest)
            failures[entry.namespace] = Failures(2 if is_further else 1, now)
    return dict(list(failures.items())[-_MOST_FAILING:])


def failing_namespaces(failures: Mapping[str, Failures], now: float) -> set[str]:
    return {
        name for name, record in failures.items() if record.rounds > 1 and abs(now - record.latest) < FAILING_SECONDS
    }


def _key(entry: LedgerEntry) -> _Key:
    return entry.identity, entry.booked
