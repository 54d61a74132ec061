"""Previews what other policies would start or stop if they were applied now."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.forecast.rehearsal import Rehearsal, Started, Stopped
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.moments import FOREVER
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.policy.reservation import Reservation
from webhook.queue.history import History
from webhook.queue.preemption.standing import forget_standings
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

MOST_CYCLES = 200


class Change(NamedTuple):
    kind: str
    namespace: str
    name: str
    reason: str


class Preview(NamedTuple):
    starts: list[Change]
    """These include the workloads that start only once others have stopped."""
    stops: list[Change]


def preview(context: PolicyContext, before: Policies, history: History, now: datetime, pause: Pause = None) -> Preview:
    """Return what the new policies in `context` would start and stop.

    This changes the context's cluster and the history.
    """
    if _specs(context.policies.of(FairShare)) != _specs(before.of(FairShare)):
        forget_standings(history)
    cluster, existing = context.cluster, set(context.cluster.pods)
    running = {(pod.namespace, pod.name) for pod in cluster.pods.values() if not pod.is_queued}
    rehearsal = Rehearsal(context, history, now, lambda pod, now: FOREVER, Budget.unlimited(pause))
    for _ in range(MOST_CYCLES):
        has_started = len(rehearsal.started)
        if not rehearsal.cycle() and len(rehearsal.started) == has_started:
            if rehearsal.next_departure == FOREVER:
                break
            rehearsal.depart(FOREVER)

    def change(subject: Pod | WorkloadObject, reason: str) -> Change:
        """Return the change to list. A pod that does not exist yet is named after its Job, or the pod it replaces."""
        if isinstance(subject, Pod) and subject.key not in existing:
            subject = context.cluster.workloads.owner_of(subject) or subject
        if isinstance(subject, Pod):
            return Change("Pod", subject.namespace, rehearsal.imitation.original_name(subject), reason)
        return Change(subject.api_kind, subject.namespace, subject.name, reason)

    def goes_on(subject: Pod | WorkloadObject) -> bool:
        pods = [cluster.pods.get(subject.key)] if isinstance(subject, Pod) else cluster.workloads.pods_of(subject)
        return any(pod and not (pod.is_queued or pod.deleting or pod.finished) for pod in pods)

    def ran_before(stopped: Stopped) -> bool:
        names = [stopped.subject.name] if isinstance(stopped.subject, Pod) else (name for name, _ in stopped.stop.pods)
        return any((stopped.stop.namespace, name) in running for name in names)

    # A workload that would start, only to make way for another at once, is in neither list.
    lasting = (start for start in rehearsal.started if start.workload is None or goes_on(start.subject))
    return Preview(
        once_each(change(start.subject, _why_it_starts(start)) for start in lasting),
        once_each(change(stopped.subject, stopped.stop.message) for stopped in filter(ran_before, rehearsal.stopped)),
    )


def could_stop_work(live: PolicyContext, after: Policies, now: datetime, pause: Pause) -> bool:
    """Return whether these policies might stop work. False means that it takes no preview to tell that they do not."""
    if not live.cluster.bound_priorities or "Pod" in live.cluster.forbidden:
        return False
    drains = any(policy.spec.stop_policy == "HoldAndDrain" for policy in after.of(FairShare))
    evicting = (policy.spec for policy in after.of(Reservation) if policy.spec.at_start == "Evict")
    windows = (next(spec.windows(now), None) for spec in evicting)
    if drains or any(window and window.start <= now for window in windows):
        return True
    return bool(after.of(FairShare) and WorkloadIndex.current(live, now, pause).lines.workloads)


def _why_it_starts(start: Started) -> str:
    if start.workload and not (start.workload.share.name or start.workload.first.placement):
        return "no policy queues it any more, so it goes to the scheduler, whether or not there is room"
    share = start.workload.share.name if start.workload else ""
    return f'share "{share}" has quota and room for it' if share else "nothing holds it back"


def once_each(changes: Iterable[Change]) -> list[Change]:
    first_changes: dict[tuple[str, ...], Change] = {}
    for change in changes:
        first_changes.setdefault(change[:3], change)
    return list(first_changes.values())


def _specs(policies: Iterable[Policy[FairShare]]) -> dict[str, Json]:
    return {policy.name: policy.written for policy in policies}
