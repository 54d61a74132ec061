"""Moves a rehearsal on to the next moment at which a cycle may decide differently."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from webhook.forecast.rehearsal import Rehearsal
from webhook.model.card_hours.past_usage import UsagePeriod
from webhook.model.moments import FOREVER
from webhook.model.quantity import Amount
from webhook.policy.reservation import Reservation
from webhook.queue.preemption.victims import TIMESTAMP_PRECISION
from webhook.queue.state import ENDS_TOGETHER
from webhook.rules.reservation.backfill import backfills_until
from webhook.rules.reservation.holds import HoldIndex, holds_at
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.time_limits import start_of


def next_moment(rehearsal: Rehearsal) -> datetime:
    """Return the next moment at which a pod leaves or a timer runs out, or `FOREVER` if none is known."""
    timers = (moment for moment in _timers(rehearsal) if moment > rehearsal.now)
    return min(max(rehearsal.next_departure, rehearsal.now), min(timers, default=FOREVER))


def advance(rehearsal: Rehearsal, moment: datetime) -> None:
    index, cluster = rehearsal.index, rehearsal.context.cluster
    if any(share.spec.usage_half_life for share in index.trees.shares):
        seconds = (moment - rehearsal.now).total_seconds()
        used = {name: float(cards) * seconds for name, cards in cards_by_share(index).items()}
        ancestors = {share.name: tuple(above.name for above in share.path[1:]) for share in index.trees.shares}
        period = UsagePeriod(int(rehearsal.now.timestamp()), int(moment.timestamp()), shares=used)
        cluster.past_usage = cluster.past_usage.after(period, ancestors)
    rehearsal.now = moment
    rehearsal.depart(moment)


def cards_by_share(index: WorkloadIndex) -> dict[str, Amount]:
    """Return the cards that each leaf uses, by the leaf's name."""
    leaves = (share for share in index.trees.shares if share.is_leaf)
    return {leaf.name: sum(index.usage.of(leaf, name) for name in leaf.devices) for leaf in leaves}


def _timers(rehearsal: Rehearsal) -> Iterator[datetime]:
    history, index, now = rehearsal.history, rehearsal.index, rehearsal.now
    yield from (backoff.until for backoff in history.backoffs.values())
    yield from (standing.barred_until for standing in history.standings.values() if standing.barred_until)
    yield from (timer.since + timer.timeout for timer in history.observed.timers.values() if timer.since)
    for run in index.groups.troubled.values():
        yield history.observed.broken_since.get(run.trouble, now) + run.members[0].group_timeout
    if any(reason.code == "group" for reason in rehearsal.plan.outcomes.values()):
        yield from (workload.not_before or now for workload in index.lines.workloads.values())
    if rehearsal.plan.kept_for:  # Once a starving workload is promised its room, others may start beside it.
        ends = index.known_ends.between(now + ENDS_TOGETHER, FOREVER)
        yield from (end - ENDS_TOGETHER + TIMESTAMP_PRECISION for end, _, _ in islice(ends, 1))
    if rehearsal.context.policies.of(Reservation):
        yield rehearsal.context.index(HoldIndex, now).next_change
        for hold in (hold for hold in holds_at(rehearsal.context, now) if now < hold.window.start):
            heads = (line[0] for lines in index.lines.by_share.values() for line in lines.values())
            yield from (backfills_until(workload.first.pod, hold.window) for workload in heads)
    for share in index.trees.shares if index.lines.workloads else ():
        if min_runtime := share.spec.min_runtime:
            running = index.running[share].values()
            yield from (start_of(member.pod, now) + min_runtime + TIMESTAMP_PRECISION for member in running)
