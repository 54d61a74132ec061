"""What namespaces and shares have used so far: running totals, and for shares a sum that fades."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, field

from webhook.model.budget import Budget, Pause, paced

HALF_LIVES = tuple(60 * 2 ** (step / 2) for step in range(40))
"""In seconds, from a minute to 17 months. A sum is kept for all, so a policy may change its half-life at any time."""
_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_NOTHING = (0.0,) * len(HALF_LIVES)
IDLE_SECONDS = 35 * 86400
"""After this, a running total is dropped."""

K = TypeVar("K")
UnixTime = Annotated[int, Meta(ge=0, le=200_000_000_000)]
CardSeconds = Annotated[float, Meta(ge=0, le=1e30)]
_FadedSums = Annotated[tuple[CardSeconds, ...], Meta(min_length=len(HALF_LIVES), max_length=len(HALF_LIVES))]


class UsagePeriod(Struct, frozen=True):
    """Card-seconds between two times, without models. Version 1 stored its periods so."""

    start: UnixTime
    end: UnixTime
    namespaces: dict[str, CardSeconds] = {}
    shares: dict[str, CardSeconds] = {}


class RunningTotal(Struct, frozen=True, array_like=True):
    card_seconds: CardSeconds
    last_used: UnixTime


class PastUsage(Struct, frozen=True):
    through: UnixTime = 0
    """All use before this time is counted, and none after it."""
    namespaces: dict[str, RunningTotal] = field(default_factory=dict)
    shares: dict[str, RunningTotal] = field(default_factory=dict)
    faded: dict[str, _FadedSums] = field(default_factory=dict)
    """Card-seconds of a share and all below it, as of `through`, for each of `HALF_LIVES`."""

    def decayed(self, share: str, half_life: timedelta, now: datetime) -> float:
        """Return the card-hours of a share and all below it, where an hour counts half for each `half_life` since."""
        if (sums := self.faded.get(share)) is None or half_life <= timedelta(0):
            return 0.0
        rate = math.log(2) / half_life.total_seconds()
        step = min(max(int(2 * math.log2(_RATES[0] / rate)), 0), len(_RATES) - 2)
        # Geometric in the rate, which is exact for one burst of use and under 2% high for steady use.
        part = min(max((_RATES[step] - rate) / (_RATES[step] - _RATES[step + 1]), 0), 1)
        then = math.pow(sums[step], 1 - part) * math.pow(sums[step + 1], part)
        return then * math.exp(-rate * max(now.timestamp() - self.through, 0)) / 3600

    def after(
        self, period: UsagePeriod, ancestors: Mapping[str, tuple[str, ...]] = {}, pause: Pause = None
    ) -> "PastUsage":
        """Return the usage with a later period added, whose use is taken as even.

        `ancestors` has the shares above each share.
        """
        used = dict(period.shares)
        for share, card_seconds in period.shares.items():
            for ancestor in ancestors.get(share, ()):
                used[ancestor] = used.get(ancestor, 0) + card_seconds
        length = max(period.end - period.start, 1)
        decay = [math.exp(-rate * max(period.end - self.through, 0)) for rate in _RATES]
        fresh = [-math.expm1(-rate * length) / (rate * length) for rate in _RATES]
        faded, pace = {}, Budget.unlimited(pause)
        for share in self.faded | used:
            pace.spend(10)
            before, added = self.faded.get(share, _NOTHING), used.get(share, 0)
            faded[share] = tuple(
                [old * keep + added * new for old, keep, new in zip(before, decay, fresh, strict=True)]
            )
        namespaces = totals_after(self.namespaces, period.namespaces, period.end)
        return PastUsage(period.end, namespaces, totals_after(self.shares, period.shares, period.end), faded)


def totals_after(
    totals: Mapping[K, RunningTotal], used: Mapping[K, float], end: int, pause: Pause = None
) -> dict[K, RunningTotal]:
    """Return the totals with `used` added, and without those that have long been idle."""
    after = {name: total for name, total in paced(totals.items(), pause) if end - total.last_used < IDLE_SECONDS}
    for name, card_seconds in paced(used.items(), pause):
        after[name] = RunningTotal(card_seconds + (after[name].card_seconds if name in after else 0), end)
    return after
