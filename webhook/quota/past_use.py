"""Computes the past use by which `usageHalfLife` ranks the shares that would borrow."""

import math
from datetime import datetime, timedelta

from webhook.model.card_hours.past_usage import PastUsage
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage

LOOK_AHEAD = timedelta(minutes=1)
"""Running pods count as if they had run this much longer, so that nearly equal shares split a burst of free cards."""


class PastUse:
    """The past use of each share, as of one cycle."""

    def __init__(self, record: PastUsage, now: datetime) -> None:
        self._record, self._now = record, now
        self._half_lives: dict[QuotaNode, timedelta | None] = {}

    def of(self, share: QuotaNode, usage: ShareUsage) -> float:
        """Return the cards that the share has held on average, divided by its weight.

        Return 0 if neither the share nor its siblings have a half-life.
        """
        if share.parent is None or (half_life := self._half_life_under(share.parent)) is None:
            return 0
        if not share.spec.weight:
            return math.inf
        half_life = share.spec.usage_half_life or half_life
        ahead = min(LOOK_AHEAD, half_life / 10) / timedelta(hours=1)
        held = float(min(sum(usage.of(share, name) for name in share.devices), 10**30))
        card_hours = self._record.decayed(share.name, half_life, self._now) + held * ahead
        return card_hours * math.log(2) / (half_life / timedelta(hours=1)) / float(share.spec.weight)

    def _half_life_under(self, parent: QuotaNode) -> timedelta | None:
        """Return the longest half-life among the parent's children. It applies to the children that have none."""
        if parent not in self._half_lives:
            given = (child.spec.usage_half_life for child in parent.children)
            self._half_lives[parent] = max(filter(None, given), default=None)
        return self._half_lives[parent]
