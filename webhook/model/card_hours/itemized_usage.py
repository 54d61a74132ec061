"""Card-hours by namespace, share and GPU model together, and the sums that reports make of them."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from webhook.model.budget import Pause, paced
from webhook.model.card_hours.past_usage import RunningTotal, UsagePeriod, totals_after

HOUR, DAY = 3600, 86400
UNKNOWN = "(unknown)"
"""A model that nothing names, or a name that version 1 did not store."""
OTHER = "(other)"
"""Stands for the smallest users of a period that has too many to name."""

K = TypeVar("K")
UsageKey = Literal["namespace", "share", "model"]


class UsageAccount(Struct, frozen=True, order=True, gc=False):
    """Whom an amount of use is charged to."""

    namespace: str
    """Empty for use that counts only for the share, because the namespace is charged for it in another account."""
    share: str
    """Empty for use outside the shares."""
    model: str


class ItemizedPeriod(NamedTuple):
    """Card-seconds between two times."""

    start: int
    end: int
    used: Mapping[UsageAccount, float]
    version: int = 2
    """Of the stored format. Periods of different versions may overlap in time, but never have the same use."""

    @classmethod
    def of_version_1(cls, period: UsagePeriod) -> "ItemizedPeriod":
        """Return a period that has sums by namespace and by share, with all else unknown."""
        used = {UsageAccount(name, UNKNOWN, UNKNOWN): amount for name, amount in period.namespaces.items()}
        used |= {UsageAccount("", name, UNKNOWN): amount for name, amount in period.shares.items()}
        return cls(period.start, period.end, used, version=1)

    def without_models(self, pause: Pause = None) -> UsagePeriod:
        """Return the sums by namespace and by share."""
        namespaces, shares = (summed_by(self.used, (key,), pause).items() for key in ("namespace", "share"))
        by_name = ({names[0]: amount for names, amount in sums} for sums in (namespaces, shares))
        return UsagePeriod(self.start, self.end, *by_name)


class ModelTotals(NamedTuple):
    """Running totals, by a namespace's or share's name and a model."""

    namespaces: Mapping[tuple[str, ...], RunningTotal] = {}
    shares: Mapping[tuple[str, ...], RunningTotal] = {}

    def after(self, period: ItemizedPeriod, pause: Pause = None) -> "ModelTotals":
        """Return the totals with a later period added."""
        return ModelTotals(
            totals_after(self.namespaces, summed_by(period.used, ("namespace", "model"), pause), period.end, pause),
            totals_after(self.shares, summed_by(period.used, ("share", "model"), pause), period.end, pause),
        )


def summed(parts: Iterable[Mapping[K, float]]) -> dict[K, float]:
    total: dict[K, float] = {}
    for part in parts:
        for key, card_seconds in part.items():
            total[key] = total.get(key, 0) + card_seconds
    return total


def summed_by(
    used: Mapping[UsageAccount, float], keys: Sequence[UsageKey], pause: Pause = None
) -> dict[tuple[str, ...], float]:
    """Return the use for each combination of the keys' values.

    If `share` comes before `namespace`, or without it, this divides up what the shares used. Otherwise it divides up
    what the namespaces used. So adding a key never changes a sum.
    """
    is_of_shares = next((key for key in keys if key != "model"), None) == "share"
    getters, sums = [attrgetter(key) for key in keys], dict[tuple[str, ...], float]()
    for account, card_seconds in paced(used.items(), pause):
        if account.share not in ("", UNKNOWN) if is_of_shares else account.namespace:
            named = account if account.namespace else UsageAccount(UNKNOWN, account.share, account.model)
            names = tuple([get(named) for get in getters])
            sums[names] = sums.get(names, 0) + card_seconds
    return sums


def in_order(periods: Iterable[ItemizedPeriod]) -> tuple[ItemizedPeriod, ...]:
    """Return the periods by their ends, without those that another of their version covers.

    An hour is stored twice between being added to its month's ConfigMap and being removed from the current one.
    """
    distinct: list[ItemizedPeriod] = []
    for period in sorted(periods, key=lambda period: (period.version, period.start, -period.end)):
        if not distinct or period.version != distinct[-1].version or period.start >= distinct[-1].end:
            distinct.append(period)
    return tuple(sorted(distinct, key=attrgetter("end")))


def merged(first: ItemizedPeriod, second: ItemizedPeriod) -> ItemizedPeriod:
    return ItemizedPeriod(first.start, second.end, summed((first.used, second.used)), first.version)


def periods_between(periods: Iterable[ItemizedPeriod], since: float, until: float, now: float) -> list[ItemizedPeriod]:
    """Return the periods that end in a range. Each is in exactly one of two adjacent ranges.

    A time that has come rounds down to its hour. The period of that hour may still grow, and would otherwise count
    for the earlier range today and for the later one tomorrow.
    """
    start, end = (moment - moment % HOUR if moment <= now else moment for moment in (since, until))
    return [period for period in periods if start < period.end <= end]
