"""Takes back releases that have not worked out, so that nothing keeps GPUs for long without running."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from webhook.model.text import spelled
from webhook.queue.autoscaling.without_room import belongs_at_scheduler, is_only_passing_through
from webhook.queue.history import History, Relapse
from webhook.queue.plan import Notice, Plan, Withdrawal
from webhook.queue.preemption.victims import victim_of
from webhook.queue.recovery.underway import UNSCHEDULABLE_TIMEOUT, Unbound
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.workloads.groups import Run
from webhook.workloads.time_limits import start_of
from webhook.workloads.workload import PodSet, Workload

WARN_AFTER = timedelta(minutes=2)
MENDED_AFTER = timedelta(minutes=10)
"""A container that has run this long has left its crash loop, as it has for the kubelet."""
MOST_PODS_WARNED = 16
LONGEST_BACKOFF_SECONDS = 3600
NO_PODS = "its pods and their volumes were not all created"
LONGEST_CREATION = timedelta(hours=1)
"""A pod's status does not tell a slow pull from a volume that cannot be mounted, so both get this long."""
_NO_ROOM = WaitReason("room", "")


class Recovery:
    """Adds to one cycle's plan the releases that must be taken back."""

    def __init__(self, state: CycleState) -> None:
        self._state, self._spared, self._plan = state, state.spared, state.plan

    def undo_releases(self, overdue: Iterable[Unbound]) -> None:
        """Take back the release of each pod that has stayed unbound for too long.

        A pod with a controller is evicted, and its replacement waits in the queue. Any other pod is withdrawn, which
        loses nothing.
        """
        state, backoff = self._state, UNSCHEDULABLE_TIMEOUT.total_seconds()
        for pod_set, reason in overdue:
            run, alone = state.index.groups.run_of.get(pod_set.pod.key), Workload.alone(pod_set)
            is_unknown = reason is not None and reason.code == "unknown"
            if pod_set.id in state.stopping:
                continue
            if (run and pod_set in run.core_set) or (is_only_passing_through(alone) and (reason is None or is_unknown)):
                continue
            if reason and not is_unknown and belongs_at_scheduler(state, alone, reason):
                continue
            why = f"it was released, but not bound: {reason.text if reason else 'the scheduler did not place it'}"
            # A pod with a reason waits until that is gone. One without needs a back-off, or it would be released at
            # once.
            seconds = backoff if reason is None or is_unknown else 0
            victim = victim_of(pod_set.pod, state.index, self._spared)
            if state.may_stop and not (is_unknown or victim.is_lost or pod_set.id in self._spared):
                state.requeue(victim, "Requeued", why, alone.source_id, seconds)
            # A pod that outranks another share and lacks only room is sure to get that room at the scheduler.
            elif not (reason and reason.code not in ("volume", "never") and state.exposure.outranks(pod_set)):
                self._withdraw([pod_set], why, seconds)

    def stop_broken_groups(self) -> None:
        """Warn of each broken group, and take it back once it has been broken for `groupTimeout`."""
        state, observed, before = self._state, self._plan.observed, self._state.history.observed
        observed.relapses = {key: last for key, last in before.relapses.items() if state.now - last.seen < MENDED_AFTER}
        for run in list(state.index.groups.troubled.values()):
            state.pace.spend(len(run.members))
            stopping = [
                member.id in state.stopping or member.pod.deleting for member in run.members if not member.waits
            ]
            if any(member.id in state.stopping for member in run.members) and not all(stopping):
                # The group has lost all but its protected pods to a preemptor, so no room is kept for the rest.
                observed.broken_since[run.key] = state.now - run.members[0].group_timeout
            if any(member.id in state.stopping or member.has_other_gates for member in run.members):
                continue
            alone = Workload.alone(run.core[0] if run.core else run.members[0])
            if run.missing and not (run.problem or run.group.source) and run.key in before.broken_since:
                run.note_loss()  # An earlier index saw the member leave.
            run.problem = run.problem or _overdue_creation(run, state.now)
            if not run.bound and run.core and self._awaits_new_nodes(run):
                continue
            since = observed.broken_since[run.trouble] = self._broken_since(run)
            if not run.problem:
                continue  # The group may have shrunk on purpose. Its clock only limits how long room is kept for it.
            reason, timeout = "GroupPartlyBound" if run.is_partly_bound else "GroupBroken", alone.first.group_timeout
            # A group with a refused release would keep its GPUs in vain until the timeout, and loses nothing by
            # starting over.
            is_refused = any(member.id in state.history.refused for member in run.members) and self._is_suspendable(run)
            if (state.now - since >= timeout or is_refused) and run.core and self._stop(run, reason, alone):
                del observed.broken_since[run.trouble]
                observed.relapses.pop(run.key, None)
            elif state.now - since >= min(WARN_AFTER, timeout):
                observed.warned.add(run.key)
                members = () if run.key in before.warned else run.members[:MOST_PODS_WARNED]
                self._plan.notices += (Notice(member.pod, reason, run.problem) for member in members)

    def _broken_since(self, run: Run) -> datetime:
        """Return since when the run counts as broken. The waits of a crash loop add up, although it runs in between.

        Those of a Job do not, since it counts its restarts and fails by itself.
        """
        now, relapses = self._state.now, self._plan.observed.relapses
        crashes = any(member.pod.is_crashing and member.pod.controller_kind != "Job" for member in run.core)
        earlier = relapses[run.key].broken_for if crashes and run.key in relapses else timedelta()
        since = self._state.history.observed.broken_since.get(run.trouble, now - earlier)
        if crashes:
            relapses[run.key] = Relapse(now - since, now)
        return since

    def _stop(self, run: Run, reason: str, alone: Workload) -> bool:
        """Stop or withdraw a broken group, and return whether that was done.

        A group whose work would be lost is stopped only if its share evicts.
        """
        state, timeout = self._state, alone.first.group_timeout
        victim = victim_of(alone.first.pod, state.index, self._spared, spares_protected=False)
        why = f"stopped so that its group can start whole: {run.problem}"
        is_shielded = run.bound and any(
            member.id in self._spared or (member.is_protected and not victim.owner) for member in run.core
        )
        is_allowed = alone.share.evicts and run.bound if victim.is_lost else alone.share.allows_eviction
        if state.may_stop and is_allowed and not is_shielded:
            state.requeue(victim, reason, why, alone.source_id, first_backoff(timeout))
            return True
        return not run.bound and self._withdraw(run.core, why, first_backoff(timeout))

    def _is_suspendable(self, run: Run) -> bool:
        return bool(run.core) and victim_of(run.core[0].pod, self._state.index, self._spared).owner is not None

    def _awaits_new_nodes(self, run: Run) -> bool:
        state, whole = self._state, Workload.of(*run.core)
        has_room = all(state.plan.observed.unbound_since.get(member.id, (False,))[0] for member in run.core)
        is_for_autoscaler = belongs_at_scheduler(state, whole, _NO_ROOM) or state.checker.awaits_autoscaler(whole.first)
        return is_for_autoscaler and not has_room

    def _withdraw(self, pod_sets: list[PodSet], why: str, first_backoff_seconds: float) -> bool:
        """Withdraw these pods, and return whether that was done.

        It is not if the gate of one is still being removed.
        """
        if any(pod_set.pod.is_queued for pod_set in pod_sets):
            return False
        self._plan.withdrawals += (Withdrawal(pod_set, why, first_backoff_seconds) for pod_set in pod_sets)
        for pod_set in filter(self._state.exposure.outranks, pod_sets):
            self._state.exposure.note_without_room(pod_set)
        return True


