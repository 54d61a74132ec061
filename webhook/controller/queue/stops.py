"""Carries out stops, so that they cost a workload nothing but time.

Every step may be repeated, also by the next leader.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from webhook.adapters.stored import WorkloadObject
from webhook.cluster.state import ClusterState
from webhook.controller.events import record_event
from webhook.controller.queue import suspension
from webhook.controller.queue.gates import is_gone
from webhook.controller.queue.job_pods import detach_from_job
from webhook.controller.queue.writes import Writes, is_refusal
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.pods.pod import Pod
from webhook.queue.history import History, Stop
from webhook.queue.preemption.victims import STUCK_TERMINATING

log = logging.getLogger(__name__)

SPARED_FOR = timedelta(seconds=30)
OPERATOR_PATIENCE = timedelta(seconds=30)
"""How long a suspended workload's operator has to delete its pods before they are evicted."""
RETRY_AFTER = timedelta(seconds=1)
MOST_PODS_WITH_EVENT = 16
_BY_BUDGET = re.compile("disruption ?budget", re.IGNORECASE)


@dataclass
class _Progress:
    """What this leader has done for one stop, which the cache may not show yet."""

    is_busy: bool = False
    suspended_at: datetime | None = None
    not_before: datetime | None = None
    ended: set[str] = field(default_factory=set)
    """The uids of the pods that it has deleted."""


