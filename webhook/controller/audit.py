"""Keeps in each policy's status how many existing objects break it. Tenants may read that, so it names none."""

import asyncio
import logging
import traceback
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from heapq import nsmallest

from webhook.admission.standing_audit import StandingAudit, Tally
from webhook.cache.cache import ClusterCache
from webhook.cache.cooperative import Stopwatch
from webhook.cache.policy_sources import PolicyResources
from webhook.cache.runner import Requeue, run_loop
from webhook.controller.status import StatusWriter
from webhook.kube.error_log import ErrorLog
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.policy.common import Policy, Spec
from webhook.rules.context import STALE_SECONDS, PolicyContext

log = logging.getLogger(__name__)

MOST_GROUPS = 20
SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 5, 300
REST_PER_CPU_SECOND = 100
REST_PER_BATCH_SECOND = 3
"""The rest between the batches of one round is short, since an administrator waits for the round after an edit."""
WRITES_PER_SECOND = 1
_POLL_SECONDS = 1


class Auditor:
    def __init__(self, cache: ClusterCache, status: StatusWriter) -> None:
        self._cache, self._status = cache, status
        self._errors = ErrorLog(log)

    async def run(self) -> None:
        if isinstance(self._cache.source, PolicyResources):
            await run_loop("auditing existing objects", self._reconcile)

    async def _reconcile(self) -> Requeue:
        """Audit in rounds until the policies change or one of their exclusions expires."""
        with self._cache.context as context, closing(StandingAudit(context)) as audit:
            expired, rest, seen = context.policies.expired_exclusions(datetime.now(UTC)), 0.0, -1
            while self._cache.context is context and expired == context.policies.expired_exclusions(datetime.now(UTC)):
                is_due = rest <= 0 and seen != context.cluster.changes
                if is_due and self._cache.age() <= STALE_SECONDS:
                    is_first, seen = seen < 0, context.cluster.changes
                    rest = await self._round(audit, context, is_first)
                await asyncio.sleep(_POLL_SECONDS)
                rest -= _POLL_SECONDS
        return Requeue()

    async def _round(self, audit: StandingAudit, context: PolicyContext, is_first: bool) -> float:
        """Audit what has changed, hand the counts to the status writer, and return how many seconds to rest."""
        now, spent, rested_for = datetime.now(UTC), Stopwatch(), 0.0
        await spent.run(partial(audit.begin, now))
        while await self._judge_some(audit, now, spent):
            await asyncio.sleep(REST_PER_BATCH_SECOND * (spent.seconds - rested_for))
            rested_for = spent.seconds
            if self._cache.context is not context:
                return 0
        fields, before = await spent.run(partial(_all_fields, audit, now)), self._status.audited
        self._status.audited = fields
        writes = sum(policy_fields != before.get(key, policy_fields) for key, policy_fields in fields.items())
        # A first round judges everything, and says nothing of what the next will cost.
        cost = 0 if is_first else spent.seconds
        rest = max(SHORTEST_REST_SECONDS, REST_PER_CPU_SECOND * cost, writes / WRITES_PER_SECOND)
        return min(rest, LONGEST_REST_SECONDS)

    async def _judge_some(self, audit: StandingAudit, now: datetime, spent: Stopwatch) -> bool:
        """Judge one batch, and return whether more remain.

        An exception is only logged, so that one object on which a rule fails does not restart the audit again and
        again.
        """
        try:
            return await spent.run(partial(audit.judge, now))
        except Exception:
            self._errors.report(f"auditing an object failed: {traceback.format_exc()}")
            return True


def _all_fields(audit: StandingAudit, now: datetime, pause: Pause) -> dict[tuple[str, int], Json]:
    tally, pace = audit.tally(now, pause), Budget.unlimited(pause)
    return {(policy.uid, policy.generation): status_fields(tally, policy, pace) for policy in audit.policies}


def status_fields(tally: Tally, policy: Policy[Spec], pace: Budget) -> Json:
    """Return the audit's fields for a policy's status.

    Violations are grouped by namespace, kind and code, so replacing a workload's pods causes no write.
    """
    groups = tally.groups.get(policy) or Counter()
    pace.spend(5 + len(groups))
    largest = nsmallest(MOST_GROUPS, groups.items(), key=lambda item: (-item[1], item[0]))
    return {
        "totalViolations": tally.objects[policy],
        "violations": [group._asdict() | {"count": count} for group, count in largest],
    } | ({"unchecked": tally.unchecked[policy]} if tally.unchecked[policy] else {})