def note_backoffs(history: History, plan: Plan, now: datetime) -> None:
    """Start a back-off for each workload that the plan takes back, so that it waits before it is tried again."""
    for source_id in (requeue.source_id for requeue in plan.requeues if requeue.stop.message.startswith(NO_PODS)):
        if standing := history.standings.get(source_id):  # Its next victims might stop in vain too.
            history.standings[source_id] = standing.after_evicting_in_vain(now)
    requeued = ((source_id, seconds, stop.message) for stop, source_id, seconds, _ in plan.requeues)
    withdrawn = ((pod_set.source_id, seconds, why) for pod_set, why, seconds in plan.withdrawals)
    for source_id, seconds, why in (*requeued, *withdrawn):
        if seconds:
            history.back_off(source_id, now, seconds, LONGEST_BACKOFF_SECONDS, why)


def _overdue_creation(run: Run, now: datetime) -> str:
    """Return which member has had no container for too long, or "" if none has."""
    for pod in (member.pod for member in run.core if member.pod.is_being_created):
        if now - start_of(pod, now) >= LONGEST_CREATION:
            return f'pod "{pod.name}" of group "{run.group.name}" has had no container for {spelled(LONGEST_CREATION)}'
    return ""


def first_backoff(group_timeout: timedelta) -> float:
    return group_timeout.total_seconds() / 5
