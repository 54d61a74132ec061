"""One batch of bookings, judged against one reading of the ledger and one moment of the cache."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from fractions import Fraction

from webhook.ledger.format import PrebookedEntry, size_of
from webhook.ledger.prebooking import FEWEST_PODS, MOST_PODS, PART_OF_ROOM, prebooking_like, space_for
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.rules.attributes import Finding
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.device_limit.booking import Booking
from webhook.rules.device_limit.caps import LimitPolicy
from webhook.rules.device_limit.releases import Release, together
from webhook.rules.device_limit.totals import AssumedUsage, EntryIdentity, LedgerEntry
from webhook.rules.device_limit.usage import LimitUsageIndex

MOST_BYTES = 512 << 10
MOST_UNENFORCED_BYTES = 128 << 10
MOST_RELEASE_BYTES = 320 << 10
PART_IN_FLIGHT = Fraction(1, 4)
"""The part of the remaining room that one namespace or controller may take with creates that have not appeared."""
MOST_BYTES_PER_NAMESPACE = int(MOST_BYTES * PART_IN_FLIGHT)
OVERDUE_SECONDS = 5
CONTENDED_SECONDS = 20
_RIVAL = "another claim for its PodGroup was admitted but has not appeared"


class _Space:
    """Shares out the ledger's bytes. A namespace gets a part of what the others have left, so a few cannot take all."""

    def __init__(self, most: int) -> None:
        self._free = most
        self._used: Counter[str] = Counter()

    def has_room(self, namespace: str, size: int) -> bool:
        used = self._used[namespace]
        return not size or used + size <= (self._free + used) * PART_IN_FLIGHT

    def take(self, namespace: str, size: int) -> None:
        self._free -= size
        self._used[namespace] += size


