"""Small pods may pass a blocked one until they have taken as many cards as it asks for. Then room is kept for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from webhook.model.quantity import Amount
from webhook.rules.shares.entries import Entry, Member, PodId, Reason
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.outlook import Outlook, Undo
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Usage

MOST_NODES_TRIED = 16
FIRST_PATIENCE = timedelta(hours=1)
RECONSIDER_AFTER = timedelta(minutes=1)


@dataclass(slots=True)
class Vigil:
    """The keeping of room for one entry.

    Pods that outlast its patience are taken to run for ever, so that nothing idles behind them. The patience then
    doubles, so that pods which do finish cannot starve the entry, however long each runs.
    """

    patience: timedelta = FIRST_PATIENCE
    since: datetime | None = None
    outlasted_at: datetime | None = None
    """When the last wait began that ended in vain."""
    rests_until: datetime | None = None

    def run_out(self, now: datetime) -> None:
        if self.since and now - self.since >= self.patience:
            self.outlasted_at, self.since, self.patience = self.since, None, 2 * self.patience

    def gave_up_on(self, member: Member) -> bool:
        pod = member.pod
        began = pod.scheduled or pod.started or pod.created
        return bool(self.outlasted_at and began and pod.node and began <= self.outlasted_at)


class Overtaking:
    """Counts, over one round, the cards that go past each blocked entry."""

    def __init__(self, overtaken: dict[PodId, Amount]) -> None:
        self._overtaken = overtaken
        self._released: defaultdict[Share, Counter[Amount]] = defaultdict(Counter)
        self._blocked: list[tuple[Entry, Amount]] = []

    def is_starving(self, entry: Entry) -> bool:
        return entry.id in self._overtaken and self._overtaken[entry.id] >= _size(entry)

    def released(self, entry: Entry) -> None:
        self._released[entry.share.root][_size(entry)] += 1

    def blocked(self, entry: Entry) -> None:
        # One that is no smaller, and had its turn first, has not overtaken it.
        self._blocked.append((entry, self._cards_released(entry.share.root, _size(entry))))

    def finish(self) -> None:
        for entry, in_turn in self._blocked if self._released else ():
            if cards := self._cards_released(entry.share.root, 0) - in_turn:
                self._overtaken[entry.id] = self._overtaken.get(entry.id, 0) + cards

    def _cards_released(self, root: Share, least: Amount) -> Amount:
        return sum(size * count for size, count in self._released.get(root, {}).items() if size >= least)


class Keep:
    """The quota and the nodes that are kept for starving entries in one round."""

    def __init__(self, index: ShareIndex, outlook: Outlook, stuck: list[Member], vigils: dict[PodId, Vigil]) -> None:
        """`stuck` are released pods that may never run, and so never finish."""
        self._index, self._outlook, self._stuck, self._vigils = index, outlook, stuck, vigils
        self._usage: Usage | None = None
        self._quota_for: dict[Share, Entry] = {}
        self._nodes_for: list[tuple[int, Entry]] = []

    def against(self, entry: Entry) -> Reason | None:
        usage, root = self._usage, entry.share.root
        if usage and root in self._quota_for and usage.shortages(entry.share, usage.cost(entry.share, entry.charges)):
            return _kept_for(self._quota_for[root])
        return self._nodes_against(entry)

    def note_release(self, entry: Entry) -> None:
        if self._usage:
            self._usage.book(entry.share, entry.charges)

    def add(self, entry: Entry) -> None:
        """Keeps nothing for an entry that would not fit even if all the pods that may yet finish did."""
        vigil, now = self._vigils.setdefault(entry.id, Vigil()), self._outlook.judge.now
        vigil.run_out(now)
        if (vigil.rests_until and now < vigil.rests_until) or self._nodes_against(entry):
            return
        if self._is_blocked_for_good(entry, vigil) or (nodes := self._drain(entry, vigil)) is None:
            vigil.since = None
            vigil.rests_until = now + RECONSIDER_AFTER if vigil.outlasted_at else None
            return
        vigil.since = vigil.since or now
        shortages = {name: share for share, name in self._outlook.shortages(entry)}
        if nodes and not shortages:
            self._nodes_for.append((nodes, entry))
        if entry.members[0].waits:
            usage = self._usage = self._usage or self._outlook.usage.fork()
            self._quota_for.setdefault(entry.share.root, entry)
            # Above a borrowing limit that stops it, quota would be kept in vain.
            lowest = min(shortages.values(), key=entry.share.path.index, default=None)
            usage.add(entry.share, usage.cost(entry.share, entry.charges), up_to=lowest)

    def _nodes_against(self, entry: Entry) -> Reason | None:
        # The scheduler chooses the node, so whatever could land on a kept one has to wait.
        for nodes, starving in self._nodes_for:
            if any(self._outlook.judge.could_use(member, nodes) for member in entry.members):
                return _kept_for(starving)
        return None

    def _is_blocked_for_good(self, entry: Entry, vigil: Vigil) -> bool:
        lasting = Usage()
        # Those given up on only become fewer, so they need no counting while room is being kept.
        given_up = self._given_up_on(entry.share.root, vigil) if vigil.outlasted_at and not vigil.since else ()
        for member in (*self._stuck, *given_up):
            self._outlook.judge.pace.spend(5)
            if member not in entry.members:
                lasting.book(member.share, (member.charge,))
        return bool(lasting.shortages(entry.share, lasting.cost(entry.share, entry.charges)))

    def _given_up_on(self, root: Share, vigil: Vigil) -> Iterator[Member]:
        for share, running in self._index.running.items():
            for member in running.values() if share.root is root else ():
                self._outlook.judge.pace.spend()
                if vigil.gave_up_on(member):
                    yield member

    def _drain(self, entry: Entry, vigil: Vigil) -> int | None:
        """Nodes that would make room for the entry if the queue's pods left them."""
        outlook, judge = self._outlook, self._outlook.judge
        cluster, nodes = judge.context.cluster, 0
        undos: list[Undo] = []
        seated: list[Member] = []
        for member in entry.members:
            for _ in range(MOST_NODES_TRIED):
                if outlook.seat((member,)) is None:
                    seated.append(member)
                    break
                node = judge.fit(member, cluster.vacant_room, ~nodes & judge.open_to(member)).node
                nodes |= cluster.nodes.named((node,))
                tenants = [self._index.members.get(key) for key in cluster.pods_on.get(node, ())]
                leaving = (each for each in tenants if each and not vigil.gave_up_on(each))
                undos += [outlook.remove(each) for each in leaving if each.pod.key not in outlook.gone]
                if not node:
                    break
            if member not in seated[-1:]:
                break
        outlook.unseat(seated)
        for undo in undos:
            undo()
        return nodes if len(seated) == len(entry.members) else None


def _size(entry: Entry) -> Amount:
    return sum(amount for member in entry.members for amount in member.charge.cards.values())


def _kept_for(starving: Entry) -> Reason:
    return Reason("kept", f'room is kept for a pod of share "{starving.share.name}" that others have overtaken')
