"""Cards that a replica books ahead for a busy namespace, so that its next pods need no write before their answer.

To every other replica, a prebooking is a create in flight. Its owner admits pods from it for a second at most, and
then puts their own entries in its place. If the owner dies first, the prebooking still covers them.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from webhook.ledger.format import PrebookedEntry, size_of
from webhook.model.memo import Memo
from webhook.model.quantity import Amount
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.assumed import LedgerEntry
from webhook.rules.device_limit.totals import Booking
from webhook.rules.device_limit.usage import LimitCharge, pod_usage_key

OPEN_SECONDS = 1
BUSY_SECONDS = 0.5
"""A namespace is busy if two of its creates come within this."""
PART_OF_ROOM = Fraction(1, 8)
FEWEST_PODS, MOST_PODS = 8, 64
MOST_UNREPLACED = 32
"""While writes fail, each leaves a closed prebooking behind."""


@dataclass
class _Prebooking:
    entry: LedgerEntry
    basis: object
    closes_at: float
    left: dict[str, Amount]
    bytes_left: int
    admitted: list[LedgerEntry] = field(default_factory=list)


def may_be_prebooked(booking: Booking) -> bool:
    """What a pod with claims holds can depend on other entries, and a share's quota is not prebooked."""
    pod = booking.attrs.pod
    return pod is not None and not (pod.spec.claims or booking.is_edit or booking.quota)


def basis_of(context: PolicyContext) -> object:
    """What can change a total, or what stored pods hold of it, with no booking. A prebooking ends when it changes."""
    return context.policies, context.cluster.namespace_revision, context.cluster.catalog_revision


def space_for(entry: LedgerEntry) -> int:
    """Bytes of the ledger. A prebooking needs them for the entries that will replace it."""
    return size_of(entry) * (MOST_PODS if isinstance(entry, PrebookedEntry) else 1)


def prebooking_like(entry: LedgerEntry, pods: int, now: float) -> PrebookedEntry:
    """Return an entry that holds the cards of this many pods like that of `entry`, under a name that no pod has."""
    name = f"gpuwarden-prebooking-{secrets.token_hex(8)}"
    key = pod_usage_key(entry.namespace, name)
    charges = tuple(LimitCharge(policy, key, pods * cards) for policy, cards in _cards(entry).items())
    return PrebookedEntry("Pod", entry.namespace, name, name, "", now, charges)


class Prebookings:
    """Those of one replica. One is offered, opens once it is written, and is closed until it has been replaced."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_create: Memo[str, float] = Memo(1024)
        self._offered: list[_Prebooking] = []
        self._open: dict[str, _Prebooking] = {}
        self._closed: list[_Prebooking] = []
        self._has_stopped = False

    def admit(self, entry: LedgerEntry, basis: object) -> bool:
        """Whether an open prebooking covers this create. If not, the namespace's is closed."""
        if (own := self._open.get(entry.namespace)) is None:
            return False
        cards, size = _cards(entry), size_of(entry)
        is_valid = own.basis == basis and self._clock() < own.closes_at and size <= own.bytes_left
        if not (is_valid and all(amount <= own.left.get(policy, 0) for policy, amount in cards.items())):
            self._closed.append(self._open.pop(entry.namespace))
            return False
        for policy, amount in cards.items():
            own.left[policy] -= amount
        own.bytes_left -= size
        own.admitted.append(entry)
        return True

    def is_busy(self, namespace: str) -> bool:
        """Ask once for each create."""
        now, last = self._clock(), self._last_create.get(namespace)
        self._last_create.put_weighed(namespace, now, len(namespace))
        return last is not None and now - last < BUSY_SECONDS

    def is_wanted(self, namespace: str) -> bool:
        is_offered = any(own.entry.namespace == namespace for own in self._offered)
        return not (self._has_stopped or is_offered or namespace in self._open or len(self._closed) >= MOST_UNREPLACED)

    def offer(self, entry: LedgerEntry, basis: object) -> None:
        """Its time runs from before the write."""
        self._offered.append(_Prebooking(entry, basis, self._clock() + OPEN_SECONDS, _cards(entry), space_for(entry)))

    def stop(self) -> bool:
        """For a replica that is shutting down. Whether it has any to replace."""
        self._has_stopped = True
        return bool(self._offered or self._open or self._closed)

    def replaced_in(self, entries: Iterable[LedgerEntry]) -> tuple[list[LedgerEntry], int]:
        """Starts a round: the entries with what closed prebookings have admitted in their place, and how many did."""
        # The write of an offer that is still here has failed, which does not say that it was not stored.
        self._closed += self._offered
        self._offered, now = [], self._clock()
        for namespace in [name for name, own in self._open.items() if self._has_stopped or now >= own.closes_at]:
            self._closed.append(self._open.pop(namespace))
        closed = {own.entry.identity for own in self._closed}
        kept = {entry.identity: entry for entry in entries if entry.identity not in closed}
        kept |= {entry.identity: entry for own in self._closed for entry in own.admitted}
        return list(kept.values()), len(closed)

    def written(self, replaced: int) -> bool:
        """Ends a round that has stored its entries. Whether a prebooking has opened."""
        del self._closed[:replaced]
        offered, self._offered = self._offered, []
        self._open |= {own.entry.namespace: own for own in offered}
        return bool(offered)


def _cards(entry: LedgerEntry) -> dict[str, Amount]:
    cards: dict[str, Amount] = {}
    for charge in entry.charges:
        cards[charge.policy] = cards.get(charge.policy, 0) + charge.cards
    return cards
