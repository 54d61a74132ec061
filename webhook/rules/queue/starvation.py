"""Small pods may pass a blocked one until they have taken as many cards as it asks for. Then it reserves capacity."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from webhook.model.bitsets import NodeSet
from webhook.model.quantity import Amount
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.rules.queue.capacity.assumed_pods import Undo
from webhook.rules.queue.capacity.snapshot import Snapshot
from webhook.rules.queue.capacity.topology import Topology
from webhook.rules.queue.capacity.totals import RemainingTotals
from webhook.rules.queue.entries import PodId, PodInfo, QueueEntry, WaitReason
from webhook.rules.queue.index import QueueIndex

MOST_NODES_TRIED = 16
MOST_DOMAINS_TRIED = 4
FIRST_TIMEOUT = timedelta(hours=1)
RECONSIDER_AFTER = timedelta(minutes=1)


@dataclass(slots=True)
class StarvationTimer:
    """How long capacity has been reserved for one entry.

    Pods that outlast its timeout are taken to run for ever, so that nothing idles behind them. The timeout then
    doubles, so that pods which do finish cannot starve the entry, however long each runs.
    """

    timeout: timedelta = FIRST_TIMEOUT
    since: datetime | None = None
    outlasted_at: datetime | None = None
    """When the last wait began that ended in vain."""
    rests_until: datetime | None = None

    def run_out(self, now: datetime) -> None:
        if self.since and now - self.since >= self.timeout:
            self.outlasted_at, self.since, self.timeout = self.since, None, 2 * self.timeout

    def gave_up_on(self, info: PodInfo) -> bool:
        pod = info.pod
        began = pod.scheduled or pod.started or pod.created
        return bool(self.outlasted_at and began and pod.node and began <= self.outlasted_at)


class BypassCounter:
    """Counts, over one cycle, the cards that go past each blocked entry."""

    def __init__(self, bypassed: dict[PodId, Amount]) -> None:
        self._bypassed = bypassed
        self._released: defaultdict[QuotaNode | None, Counter[Amount]] = defaultdict(Counter)
        self._blocked: list[tuple[QueueEntry, QuotaNode | None, Amount]] = []

    def is_starving(self, entry: QueueEntry) -> bool:
        return entry.line_id in self._bypassed and self._bypassed[entry.line_id] >= entry.size

    def released(self, entry: QueueEntry) -> None:
        for tree in (entry.share.root, None):
            self._released[tree][entry.size] += 1

    def blocked(self, entry: QueueEntry, reason: WaitReason) -> None:
        """Other trees compete for a total, but not for quota or, as a rule, for nodes."""
        tree = None if reason.code == "cluster-total" else entry.share.root
        # One that is no smaller, and had its turn first, has not overtaken it.
        self._blocked.append((entry, tree, self._cards_released(tree, entry.size)))

    def finish(self) -> None:
        for entry, tree, in_turn in self._blocked if self._released else ():
            if cards := self._cards_released(tree, 0) - in_turn:
                self._bypassed[entry.line_id] = self._bypassed.get(entry.line_id, 0) + cards

    def _cards_released(self, root: QuotaNode | None, least: Amount) -> Amount:
        return sum(size * count for size, count in self._released.get(root, {}).items() if size >= least)


class ReservedCapacity:
    """The quota, the totals and the nodes that are kept for starving entries in one cycle."""

    def __init__(
        self, index: QueueIndex, snapshot: Snapshot, stuck: list[PodInfo], timers: dict[PodId, StarvationTimer]
    ) -> None:
        """`stuck` are released pods that may never run, and so never finish."""
        self._index, self._snapshot, self._stuck, self._timers = index, snapshot, stuck, timers
        self._usage: ShareUsage | None = None
        self._quota_for: dict[QuotaNode, QueueEntry] = {}
        self._totals: RemainingTotals | None = None
        self.nodes: NodeSet = 0
        self.reason = WaitReason("kept", "")
        """For those that only the kept nodes or totals could take."""

    def against(self, entry: QueueEntry) -> WaitReason | None:
        """Whether the entry would take quota or totals that are kept."""
        usage, root = self._usage, entry.share.root
        if usage and root in self._quota_for and usage.shortages(entry.share, usage.cost(entry.share, entry.charges)):
            return _kept_for(self._quota_for[root])
        return self.reason if self._totals and self._totals.shortage(entry) else None

    def note_release(self, entry: QueueEntry) -> None:
        if self._usage:
            self._usage.book(entry.share, entry.charges)
        if self._totals:
            self._totals.add(entry.members)

    def add(self, entry: QueueEntry) -> None:
        """Keeps nothing for an entry that would not fit even if all the pods that may yet finish did."""
        timer, now = self._timers.setdefault(entry.line_id, StarvationTimer()), self._snapshot.checker.now
        timer.run_out(now)
        is_behind_another = self.nodes and self._snapshot.checker.could_use(entry.members[0], self.nodes)
        if (timer.rests_until and now < timer.rests_until) or is_behind_another:
            return
        if self._is_blocked_for_good(entry, timer) or (nodes := self._drain(entry, timer)) is None:
            timer.since = None
            timer.rests_until = now + RECONSIDER_AFTER if timer.outlasted_at else None
            return
        timer.since = timer.since or now
        shortages = {name: share for share, name in self._snapshot.shortages(entry)}
        if not shortages:
            self.reason = self.reason if self.reason.text else _kept_for(entry)
            self.nodes |= 0 if self._snapshot.totals.shortage(entry) else nodes
            self._totals = self._totals or self._snapshot.totals.fork()
            self._totals.add(entry.members)
        if entry.members[0].waits:
            usage = self._usage = self._usage or self._snapshot.usage.fork()
            self._quota_for.setdefault(entry.share.root, entry)
            # Above a borrowing limit that stops it, quota would be kept in vain.
            lowest = min(shortages.values(), key=entry.share.path.index, default=None)
            usage.add(entry.share, usage.cost(entry.share, entry.charges), up_to=lowest)

    def _is_blocked_for_good(self, entry: QueueEntry, timer: StarvationTimer) -> bool:
        lasting = ShareUsage()
        # Those given up on only become fewer, so they need no counting while capacity is being kept.
        given_up = self._given_up_on(entry.share.root, timer) if timer.outlasted_at and not timer.since else ()
        for info in (*self._stuck, *given_up):
            self._snapshot.checker.pace.spend(5)
            if info not in entry.members:
                lasting.book(info.share, (info.charge,))
        lacks_quota = lasting.shortages(entry.share, lasting.cost(entry.share, entry.charges))
        return bool(lacks_quota) or self._lacks_a_total_for_good(entry, timer)

    def _lacks_a_total_for_good(self, entry: QueueEntry, timer: StarvationTimer) -> bool:
        if not self._snapshot.totals.shortage(entry):
            return False
        totals, stuck = self._snapshot.totals.fork(), set(self._stuck)
        for info in (info for running in self._index.running.values() for info in running.values()):
            self._snapshot.checker.pace.spend(5)
            if info not in stuck and not timer.gave_up_on(info):
                totals.remove(info)
        return totals.shortage(entry) is not None

    def _given_up_on(self, root: QuotaNode, timer: StarvationTimer) -> Iterator[PodInfo]:
        for share, running in self._index.running.items():
            for info in running.values() if share.root is root else ():
                self._snapshot.checker.pace.spend()
                if timer.gave_up_on(info):
                    yield info

    def _drain(self, entry: QueueEntry, timer: StarvationTimer) -> NodeSet | None:
        """The nodes that the entry would get if the queue's pods left them; 0 if none has to."""
        snapshot, first = self._snapshot, entry.members[0]
        emptiest = snapshot.packer.emptiest_first(first, snapshot.availability.nodes.everyone)

        def free_devices(domain: NodeSet) -> list[int]:
            return [(nodes & domain).bit_count() for nodes in emptiest]

        domains = Topology(snapshot, entry).required_domains(snapshot.availability.nodes.everyone)
        for domain in sorted(domains, key=free_devices, reverse=True)[:MOST_DOMAINS_TRIED]:
            if (nodes := self._drain_within(domain, emptiest, entry, timer)) is not None:
                return nodes
        return None

    def _drain_within(
        self, domain: NodeSet, emptiest: list[NodeSet], entry: QueueEntry, timer: StarvationTimer
    ) -> NodeSet | None:
        snapshot, checker = self._snapshot, self._snapshot.checker
        cluster, drained, in_vain = checker.context.cluster, 0, 0
        undos: list[Undo] = []
        members = list(entry.members)
        while members and in_vain < MOST_NODES_TRIED:
            if snapshot.assume_pod(info := members[-1], domain) is None:
                members.pop()
                in_vain = 0
                continue
            untried = domain & ~drained & checker.open_to(info)
            choices = (nodes & untried for nodes in (*emptiest, untried))
            fits = (checker.fit(info, cluster.availability_if_empty, nodes).node for nodes in choices if nodes)
            if not (node := next(filter(None, fits), "")):
                break
            drained, in_vain = drained | cluster.nodes.named((node,)), in_vain + 1
            residents = [self._index.members.get(key) for key in cluster.pods_on.get(node, ())]
            leaving = (resident for resident in residents if resident and not timer.gave_up_on(resident))
            undos += [snapshot.vacate(resident) for resident in leaving if resident.pod.key not in snapshot.gone]
        nodes = snapshot.nodes_of(entry) if drained else 0
        snapshot.forget(entry.members)
        for undo in undos:
            undo()
        return None if members else nodes


def _kept_for(starving: QueueEntry) -> WaitReason:
    whose = f' of share "{starving.share.name}"' if starving.share.name else ""
    return WaitReason("kept", f"room is kept for a pod{whose} that others have overtaken")
