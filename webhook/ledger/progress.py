"""How far one replica's cache has come: which entries it has no more need of, and whether others are ahead of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from webhook.cache.cache import ClusterCache
from webhook.model.memo import Memo
from webhook.model.pods.pod import QUEUE_GATE
from webhook.rules.device_limit.totals import LedgerEntry

KINDS = ("Pod", "ResourceClaim", "ResourceClaimTemplate")


class Progress:
    def __init__(self, cache: ClusterCache, on_change: Callable[[str], None]) -> None:
        """Follow the cache, and call `on_change` with the uid of each device pod, claim or template that changes."""
        self._cache = cache
        self._on_change = on_change
        self._newest: dict[str, int] = {}
        self._departed: Memo[str, bool] = Memo(8192)
        cluster = cache.cluster
        records = cluster.pods, cluster.claims, cluster.templates
        self._records: dict[str, Mapping[str, Any]] = dict(zip(KINDS, records, strict=True))
        cluster.listeners.append(self._changed)

    def has_reached(self, seen: Mapping[str, int]) -> bool:
        return all(self._position(kind) >= version for kind, version in seen.items())

    def seen(self) -> dict[str, int]:
        """Return the resourceVersion of the newest object of each kind.

        These are versions of real objects, which every watch passes. A watch might wait a minute for that of a
        bookmark.
        """
        for kind, version in self._newest.items():
            if version > self._position(kind) and not self._cache.reflectors[kind].age():
                self._newest[kind] = self._position(kind)  # etcd was restored.
        return {kind: self._newest.get(kind, 0) for kind in KINDS}

    def has_arrived(self, entry: LedgerEntry) -> bool:
        key = f"{entry.namespace}/{entry.name}"
        if entry.replaced_version:
            return (
                int(self._cache.cluster.version(entry.kind, key) or self._position(entry.kind)) > entry.replaced_version
            )
        record = self._records[entry.kind].get(key)
        if entry.is_release:
            # Whoever booked it had seen the pod, and this cache has come at least as far.
            return record is None or record.uid != entry.uid or QUEUE_GATE not in record.spec.gates
        return (record is not None and record.uid == entry.uid) or bool(self._departed.get(entry.uid))

    def unsettled(self, entries: Sequence[LedgerEntry]) -> list[LedgerEntry]:
        """Return the entries that still say something that the cache does not."""
        pods = [entry for entry in entries if entry.kind == "Pod" and not self.has_arrived(entry)]
        lightest: dict[tuple[str, str], Any] = {}
        for policy, usage_key, cards, template in (charge for entry in pods for charge in entry.charges):
            for key in (policy, usage_key), (policy, template):
                lightest[key] = min(cards, lightest.get(key, cards))

        def is_needed(claim: LedgerEntry) -> bool:
            if not self.has_arrived(claim):
                return True
            return any(lightest.get((policy, key), cards) < cards for policy, key, cards, _ in claim.charges)

        return pods + [entry for entry in entries if entry.kind != "Pod" and is_needed(entry)]

    def _position(self, kind: str) -> int:
        return int(self._cache.reflectors[kind].resource_version or 0)

    def _changed(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind not in self._records:
            return
        if old and (new is None or new.uid != old.uid) and (kind != "Pod" or old.spec.wants_devices):
            self._departed.put(old.uid, True)
        if new and (kind != "Pod" or new.spec.wants_devices):
            version = int(self._cache.cluster.version(kind, key) or 0)
            self._newest[kind] = max(version, self._newest.get(kind, 0))
            self._on_change(new.uid)
