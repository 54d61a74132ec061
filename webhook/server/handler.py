"""Answers a review in time, whatever the rules do."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from time import perf_counter

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.admission import decide
from webhook.admission.decision import MOST_FINDINGS, Decision
from webhook.admission.review import Review
from webhook.cache.cache import ClusterCache
from webhook.ledger.failing_creates import foreseen_refusal
from webhook.ledger.ledger import Ledger, MemoryLedger
from webhook.model.budget import Exhausted, Pause
from webhook.model.decoding import Reference
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldError
from webhook.model.memo import Memo
from webhook.rules.context import PolicyContext
from webhook.server import logs
from webhook.server.policy_edits import PolicyEdits

log = logging.getLogger(__name__)

Decide = Callable[[Review, PolicyContext, datetime, Pause], Decision]

_MOST_PODS_PER_CLAIM = 8


class ReviewHandler:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.ledger = Ledger(cache, cache.api) if cache.api else MemoryLedger(cache)
        self._policy_edits = PolicyEdits(cache)
        self._awaited: Memo[Reference, list[Reference]] = Memo(4096)
        """Pods admitted before a claim or template that they name. The claim may outrun them to the cache."""

    async def mutate(self, review: Review, deadline: float) -> Decision:
        """Return the mutation for a review. It never refuses, since validation stops what must not go unmutated."""
        decision = await self._decide_or_error(decide.mutate, review, deadline)
        return Decision(status=decision.status) if decision.error else decision

    async def validate(self, review: Review, deadline: float) -> Decision:
        decision = await self._decide_or_error(decide.validate, review, deadline)
        if decision.error and review.kind in WORKLOAD_KINDS and WORKLOAD_KINDS[review.kind].fails_open:
            return Decision(status=decision.status, unread=[FieldError((), f"this object: {decision.error}")])
        if decision.error and review.kind != "Policy" and self._enforces_nothing():
            return Decision(status=decision.status)
        if review.kind == "Policy" and decision.allowed:
            decision.notices[:0] = await self._policy_edits.warnings(review, 0.8 * (deadline - perf_counter()))
        if decision.booking and decision.allowed and self._cache.api and not review.dry_run:
            decision = await foreseen_refusal(decision.booking, self._cache.api) or decision
        if decision.booking and decision.allowed:
            for finding in await self.ledger.book(decision.booking, review.dry_run, deadline - perf_counter()):
                decision.add_unless_said(finding)
        if decision.missing and decision.allowed and review.kind == "Pod" and not review.dry_run:
            self._remember(review, decision.missing)
        is_warned = decision.notices and any(finding.refuses for finding in decision.notices)
        if not decision.allowed or decision.audited or is_warned:
            _log(review, decision)
        return decision

    def _enforces_nothing(self) -> bool:
        """Return whether no policy is enforced. Then not even a fault may refuse, so that trying policies is safe."""
        cache = self._cache
        return cache.synced.is_set() and all(policy.spec.mode != "Enforce" for policy in cache.context.policies)

    async def _decide_or_error(self, phase: Decide, review: Review, deadline: float) -> Decision:
        try:
            return await self._decide(phase, review, deadline)
        except FieldError as error:
            return Decision(error=f"the object cannot be read: {error}", status=400)
        except (Exhausted, TimeoutError):
            return Decision(error="gpuwarden could not decide in time; retry in a moment", status=503)
        except Exception:
            log.exception("deciding on %s %s/%s failed", review.kind, review.namespace, review.name)
            return Decision(error="gpuwarden failed on this object; its log has the details", status=500)

    async def _decide(self, phase: Decide, review: Review, deadline: float) -> Decision:
        cache = self._cache
        if not cache.synced.is_set():
            await asyncio.wait_for(cache.synced.wait(), deadline - perf_counter())

        work = partial(phase, review)
        decision = await cache.evaluate(work, deadline - perf_counter())
        if (pod := decision.unproven_pod) and await cache.wait_until(
            partial(cache.cluster.kueue.manages_pod, pod), (deadline - perf_counter()) / 2
        ):
            decision = await cache.evaluate(work, deadline - perf_counter())
        missing = decision.missing
        if review.kind in SPEC_PATHS:
            missing = missing + (self._awaited.get(Reference(review.kind, review.namespace, review.name)) or [])
        if missing and await cache.catch_up(missing, (deadline - perf_counter()) / 2):
            return await cache.evaluate(work, deadline - perf_counter())
        return decision

    def _remember(self, review: Review, missing: list[Reference]) -> None:
        pod = Reference("Pod", review.namespace, review.name)
        for claim in missing:
            if claim.kind in SPEC_PATHS:
                self._awaited.put(claim, [pod, *(self._awaited.get(claim) or ())][:_MOST_PODS_PER_CLAIM])


def _log(review: Review, decision: Decision) -> None:
    user = review.request.get("userInfo")
    findings = [
        {"outcome": outcome, "policy": finding.policy.name, "code": finding.code, "message": finding.problem}
        for outcome, with_outcome in decision.outcomes
        for finding in with_outcome[:MOST_FINDINGS]
    ]
    entry = {
        "time": datetime.now(UTC),
        "level": "info",
        "message": "admitted against a policy" if decision.allowed else "refused",
        "kind": review.kind,
        "namespace": review.namespace,
        "name": review.name,
        "user": user.get("username") if isinstance(user, dict) else None,
        "dryRun": review.dry_run,
        "error": decision.error or None,
        "findings": findings,
    }
    logs.record(entry)
