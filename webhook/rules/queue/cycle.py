"""One scheduling cycle of the queue: whom to release, whom to evict, and why the others wait.

A cycle works on a snapshot of quota, totals and capacity, and changes nothing but that and its history. It takes the
waiting entries in fair order and assumes each one that fits, so that the next sees it as running. Pods that are
stopping still hold their place in the snapshot, so a second one shows the cluster after preemption: a preemptor is
nominated there, and an entry is released only if it fits in both.
"""

from collections.abc import Hashable
from datetime import datetime, timedelta

from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Pause
from webhook.model.node_constraints import Requirement
from webhook.quota.tree import QuotaNode
from webhook.rules.queue.backlog import is_interchangeable
from webhook.rules.queue.capacity.assumed_pods import RESERVED
from webhook.rules.queue.capacity.checker import FitChecker
from webhook.rules.queue.capacity.snapshot import Snapshot
from webhook.rules.queue.capacity.topology import Topology
from webhook.rules.queue.entries import TOO_COSTLY, PodInfo, QueueEntry, WaitReason, identity
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.models.choice import better_model
from webhook.rules.queue.models.pins import model_pins
from webhook.rules.queue.order import Tournament
from webhook.rules.queue.owners import OwnerPrecedence
from webhook.rules.queue.past_use import PastUse
from webhook.rules.queue.plan import AHEAD, CycleHistory, Plan
from webhook.rules.queue.preemption.guard import MOST_ATTEMPTS_IN_VAIN
from webhook.rules.queue.preemption.other_shares import OtherShares
from webhook.rules.queue.preemption.priority import PrioritySearch
from webhook.rules.queue.preemption.reclaim import ReclaimSearch
from webhook.rules.queue.preemption.scheduler import SchedulerPreemption
from webhook.rules.queue.preemption.victims import Candidates
from webhook.rules.queue.races import RaceGuard
from webhook.rules.queue.starvation import BypassCounter, ReservedCapacity

CAPACITY_HELD = timedelta(minutes=2)
"""How long a released pod that fits may stay unbound before its capacity is offered to others."""
CAPACITY_HELD_AFTER_FAILURE = timedelta(seconds=15)
"""The same once the scheduler has failed it. Longer than the scheduler's longest back-off."""
NODES_NOMINATED = timedelta(minutes=2)
"""How long a preemptor's nodes are kept for it. Its victims may never stop."""
STUCK_TERMINATING = timedelta(minutes=5)
"""This long past its grace period, nobody waits for a pod's room any more."""

GATHERING = WaitReason("group", "more of its group may be about to arrive")
_NOMINATED = WaitReason("kept", "the free room is promised to a pod that preempts others")
_SHORTAGES = ("quota", "room", "namespace-total", "cluster-total")
_AUTOSCALER_HINT = "; if an autoscaler should add one, ask an administrator for whenNoRoom: Release"
_MIN_RUNTIME_HINT = "; pods that it might evict have not yet run for their minRuntime"


def run_cycle(
    index: QueueIndex,
    history: CycleHistory,
    now: datetime,
    pause: Pause = None,
    *,
    most: int | None = None,
    may_borrow: bool = True,
    avoid_races: bool = False,
) -> Plan:
    """Call straight after `index.refresh`. The cycle ends early once `most` entries have gone ahead.

    With `avoid_races`, some that fit may be left for a later cycle, which decides afresh.
    """
    if not any(index.shape_queues.values()):
        history.preemptors, history.postponed, history.kept_nodes = {}, {}, ()
        return Plan()
    checker = FitChecker(
        index.context, now, Budget.unlimited(pause), index.context.cluster.nodes.named(history.kept_nodes)
    )
    return SchedulingCycle(index, history, checker, may_borrow).run(most, avoid_races)


