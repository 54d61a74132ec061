"""The `keepTogether` levels that a hold follows: the Reservation's own, or those of its owner's Placements."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.policy.common import Policy
from webhook.policy.placement import Placement, TopologyLevel
from webhook.policy.reservation import Reservation
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.owner_placements import placements_of_owner


class KeepTogether(NamedTuple):
    """Node label keys, by what they demand of the held nodes."""

    required: tuple[str, ...] = ()
    """Every held node has these labels."""
    domain_keys: tuple[str, ...] = ()
    """The held nodes agree on these: the required keys and all wider ones, since rack 1 may exist in every block."""
    preferred: tuple[str, ...] = ()
    """The held nodes span as few values of these as possible. The tightest comes first."""
    required_by: tuple[str, ...] = ()
    """The Placements that the required keys come from. Empty if the Reservation gives them itself."""


def keep_together_of(
    spec: Reservation, placements: Sequence[Policy[Placement]], context: PolicyContext, now: datetime, pace: Budget
) -> KeepTogether:
    """Return the levels for a Reservation. If its owner has several Placements, the levels satisfy all of them."""
    if spec.keep_together is not None:
        return _merged({"": spec.keep_together})
    # A Placement keeps only groups together, and one pod is no group. `nodes: All` leaves nothing to choose.
    if spec.nodes or spec.pods == 1 or not any(placement.spec.keep_together for placement in placements):
        return KeepTogether()
    applying = placements_of_owner(spec, placements, context, now, pace)
    return _merged({placement.name: placement.spec.keep_together for placement in applying})


def _merged(levels_by_placement: Mapping[str, Sequence[TopologyLevel]]) -> KeepTogether:
    """Combine lists of levels. A key that any list requires is required."""
    required: set[str] = set()
    domain_keys: set[str] = set()
    required_by: list[str] = []
    for name, levels in levels_by_placement.items():
        first_required = next((position for position, level in enumerate(levels) if level.required), len(levels))
        required.update(level.key for level in levels if level.required)
        domain_keys.update(level.key for level in levels[first_required:])
        if name and first_required < len(levels):
            required_by.append(name)
    preferred = (key for key in _tightest_first(levels_by_placement.values()) if key not in domain_keys)
    return KeepTogether(tuple(sorted(required)), tuple(sorted(domain_keys)), tuple(preferred), tuple(required_by))


def _tightest_first(lists: Iterable[Sequence[TopologyLevel]]) -> list[str]:
    """Return the keys of all lists, each before the keys that follow it in its list. Earlier lists win a conflict."""
    keys: list[str] = []
    for levels in lists:
        position = len(keys)
        for level in reversed(levels):
            if level.key in keys:
                position = keys.index(level.key)
            else:
                keys.insert(position, level.key)
    return keys
