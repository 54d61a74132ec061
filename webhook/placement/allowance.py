"""Limits the steps that the queue spends on one namespace's searches, so that costly ones delay only that namespace."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from webhook.allocator.search import STEPS_PER_SEARCH
from webhook.model.budget import Budget, Pause
from webhook.model.pods.pod import Pod
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index

FREE_STEPS = 500
"""The steps that each question gets without charge. An ordinary pod needs no more."""
STEPS_PER_SECOND = 100_000
STEPS_FOR_A_RETRY = STEPS_PER_SEARCH + 10_000
"""The search on one node cannot be continued later, so a retry with fewer steps might never get further."""
MOST_SAVED_STEPS = 200_000
LONGEST_DELAY_SECONDS = 30
_FORGET_SECONDS = 10
"""How long a postponed question is remembered. This spans several cycles, even of an idle queue."""

T = TypeVar("T")


@dataclass(slots=True)
class _Wait:
    since: float
    last: float
    was_put_off: bool = True
    was_answered: bool = False
    """Both flags are for the current cycle, which may ask several questions under one key."""


class SearchAllowance(Index):
    """Keeps a token bucket of steps for each namespace, and how long each question has been put off."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self._clock = now.timestamp()
        self._spent: dict[str, float] = {}
        self._waits: dict[Hashable, _Wait] = {}

    def advance(self, now: datetime) -> None:
        """Begin a cycle: refill the buckets, and forget the questions that are answered or no longer asked."""
        earned, self._clock = max(now.timestamp() - self._clock, 0) * STEPS_PER_SECOND, now.timestamp()
        self._spent = {namespace: spent - earned for namespace, spent in self._spent.items() if spent > earned}
        self._waits = {
            key: _Wait(wait.since, wait.last, was_put_off=False)
            for key, wait in self._waits.items()
            if (wait.was_put_off or not wait.was_answered) and self._clock - wait.last < _FORGET_SECONDS
        }

    def wait(self, key: Hashable) -> float:
        """Note that a question is put off now. Return for how many seconds it has been put off without a break."""
        wait = self._waits.setdefault(key, _Wait(self._clock, self._clock))
        wait.last, wait.was_put_off = self._clock, True
        return wait.last - wait.since

    def ask(self, key: Hashable, pod: Pod, question: Callable[[Budget], T], in_doubt: T, pause: Pause) -> T | None:
        """Answer a question about a pod within its namespace's allowance, or return None if it is put off.

        Once it has been put off for `LONGEST_DELAY_SECONDS`, return `in_doubt` at no further cost.
        """
        saved = MOST_SAVED_STEPS - int(self._spent.get(pod.namespace, 0))
        if wait := self._waits.get(key):
            is_overdue = self._clock - wait.since >= LONGEST_DELAY_SECONDS
            if is_overdue or (saved < STEPS_FOR_A_RETRY and not wait.was_answered):
                self.wait(key)
                return in_doubt if is_overdue else None
        budget = Budget(steps := FREE_STEPS + max(saved, 0), pause)
        answer = question(budget)
        if (excess := steps - budget.left - FREE_STEPS) > 0:
            self._spent[pod.namespace] = min(self._spent.get(pod.namespace, 0) + excess, MOST_SAVED_STEPS)
        if budget.left < 0:
            self.wait(key)
            return None
        if answer is in_doubt and steps - budget.left >= STEPS_PER_SEARCH:
            self._waits[key] = _Wait(-math.inf, self._clock)  # A whole search settled nothing, and nor will the next.
        elif wait:
            wait.was_answered = True
        return answer