class Batch:
    def __init__(
        self,
        usage: LimitUsageIndex,
        entries: Iterable[LedgerEntry],
        now: float,
        known_for: Callable[[LedgerEntry], float],
        failing: Container[str] = (),
        contended: float = 0,
    ) -> None:
        """Start a batch from the ledger's entries.

        `known_for` returns how many seconds ago this replica first read an entry. `failing` has the namespaces whose
        creates have failed again and again.
        """
        self.entries: dict[EntryIdentity, LedgerEntry] = {}
        self.has_booked = False
        self.contended = contended
        self._now, self._known_for, self._failing = now, known_for, failing
        self._assumed = AssumedUsage(usage)
        self._unenforced = {name for name, policy in usage.policies.items() if not policy.is_enforced}
        self._space, self._unenforced_space = _Space(MOST_BYTES), _Space(MOST_UNENFORCED_BYTES)
        self._release_bytes = 0
        self._enforced_in: defaultdict[str, list[LedgerEntry]] = defaultdict(list)
        self._pod_names: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for entry in entries:
            self._add(entry)

    def book(self, booking: Booking, dry_run: bool) -> list[Finding] | None:
        """Book the create or edit unless an enforced policy objects, and return the findings.

        Return None if the answer must wait for earlier creates of the namespace to appear.
        """
        namespace, budget = booking.attrs.namespace, Budget(4 * STEPS_PER_STORED_POD)
        entry, earlier = booking.entry(budget, self._pod_names[namespace]), self._enforced_in[namespace]
        over_totals = booking.findings(self._assumed, entry)
        findings = booking.findings(self._without_fresh_prebookings(), entry) if over_totals else []
        findings += booking.cap_findings(entry, earlier, budget)
        findings += booking.quota.findings(self.entries.values()) if booking.quota else ()
        if any(finding.policy.is_enforced for finding in findings):
            return findings
        if any(finding.policy.is_enforced for finding in over_totals):
            self._note_contention()
            return None
        if booking.enforced and (rivals := booking.rivals(entry, earlier)):
            return None if self._may_appear(rivals) else findings + booking.retry(_RIVAL, "in a minute")
        for policy, added_cards in self._assumed.increases(entry).items():
            if policy.is_enforced and (crowding := self._crowding(entry, policy, added_cards)):
                holder, blocking = crowding
                if self._may_appear(blocking):
                    return None
                problem = f"its {holder}'s earlier pods or claims were admitted but have not appeared"
                remedy = "retry in a few minutes; events say what else refused them"
                return [*findings, Finding(policy, "total-retry", problem, remedy, retryable=True)]
        enforced = self._enforced_part(entry)
        size = size_of(enforced) if enforced else 0
        if not self._space.has_room(namespace, size):
            if self._may_appear(earlier):
                return None
            return findings + booking.retry("too many creates are in flight", "in a minute")
        entry_to_store = entry if self._unenforced_space.has_room(namespace, size_of(entry) - size) else enforced
        if entry_to_store and not dry_run:
            self._add(entry_to_store)
            self.has_booked = True
        return findings

    def prebook(self, model_entry: LedgerEntry) -> LedgerEntry | None:
        """Book cards for more pods like one that was just booked, and return the new entry.

        Return None unless that takes only a small part of the room under every total.
        """
        namespace, pods = model_entry.namespace, MOST_PODS
        for charge in model_entry.charges:
            if not (charge.cards and (policy := self._assumed.usage.policies.get(charge.policy))):
                return None
            for total in self._assumed.totals(policy, namespace):
                pods = min(pods, (total.limit - total.stored - total.booked) * PART_OF_ROOM // charge.cards)
        is_contended = abs(self._now - self.contended) < CONTENDED_SECONDS
        if not model_entry.charges or pods < FEWEST_PODS or namespace in self._failing or is_contended:
            return None
        entry = prebooking_like(model_entry, pods, self._now)
        increases = self._assumed.increases(entry).items()
        is_crowding = any(
            self._crowding(entry._replace(controller=model_entry.controller), *increase) for increase in increases
        )
        spaces = (
            self._space,
            *([self._unenforced_space] if self._enforced_part(model_entry) is not model_entry else ()),
        )
        if is_crowding or not all(space.has_room(namespace, space_for(entry)) for space in spaces):
            return None
        self._add(entry)
        return entry

    def book_releases(self, releases: Iterable[Release]) -> list[Pod]:
        """Book the releases that the totals allow, and return the pods whose gates may come off.

        The totals take a group whole or not at all, but a ledger that is nearly full may take it in parts.
        """
        booked: list[Pod] = []
        for release in releases:
            entries = release.entries(self._now)
            if _is_over(self._assumed, group := together(entries)):
                if not _is_over(self._without_fresh_prebookings(), group):
                    self._note_contention()
                continue
            for pod, entry in zip(release.pods, entries, strict=True):
                if (size := size_of(entry)) > MOST_BYTES_PER_NAMESPACE:
                    break
                if self._release_bytes + size > MOST_RELEASE_BYTES:
                    return booked
                self._add(entry)
                self.has_booked = True
                booked.append(pod)
        return booked

    def _add(self, entry: LedgerEntry) -> None:
        self.entries[entry.identity] = entry
        self._assumed.add(entry)
        if entry.is_release:
            # It is sure to appear, so it crowds nobody out.
            self._release_bytes += size_of(entry)
            return
        enforced = self._enforced_part(entry)
        size = space_for(enforced) if enforced else 0
        self._space.take(entry.namespace, size)
        if enforced is not entry:
            self._unenforced_space.take(entry.namespace, space_for(entry) - size)
        if enforced:
            self._enforced_in[entry.namespace].append(enforced)
        if entry.kind == "Pod":
            self._pod_names[entry.namespace][entry.uid] = entry.name

    def _enforced_part(self, entry: LedgerEntry) -> LedgerEntry | None:
        """Return the entry without its charges to unenforced policies, or None if nothing is left of it."""
        charges = tuple(charge for charge in entry.charges if charge.policy not in self._unenforced)
        if len(charges) == len(entry.charges):
            return entry
        return entry._replace(charges=charges) if charges or entry.sums or entry.sizes else None

    def _without_fresh_prebookings(self) -> AssumedUsage:
        """Return the usage without recent prebookings.

        Their cards may be about to come back, so they are a reason to wait, but not to refuse or warn.
        """
        certain = [
            entry
            for entry in self.entries.values()
            if not (isinstance(entry, PrebookedEntry) and self._may_appear((entry,)))
        ]
        return self._assumed if len(certain) == len(self.entries) else AssumedUsage(self._assumed.usage, certain)

    def _note_contention(self) -> None:
        """Record that a booking had to wait for prebooked cards.

        Every replica then stops prebooking for a while. Otherwise one prebooking after another could starve the
        booking.
        """
        if abs(self._now - self.contended) > CONTENDED_SECONDS / 2:
            self.contended = self._now

    def _may_appear(self, entries: Iterable[LedgerEntry]) -> bool:
        """Return whether any of the entries is so recent that its object may still appear."""
        return any(self._known_for(entry) < OVERDUE_SECONDS for entry in entries)

    def _crowding(
        self, entry: LedgerEntry, policy: LimitPolicy, added_cards: Amount
    ) -> tuple[str, list[LedgerEntry]] | None:
        """Return "controller" or "namespace", with its entries, if it already has too many cards in flight, or else
        None.

        Without this bound, creates that fail after admission could take the whole total.
        """
        namespace = entry.namespace
        earlier = self._enforced_in[namespace]
        totals = {total.field: total for total in self._assumed.totals(policy, namespace)}
        if entry.controller:
            siblings = [other for other in earlier if other.controller == entry.controller]
            charges = (charge for sibling in siblings for charge in sibling.charges if charge.policy == policy.name)
            in_flight = sum({charge.usage_key: charge.cards for charge in charges}.values())
            if (
                in_flight
                and in_flight + added_cards
                > min(total.limit - total.stored for total in totals.values()) * PART_IN_FLIGHT
            ):
                return "controller", siblings
        if (total := totals.get("maxTotal")) and not _is_for_one_namespace(policy):
            in_flight = self._assumed.booked_for_creates(policy, namespace)
            if not isinstance(entry, PrebookedEntry):
                # Prebookings are no sign of failing creates, and a dead replica's would stop the namespace for long.
                in_flight -= sum(_cards_under(policy, other) for other in earlier if isinstance(other, PrebookedEntry))
            left = total.limit - total.stored - (total.booked - in_flight)
            if (in_flight or namespace in self._failing) and in_flight + added_cards > left * PART_IN_FLIGHT:
                return "namespace", earlier
        return None


def _is_over(assumed: AssumedUsage, entry: LedgerEntry) -> bool:
    return any(finding.policy.is_enforced for finding in assumed.findings(entry))


def _cards_under(policy: LimitPolicy, entry: LedgerEntry) -> Amount:
    return sum(charge.cards for charge in entry.charges if charge.policy == policy.name)


def _is_for_one_namespace(policy: LimitPolicy) -> bool:
    patterns = policy.spec.match.namespaces if policy.spec.match else ()
    return len(patterns) == 1 and not set(patterns[0]) & set("*?[")
