"""Small pods may pass a blocked one until they have taken as many cards as it asks for. Then room is kept for it."""

from collections import Counter, defaultdict

from webhook.model.quantity import Amount
from webhook.rules.shares.entries import Entry, Member, PodId, Reason
from webhook.rules.shares.index import ShareIndex
from webhook.rules.shares.outlook import Outlook, Undo
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Usage

MOST_NODES_TRIED = 16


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

    def __init__(self, index: ShareIndex, outlook: Outlook, stuck: list[Member]) -> None:
        """`stuck` are released pods that may never run, and so never finish."""
        self._index, self._outlook, self._stuck = index, outlook, stuck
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
        """Keeps nothing for an entry that would not fit even if all the queue's pods finished."""
        if self._nodes_against(entry) or self._is_blocked_for_good(entry) or (nodes := self._drain(entry)) is None:
            return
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

    def _is_blocked_for_good(self, entry: Entry) -> bool:
        lasting = Usage()
        for member in self._stuck:
            self._outlook.judge.pace.spend(5)
            if member not in entry.members:
                lasting.book(member.share, (member.charge,))
        return bool(lasting.shortages(entry.share, lasting.cost(entry.share, entry.charges)))

    def _drain(self, entry: Entry) -> int | None:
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
                undos += [outlook.remove(each) for each in tenants if each and each.pod.key not in outlook.gone]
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
