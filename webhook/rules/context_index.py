"""The base classes of the indexes that depend on both the policies and the cluster, which a `PolicyContext` keeps."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import Self

from webhook.cluster.state import DirtyPods
from webhook.model.budget import Budget, Pause
from webhook.model.pods.pod import Pod
from webhook.policy.policies import Policies
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext

FREE_STEPS_PER_POD = 300
STEPS_PER_NAMESPACE = 10_000
"""What one refresh spends on a namespace, beyond each pod's free steps."""


class Index:
    """Something derived from both the policies and the cluster. Get it with `context.index`."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        self.context, self.now = context, now

    @classmethod
    def current(cls, context: PolicyContext, now: datetime, pause: Pause = None) -> Self:
        index = context.index(cls, now)
        index.refresh(pause)
        return index

    @classmethod
    def is_needed(cls, policies: Policies) -> bool:
        return True

    def refresh(self, pause: Pause = None) -> None:
        """Bring the index up to date with the cluster."""

    def close(self) -> None:
        """End the subscriptions and break the reference cycles, which a frozen garbage collector never would."""


class PodIndex(Index, ABC):
    """Something summed over all device pods, brought up to date by looking only at those that changed.

    Whoever refreshes it waits for every namespace's pods, so each namespace has an allowance of steps. Past that,
    a pod counts its worst case until the backlog has been worked off. See docs/design/counting.md.
    """

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self._dirty = DirtyPods(context.cluster, context.cluster.device_pods)
        self.estimated: set[str] = set()
        """The keys of the pods that count their worst case for now."""

    def close(self) -> None:
        self._dirty.close()

    def refresh(self, pause: Pause = None) -> None:
        """Recount the pods that have changed. Without `pause` nobody else is waiting, so every count is made final."""
        context, dirty, pace = self.context, self._dirty.keys, Budget.unlimited(pause)
        allowances: dict[str, int] = {}
        context.recount_for_nodes()
        while dirty:
            key, _ = dirty.popitem()
            if (pod := context.cluster.device_pods.get(key)) and pod.spec.has_many_resources:
                dirty[key] = None  # It stays dirty for whoever else refreshes during a pause.
                context.warm_resources(pod, pause)
                dirty.pop(key, None)
            self.estimated.discard(key)
            pod = context.cluster.device_pods.get(key)
            if pod is None or context.is_exempt(pod) or key in context.cluster.overdue:
                context.backlog.forget(key)
                self.update(key, None, Budget(STEPS_PER_STORED_POD))
                pace.spend(40)
                continue
            allowance = allowances.get(pod.namespace, STEPS_PER_NAMESPACE)
            steps = FREE_STEPS_PER_POD + (0 if context.backlog.has_pods_of(pod.namespace) else allowance)
            # No pause inside an update: another request may be waiting for this index to be current.
            self.update(key, pod, budget := Budget(steps))
            if (excess := steps - budget.left - FREE_STEPS_PER_POD) > 0:
                allowances[pod.namespace] = max(allowance - excess, 0)
            if self.is_estimate(pod, budget):
                self.estimated.add(key)
                context.backlog.add(pod)
                if pause is None:
                    context.evaluate(pod, None)
            pace.spend(40 + steps - budget.left)

    def is_estimate(self, pod: Pod, budget: Budget) -> bool:
        """Return whether the count that `update` made with this budget may still be corrected."""
        return budget.left < 0 and not self.context.backlog.has_evaluated(pod)

    @abstractmethod
    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        """Replace what is recorded for `key`. `pod` is None if it has finished or gone, or is exempt or overdue."""
