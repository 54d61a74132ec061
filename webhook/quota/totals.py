"""Tracks what is left of the enforced DeviceLimit totals as pods come and go within one cycle.

The ledger makes the final decision when a pod is released.
"""

import copy
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from webhook.model.budget import Pause
from webhook.model.quantity import Amount, format_amount
from webhook.model.text import plural
from webhook.quota.charged import ChargedPods, Undo, WaitReason, subject_of
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.usage import LimitUsageIndex, limits_with_totals

_Cards = dict[tuple[str, str], Amount]
"""By policy and usage key."""


class RemainingTotals:
    def __init__(self, context: PolicyContext, now: datetime, pause: Pause) -> None:
        self._limits = [policy for policy in limits_with_totals(context.policies) if policy.is_enforced]
        self._stored = LimitUsageIndex.current(context, now, pause) if self._limits else None
        self._used: dict[tuple[str, str], Amount] = {}
        """By policy and namespace. The namespace "" stands for all."""
        self._added: _Cards = {}
        for name, account in self._stored.accounts.items() if self._stored else ():
            self._used[name, ""] = account.total
            self._used.update(((name, namespace), cards) for namespace, cards in account.by_namespace.items())

    def fork(self) -> "RemainingTotals":
        twin = copy.copy(self)
        twin._used, twin._added = self._used.copy(), self._added.copy()
        return twin

    def emptied(self) -> "RemainingTotals":
        """Return a copy with the same limits and nothing in use."""
        twin = copy.copy(self)
        twin._used, twin._added = {}, {}
        return twin

    def shortage(self, pod_sets: Sequence[ChargedPods]) -> WaitReason | None:
        wanted = {key: cards for pod_set in pod_sets for key, cards in self._uncounted(pod_set).items()}
        for limit in self._limits if wanted else ():
            cards = sum(amount for (policy, _), amount in wanted.items() if policy == limit.name)
            totals = (
                ("maxPerNamespace", pod_sets[0].pod.namespace, limit.spec.max_per_namespace),
                ("maxTotal", "", limit.spec.max_total),
            )
            for field, scope, total in totals:
                if total is not None and cards and (used := self._used.get((limit.name, scope), 0)) + cards > total:
                    asks = f"{subject_of(pod_sets)} asks for {plural(cards, 'card')}"
                    limited = f'{asks}, and {field} of DeviceLimit "{limit.name}"'
                    if cards > total:
                        return WaitReason("never", f"{limited} is {format_amount(total)}")
                    use = f"{format_amount(used)} of {format_amount(total)}"
                    return WaitReason("namespace-total" if scope else "cluster-total", f"{limited} has {use} in use")
        return None

    def add(self, pod_set: ChargedPods) -> Undo:
        """Count the pod set's charges that are not counted yet. Return a function that undoes this."""
        return self._book(pod_set.pod.namespace, self._uncounted(pod_set), 1, is_added=True)

    def remove(self, pod_set: ChargedPods) -> Undo:
        """Give back the charges that this pod shares with no other. Return a function that undoes this."""
        per_pod_keys = (
            (charge.policy, charge.usage_key) for charge in pod_set.limit_charges if pod_set.is_per_pod(charge)
        )
        if added := {key: self._added[key] for key in per_pod_keys if key in self._added}:
            return self._book(pod_set.pod.namespace, added, -1, is_added=True)
        stored = self._stored.unshared_charges(pod_set.pod.key) if self._stored else ()
        held = {(charge.policy, charge.usage_key): charge.cards for charge in stored}
        return self._book(pod_set.pod.namespace, held, -1, is_added=False)

    def _uncounted(self, pod_set: ChargedPods) -> _Cards:
        accounts = self._stored.accounts if self._stored else {}
        return {
            key: charge.cards * (pod_set.count if pod_set.count > 1 and pod_set.is_per_pod(charge) else 1)
            for charge in pod_set.limit_charges
            if (key := (charge.policy, charge.usage_key)) not in self._added
            and charge.usage_key not in accounts[charge.policy].cards
        }

    def _book(self, namespace: str, held: _Cards, sign: int, is_added: bool) -> Undo:
        for (policy, key), cards in held.items():
            if is_added and sign > 0:
                self._added[policy, key] = cards
            elif is_added:
                self._added.pop((policy, key), None)
            for scope in ("", namespace):
                self._used[policy, scope] = self._used.get((policy, scope), 0) + sign * cards
        return partial(self._book, namespace, held, -sign, is_added)