class Stopper:
    def __init__(
        self,
        api: Api,
        writes: Writes,
        history: History,
        cluster: ClusterState,
        clock: Callable[[], datetime],
        save_history: Callable[[], Awaitable[None]],
    ) -> None:
        self._api, self._writes, self._history, self._cluster = api, writes, history, cluster
        self._clock, self._save_history, self._errors = clock, save_history, ErrorLog(log)
        self._progress: dict[Stop, _Progress] = {}

    def begin(self, stops: list[Stop]) -> None:
        """Begin all of these stops or none, since stopping only some of a preemptor's victims would be in vain."""
        self._history.stops += stops
        self._progress.update((stop, _Progress(is_busy=True)) for stop in stops)
        self._writes.start(self._begin(stops))

    def advance(self) -> None:
        """Forget the stops that are over, and go on with the others."""
        now = self._clock()
        for stop in list(self._history.stops):
            progress = self._progress.setdefault(stop, _Progress())
            if progress.is_busy or (progress.not_before and now < progress.not_before):
                continue
            if self._is_over(stop, progress, now):
                self._forget(stop)
            elif (stop.owner and not progress.suspended_at) or self._pods_to_end(stop, progress, now):
                progress.is_busy = True
                self._writes.start(self._carry_out(stop, progress))

    async def _begin(self, stops: list[Stop]) -> None:
        if len(stops) > 1 or len(stops[0].pods) > 1 or self._has_job_pods(stops[0]):
            trials = await asyncio.gather(*map(self._is_allowed, stops))
            if not all(trials):
                for stop, is_allowed in zip(stops, trials, strict=True):
                    self._forget(stop, spare=not is_allowed)
                return
        await self._save_history()
        await asyncio.gather(*(self._carry_out(stop, self._progress[stop], records_events=True) for stop in stops))

    async def _is_allowed(self, stop: Stop) -> bool:
        """Try the stop as a dry run, and return False if the API server refuses it."""
        try:
            if stop.owner:
                async with self._writes.slot(stop.namespace):
                    await suspension.suspend(self._api, stop.namespace, stop.owner, dry_run=True)
            else:
                await _await_all(self._end(stop, pod, dry_run=True) for pod in stop.remaining(self._cluster))
        except ApiError as error:
            self._report(stop, error)
            return not is_refusal(error)
        return True

    async def _carry_out(self, stop: Stop, progress: _Progress, records_events: bool = False) -> None:
        pods = list(stop.remaining(self._cluster))
        try:
            if stop.owner and not progress.suspended_at:
                # The Job controller would delete these pods, and then fail the Job over their exit codes.
                orphans = [pod for pod in pods if self._fails_its_job(pod)]
                await _await_all(self._detach(pod) for pod in orphans)
                async with self._writes.slot(stop.namespace):
                    await suspension.suspend(self._api, stop.namespace, stop.owner)
                progress.suspended_at = self._clock()
                await _await_all(self._end(stop, pod, progress) for pod in orphans)
            due = self._pods_to_end(stop, progress, self._clock())
            # Unbound pods go first, or they would take the nodes that the others leave.
            for is_bound in (False, True):
                await _await_all(self._end(stop, pod, progress) for pod in due if bool(pod.node) == is_bound)
        except ApiError as error:
            self._report(stop, error)
            progress.not_before = self._clock() + RETRY_AFTER
            if is_refusal(error) and not (progress.suspended_at or progress.ended):
                self._give_up(stop)
                return
        finally:
            progress.is_busy = False
        if records_events:
            await self._record_events(stop, pods)

    def _pods_to_end(self, stop: Stop, progress: _Progress, now: datetime) -> list[Pod]:
        """Return the stop's pods that nobody else is about to delete, and those that would take too long to stop."""
        is_operators = stop.owner and now - (progress.suspended_at or now) < OPERATOR_PATIENCE

        def is_due(pod: Pod) -> bool:
            if pod.gone_at is not None:
                return pod.gone_at > now.timestamp() + stop.grace_seconds + 1
            return not (is_operators and pod.controller_uid)

        return [pod for pod in stop.remaining(self._cluster) if pod.uid not in progress.ended and is_due(pod)]

    async def _end(self, stop: Stop, pod: Pod, progress: _Progress | None = None, dry_run: bool = False) -> None:
        """Evict the pod, or delete it if a disruption budget refuses that.

        As with kube-scheduler, a budget steers the choice of victims, and cannot do more.
        """
        grace = stop.grace_seconds if pod.deleting or pod.spec.grace_seconds > stop.grace_seconds else None
        if not (dry_run or pod.deleting):
            await self._detach(pod)
        try:
            async with self._writes.slot(pod.namespace):
                try:
                    await self._api.evict(pod.namespace, pod.name, pod.uid, dry_run, grace)
                except ApiError as error:
                    if not _BY_BUDGET.search(error.message):
                        raise
                    await self._api.delete("Pod", pod.name, pod.namespace, pod.uid, dry_run, grace)
        except ApiError as error:
            if not is_gone(error):
                raise
        if progress:
            progress.ended.add(pod.uid)

    async def _detach(self, pod: Pod) -> None:
        if pod.controller_kind == "Job":
            async with self._writes.slot(pod.namespace):
                await detach_from_job(self._api, pod, as_orphan=self._fails_its_job(pod))

    def _has_job_pods(self, stop: Stop) -> bool:
        return any(pod.controller_kind == "Job" for pod in stop.remaining(self._cluster))

    def _fails_its_job(self, pod: Pod) -> bool:
        job = self._cluster.workloads.controller_of(pod)
        return job is not None and job.adapter.fails_by_exit_code and not pod.deleting

    def _is_over(self, stop: Stop, progress: _Progress, now: datetime) -> bool:
        if now - stop.time >= timedelta(seconds=stop.grace_seconds) + STUCK_TERMINATING:
            return True
        owner = stop.owner and self._cluster.workloads.with_uid(stop.namespace, stop.owner.uid)
        is_seen = not (owner and stop.owner) or owner.is_finished or owner.generation > stop.owner.generation
        is_suspended = not stop.owner or (progress.suspended_at is not None and is_seen)
        return is_suspended and all(
            (pod.overdue_at or 1e99) <= now.timestamp() for pod in stop.remaining(self._cluster)
        )

    def _give_up(self, stop: Stop) -> None:
        self._forget(stop, spare=True)
        standing = self._history.standings.get(stop.preemptor)
        if standing and any(other.preemptor == stop.preemptor for other in self._history.stops):
            self._history.standings[stop.preemptor] = standing.after_evicting_in_vain(self._clock())

    def _forget(self, stop: Stop, spare: bool = False) -> None:
        self._history.stops.remove(stop)
        self._progress.pop(stop, None)
        ids = [pod.uid for pod in stop.remaining(self._cluster)] + ([stop.owner.uid] if stop.owner else [])
        self._history.spared.update(dict.fromkeys(ids if spare else (), self._clock() + SPARED_FOR))

    async def _record_events(self, stop: Stop, pods: list[Pod]) -> None:
        owner = stop.owner and self._cluster.workloads.with_uid(stop.namespace, stop.owner.uid)
        log.info("%s: %s", _subject(stop), stop.message)
        subjects: list[Pod | WorkloadObject] = [owner, *pods[:MOST_PODS_WITH_EVENT]] if owner else [*pods]
        for subject in subjects:
            await record_event(self._api, subject, stop.reason, stop.message, warning=True)

    def _report(self, stop: Stop, error: ApiError) -> None:
        self._errors.report(f"cannot stop {_subject(stop)}: {error}", error.status)


def _subject(stop: Stop) -> str:
    if stop.owner:
        return f"{stop.owner.kind} {stop.namespace}/{stop.owner.name}"
    return f"pod {stop.namespace}/{stop.pods[0][0]}" + (f" and {len(stop.pods) - 1} more" if stop.pods[1:] else "")


async def _await_all(calls: Iterable[Awaitable[None]]) -> None:
    """Await all the calls, so that one which fails stops no other. Raise the first error once all have ended."""
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
