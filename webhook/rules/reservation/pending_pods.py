"""The pending pods that the leader must relabel, or whose claims it must check, during holds."""

from datetime import datetime, timedelta
from heapq import heappop, heappush
from typing import NamedTuple

from webhook.cluster.state import DirtyPods
from webhook.model.budget import Budget
from webhook.model.moments import FOREVER, NEVER
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.access_labels import ACCESS_MARGIN, LabelPatch, access_label, access_until, label_patch
from webhook.rules.reservation.anti_affinity import RepelledPods
from webhook.rules.reservation.holds import Hold, holds_at
from webhook.rules.reservation.role import role_of

SETTLING_TIME = timedelta(seconds=1)
"""Most pods without devices find a node within this time, and so need no label."""
SUCCESSION_LASTS = timedelta(seconds=2)
"""Whether a pod replaces a replica changes with other pods, so such a pod is looked at again this often."""


class ActiveHold(NamedTuple):
    policy: Policy[Reservation]
    window: Window
    repelled: tuple[RepelledPods, ...]


class PendingPods:
    """Looks at each pod once, and again only when it changes or its access ends."""

    def __init__(self, holds: list[ActiveHold], context: PolicyContext) -> None:
        self.holds, self.context = holds, context
        self.mislabelled: dict[str, tuple[Pod, LabelPatch]] = {}
        self.with_claims: dict[str, Pod] = {}
        """A refused binding may leave their claims allocated on a held node."""
        self._unread = list(context.cluster.pods.values())
        self._changed = DirtyPods(context.cluster)
        self._timers: list[tuple[datetime, str]] = []
        self._due: dict[str, datetime] = {}
        self.close = self._changed.close

    @property
    def next_change(self) -> datetime:
        return self._timers[0][0] if self._timers else FOREVER

    def touch(self, key: str) -> None:
        """Mark a pod without devices as changed. The cluster does not report such changes by itself."""
        self._changed.keys[key] = None

    def refresh(self, now: datetime, pace: Budget) -> None:
        changed, current_holds = self._changed.keys, holds_at(self.context, now, pace.pause)
        while self._unread:
            if not (pod := self._unread.pop()).node:
                changed[pod.key] = None
            pace.spend()
        while self.next_change <= now:
            changed[heappop(self._timers)[1]] = None
        while changed:
            self._update(changed.popitem()[0], current_holds, now)
            pace.spend(30)

    def _update(self, key: str, current_holds: list[Hold], now: datetime) -> None:
        self.mislabelled.pop(key, None)
        self.with_claims.pop(key, None)
        due, pod = self._due.pop(key, None), self.context.cluster.pods.get(key)
        if pod is None or pod.node or pod.finished or pod.deleting or self.context.is_exempt(pod):
            return
        # A replica's successor gets onto the held nodes only once it has found no other.
        successions = [hold.policy for hold in current_holds if hold.lets_replace(pod, self.context.cluster, now)]
        access = {}
        for policy, window, repelled in self.holds:
            until = access_until(pod, role_of(pod, policy, self.context, now), window)
            if policy in successions and (pod.unschedulable or access_label(policy.name) in pod.labels):
                until = max(until, window.start - ACCESS_MARGIN)
            if pod.spec.wants_devices or until != FOREVER or any(pods.includes(pod) for pods in repelled):
                access[policy] = until
        moments = list(access.values())
        if successions:
            moments.append(now + SUCCESSION_LASTS)
        if patch := label_patch(pod, access, now):
            settled = NEVER if pod.spec.wants_devices or pod.unschedulable else (pod.created or NEVER) + SETTLING_TIME
            moments.append(settled)
            if settled <= now:
                self.mislabelled[key] = pod, patch
        if pod.spec.claims and any(until <= now for until in access.values()):
            self.with_claims[key] = pod
        if (soonest := min((moment for moment in moments if moment > now), default=FOREVER)) != FOREVER:
            self._due[key] = soonest
            if soonest != due:
                heappush(self._timers, (soonest, key))
