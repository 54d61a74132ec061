"""Tracks which namespaces hold GPUs that a tree hands out, in pods that no share matches."""

from collections import Counter
from collections.abc import Iterable

from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.model.summary_format import UnsharedUse
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.rules.count import count_pod


class UnsharedPods:
    """The cards of pods outside all shares. It keeps sums by namespace, so that reading them takes no time per pod."""

    def __init__(self, context: PolicyContext, shares: Iterable[QuotaNode]) -> None:
        self._context = context
        self._devices = {devices.cache_key: devices for share in shares for devices in share.devices.values()}
        self._counted: dict[str, tuple[str, Amount, list[str]]] = {}
        """By the pod's key: its namespace, its cards, and the keys of the `devices` that count them."""
        self._totals: dict[str, tuple[int, Amount]] = {}
        self._holders = {key: Counter[str]() for key in self._devices}
        self._namespaces_of: dict[QuotaNode, list[str]] = {}

    def add(self, pod: Pod, budget: Budget) -> None:
        """Count a bound pod that is in no share, unless it is Kueue's or holds nothing that a quota counts."""
        if not self._devices or self._context.cluster.kueue.manages_pod(pod):
            return
        cards = {
            key: count_pod(pod, self._context.scope(devices), budget).without_admin_access().cards
            for key, devices in self._devices.items()
        }
        if keys := [key for key, amount in cards.items() if amount]:
            self._counted[pod.key] = pod.namespace, max(cards.values()), keys
            self._book(*self._counted[pod.key], 1)

    def remove(self, key: str) -> None:
        if counted := self._counted.pop(key, None):
            self._book(*counted, -1)

    def by_namespace(self) -> list[UnsharedUse]:
        """Return each namespace's use, the largest first."""
        uses = (UnsharedUse(name, pods, float(cards)) for name, (pods, cards) in self._totals.items())
        return sorted(uses, key=lambda use: (-use.cards, use.namespace))

    def namespaces_in_the_way_of(self, share: QuotaNode) -> list[str]:
        """Return, by name, the namespaces that hold devices which this share's quotas count."""
        if share not in self._namespaces_of:
            holders = (self._holders[devices.cache_key] for devices in share.devices.values())
            self._namespaces_of[share] = sorted({name for names in holders for name in names})
        return self._namespaces_of[share]

    def _book(self, namespace: str, cards: Amount, keys: list[str], sign: int) -> None:
        pods, held = self._totals.pop(namespace, (0, 0))
        if pods + sign:
            self._totals[namespace] = pods + sign, held + sign * cards
        for key in keys:
            self._holders[key][namespace] += sign
            if not self._holders[key][namespace]:
                del self._holders[key][namespace]
        self._namespaces_of.clear()
