"""Keeps each policy's gaps current for its `Matched` condition, at little cost and without flapping."""

from datetime import UTC, datetime
from functools import partial
from time import monotonic

from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import Stopwatch
from webhook.model.errors import FieldPath
from webhook.model.nodes.known_labels import REMEMBERED_FOR
from webhook.policy.common import Policy, Spec
from webhook.rules.gaps.gap import Gap
from webhook.rules.gaps.survey import gaps_of

SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 1, 60
REST_PER_CPU_SECOND = 100


class GapTracker:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._gaps_by_policy: dict[Policy[Spec], list[Gap]] = {}
        self._since: dict[Policy[Spec], dict[FieldPath, datetime]] = {}
        """When each field's hardware was first missed."""
        self._started, self._spent = monotonic(), Stopwatch()
        self.has_nodes = False
        """Whether the last answer covers hardware."""

    async def current(self, policy: Policy[Spec], was_matched: bool) -> list[Gap]:
        """Return the policy's gaps.

        If the policy `was_matched`, missing hardware counts only once it has stayed away for a while. That also covers
        a new leader.
        """
        rest = min(max(REST_PER_CPU_SECOND * self._spent.seconds, SHORTEST_REST_SECONDS), LONGEST_REST_SECONDS)
        had_nodes, self.has_nodes = self.has_nodes, self._cache.cluster.lists("Node")
        if had_nodes != self.has_nodes or monotonic() - self._started > rest + self._spent.seconds:
            self._since = {seen_policy: self._since[seen_policy] for seen_policy in self._gaps_by_policy}
            self._gaps_by_policy, self._started, self._spent = {}, monotonic(), Stopwatch()
        now = datetime.now(UTC)
        if policy not in self._gaps_by_policy:
            with self._cache.context as context:
                gaps = await self._spent.run(partial(gaps_of, policy, context, now))
            before = self._since.get(policy, {})
            self._gaps_by_policy[policy] = gaps
            self._since[policy] = {gap.path: before.get(gap.path, now) for gap in gaps}
        since = self._since[policy]
        return [
            gap
            for gap in self._gaps_by_policy[policy]
            if not (was_matched and gap.is_hardware and now - since[gap.path] < REMEMBERED_FOR)
        ]
