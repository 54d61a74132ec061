"""What other policies would start, stop or refuse, if they were applied now."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.admission.offline import judge
from webhook.forecast.imitation import Imitation
from webhook.forecast.rehearsal import Rehearsal, Started
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.policy.reservation import Reservation
from webhook.queue.history import History
from webhook.queue.preemption.standing import forget_standings
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.role import FOREVER
from webhook.workloads.index import WorkloadIndex

MOST_CYCLES = 200


class Change(NamedTuple):
    kind: str
    namespace: str
    name: str
    reason: str


class Preview(NamedTuple):
    starts: list[Change]
    """Also what starts once the others have stopped."""
    stops: list[Change]


def preview(context: PolicyContext, before: Policies, history: History, now: datetime, pause: Pause = None) -> Preview:
    """`context` has the new policies. It changes the context's cluster and the history."""
    if _specs(context.policies.of(FairShare)) != _specs(before.of(FairShare)):
        forget_standings(history)
    existing = set(context.cluster.pods)
    rehearsal = Rehearsal(context, history, now, lambda pod, now: FOREVER, Budget.unlimited(pause))
    for _ in range(MOST_CYCLES):
        has_started = len(rehearsal.started)
        if not rehearsal.cycle() and len(rehearsal.started) == has_started:
            if rehearsal.next_departure == FOREVER:
                break
            rehearsal.depart(FOREVER)

    def change(subject: Pod | WorkloadObject, reason: str) -> Change:
        """A pod that does not exist yet goes by the name of its Job, or of the pod that it replaces."""
        if isinstance(subject, Pod) and subject.key not in existing:
            subject = context.cluster.workloads.owner_of(subject) or subject
        if isinstance(subject, Pod):
            return Change("Pod", subject.namespace, rehearsal.imitation.original_name(subject), reason)
        return Change(subject.api_kind, subject.namespace, subject.name, reason)

    return Preview(
        _once_each(change(start.subject, _why_it_starts(start)) for start in rehearsal.started),
        _once_each(change(stopped.subject, stopped.stop.message) for stopped in rehearsal.stopped),
    )


def could_stop_work(live: PolicyContext, after: Policies, now: datetime, pause: Pause) -> bool:
    """False where it takes no preview to tell that these policies would stop nothing."""
    if not live.cluster.bound_priorities or "Pod" in live.cluster.forbidden:
        return False
    drains = any(policy.spec.stop_policy == "HoldAndDrain" for policy in after.of(FairShare))
    evicting = (policy.spec for policy in after.of(Reservation) if policy.spec.at_start == "Evict")
    windows = (next(spec.windows(now), None) for spec in evicting)
    if drains or any(window and window.start <= now for window in windows):
        return True
    return bool(after.of(FairShare) and WorkloadIndex.current(live, now, pause).lines.workloads)


def refusals(new: PolicyContext, old: PolicyContext, now: datetime) -> list[Change]:
    """The workloads whose pods are admitted today, and would not be. What runs is not stopped for that."""
    cluster, imitation = new.cluster, Imitation(new.cluster)
    suspended = WorkloadIndex.current(new, now).objects.suspended.values()
    templates = ((workload.owner, pod_set.pod) for workload in suspended for pod_set in workload.pod_sets)
    stored = ((cluster.workloads.owner_of(pod), pod) for pod in cluster.device_pods.values() if not pod.deleting)
    messages: dict[object, str] = {}

    def refused(pods: Iterable[tuple[WorkloadObject | None, Pod]]) -> Iterator[Change]:
        for owner, pod in pods:
            alike = pod.namespace, pod.spec, (owner and owner.uid) or pod.controller_uid or pod.key
            if alike not in messages and not new.is_exempt(pod):
                manifest = imitation.new_pod(pod, now)
                manifest["spec"]["schedulingGates"] = []
                verdict = partial(judge, manifest, pod.namespace, manifest["metadata"]["name"], now=now)
                decision = verdict(context=new).decision
                is_new = not decision.allowed and verdict(context=old).decision.allowed
                messages[alike] = decision.message if is_new else ""
            if message := messages.get(alike):
                kind = owner.api_kind if owner else "Pod"
                yield Change(kind, pod.namespace, (owner or pod).name, message)

    return _once_each(refused((*templates, *stored)))


def _why_it_starts(start: Started) -> str:
    share = start.workload.share.name if start.workload else ""
    return f'share "{share}" has quota and room for it' if share else "nothing holds it back"


def _once_each(changes: Iterable[Change]) -> list[Change]:
    found: dict[tuple[str, ...], Change] = {}
    for change in changes:
        found.setdefault(change[:3], change)
    return list(found.values())


def _specs(policies: Iterable[Policy[FairShare]]) -> dict[str, Json]:
    return {policy.name: policy.written for policy in policies}
