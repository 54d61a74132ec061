"""Warns at `kubectl apply` of a policy edit that would stop running work."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from webhook.admission.review import Review
from webhook.cache.cache import ClusterCache
from webhook.forecast.preview import could_stop_work, preview
from webhook.kinds.reading import PolicyError, after_edits, read_policy
from webhook.model.text import listed, plural
from webhook.policy.common import Policy
from webhook.queue.record import stored_history
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext

SAME_APPLY_SECONDS = 3
"""Edits this close together count as one `kubectl apply`, whose objects come one by one.

They are remembered here, because a dry run stores none and the cache may lag behind.
"""
MOST_NAMED = 3
_STOP_NOTHING = ("CapacityCheck", "ClaimDefaults")
_REMEDY = "`gpuwarden plan` has the details"


class _Edit(NamedTuple):
    policy: Policy[Any]
    is_deletion: bool


class PolicyEdits:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._author: tuple[object, float] = None, 0
        """Who made the latest edits, and until when another counts as part of the same apply."""
        self._edits: dict[tuple[str, str], _Edit] = {}
        self._reported_stops: set[tuple[str, ...]] = set()

    async def warnings(self, review: Review, seconds: float) -> list[Finding]:
        if (edit := _edit_in(review)) is None or edit.policy.kind in _STOP_NOTHING:
            return []
        author = (review.request.get("userInfo") or {}).get("username"), review.dry_run
        key = edit.policy.kind, edit.policy.name
        if author != self._author[0] or monotonic() > self._author[1] or key in self._edits:
            self._edits, self._reported_stops = {}, set()
        self._edits[key] = edit
        try:
            return await self._cache.evaluate(partial(self._stops, edit.policy, list(self._edits.values())), seconds)
        except TimeoutError:
            problem = "there was no time to work out whether this stops running work"
            return [Finding(edit.policy, "stops-unknown", problem, "`gpuwarden plan` can", refuses=False)]
        finally:
            self._author = author, monotonic() + SAME_APPLY_SECONDS

    def _stops(
        self, policy: Policy[Any], edits: list[_Edit], live: PolicyContext, now: datetime, pause: Callable[[], None]
    ) -> list[Finding]:
        applied, deleted = ([edit.policy for edit in edits if edit.is_deletion is wanted] for wanted in (False, True))
        after = after_edits(live.policies, applied, deleted)
        if not could_stop_work(live, after, now, pause):
            return []
        private = live.with_policies(after, live.cluster.copied(pause))
        try:
            stops = preview(private, live.policies, stored_history(private.cluster), now, pause).stops
        finally:
            private.close()
        if not (news := [stop for stop in stops if stop[:3] not in self._reported_stops]):
            return []
        self._reported_stops.update(stop[:3] for stop in news)
        names = listed((f"{stop.kind} {stop.namespace}/{stop.name}" for stop in news), MOST_NAMED)
        subject = "with the edits just before it, this" if edits[1:] else "this"
        problem = f"{subject} stops {plural(len(news), 'running workload')}: {names}"
        return [Finding(policy, "stops-work", problem, _REMEDY, refuses=False)]


def _edit_in(review: Review) -> _Edit | None:
    """Return the edit that a review makes, or None if the spec stays as it is or cannot be read."""
    is_deletion = review.operation == "DELETE"
    if review.operation == "UPDATE" and review.obj.get("spec") == review.old.get("spec"):
        return None
    try:
        return _Edit(read_policy(review.old if is_deletion else review.obj), is_deletion)
    except PolicyError:
        return None
