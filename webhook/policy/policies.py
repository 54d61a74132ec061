"""The policies in force."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, TypeVar

from webhook.policy.common import Policy, Spec

S = TypeVar("S", bound=Spec)


class Policies:
    """The policies in force, immutable and sorted by name so that every replica applies them in the same order."""

    def __init__(self, policies: Iterable[Policy[Spec]] = ()) -> None:
        self._all = sorted(policies, key=lambda policy: (policy.kind, policy.name))
        self._by_spec: dict[type[Spec], tuple[Policy[Any], ...]] = {
            spec: tuple(same_kind) for spec, same_kind in groupby(self._all, key=lambda policy: type(policy.spec))
        }
        exclusions = (exclusion for policy in self._all for exclusion in policy.spec.exclude)
        self._expiries = sorted(exclusion.until for exclusion in exclusions if exclusion.until)

    def __iter__(self) -> Iterator[Policy[Spec]]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def expired_exclusions(self, now: datetime) -> int:
        return bisect_right(self._expiries, now)

    def of(self, spec_type: type[S]) -> tuple[Policy[S], ...]:
        return self._by_spec.get(spec_type, ())
