"""Makes later objects give up their namespace's ResourceQuota to a suspended workload that is ahead of them.

A ResourceQuota goes to whoever creates pods first, and counts gated pods too. So later Jobs could keep a workload from
ever being resumed. They are suspended whole, since a controller replaces a single pod at once.

They make way only for a workload that would then go ahead. One that lacks room or quota as well waits for those like
any other, since whoever made way for it would be resumed again at once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.queue.preemption.search import preempts_below
from webhook.queue.preemption.victims import Candidates, Victim, whole_object
from webhook.queue.starvation.starvation import Starvation
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.quota.resource_quotas import Booked, held_by_pods
from webhook.workloads.order_in_share import SortKey
from webhook.workloads.workload import PodSet, Workload

MOST_HELPED = 4
"""How many workloads may have others make way for them, in each namespace and cycle."""

FindVictims = Callable[[Workload], list[Victim]]


class _Holder(NamedTuple):
    owner: WorkloadObject
    sort_key: SortKey
    held: Booked
    started: Victim
    """Its pods that are past the queue, which may be none."""


class ResourceQuotaWaits:
    """Decides, for one cycle, which objects must make way for a workload that lacks ResourceQuota."""

    def __init__(self, state: CycleState, candidates: Candidates, starvation: Starvation) -> None:
        self._state, self._candidates, self._starvation = state, candidates, starvation
        self._holders: dict[str, list[_Holder]] = {}
        self._helped = Counter[str]()
        self.making_way: set[str] = set()
        """The uids of the objects that get no more pods released, so that they can be suspended once their pods end."""

    def make_way_for(self, workload: Workload, find_victims: FindVictims) -> WaitReason | None:
        """Make way for a workload that lacks ResourceQuota, at the cost of the later objects that use it.

        They are suspended if that is allowed. If the workload starves or its share is StrictFIFO, they also get no more
        pods released. If it would have to wait even without them, nobody makes way, and that reason is returned.
        """
        state, namespace = self._state, workload.namespace
        self._helped[namespace] += 1
        if self._helped[namespace] > MOST_HELPED:
            return None
        holders, starvation = self._holders_in(namespace), self._starvation
        is_worth_trying = self._suffice(workload, holders) or starvation.was_put_first(workload)
        if not (is_worth_trying and state.could_ever_start(workload)):
            return None
        leaving = [holder for holder in holders if holder.owner.uid in state.suspending or holder.owner.is_queued]
        later = [
            holder for holder in holders if workload.sort_key < holder.sort_key and state.may_suspend(holder.owner)
        ]
        would_do = self._suffice(workload, (*leaving, *later))
        if would_do and not self._goes_ahead_without(workload, later, find_victims):
            return state.set_aside.would_assign(workload).reason
        chosen, rest = list[_Holder](), iter([holder for holder in later if self._may_stop_for(workload, holder)])
        while not self._suffice(workload, (*leaving, *chosen)) and (holder := next(rest, None)):
            chosen.append(holder)
        if self._suffice(workload, (*leaving, *chosen)) and self._goes_ahead_without(workload, chosen, find_victims):
            for holder in chosen:
                self._suspend(holder)
            starvation.put_first(workload)
        if workload.share.is_strict or (
            starvation.is_starving(workload) and starvation.may_keep_resource_quota(workload)
        ):
            self.making_way.update(holder.owner.uid for holder in later if would_do)
            state.set_aside.book_creations(workload)
        return None

    def _holders_in(self, namespace: str) -> list[_Holder]:
        """Return the objects that have pods in the queue or past it.

        Those that run nothing come first, and otherwise the latest in the queue's order.
        """
        if namespace not in self._holders:
            state, workloads = self._state, self._state.cluster.workloads
            by_owner = defaultdict[str, list[PodSet]](list)
            for pod in list(state.cluster.device_pods_in(namespace)):
                state.pace.spend(10)
                if member := state.index.members.get(pod.key):
                    by_owner[member.owner_uid].append(member)
            holders = []
            for uid, members in by_owner.items():
                if owner := workloads.with_uid(namespace, uid):
                    held = held_by_pods(workloads.pods_of(owner), state.cluster, state.pace)
                    held.update(state.missing_of.get(uid, ()))
                    sort_key = min(member.sort_key for member in members)
                    holders.append(_Holder(owner, sort_key, held, whole_object(owner, state.index, state.stopping)))
            holders.sort(key=lambda holder: (not holder.started.pods, holder.sort_key), reverse=True)
            self._holders[namespace] = holders
        return self._holders[namespace]

    def _may_stop_for(self, workload: Workload, holder: _Holder) -> bool:
        """Return whether the holder may be suspended for this workload.

        Running work stops only as `preempt` allows, and only once for one workload, because a ResourceQuota's status
        lags behind.
        """
        started, share = holder.started, workload.share
        if not started.pods:
            return True
        is_lower = share.preempts and started.share is share and started.priority_in_share < preempts_below(workload)
        is_allowed = is_lower and not self._starvation.was_put_first(workload)
        return is_allowed and all(self._candidates.of_pod(member.pod) for member in started.members.values())

    def _suffice(self, workload: Workload, holders: Iterable[_Holder]) -> bool:
        freed = sum((holder.held for holder in holders), Booked())
        return self._state.set_aside.resource_quota_shortage(workload, freed) is None

    def _goes_ahead_without(self, workload: Workload, holders: list[_Holder], find_victims: FindVictims) -> bool:
        """Return whether the workload would fit without these holders' pods, or could preempt. This changes nothing."""
        set_aside = self._state.set_aside
        with set_aside.future.transaction():
            for holder in holders:
                for member in holder.started.members.values():
                    set_aside.future.remove(member.pod, member)
            if set_aside.would_fit_later(workload):
                return True
        with set_aside.future.transaction():
            return bool(find_victims(workload))

    def _suspend(self, holder: _Holder) -> None:
        state, reason = self._state, "Preempted" if holder.started.members else "Requeued"
        why = "suspended, so that a workload ahead of it gets the namespace's ResourceQuota"
        state.requeue(holder.started, reason, why, holder.owner.uid)
