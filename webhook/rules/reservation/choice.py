"""Which nodes to hold."""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from webhook.model.bitsets import union
from webhook.model.budget import Budget
from webhook.model.pods import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.context import Context, Pause
from webhook.rules.reservation.space import Offer, Space


class Bid(NamedTuple):
    """A Reservation's current window, or its next if there is none or it is fulfilled."""

    policy: Policy[Reservation]
    window: Window
    kept: int = 0
    """The nodes that it holds already."""
    served: Container[Pod] = ()


class Choice(NamedTuple):
    offers: tuple[Offer, ...] = ()

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(sorted(offer.node for offer in self.offers))

    @property
    def pods(self) -> int:
        return sum(offer.pods for offer in self.offers)


def choose(bids: Iterable[Bid], context: Context, now: datetime, pause: Pause = None) -> dict[str, Choice]:
    """Nodes for each bid, never the same for two that overlap. Enforced and earlier holds choose first."""
    ordered = sorted(bids, key=lambda bid: (bid.policy.spec.mode != "Enforce", bid.window.hold_start, bid.policy.name))
    chooser, index = _Chooser(context, now, pause), context.cluster.nodes
    choices: dict[str, Choice] = {}
    for position, bid in enumerate(ordered):
        rivals = [each for each in ordered[position + 1 :] if _yields_to(bid, each)]
        earlier = (choices[each.policy.name] for each in ordered[:position] if _yields_to(bid, each))
        taken = union(index.named(choice.nodes) for choice in earlier) | union(each.kept for each in rivals)
        choices[bid.policy.name] = chooser.considerate(bid, taken, rivals)
    return choices


def fewest(offers: Iterable[Offer], pods: int) -> list[Offer]:
    """As few offers as make room for `pods`, and among those the best. All of them, if they fall short."""
    by_size: dict[int, deque[Offer]] = {}
    for offer in sorted(offers):
        by_size.setdefault(offer.pods, deque()).append(offer)
    picked: list[Offer] = []
    while pods > 0 and by_size:
        # The largest offers set the count. One that is smaller by no more than their surplus will do as well.
        surplus, least = -pods, 0
        for least in sorted(by_size, reverse=True):
            surplus += least * min(len(by_size[least]), -(surplus // least))
            if surplus >= 0:
                break
        best = min(alike[0] for size, alike in by_size.items() if size >= least - max(surplus, 0))
        picked.append(by_size[best.pods].popleft())
        if not by_size[best.pods]:
            del by_size[best.pods]
        pods -= best.pods
    return picked


def _yields_to(bid: Bid, other: Bid) -> bool:
    overlap = bid.window.hold_start < other.window.end and other.window.hold_start < bid.window.end
    return overlap and other.policy.spec.mode == "Enforce"


class _Chooser:
    def __init__(self, context: Context, now: datetime, pause: Pause) -> None:
        self._context, self._now, self._pace = context, now, Budget.unlimited(pause)
        self._spaces: dict[str, Space] = {}

    def considerate(self, bid: Bid, taken: int, rivals: Sequence[Bid]) -> Choice:
        """Leaves a later hold the nodes that it cannot do without, if others will do."""
        named = self._context.cluster.nodes.named
        choice = self._alone(bid, taken)
        for rival in rivals:
            new, wanted = named(choice.nodes) & ~bid.kept, rival.policy.spec.pods
            left = self._space(rival).candidates & ~(taken | bid.kept)
            if not new & left or (left & ~new).bit_count() >= wanted:
                continue
            if self._alone(rival, taken | bid.kept | new, ranked=False).pods < wanted:
                needed = named(self._alone(rival, taken | bid.kept, ranked=False).nodes)
                if (other := self._alone(bid, taken | needed)).pods >= bid.policy.spec.pods:
                    choice, taken = other, taken | needed
        return choice

    def _alone(self, bid: Bid, taken: int, ranked: bool = True) -> Choice:
        """Before a hold starts, only whether there are enough nodes matters, so they are not ranked."""
        space, pods = self._space(bid), bid.policy.spec.pods
        candidates = space.candidates & ~taken
        picked = fewest(self._offers(space, candidates & bid.kept, pods, True), pods)
        if (lacking := pods - sum(offer.pods for offer in picked)) > 0:
            ranked = ranked and bid.window.hold_start <= self._now
            picked += fewest(self._offers(space, candidates & ~bid.kept, lacking, ranked), lacking)
        return Choice(tuple(picked))

    def _space(self, bid: Bid) -> Space:
        if bid.policy.name not in self._spaces:
            self._spaces[bid.policy.name] = Space(bid.policy.spec, self._context, self._now, bid.served)
            self._pace.spend(100)
        return self._spaces[bid.policy.name]

    def _offers(self, space: Space, nodes: int, pods: int, all_of_them: bool) -> list[Offer]:
        offers, room = [], 0
        cluster = self._context.cluster
        for node in cluster.nodes.each(nodes):
            if (offer := space.offer(node, pods)).pods:
                offers.append(offer)
                room += offer.pods
            if room >= pods and not all_of_them:
                break
            self._pace.spend(20 + 5 * len(cluster.pods_on.get(node.name, ())))
        return offers
