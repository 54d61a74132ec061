"""The count of the owner's pods that have been bound during one hold."""

from datetime import datetime

from webhook.cluster.state import DirtyPods
from webhook.model.budget import Budget, Pause
from webhook.model.moments import FOREVER
from webhook.model.nodes.constraints import all_accept
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.backfill import bound_at
from webhook.rules.reservation.record import HoldRecord, stored_record
from webhook.rules.reservation.role import devices_of, role_of


class BoundOwnerPods:
    """The owner's pods that were bound during a hold. A pod that finishes or is deleted still counts."""

    def __init__(self, policy: Policy[Reservation], window: Window, context: PolicyContext) -> None:
        self.policy, self.window = policy, window
        self._context = context
        self._bound: set[str] = set()
        self._unfinished: dict[str, None] = {}
        self._recorded: HoldRecord | None = None
        # Kubernetes keeps times in whole seconds.
        self._since, self._start = (moment.replace(microsecond=0) for moment in (window.hold_start, window.start))
        self._unread = list(context.cluster.pods)
        self._changed = DirtyPods(context.cluster)
        self.close = self._changed.close

    def __len__(self) -> int:
        return len(self._bound)

    def __contains__(self, pod: object) -> bool:
        """Return whether the pod is one of those that the capacity is reserved for."""
        if not isinstance(pod, Pod):
            return False
        return _identity(pod) in self._bound if self.policy.spec.ends_when_bound else pod.key in self._unfinished

    @property
    def fulfils_hold(self) -> bool:
        return self.policy.spec.ends_when_bound and len(self) >= self.policy.spec.pods

    @property
    def running(self) -> list[Pod]:
        """Return the pods that run on the reservation now, the earliest first."""
        stored = (self._context.cluster.pods.get(key) for key in self._unfinished)
        pods = [pod for pod in stored if pod and pod.node and not (pod.finished or pod.deleting) and pod in self]
        return sorted(pods, key=lambda pod: (bound_at(pod) or FOREVER, pod.key))[: self.policy.spec.pod_limit]

    @property
    def lacking(self) -> int:
        """Return how many more of the owner's pods the reservation is for.

        Under `AtEnd`, one that ends can be replaced.
        """
        spec = self.policy.spec
        return spec.pod_limit - len(self if spec.ends_when_bound else self.running)

    def as_entry(self) -> HoldRecord:
        """Return the record to store. Under `nodes: All` it lists no pods, which would overflow the annotation."""
        return HoldRecord(self.window.start, () if self.policy.spec.nodes else tuple(sorted(self._bound)))

    def refresh(self, now: datetime, pause: Pause = None) -> None:
        entry = stored_record(self._context).get(self.policy.name)
        if entry is not self._recorded and entry and entry.start == self.window.start:
            self._recorded = entry
            self._bound.update(entry.bound)
        pace, changed, pods = Budget.unlimited(pause), self._changed.keys, self._context.cluster.pods
        while self._unread or changed:
            key = self._unread.pop() if self._unread else changed.popitem()[0]
            self._unfinished.pop(key, None)
            if (pod := pods.get(key)) and (pod.spec.wants_devices or not self.policy.spec.per_pod.devices):
                self.note(pod, now)
                pace.spend(10)
            pace.spend()

    def note(self, pod: Pod, now: datetime) -> None:
        if not pod.node or (self.fulfils_hold and pod not in self) or not self._counts(pod, now):
            return
        if len(self) < self.policy.spec.pod_limit:
            self._bound.add(_identity(pod))
        if not pod.finished:
            self._unfinished[pod.key] = None

    def _counts(self, pod: Pod, now: datetime) -> bool:
        spec, context, moment = self.policy.spec, self._context, bound_at(pod) or now
        if not self._since <= moment < self.window.end or role_of(pod, self.policy, context, now) != "owner":
            return False
        node = context.cluster.nodes.by_name.get(pod.node)
        if node and not all_accept(spec.node_requirements, node.labels):
            return False
        # Small pods ahead of the window are the owner's everyday work, not the run that it is for.
        enough = spec.per_pod.devices if moment < self._start else min(spec.per_pod.devices, 1)
        return devices_of(pod, spec, context) >= enough


def _identity(pod: Pod) -> str:
    return pod.uid[-12:] or pod.key
