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
from webhook.rules.device_limit.booking import Booking
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge, pod_usage_key

OPEN_SECONDS = 1
BUSY_SECONDS = 0.5
"""A namespace is busy if two of its creates come within this."""
PART_OF_ROOM = Fraction(1, 8)
FEWEST_PODS, MOST_PODS = 8, 64
MOST_UNREPLACED = 32
"""The most closed prebookings that may await replacement. While writes fail, each one leaves another behind."""


@dataclass
class _Prebooking:
    entry: LedgerEntry
    basis: object
    closes_at: float
    left: dict[str, Amount]
    bytes_left: int
    admitted: list[LedgerEntry] = field(default_factory=list)


def may_be_prebooked(booking: Booking) -> bool:
    """Return whether a prebooking may cover this booking, which must be the create of a pod.

    What a pod with claims is charged can depend on other entries, and a share's quota is not prebooked.
    """
    pod = booking.attrs.pod
    return pod is not None and not (pod.spec.claims or booking.is_edit or booking.quota)


def basis_of(context: PolicyContext) -> object:
    """Return a value that changes whenever a total, or what stored pods use of it, can change without a booking.

    A prebooking ends when this value changes.
    """
    return context.policies, context.cluster.namespace_revision, context.cluster.catalog_revision


def space_for(entry: LedgerEntry) -> int:
    """Return the bytes of the ledger that an entry needs. A prebooking needs those of the entries that replace it."""
    return size_of(entry) * (MOST_PODS if isinstance(entry, PrebookedEntry) else 1)


def prebooking_like(entry: LedgerEntry, pods: int, now: float) -> PrebookedEntry:
    """Return an entry that holds the cards of this many pods like that of `entry`, under a name that no pod has."""
    name = f"gpuwarden-prebooking-{secrets.token_hex(8)}"
    key = pod_usage_key(entry.namespace, name)
    charges = tuple(LimitCharge(policy, key, pods * cards) for policy, cards in _cards(entry).items())
    return PrebookedEntry("Pod", entry.namespace, name, name, "", now, charges)


class Prebookings:
    """One replica's prebookings. Each is offered, opens once it is written, and stays closed until it is replaced."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_create: Memo[str, float] = Memo(1024)
        self._offered: list[_Prebooking] = []
        self._open: dict[str, _Prebooking] = {}
        self._closed: list[_Prebooking] = []
        self._has_stopped = False

    def admit(self, entry: LedgerEntry, basis: object) -> bool:
        """Charge the create to its namespace's open prebooking, and return whether that covered it.

        A prebooking that cannot cover the create is closed.
        """
        if (prebooking := self._open.get(entry.namespace)) is None:
            return False
        cards, size = _cards(entry), size_of(entry)
        is_valid = prebooking.basis == basis and self._clock() < prebooking.closes_at and size <= prebooking.bytes_left
        if not (is_valid and all(amount <= prebooking.left.get(policy, 0) for policy, amount in cards.items())):
            self._closed.append(self._open.pop(entry.namespace))
            return False
        for policy, amount in cards.items():
            prebooking.left[policy] -= amount
        prebooking.bytes_left -= size
        prebooking.admitted.append(entry)
        return True

    def is_busy(self, namespace: str) -> bool:
        """Note a create in the namespace, and return whether it closely follows the last.

        Call it once for each create.
        """
        now, last = self._clock(), self._last_create.get(namespace)
        self._last_create.put_weighed(namespace, now, len(namespace))
        return last is not None and now - last < BUSY_SECONDS

    def is_wanted(self, namespace: str) -> bool:
        is_offered = any(prebooking.entry.namespace == namespace for prebooking in self._offered)
        return not (self._has_stopped or is_offered or namespace in self._open or len(self._closed) >= MOST_UNREPLACED)

    def offer(self, entry: LedgerEntry, basis: object) -> None:
        """Note a prebooking that is about to be written. Its time runs from now, before the write."""
        self._offered.append(_Prebooking(entry, basis, self._clock() + OPEN_SECONDS, _cards(entry), space_for(entry)))

    def stop(self) -> bool:
        """Stop prebooking, because the replica is shutting down.

        Return whether any prebooking must still be replaced.
        """
        self._has_stopped = True
        return bool(self._offered or self._open or self._closed)

    def replaced_in(self, entries: Iterable[LedgerEntry]) -> tuple[list[LedgerEntry], int]:
        """Start a round: return the entries with each closed prebooking replaced by the creates that it admitted.

        The second value is the number of prebookings that were replaced.
        """
        # The write of an offer that is still here has failed, which does not say that it was not stored.
        self._closed += self._offered
        self._offered, now = [], self._clock()
        for namespace in [
            name for name, prebooking in self._open.items() if self._has_stopped or now >= prebooking.closes_at
        ]:
            self._closed.append(self._open.pop(namespace))
        closed = {prebooking.entry.identity for prebooking in self._closed}
        by_identity = {entry.identity: entry for entry in entries if entry.identity not in closed}
        by_identity |= {entry.identity: entry for prebooking in self._closed for entry in prebooking.admitted}
        return list(by_identity.values()), len(closed)

    def written(self, replaced: int) -> bool:
        """End a round that has stored its entries. Return whether a prebooking has opened."""
        del self._closed[:replaced]
        offered, self._offered = self._offered, []
        self._open |= {prebooking.entry.namespace: prebooking for prebooking in offered}
        return bool(offered)


def _cards(entry: LedgerEntry) -> dict[str, Amount]:
    cards: dict[str, Amount] = {}
    for charge in entry.charges:
        cards[charge.policy] = cards.get(charge.policy, 0) + charge.cards
    return cards