class SchedulingCycle:
    def __init__(self, index: QueueIndex, history: CycleHistory, checker: FitChecker, may_borrow: bool) -> None:
        self._index, self._history, self._checker, self._may_borrow = index, history, checker, may_borrow
        self._plan = Plan()
        self._snapshot = Snapshot(checker, index)
        self._after_preemption: Snapshot | None = None
        """As it will be when the pods that are leaving have left, and their preemptors have come."""
        self._nominated_nodes = 0
        history.bypassed = {pod: cards for pod, cards in history.bypassed.items() if _is_unbound(index.find(pod))}
        history.timers = {pod: timer for pod, timer in history.timers.items() if pod in history.bypassed}
        history.nodes = {pod: node for pod, node in history.nodes.items() if _is_unbound(index.find(pod))}
        history.evicted = {pod for pod in history.evicted if index.find(pod)}
        history.guard.forget_those_gone(index)
        self._bypasses = BypassCounter(history.bypassed)
        self._unevictable = set(history.spared)
        self._candidates = Candidates(index, checker.now, checker.pace, self._unevictable)
        self._other_shares = OtherShares(index, checker.pace)
        self._scheduler_preemption: dict[tuple[float, QuotaNode | None], SchedulerPreemption] = {}
        self._stuck: list[PodInfo] = []
        self._without_room: set[QueueEntry] = set()
        self._reserved = ReservedCapacity(index, self._snapshot, self._stuck, history.timers)

    def run(self, most: int | None, avoid_races: bool) -> Plan:
        index = self._index
        # 1. Pods that were released and are not bound yet keep their capacity.
        self._assume_released()
        # 2. The owners of open Reservations go before any share.
        served = self._serve_owners()
        # 3. Pods that are stopping will give their capacity back.
        if (index.terminating or self._history.evicted) and any(share.evicts for share in index.trees.shares):
            self._snapshot_after_preemption()
        # 4. Earlier preemptors go next, or their victims' replacements could take the capacity back.
        served |= self._serve_preemptors(served)
        # 5. Every other entry, in fair order, is released, preempts, or gets a reason to wait.
        self._serve_in_order(served, most)
        # 6. Where any node will do for a backlog, the scheduler need not be told.
        self._drop_needless_nodes()
        # 7. Those that would race for room at the scheduler go one after the other.
        if avoid_races:
            self._postpone_races()
        # 8. Remember who was bypassed and who is nominated. A postponed preemptor keeps its claim to the room.
        self._bypasses.finish()
        postponed = {pod: since for pod, since in self._history.preemptors.items() if pod in self._history.postponed}
        self._history.preemptors = {entry.id: self._nominated_at(entry) for entry in self._plan.preemptors} | postponed
        self._history.kept_nodes = tuple(
            node.name for node in self._snapshot.availability.nodes.nodes_in(self._reserved.nodes)
        )
        return self._plan

    def _serve_in_order(self, served: set[QueueEntry], most: int | None) -> None:
        plan, pace = self._plan, self._checker.pace
        queues = {
            share: [(entry for entry in queue if entry not in served) for queue in own.values()]
            for share, own in self._index.shape_queues.items()
        }
        past_use = PastUse(self._index.context.cluster.past_usage, self._checker.now)
        usage = (self._after_preemption or self._snapshot).usage
        order = Tournament(queues, usage, pace, past_use, self._bypasses.is_starving)
        reason, done = None, {entry.id for entry in served}
        passed: set[Hashable] = set()
        while entry := order.next(skip_shape=reason is not None):
            if most is not None and len(plan.releases) + len(plan.preemptors) - len(served) >= most:
                plan.is_complete = False
                break
            pace.spend(60 + len(entry.members))
            best = entry if entry.id in done else self._best_model(entry)
            if entry.id in done:
                reason = None
            elif best is not entry and best.shape not in passed:
                # It takes that model on its turn there, or on a later one elsewhere if this one is the best by then.
                passed.add(entry.shape)
                reason = None if best.share is entry.share else AHEAD
            elif reason := self._try(best):
                plan.reasons[best.share, best.shape] = reason
            else:
                done.add(entry.id)
                if overtaken := frozenset(order.overtaken):
                    self._history.guard.overtook.update((identity(info.pod), overtaken) for info in entry.members)
            order.usage = (self._after_preemption or self._snapshot).usage

    def _drop_needless_nodes(self) -> None:
        plan, promised = self._plan, self._reserved.nodes | self._nominated_nodes
        if not (plan.is_complete or plan.preemptors or promised) and is_interchangeable(
            self._index, self._checker.pace
        ):
            plan.nodes.clear()
            for entry in plan.releases:
                self._history.nodes.pop(entry.id, None)

    def _postpone_races(self) -> None:
        plan, history = self._plan, self._history
        history.postponed = RaceGuard(plan, self._index, history, self._snapshot).to_postpone(self._without_room)
        plan.releases = [entry for entry in plan.releases if entry.id not in history.postponed]

    def _best_model(self, entry: QueueEntry) -> QueueEntry:
        if not entry.lines:
            return entry
        options = (one for one in self._index.options_of(entry) if one is not entry)
        others = [one for one in options if (one.share, one.shape) not in self._plan.reasons]
        promised = self._reserved.nodes | self._nominated_nodes
        return better_model(entry, others, self._snapshot, self._reserved, promised) or entry

    def _assume_released(self) -> None:
        """Released pods hold their quota for good, but capacity only while they seem to be on their way to it."""
        now, before = self._checker.now, self._history.fitting_since
        since = self._history.fitting_since = {}
        crowded_out = []
        told = self._history.nodes
        for info in sorted(self._index.unbound.values(), key=lambda info: identity(info.pod) not in told):
            pod = info.pod
            self._checker.pace.spend(5)
            began = before.get(identity(pod), now)
            if info.has_other_gates:
                # It may not come for hours, so it keeps its room only if the scheduler would preempt to get it back.
                self._stuck.append(info)
                if self._other_shares.are_outranked_by(info):
                    self._snapshot.assume_pod(info)
            elif now - began > (CAPACITY_HELD_AFTER_FAILURE if pod.unschedulable else CAPACITY_HELD):
                self._stuck.append(info)
                since[identity(pod)] = began
            elif (reason := self._snapshot.assume_pod_at(info, told.get(identity(pod), ""))) is None:
                since[identity(pod)] = began
            elif reason.code != "room" or not (info.share.name or info.gang):
                self._stuck.append(info)
            elif self._assume_preempting(QueueEntry.alone(info), -1, own_too=True) is not None:
                # Its clock stands still while its victims stop.
                residents = self._index.context.cluster.pods_on.get(self._snapshot.node_of(info), {})
                if not any(resident.deleting for resident in residents.values()):
                    since[identity(pod)] = began
            elif info.share.name and _waits_for_room(info.share):
                crowded_out.append((info, reason))
            else:
                self._stuck.append(info)
        for info, reason in crowded_out:
            self._note_blocked(QueueEntry.alone(info), reason)

    def _assume_preempting(self, entry: QueueEntry, among: NodeSet, own_too: bool) -> tuple[Requirement, ...] | None:
        key = entry.preemption_priority, entry.share if own_too else None
        if key not in self._scheduler_preemption:
            self._scheduler_preemption[key] = SchedulerPreemption(*key, self._snapshot, self._index, self._candidates)
        return self._scheduler_preemption[key].assume(entry, among)

    def _serve_owners(self) -> set[QueueEntry]:
        owners = OwnerPrecedence(self._index, self._snapshot, self._history.ahead_of_quota)
        served = set()
        for entry, reason in owners.take_entries():
            served.add(entry)
            if reason:
                self._plan.reasons[entry.share, entry.shape] = reason
            else:
                self._add_release(entry)
        self._unevictable |= owners.protected()
        return served

    def _serve_preemptors(self, released: set[QueueEntry]) -> set[QueueEntry]:
        served, done = set(), {entry.id for entry in released}
        for pod in self._history.preemptors:
            entry = self._index.entry_of.get(pod[0])
            if entry is None or entry.id != pod or entry.unready or pod in done:
                continue
            options = self._index.options_of(entry)
            # Where its victims are already stopping, it must not find others on another model.
            if (
                any(self._release(option, kept=0) is None for option in options)
                or (len(options) > 1 and any(option.share.evicts and self._nominate(option, []) for option in options))
                or any(map(self._preempt, options))
            ):
                served.add(entry)
        return served

    def _try(self, entry: QueueEntry) -> WaitReason | None:
        """None if it is released, or will be once pods have stopped."""
        usage, leaf = self._snapshot.usage, entry.share
        if entry.is_gathering(self._checker.now):
            return GATHERING
        # One that was postponed has been weighed already, and keeps its turn.
        may_not_borrow = leaf.parent and not self._may_borrow and entry.id not in self._history.postponed
        if may_not_borrow and usage.dominant_share_with(leaf, leaf, usage.cost(leaf, entry.charges))[0]:
            return AHEAD
        if kept := self._reserved.against(entry):
            if (reason := self._snapshot.obstacle(entry)) is None:
                return kept
        elif (reason := self._release(entry, self._reserved.nodes)) is None or self._release_early(entry, reason):
            return None
        self._candidates.passed_over_young = False
        if reason.code in _SHORTAGES and self._preempt(entry, reclaim=reason.code != "namespace-total"):
            return None
        # Without `preempt`, priority within a share means to the scheduler what it would mean without the share.
        is_left_to_scheduler = leaf.allows_eviction and not (kept or leaf.preempts)
        if reason.code == "room" and is_left_to_scheduler and self._release_to_preempt(entry, own_too=True):
            return None
        if reason.code in _SHORTAGES:
            self._note_blocked(entry, reason)
        return self._explained(entry, reason)

    def _explained(self, entry: QueueEntry, reason: WaitReason) -> WaitReason:
        if problem := entry.share.problem:
            return WaitReason("broken", f"{reason.text}; {problem}")
        if reason.code == "never" and self._snapshot.shortages(entry) and (owned := entry.members[0].owns):
            waits = f'so it waits for the window and nodes of Reservation "{owned[0].name}"'
            return WaitReason("reserved", f"{reason.text}, {waits}")
        if self._candidates.passed_over_young:
            return reason._replace(text=reason.text + _MIN_RUNTIME_HINT)
        is_optional = entry.share.name and not entry.needs_domain
        if reason.code == "room" and is_optional and not self._snapshot.over_limit(entry):
            return reason._replace(text=reason.text + _AUTOSCALER_HINT)
        return reason

    def _release_early(self, entry: QueueEntry, reason: WaitReason) -> bool:
        """The gate never waits for what only release can bring: a new node, another gate's work, or preemption."""
        awaits_gate = any(info.has_other_gates for info in entry.members) and (
            reason.code == "never"
            or (reason.code == "room" and not any(map(self._other_shares.are_outranked_by, entry.members)))
        )
        awaits_node = reason.code in ("room", "never", "reserved", "kept") and not _waits_for_room(entry.share)
        if (awaits_gate or awaits_node) and not entry.needs_domain and self._is_within_limits(entry):
            self._without_room.add(entry)
            self._book_release(entry)
            return True
        return reason.code == "room" and self._release_to_preempt(entry, own_too=False)

    def _release_to_preempt(self, entry: QueueEntry, own_too: bool) -> bool:
        promised = self._reserved.nodes | self._nominated_nodes
        if self._index.terminating and self._snapshot_after_preemption().obstacle(entry) is None:
            return False  # The scheduler would not wait for those that are stopping.
        if not self._is_within_limits(entry) or (pins := self._assume_preempting(entry, ~promised, own_too)) is None:
            return False
        self._without_room.add(entry)
        self._book_release(entry)
        for key in (info.pod.key for info in entry.members) if pins else ():
            self._plan.pins[key] = (*self._plan.pins.get(key, ()), *pins)
        return True

    def _is_within_limits(self, entry: QueueEntry) -> bool:
        return not any(snapshot.over_limit(entry) for snapshot in self._snapshots)

    def _book_release(self, entry: QueueEntry) -> None:
        for snapshot in self._snapshots:
            snapshot.book(entry)
        self._add_release(entry)

    @property
    def _snapshots(self) -> list[Snapshot]:
        return [self._snapshot, self._after_preemption] if self._after_preemption else [self._snapshot]

    def _release(self, entry: QueueEntry, kept: NodeSet) -> WaitReason | None:
        """Onto nodes that are not `kept`, and beside the preemptors that are nominated."""
        snapshot, promised = self._snapshot, kept | self._nominated_nodes
        if entry.share is self._index.no_share and not entry.needs_capacity:
            return self._release_alone(entry, ~promised)
        # Where the scheduler chooses the node, it may choose one of those.
        unsteered = (info for info in entry.members if promised and not info.is_steered)
        if any(self._checker.could_use(info, promised) for info in unsteered):
            return snapshot.obstacle(entry) or (self._reserved.reason if kept else _NOMINATED)
        for among in dict.fromkeys((~kept, ~promised)):
            if (reason := snapshot.take(entry, among)) is not None:
                if among == -1:
                    return reason
                return snapshot.obstacle(entry) or (self._reserved.reason if among == ~kept else _NOMINATED)
            nodes = snapshot.nodes_of(entry)
            if not (self._after_preemption and self._after_preemption.take(entry, nodes if nodes & promised else -1)):
                self._add_release(entry)
                return None
            snapshot.give_back(entry)
        return _NOMINATED

    def _release_alone(self, entry: QueueEntry, among: NodeSet) -> WaitReason | None:
        """A lone pod without a share waits only for a total or a hold, and never for room."""
        (info,) = entry.members
        if reason := self._snapshot.totals.shortage(entry):
            return reason
        if self._checker.is_wrong_model(info):
            return WaitReason("never", "no node could take it")
        if info.roles and self._checker.waits_for_hold(info):
            return TOO_COSTLY if info.pod.key in self._checker.postponed else RESERVED
        for snapshot in self._snapshots if info.roles or info.placement or info.model else ():
            snapshot.try_pod(info, among)
        self._book_release(entry)
        return None

    def _add_release(self, entry: QueueEntry) -> None:
        self._plan.releases.append(entry)
        if entry.id not in self._history.postponed:  # Or it would overtake once in every cycle that it waits.
            self._bypasses.released(entry)
        self._reserved.note_release(entry)
        topology = Topology(self._snapshot, entry)
        for info in entry.members:
            # The scheduler keeps a nominated pod's room for as long as another gate holds it, and the queue does not.
            is_nominated = not info.has_other_gates and (info.is_steered or (info.owns and not info.placement))
            node = self._snapshot.node_of(info)
            if is_nominated and node:
                self._plan.nodes[info.pod.key] = self._history.nodes[identity(info.pod)] = node
            pins = topology.pins(info)
            if info.model:
                self._plan.models[info.pod.key] = info.model
                pins += model_pins(info.pod, info.model, "" if info.has_other_gates else node, self._index.models)
            if pins:
                self._plan.pins[info.pod.key] = pins

    def _preempt(self, entry: QueueEntry, reclaim: bool = True) -> bool:
        """Borrowers go before the share's own pods."""
        allowed = {ReclaimSearch: reclaim and entry.share.reclaims, PrioritySearch: entry.share.preempts}
        searches = [search for search, is_allowed in allowed.items() if is_allowed]
        if not searches or any(info.has_other_gates for info in entry.members):
            return False
        later = self._snapshot_after_preemption()
        if self._nominate(entry, []):
            return True
        if self._history.guard.evicted_in_vain.get(entry.id, 0) >= MOST_ATTEMPTS_IN_VAIN:
            return False
        found = (search(entry, later, self._index, self._history.guard, self._candidates).run() for search in searches)
        victims = next(filter(None, found), [])
        if not (victims and self._nominate(entry, victims)):
            return False
        self._history.guard.record_preemption(entry, victims)
        return True

    def _nominate(self, entry: QueueEntry, victims: list[PodInfo]) -> bool:
        if self._after_preemption is None or self._after_preemption.take(entry):
            return False
        self._plan.preemptors[entry] = victims
        lacks_room = self._snapshot.assume(entry) is not None
        self._snapshot.forget(entry.members)
        if lacks_room and self._checker.now - self._nominated_at(entry) < NODES_NOMINATED:
            self._nominated_nodes |= self._after_preemption.nodes_of(entry)
        return True

    def _nominated_at(self, entry: QueueEntry) -> datetime:
        return self._history.preemptors.get(entry.id, self._checker.now)

    def _snapshot_after_preemption(self) -> Snapshot:
        if self._after_preemption is None:
            evicted = filter(None, map(self._index.find, self._history.evicted))
            stuck_before = (self._checker.now - STUCK_TERMINATING).timestamp()
            leaving = {*self._index.terminating.values(), *evicted}
            self._after_preemption = self._snapshot.without(
                (info for info in leaving if info.pod.overdue_at is None or info.pod.overdue_at > stuck_before),
                list(self._index.unused_claims.about_to_be_freed(self._checker.now)),
            )
        return self._after_preemption

    def _note_blocked(self, entry: QueueEntry, reason: WaitReason) -> None:
        if self._bypasses.is_starving(entry):
            self._reserved.add(entry)
        else:
            self._bypasses.blocked(entry, reason)


def _is_unbound(info: PodInfo | None) -> bool:
    return info is not None and not info.pod.node


def _waits_for_room(share: QuotaNode) -> bool:
    return share.spec.when_no_room != "Release"
