"""Carries out releases, resumes, nominations and withdrawals.

The history counts a release, resume or nomination as done from the moment that it is decided.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any

import msgspec

from webhook.adapters import marks
from webhook.adapters.marks import Grant
from webhook.adapters.stored import WorkloadObject
from webhook.controller import claims
from webhook.controller.events import record_event
from webhook.controller.queue import pod_status, suspension
from webhook.controller.queue.gates import is_gone, remove_gate
from webhook.controller.queue.writes import Writes, is_refusal
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.queue.history import History
from webhook.queue.plan import PodRelease, Start, Withdrawal
from webhook.queue.preemption.standing import NO_STANDING, pass_on_standing
from webhook.queue.preemption.victims import may_suspend
from webhook.workloads.index import Released, WorkloadIndex
from webhook.workloads.workload import PodSet, Workload, identity

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 15


class Releaser:
    def __init__(self, api: Api, writes: Writes, history: History, clock: Callable[[], datetime]) -> None:
        self._api, self._writes, self._history, self._clock = api, writes, history, clock
        self._errors = ErrorLog(log)
        self.index: WorkloadIndex | None = None
        self._writing_status: set[str] = set()
        """The ids of the pods, and the keys of the claims, whose status is being written."""
        self._unanswered: list[Callable[[], Any]] = []
        """The releases that may or may not have happened. They are sent again until that is known."""

    def release(self, start: Start, deadline: float = math.inf) -> None:
        """Count the start's pods as released, and remove their gates in the background.

        No patch is sent after `deadline`, which is on the monotonic clock, since the booking on the ledger may not last
        longer.
        """
        assert self.index
        history, workload, cluster = self._history, start.workload, self.index.context.cluster
        pods = [
            release
            for release in start.pods
            if _is_queued(cluster.pods.get(release.pod_set.pod.key), release.pod_set.pod.uid)
        ]
        pass_on_standing(history, start, (release.pod_set.id for release in pods))
        for pod_set, node, *_ in pods:
            history.in_flight.released[pod_set.id] = Released(pod_set.model, _size_of_group(workload))
            if node:
                history.nominated[pod_set.id] = node
        self.index.recount(release.pod_set.pod for release in pods)
        owner = cluster.workloads.with_uid(workload.namespace, workload.first.owner_uid)
        can_be_taken_back = owner is not None and may_suspend(owner, cluster)
        if pods:
            self._writes.start(self._release_together(workload, pods, deadline, can_be_taken_back))

    def resume(self, owner: WorkloadObject, grant: Grant, overtook: frozenset[str] = frozenset()) -> None:
        assert self.index
        self._history.in_flight.granted[owner.uid] = grant
        if overtook:
            standing = self._history.standings.get(owner.uid, NO_STANDING)
            self._history.standings[owner.uid] = msgspec.structs.replace(standing, overtook=overtook)
        self.index.objects.touch(owner)
        self._writes.start(self._resume(owner, grant))

    def nominate(self, pod_set: PodSet, node: str) -> None:
        if pod_set.id not in self._writing_status and pod_set.id not in self._history.unnominated:
            self._history.nominated[pod_set.id] = node
            self._writing_status.add(pod_set.id)
            self._writes.start(self._nominate(pod_set.pod, node))

    def withdraw(self, withdrawal: Withdrawal, turn_away: Callable[[], Awaitable[None]]) -> None:
        """Withdraw a pod's release in the background.

        `turn_away` must return once the API server asks the binding webhook about that pod.
        """
        pod_set, why, _ = withdrawal
        if pod_set.id not in self._writing_status:
            self._writing_status.add(pod_set.id)
            self._writes.start(self._withdraw(pod_set.pod, why, turn_away))

    def fail(self, pod: Pod, why: str) -> None:
        if identity(pod) not in self._writing_status:
            self._writing_status.add(identity(pod))
            self._writes.start(self._fail(pod, why))

    def deallocate(self, claim: Claim) -> None:
        if claim.key not in self._writing_status:
            self._writing_status.add(claim.key)
            self._writes.start(self._deallocate(claim))

    def retry(self) -> None:
        unanswered, self._unanswered = self._unanswered, []
        for send in unanswered:
            self._writes.start(send())

    def observe(self, kind: str, key: str, old: Any, new: Any) -> None:
        """Forget each write once the cache shows it."""
        history = self._history
        if isinstance(old, Pod):
            id, is_same = identity(old), new is not None and new.uid == old.uid
            if not _is_queued(new, old.uid):
                history.in_flight.released.pop(id, None)
                history.refused.discard(id)
            if not is_same or new.node or new.nominated == history.nominated.get(id):
                history.nominated.pop(id, None)
            if not is_same or new.node:
                history.unnominated.discard(id)
        elif isinstance(old, WorkloadObject) and old.uid in history.in_flight.granted:
            grant = history.in_flight.granted[old.uid]
            if new is None or new.uid != old.uid or new.generation >= grant.generation:
                del history.in_flight.granted[old.uid]

    async def _release_together(
        self, workload: Workload, pods: list[PodRelease], deadline: float, can_be_taken_back: bool
    ) -> None:
        """Release these pods, the first one alone.

        That way, a refusal that applies to a whole namespace leaves no group partly released.
        """
        (first, *rest), send = pods, partial(self._send, workload, deadline=deadline)
        await asyncio.gather(*(self._nominate(release.pod_set.pod, release.node) for release in pods if release.node))
        trials = () if can_be_taken_back else await asyncio.gather(*(send(release, dry_run=True) for release in rest))
        if all(trials) and await send(first):
            await asyncio.gather(*map(send, rest))
        else:
            for release in pods:
                self._take_back(release.pod_set.pod)

    async def _send(self, workload: Workload, release: PodRelease, deadline: float, dry_run: bool = False) -> bool:
        """Send one pod's release.

        Return False if it has failed and was taken back, and True otherwise. A release whose outcome is unknown counts
        as made, and is sent again.
        """
        pod, group, size = release.pod_set.pod, release.pod_set.group, _size_of_group(workload)
        if release.pod_set.id not in self._history.in_flight.released:
            return True
        api = self._api.with_write_check(partial(in_time, deadline))  # A throttled call is sent again and again.
        try:
            async with self._writes.slot(pod.namespace):
                if not pod.withdrawn:
                    mark = marks.released_with(group.key, size) if group and size else None
                    await remove_gate(api, pod, release, {marks.RELEASED_WITH: mark}, dry_run)
                elif not dry_run:
                    await pod_status.readmit(api, pod)
        except ApiError as error:
            if is_gone(error):
                return True
            self._errors.report(f"cannot release pod {pod.key}: {error}", error.status)
            if not (is_refusal(error) or dry_run or monotonic() > deadline):
                self._unanswered.append(partial(self._send, workload, release, deadline))
                return True
            self._take_back(pod)
            if is_refusal(error):
                self._history.refused.add(release.pod_set.id)
            await self._back_off(workload.source_id, pod, f"cannot remove the gate: {error}", is_refusal(error))
            return False
        return True

    def _take_back(self, pod: Pod) -> None:
        if self._history.in_flight.released.pop(identity(pod), None) and self.index:
            self.index.recount((pod,))

    async def _resume(self, owner: WorkloadObject, grant: Grant) -> None:
        """Resume the object, and back off if that fails.

        After a lost answer, a later cycle decides afresh. That is safe, since the object's pods get the gate either
        way.
        """
        try:
            async with self._writes.slot(owner.namespace):
                await suspension.resume(self._api, owner, grant)
        except ApiError as error:
            if self._history.in_flight.granted.pop(owner.uid, None) and self.index:
                self.index.objects.touch(owner)
            # A patch whose test fails has no cause of its own. The object has then changed, or is gone.
            is_news = is_refusal(error) and (error.status != 422 or ":" in error.message)
            await self._back_off(owner.uid, owner, f"cannot resume it: {error}", is_news)

    async def _back_off(self, source_id: str, subject: Pod | WorkloadObject, why: str, is_refused: bool) -> None:
        is_first = source_id not in self._history.backoffs
        self._history.back_off(source_id, self._clock(), FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS, why)
        if is_first and is_refused:
            await record_event(self._api, subject, "ReleaseFailed", why, warning=True)

    async def _nominate(self, pod: Pod, node: str) -> None:
        id = identity(pod)
        try:
            if id not in self._history.unnominated:
                async with self._writes.slot(f"{pod.namespace}/status"):
                    await pod_status.nominate(self._api, pod, node)
        except ApiError as error:
            self._history.nominated.pop(id, None)
            if is_refusal(error) and not is_gone(error):
                self._history.unnominated.add(id)
                self._errors.report(f"cannot set the nominated node of pod {pod.key}: {error}", error.status)
        finally:
            self._writing_status.discard(id)
        # A write that changes nothing never shows in the cache.
        stored = self.index.context.cluster.pods.get(pod.key) if self.index else None
        if stored is None or stored.node or stored.nominated == self._history.nominated.get(id):
            self._history.nominated.pop(id, None)

    async def _withdraw(self, pod: Pod, why: str, turn_away: Callable[[], Awaitable[None]]) -> None:
        try:
            await turn_away()
            async with self._writes.slot(f"{pod.namespace}/status"):
                await pod_status.withdraw(self._api, pod, why, self._clock())
            await record_event(self._api, pod, "Requeued", why, warning=True)
        except ApiError as error:
            self._errors.report(f"cannot withdraw the release of pod {pod.key}: {error}", error.status)
        finally:
            self._writing_status.discard(identity(pod))

    async def _fail(self, pod: Pod, why: str) -> None:
        try:
            async with self._writes.slot(f"{pod.namespace}/status"):
                await pod_status.fail(self._api, pod, why)
            await record_event(self._api, pod, "NotBound", why, warning=True)
        except ApiError as error:
            self._errors.report(f"cannot end the withdrawn pod {pod.key}: {error}", error.status)
        finally:
            self._writing_status.discard(identity(pod))

    async def _deallocate(self, claim: Claim) -> None:
        try:
            async with self._writes.slot(f"{claim.namespace}/status"):
                await claims.deallocate(self._api, claim)
        except ApiError as error:
            self._errors.report(f"cannot free the devices of claim {claim.key}: {error}", error.status)
        finally:
            self._writing_status.discard(claim.key)


def _size_of_group(workload: Workload) -> int:
    """Return the group size to mark the workload's pods with.

    A pod above its group's minimum is marked like its peers, since it may have to take the place of one.
    """
    return workload.group_size or max((peer.released_size for peer in workload.peers), default=0)


def _is_queued(pod: Pod | None, uid: str) -> bool:
    return pod is not None and pod.uid == uid and pod.is_queued


def in_time(deadline: float) -> None:
    if monotonic() > deadline:
        raise ApiError(0, "Timeout", "its booking has run out")
