"""Builds the answer to `why`: where one workload stands, what blocks it, and when it should start."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from webhook.forecast.blockers import Blocker, blockers_of
from webhook.forecast.forecast import STEPS, forecast
from webhook.model.moments import FOREVER
from webhook.model.quantity import Amount
from webhook.model.text import plural
from webhook.queue.record import stored_history
from webhook.queue.reports.waiting import QueueEntry, queue_order
from webhook.quota.usage import ShareUsage
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.names import WorkloadName, find_named

MOST_BLOCKERS = 5
_STEPS_PER_WAITING = 300
"""The steps that each waiting workload has already cost before the forecast begins."""
NO_KNOWN_END = "it waits for work with no known end"
OUT_OF_REACH = "it is further off than the forecast reaches"
NOT_BY_TIME = "no other workload's end would start it"
ROUGH = "the forecast is rough so far ahead"


class Explanation(NamedTuple):
    state: Literal["Waiting", "Running", "NotQueued"]
    reason: str
    share: str = ""
    position: int | None = None
    blockers: Sequence[Blocker] = ()
    other_cards: Amount | None = 0
    """The cards of the blockers that are not listed. None if there may be some, and the asker cannot tell."""
    estimated_start: datetime | None = None
    estimate_note: str = ""
    """Why there is no estimate, or what to make of it."""


def answer_from_cluster(name: WorkloadName, context: PolicyContext, now: datetime) -> Explanation:
    """Return the explanation for one workload, with its estimated start. This changes the context's cluster."""
    queue, index = queue_order(context, now, name.namespace), WorkloadIndex.current(context, now)
    answer, entry = answer_without_estimate(name, queue, index, index.usage, now)
    if entry is None:
        return answer
    history = stored_history(context.cluster)
    steps = max(STEPS - _STEPS_PER_WAITING * len(index.lines.workloads), STEPS // 8)
    ahead = forecast(context, history, now, steps, is_enough=lambda result: entry.id in result.starts)
    start = ahead.starts.get(entry.id)
    is_rough = start is not None and start > ahead.exact_until
    return with_estimate(answer, entry, start, ahead.reach < FOREVER, is_rough)


def answer_without_estimate(
    name: WorkloadName, queue: Sequence[QueueEntry], index: WorkloadIndex, usage: ShareUsage, now: datetime
) -> tuple[Explanation, QueueEntry | None]:
    """Return the explanation without an estimated start, and the workload's first entry in the queue if it waits."""
    owner, pods = find_named(name, index.context.cluster)
    names = {("Pod", pod.name) for pod in pods} | ({(owner.kind, owner.name)} if owner else set())
    running = [member for pod in pods if (member := index.members.get(pod.key)) and not member.waits]
    named_entries = (
        entry for entry in queue if entry.namespace == name.namespace and (entry.kind, entry.name) in names
    )
    if entry := next(named_entries, None):
        workload = index.lines.workloads.get(entry.id)
        blockers = blockers_of(workload, entry.lack, index, usage, now) if workload else []
        other_cards = sum(blocker.cards for blocker in blockers[MOST_BLOCKERS:])
        return Explanation(
            "Waiting", entry.reason, entry.share, entry.position, blockers[:MOST_BLOCKERS], other_cards
        ), entry
    if running := [member for member in running if member.share.name or member.placement]:
        bound = sum(bool(member.pod.node) for member in running)
        unbound = f", and {len(running) - bound:,} at the scheduler" if bound < len(running) else ""
        return Explanation("Running", f"{bound:,} on nodes{unbound}", running[0].share.name), None
    if owner and owner.grant and not pods:
        return Explanation("Running", "it has been resumed, and its pods are being created", owner.grant.share), None
    if (owner and owner.is_finished) or not (owner or pods):
        return Explanation("NotQueued", "it has finished"), None
    if owner and owner.adapter.is_suspended:
        return Explanation("NotQueued", "it is suspended, and not by gpuwarden"), None
    with_devices = [pod for pod in pods if pod.spec.wants_devices]
    reason = f"no FairShare or Placement queues its {plural(len(with_devices), 'pod')}"
    return Explanation("NotQueued", reason if with_devices else "it has no pod that asks for a device"), None


def with_estimate(
    answer: Explanation, entry: QueueEntry, start: datetime | None, is_cut: bool, is_rough: bool
) -> Explanation:
    """Return the answer with the estimated start, or with a note on why there is none.

    `is_cut` says that the forecast stopped before it ran out of known ends.
    """
    if start:
        return answer._replace(estimated_start=start, estimate_note=ROUGH if is_rough else "")
    return answer._replace(
        estimate_note=NOT_BY_TIME if entry.lack == "other" else OUT_OF_REACH if is_cut else NO_KNOWN_END
    )
