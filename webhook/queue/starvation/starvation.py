"""Keeps large workloads from starving.

Others may overtake a blocked workload until they have taken as much as it asks for. It then counts as starving, and
room and quota are set aside for it.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from datetime import timedelta

from webhook.model.moments import FOREVER
from webhook.model.quantity import Amount
from webhook.placement.clearing import clear_room
from webhook.queue.history import Observations, StarvationTimer
from webhook.queue.plan import Plan
from webhook.queue.starvation.finishing import Finishing
from webhook.queue.starvation.overtaking import Overtaking
from webhook.queue.starvation.set_aside import SetAside
from webhook.quota.charged import WaitReason
from webhook.quota.usage import ShareUsage
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet, Workload

RECONSIDER_AFTER = timedelta(minutes=1)
_PUT_FIRST = 10**9
"""More cards than any workload asks for, or is overtaken by."""


class Starvation:
    """Decides, for one cycle, which workloads starve and what is set aside for them."""

    def __init__(
        self, index: WorkloadIndex, before: Observations, set_aside: SetAside, stuck: Collection[PodSet]
    ) -> None:
        """Continue from the counts in `before`. `stuck` are released pods that may never run, and so never finish."""
        self._index, self._before, self._set_aside, self._stuck = index, before, set_aside, stuck
        self._checker = set_aside.present.checker
        self._overtaken = dict(before.overtaken)
        self._timers: dict[str, StarvationTimer] = {}
        self._blocked: dict[str, tuple[Amount, WaitReason]] = {}
        self.overtaking = Overtaking(set_aside.present)

    def is_starving(self, workload: Workload) -> bool:
        """Return whether the workload is bumped, or has been overtaken by as many cards as it asks for."""
        return workload.is_bumped or self._overtaken.get(workload.starvation_key, -1) >= workload.cards

    def put_first(self, workload: Workload) -> None:
        """Count the workload as starving from now on, so that those who made way for it do not take its place again."""
        self._overtaken[workload.starvation_key] = _PUT_FIRST

    def was_put_first(self, workload: Workload) -> bool:
        return self._before.overtaken.get(workload.starvation_key, 0) >= _PUT_FIRST

    def may_keep_resource_quota(self, workload: Workload) -> bool:
        """Return whether later objects must still wait for this workload to get its ResourceQuota, and run its timer.

        After each timeout they go first for as long, and then the timeout doubles.
        """
        key, now = workload.starvation_key, self._checker.now
        timer = self._before.timers.get(key, StarvationTimer())
        if timer.since and now - timer.since >= timer.timeout:
            timer = StarvationTimer(2 * timer.timeout, rests_until=now + timer.timeout)
        if not (timer.rests_until and now < timer.rests_until):
            timer = timer._replace(since=timer.since or now, rests_until=None)
        self._timers[key] = timer
        return timer.since is not None

    def note_blocked(self, workload: Workload, reason: WaitReason) -> None:
        """Count how far a workload that must wait is overtaken or, if it starves already, set room aside for it."""
        if not self.is_starving(workload):
            self._blocked[workload.starvation_key] = workload.cards, reason
            self.overtaking.note_blocked(workload, reason)
        # Setting quota and nodes aside would block the gated pods that use the ResourceQuota, which only free it by
        # running.
        elif reason.code != "resource-quota":
            whose = f' of share "{workload.share.name}"' if workload.share.name else ""
            why = "an administrator has bumped" if workload.is_bumped else "others have overtaken"
            self.set_aside_for(workload, f"room is kept for a workload{whose} that {why}")

    def note_passed_over(self, workloads: Iterable[Workload], reasons: Mapping[Hashable, WaitReason]) -> None:
        """Count how far these were overtaken, so that each gets its room as soon as it has a turn."""
        smallest = self._smallest_start()
        for workload in workloads:
            self._checker.pace.spend()
            if not self.is_starving(workload):
                self._blocked[workload.starvation_key] = workload.cards, reasons[workload.shape]
                if workload.cards > smallest:
                    self.overtaking.note_blocked(workload, reasons[workload.shape])

    def note_left_out(self, plan: Plan) -> None:
        """Repeat, for the workloads that get no turn in a cycle that ends early, what came of their last turns.

        Those that were blocked are overtaken by the smaller ones that have started. What was set aside stays so.
        """
        lines, set_aside, named = self._index.lines, self._set_aside, self._checker.context.cluster.nodes.named

        def left_out(key: str) -> Workload | None:
            filed = lines.workloads.get(key.partition(" ")[0])
            options = (filed.options or (filed,)) if filed and not filed.obstacle else ()
            workload = next((option for option in options if option.starvation_key == key), None)
            return None if workload is None or plan.has_had_turn(workload) else workload

        smallest, overtaken = self._smallest_start(), self._overtaken
        self._checker.pace.spend(len(self._before.blocked) // 8)
        for key, (cards, reason) in self._before.blocked.items():
            if cards > smallest and overtaken.get(key, 0) < cards and (workload := left_out(key)):
                self.overtaking.note_blocked(workload, reason)
        for key, names in self._before.kept_for.items():
            if workload := left_out(key):
                set_aside.keep_as_before(workload, named(names))
        self._timers = self._before.timers | self._timers

    def set_aside_for(self, workload: Workload, why: str) -> None:
        """Set quota and nodes aside for a starving workload.

        Nothing is set aside if it would not fit even after all the pods that may yet finish had done so.
        """
        key, now, set_aside = workload.starvation_key, self._checker.now, self._set_aside
        timer = self._before.timers.get(key, StarvationTimer())
        if timer.since and now - timer.since >= timer.timeout:
            timer = StarvationTimer(2 * timer.timeout, None, timer.since)
        self._timers[key] = timer
        if (timer.rests_until and now < timer.rests_until) or self._checker.could_use(
            workload.first, set_aside.kept_nodes
        ):
            return
        finishing = Finishing(workload, self._index, set_aside.future, timer)
        with set_aside.future.transaction():
            is_possible = not self._lacks_quota_for_good(workload, timer, finishing)
            nodes = clear_room(workload, set_aside.future, finishing) if is_possible else None
            starts_at = finishing.room_is_free_at()
        if nodes is None:
            self._timers[key] = timer._replace(since=None, rests_until=timer.outlasted_at and now + RECONSIDER_AFTER)
            return
        starts_at = max(starts_at, finishing.quota_is_free_at()) if starts_at < FOREVER else FOREVER
        # A wait with a known end needs no timeout.
        self._timers[key] = timer._replace(since=None if now < starts_at < FOREVER else timer.since or now)
        set_aside.keep(workload, nodes if finishing.has_drained else 0, why, starts_at)

    def report(self, plan: Plan) -> None:
        """Add what this cycle has counted to what is remembered of the workloads that still wait."""
        observed, waiting, named = plan.observed, self._index.lines.workloads, self._checker.context.cluster.nodes.named
        for pod_set in self._index.started_by_name:
            pod = pod_set.pod
            self.overtaking.note_start(
                pod_set.share, pod.namespace, pod_set.cards, pod_set.charge.cards, named((pod.node,))
            )
        overtaken = self._overtaken
        if not plan.has_ended_early:
            overtaken = {key: cards for key, cards in overtaken.items() if key.partition(" ")[0] in waiting}
        for workload, cards in self.overtaking.overtaken():
            overtaken[workload.starvation_key] = overtaken.get(workload.starvation_key, 0) + cards
        observed.overtaken, observed.set_aside_trees = overtaken, tuple(sorted(self._set_aside.kept_trees))
        observed.blocked = self._before.blocked | self._blocked if plan.has_ended_early else self._blocked
        nodes_in = self._checker.context.cluster.nodes.nodes_in
        for workload in self._set_aside.kept_for:
            nodes = self._set_aside.nodes_for.get(workload, 0)
            observed.kept_for[workload.starvation_key] = [node.name for node in nodes_in(nodes)]
        observed.set_aside_nodes = tuple(node.name for node in nodes_in(self._set_aside.nodes))
        for workload, nodes in self._set_aside.nodes_for.items():
            keys = [workload.id] if workload.owner else [pod_set.pod.key for pod_set in workload.pod_sets]
            observed.set_aside_for.append((keys, [node.name for node in nodes_in(nodes)]))
        observed.timers = {key: timer for key, timer in self._before.timers.items() if key in overtaken} | self._timers

    def _smallest_start(self) -> Amount | float:
        """Return the cards that a workload must exceed to be overtaken by the starts that came before its turn.

        A pod with a `nodeName` has taken no turn, so it overtakes workloads of any size.
        """
        return 0 if self._index.started_by_name else self.overtaking.smallest_start

    def _lacks_quota_for_good(self, workload: Workload, timer: StarvationTimer, finishing: Finishing) -> bool:
        """Return whether the workload would lack quota even after all the pods that may yet finish had done so."""
        leaf, lasting = workload.share, ShareUsage()
        # The pods that are taken to run for ever only become fewer, so they need no counting while room is kept.
        counted = self._running() if timer.outlasted_at and not timer.since else ()
        for pod_set in {*self._stuck, *(pod_set for pod_set in counted if not finishing.will_finish(pod_set))}:
            lasting.book(pod_set.share, (pod_set.charge,))
        if lasting.shortages(leaf, lasting.cost(leaf, workload.charges)):
            return True
        if not (totals := self._set_aside.present.quotas.totals).shortage(workload.pod_sets):
            return False
        totals = totals.fork()
        for pod_set in self._running():
            if pod_set not in self._stuck and finishing.will_finish(pod_set):
                totals.remove(pod_set)
        return totals.shortage(workload.pod_sets) is not None

    def _running(self) -> Iterator[PodSet]:
        for running in self._index.running.values():
            for pod_set in running.values():
                self._checker.pace.spend(3)
                yield pod_set
