"""Checks `maxPerNamespace` and `maxTotal` against stored usage plus what was admitted and is not in the cache yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from webhook.model.quantity import Amount, format_amount
from webhook.model.text import plural
from webhook.rules.attributes import Finding
from webhook.rules.device_limit.caps import LimitPolicy
from webhook.rules.device_limit.late_claims import CappedSum, ClaimSize
from webhook.rules.device_limit.usage import Account, LimitCharge, LimitUsageIndex

EntryIdentity = tuple[str, str, str, str, bool]


class LedgerEntry(NamedTuple):
    """One admitted object. A pod's charges count at once, and a claim's or template's once a pod names it."""

    kind: str
    namespace: str
    name: str
    uid: str
    controller: str
    booked: float
    charges: tuple[LimitCharge, ...]
    sums: tuple[CappedSum, ...] = ()
    sizes: tuple[ClaimSize, ...] = ()
    replaced_version: int = 0
    """For an update, the resourceVersion that it replaces. `uid` is then the request's."""
    is_release: bool = False
    """Whether it is of a stored pod whose gate is about to be removed."""

    @property
    def identity(self) -> EntryIdentity:
        return self.kind, self.namespace, self.name, self.uid, self.is_release


class Total(NamedTuple):
    """One of a policy's two limits, as it stands for one namespace."""

    field: str
    code: str
    where: str
    limit: Amount
    stored: Amount
    booked: Amount


class _Booked:
    """What entries add to one account. A part that is both stored and booked counts as the larger of the two."""

    def __init__(self, stored: Account) -> None:
        self.stored = stored
        self.total: Amount = 0
        self.by_namespace: defaultdict[str, Amount] = defaultdict(int)
        self.released: defaultdict[str, Amount] = defaultdict(int)
        """The part of `by_namespace` that is for releases."""
        self.cards: dict[str, Amount] = {}
        self.by_template: defaultdict[str, set[str]] = defaultdict(set)
        self.claim_cards: dict[str, Amount] = {}

    def cards_in_use(self, usage_key: str) -> Amount:
        return max(self.cards.get(usage_key, 0), self.stored.cards.get(usage_key, 0))

    def keys_after(self, kind: str, charge: LimitCharge) -> Iterator[tuple[str, Amount]]:
        if kind == "Pod":
            by_claim, by_template = self.claim_cards.get(charge.usage_key, 0), self.claim_cards.get(charge.template, 0)
            yield charge.usage_key, max(charge.cards, by_claim, by_template)
        elif kind == "ResourceClaimTemplate":
            stored, booked = self.stored.by_template, self.by_template
            for usage_key in {*stored.get(charge.usage_key, ()), *booked.get(charge.usage_key, ())}:
                yield usage_key, charge.cards
        elif charge.usage_key in self.cards or charge.usage_key in self.stored.cards:
            yield charge.usage_key, charge.cards

    def add(self, entry: LedgerEntry, charge: LimitCharge) -> None:
        for usage_key, cards in self.keys_after(entry.kind, charge):
            cards_in_use = self.cards_in_use(usage_key)
            self.cards[usage_key] = max(cards_in_use, cards)
            self.total += self.cards[usage_key] - cards_in_use
            self.by_namespace[entry.namespace] += self.cards[usage_key] - cards_in_use
            if entry.is_release:
                self.released[entry.namespace] += self.cards[usage_key] - cards_in_use
        if entry.kind != "Pod":
            self.claim_cards[charge.usage_key] = max(charge.cards, self.claim_cards.get(charge.usage_key, 0))
        elif charge.template:
            self.by_template[charge.template].add(charge.usage_key)


class AssumedUsage:
    """Stored usage plus ledger entries. An instance is valid until the stored usage changes."""

    def __init__(self, usage: LimitUsageIndex, entries: Iterable[LedgerEntry] = (), in_flight: bool = True) -> None:
        """Add the entries to the stored usage. Unless `in_flight` is set, messages describe them as stored."""
        self.usage = usage
        self._in_flight = in_flight
        self._booked: dict[str, _Booked] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: LedgerEntry) -> None:
        for charge in entry.charges:
            if charge.policy in self.usage.policies:
                self._under(charge.policy).add(entry, charge)

    def increases(self, entry: LedgerEntry) -> dict[LimitPolicy, Amount]:
        """Return the cards that an entry would add, under each policy where it adds any."""
        added: dict[LimitPolicy, Amount] = {}
        for charge in entry.charges:
            if policy := self.usage.policies.get(charge.policy):
                booked = self._under(charge.policy)
                for usage_key, cards in booked.keys_after(entry.kind, charge):
                    if (more := cards - booked.cards_in_use(usage_key)) > 0:
                        added[policy] = added.get(policy, 0) + more
        return added

    def booked_for_creates(self, policy: LimitPolicy, namespace: str) -> Amount:
        booked = self._under(policy.name)
        return booked.by_namespace.get(namespace, 0) - booked.released.get(namespace, 0)

    def totals(self, policy: LimitPolicy, namespace: str) -> Iterator[Total]:
        booked = self._under(policy.name)
        if (limit := policy.spec.max_per_namespace) is not None:
            cards_in_use = booked.stored.by_namespace.get(namespace, 0), booked.by_namespace.get(namespace, 0)
            yield Total("maxPerNamespace", "namespace-total", f'in namespace "{namespace}"', limit, *cards_in_use)
        if (limit := policy.spec.max_total) is not None:
            yield Total("maxTotal", "cluster-total", "under this policy", limit, booked.stored.total, booked.total)

    def findings(self, entry: LedgerEntry) -> Iterator[Finding]:
        for policy, more in self.increases(entry).items():
            # What a pod shares with others adds nothing now, but it could not run without it.
            entry_cards = sum(charge.cards for charge in entry.charges if charge.policy == policy.name)
            alone = entry_cards if entry.kind == "Pod" else more
            for total in self.totals(policy, entry.namespace):
                if alone > total.limit:
                    yield too_large_finding(policy, entry.kind, alone, total)
                elif total.stored + total.booked + more > total.limit:
                    yield self._finding(policy, entry.kind, more, total)

    def _finding(self, policy: LimitPolicy, kind: str, more: Amount, total: Total) -> Finding:
        cards_in_use = f"{format_amount(total.stored + total.booked)} in use {total.where}"
        remedy = "wait for other pods to finish, or ask for fewer"
        if self._in_flight and total.stored + more <= total.limit:
            cards_in_use += f", {format_amount(total.booked)} of them by creates still in flight"
            remedy = "retry in a minute: a create that fails gives its cards back"
        problem = f"{_asks(kind, more)} on top of {cards_in_use}, {total.field} is {format_amount(total.limit)}"
        return Finding(policy, total.code, problem, remedy, retryable=True)

    def _under(self, policy: str) -> _Booked:
        if (booked := self._booked.get(policy)) is None:
            booked = self._booked[policy] = _Booked(self.usage.accounts[policy])
        return booked


def too_large_finding(policy: LimitPolicy, kind: str, cards: Amount, total: Total) -> Finding:
    problem = f"{_asks(kind, cards)}, {total.field} is {format_amount(total.limit)}"
    remedy = "ask for fewer" if total.limit else "these devices are not available here"
    return Finding(policy, total.code, problem, remedy)


def _asks(kind: str, cards: Amount) -> str:
    who = "the pod asks" if kind == "Pod" else "the pods that use it ask"
    return f"{who} for {plural(cards, 'card')}"
