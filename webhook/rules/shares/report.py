"""The tree and the queue, for people to read."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.model.quantity import Amount
from webhook.rules.context import Context, Pause
from webhook.rules.shares.entries import Entry, Reason
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.order import Tournament
from webhook.rules.shares.plan import RECLAIMING, Memory, Plan, decide
from webhook.rules.shares.tree import Problem, Share

ITS_TURN = Reason("turn", "it is its turn, and there is room")
NO_SHARE = "no enforced share holds it any more"


class QuotaReport(NamedTuple):
    usage: Amount
    """For a share with children, what they use beyond what they keep."""
    nominal: Amount
    quota: Amount
    """The nominal quota and what its children lend."""
    reach: Amount


class ShareReport(NamedTuple):
    name: str
    parent: str | None
    depth: int
    weight: Amount
    share: Amount | float
    """Exact, or `math.inf` for a borrower of weight 0."""
    quotas: dict[str, QuotaReport]
    waiting: int
    problem: Problem | None


class Waiter(NamedTuple):
    namespace: str
    name: str
    share: str
    """Empty if it belongs to none any more."""
    reason: str


def share_reports(context: Context, now: datetime, pause: Pause = None) -> list[ShareReport]:
    """Each share, followed by those below it."""
    index = context.index(ShareIndex, now)
    index.refresh(pause)
    return [report_on(share, index) for share in index.forest.shares]


def report_on(share: Share, index: ShareIndex) -> ShareReport:
    spec, usage = share.policy.spec, index.usage
    infinite, value = usage.standing(share)
    quotas = {
        name: QuotaReport(usage.of(share, name), bounds.nominal, bounds.quota, bounds.reach)
        for name, bounds in share.bounds.items()
    }
    figure = math.inf if infinite else value
    waiting = _waiting_under(share, index)
    return ShareReport(
        share.name, spec.parent, len(share.path) - 1, spec.weight, figure, quotas, waiting, share.problem
    )


def queue_order(context: Context, now: datetime) -> list[Waiter]:
    """Every gated pod: those that can go now, then the rest as their turns would come if room kept appearing."""
    index = context.index(ShareIndex, now)
    index.refresh()
    plan = decide(index, Memory(), now)
    strays = (Waiter(pod.namespace, pod.name, "", NO_SHARE) for _, pod in sorted(index.strays.items()))
    return [
        *strays,
        *(
            Waiter(member.pod.namespace, member.pod.name, entry.share.name, reason.text)
            for entry, reason in _in_order(index, plan)
            for member in entry.members
        ),
    ]


def _in_order(index: ShareIndex, plan: Plan) -> Iterator[tuple[Entry, Reason]]:
    usage = index.usage.fork()
    settled = dict.fromkeys(plan.releases, ITS_TURN) | dict.fromkeys(plan.claimants, RECLAIMING)
    for entry, reason in settled.items():
        usage.book(entry.share, entry.charges)
        yield entry, reason
    rest = {entry: plan.reason_for(entry) for entry in index.entry_of.values() if entry not in settled}
    hopeful = {entry for entry, reason in rest.items() if reason.code != "never"}
    lines = {share: [filter(hopeful.__contains__, line) for line in own.values()] for share, own in index.lines.items()}
    turns = Tournament(lines, usage, Budget.unlimited())
    while following := turns.next():
        usage.book(following.share, following.charges)
        yield following, rest.pop(following)
    yield from sorted(rest.items(), key=lambda pair: pair[0].turn)


def _waiting_under(share: Share, index: ShareIndex) -> int:
    return len(index.waiting[share]) + sum(_waiting_under(child, index) for child in share.children)
