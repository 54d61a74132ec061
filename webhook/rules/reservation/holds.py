"""The holds in force at a moment. Admission, the queue, `status` and the leader all ask here."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from webhook.model.bitsets import union
from webhook.model.pods import Pod
from webhook.policy.common import Policy
from webhook.policy.matching import Subject
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import Context, Pause
from webhook.rules.reservation.choice import Bid, Choice, choose
from webhook.rules.reservation.marks import marked_for
from webhook.rules.reservation.standing import FOREVER, NEVER, backfills_until, standing_of
from webhook.rules.reservation.tally import Tally

Phase = Literal["Idle", "Holding", "Open", "Fulfilled"]

CHOICE_LASTS = timedelta(seconds=1)
"""For this long, pods that come and go do not make it choose again. Changes to nodes do at once."""


class Hold(NamedTuple):
    policy: Policy[Reservation]
    window: Window
    nodes: int

    @property
    def is_enforced(self) -> bool:
        return self.policy.spec.mode == "Enforce"

    def is_closed_to(self, pod: Pod, context: Context, now: datetime, subject: Subject | None = None) -> bool:
        if now < backfills_until(pod, self.window):
            return False
        return standing_of(pod, self.policy, context, now, subject) == "outsider"


def nodes_closed_to(pod: Pod, context: Context, now: datetime) -> int:
    """The nodes that enforced holds keep a stored pod away from."""
    holds = holds_at(context, now)
    return union(hold.nodes for hold in holds if hold.is_enforced and hold.is_closed_to(pod, context, now))


def holds_at(context: Context, now: datetime, pause: Pause = None) -> list[Hold]:
    """The holds that have started and not ended, in any mode."""
    return context.index(Calendar, now).holds(now, pause) if context.policies.reservations else []


class Calendar:
    """Remembers windows, tallies and choices, so that a request pays only for what has changed."""

    def __init__(self, context: Context, now: datetime) -> None:
        self._context = context
        self.windows: dict[str, Window] = {}
        """Each Reservation's current window, or else its next."""
        self.tallies: dict[str, Tally] = {}
        """For the windows whose hold has started."""
        self.next_change = NEVER
        """When a hold next starts, or a window opens or ends."""
        self._following: dict[str, Window] = {}
        self._read_at = now
        self._choices: dict[str, Choice] = {}
        self._holds: list[Hold] = []
        self._chosen_for: object = None
        self._chosen_at = NEVER, -1
        self._choosing = 0

    def phase(self, name: str, now: datetime) -> Phase:
        if (tally := self.tallies.get(name)) is None:
            return "Idle"
        return "Fulfilled" if tally.is_full else "Holding" if now < tally.window.start else "Open"

    def holds(self, now: datetime, pause: Pause = None, wait: bool = False) -> list[Hold]:
        """While another caller is choosing, the nodes are those already marked, unless `wait` is set."""
        self.advance(now, pause)
        bids = self._started(self._bids()) if self.tallies else []
        if bids and not self._is_current(bids, now):
            if self._choosing and not wait:
                return [Hold(bid.policy, bid.window, bid.kept) for bid in bids]
            self._choose(now, pause)
        return self._holds if bids else []

    def choices(self, now: datetime, pause: Pause = None) -> dict[str, Choice]:
        """The nodes of each hold, and for a hold yet to start, some that would do."""
        self.advance(now, pause)
        if not self._is_current(self._started(self._bids()), now):
            self._choose(now, pause)
        return self._choices

    def advance(self, now: datetime, pause: Pause) -> None:
        # Requests overlap, so one may carry a slightly earlier time than the last.
        if not self._read_at - CHOICE_LASTS <= now < self.next_change:
            self._read_windows(now)
        for tally in list(self.tallies.values()):
            tally.refresh(now, pause)

    def _read_windows(self, now: datetime) -> None:
        windows, tallies, self._following = {}, {}, {}
        for policy in self._context.policies.reservations:
            upcoming = policy.spec.windows(now)
            if window := next(upcoming, None):
                windows[policy.name] = window
                if following := next(upcoming, None):
                    self._following[policy.name] = following
                if (tally := self.tallies.get(policy.name)) is not None and tally.window == window:
                    tallies[policy.name] = tally
                elif window.hold_start <= now:
                    tallies[policy.name] = Tally(policy, window, self._context)
                if policy.name not in tallies or tallies[policy.name] is not tally:
                    self._choices = {name: each for name, each in self._choices.items() if name != policy.name}
        self.windows, self.tallies, self._read_at, self._chosen_for = windows, tallies, now, None
        self.next_change = min((each for window in windows.values() for each in window if each > now), default=FOREVER)

    def _bids(self) -> Iterator[Bid]:
        index = self._context.cluster.nodes
        for policy in self._context.policies.reservations:
            window, tally = self.windows.get(policy.name), self.tallies.get(policy.name)
            if window and tally is None:
                yield Bid(policy, window)
            elif window and tally is not None and not tally.is_full:
                marked = marked_for(policy.name, index)
                yield Bid(policy, window, marked or index.named(self._choices.get(policy.name, Choice()).nodes), tally)
            elif following := self._following.get(policy.name):
                # Fulfilled, but a hold that starts now may last into its next window.
                yield Bid(policy, following)

    def _started(self, bids: Iterable[Bid]) -> list[Bid]:
        return [bid for bid in bids if bid.policy.name in self.tallies and bid.window == self.windows[bid.policy.name]]

    def _facts(self, bids: list[Bid]) -> object:
        cluster = self._context.cluster
        return [(bid.policy, bid.window) for bid in bids], cluster.nodes.revision, cluster.catalog_revision

    def _is_current(self, bids: list[Bid], now: datetime) -> bool:
        moment, changes = self._chosen_at
        fresh = changes == self._context.cluster.changes or abs(now - moment) < CHOICE_LASTS
        return fresh and self._chosen_for == self._facts(bids)

    def _choose(self, now: datetime, pause: Pause) -> None:
        bids, cluster = list(self._bids()), self._context.cluster
        started = self._started(bids)
        facts, changes = self._facts(started), cluster.changes
        self._choosing += 1
        try:
            choices = choose(bids, self._context, now, pause)
        finally:
            self._choosing -= 1
        self._choices, self._chosen_for, self._chosen_at = choices, facts, (now, changes)
        self._holds = [
            Hold(bid.policy, bid.window, cluster.nodes.named(choices[bid.policy.name].nodes)) for bid in started
        ]
