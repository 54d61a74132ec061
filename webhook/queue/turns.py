"""One workload's turn, in which it starts, is promised room that is coming free, preempts, or gets a reason to wait."""

from typing import NamedTuple

from webhook.allocator.volume_claims import unready_claim_reason
from webhook.model.bitsets import NodeSet
from webhook.model.text import listed
from webhook.placement.assign import Assignment, reason_against, would_assign
from webhook.queue.autoscaling.without_room import is_only_passing_through
from webhook.queue.order.reservation_owners import OwnerAllowances
from webhook.queue.plan import CLEARING, ITS_TURN, RECLAIMING, Preemption
from webhook.queue.preemption.search import VictimSearch, could_preempt
from webhook.queue.preemption.standing import Standings
from webhook.queue.preemption.victims import Candidates, Victim, is_free, is_stand_in
from webhook.queue.starvation.resource_quotas import ResourceQuotaWaits
from webhook.queue.starvation.starvation import Starvation
from webhook.queue.state import CycleState
from webhook.queue.steering import Admitted
from webhook.quota.charged import WaitReason
from webhook.quota.usage import total
from webhook.workloads.workload import Workload

GATHERING = WaitReason("group", "more of its group may be about to arrive")
BEING_STOPPED = WaitReason("stopping", "the rest of its workload is being stopped")
OUTRANKED = WaitReason("kept", "the free room is kept for a released pod of higher priority")
MAKING_WAY = WaitReason("kept", "the namespace's ResourceQuota is kept for a workload ahead of it")

_NEGLIGIBLE_PART_OF_DEADLINE = 0.01
_SHORTAGES = ("quota", "room", "reserved", "scale-up", "namespace-total", "cluster-total")
"""The wait reasons that stopping other pods can remove."""


class TurnResult(NamedTuple):
    """The result of `Turns.take`."""

    reason: WaitReason | None
    """Why the workload must wait. None if it starts now, or will once some pods have stopped."""

    def __bool__(self) -> bool:
        return self.reason is None


_GOES_AHEAD = TurnResult(None)


class Turns:
    """Takes the turns of one cycle, and collects the workloads that are `admitted` or `promised` room."""

    def __init__(self, state: CycleState, owners: OwnerAllowances) -> None:
        self._state, self._plan, self._set_aside, self._owners = state, state.plan, state.set_aside, owners
        self._candidates = Candidates(state.index, state.now, state.pace, state.spared)
        self._standings = Standings(state.history.standings, state.index)
        self.starvation = Starvation(state.index, state.history.observed, state.set_aside, state.stuck)
        self._resource_quotas = ResourceQuotaWaits(state, self._candidates, self.starvation)
        self.admitted: list[Admitted] = []
        self.promised: list[Workload] = []

    def reason_to_skip(self, workload: Workload) -> WaitReason | None:
        """Return why this workload gets no turn, although the next in its line may, or None if it gets one."""
        state = self._state
        if workload.not_before and state.now < workload.not_before:
            return GATHERING
        if state.is_being_stopped(workload):
            return BEING_STOPPED
        if workload.first.owner_uid in self._resource_quotas.making_way:
            return MAKING_WAY
        if backoff := state.history.backoff_of(workload.source_id, state.now):
            return WaitReason("backoff", f"it is tried again at {backoff.until:%H:%M:%S} UTC: {backoff.why}")
        return workload.obstacle

    def take(self, workload: Workload, overtook: frozenset[str] = frozenset()) -> TurnResult:
        """Give the workload its turn: start it, or else promise it room, or else preempt for it.

        If none of those works, the result says why it waits. A wait for quota or room counts towards starvation.
        """
        if (reason := self.start(workload, overtook=overtook).reason) is None:
            return _GOES_AHEAD
        if reason.code in _SHORTAGES and (volume := self._volume_reason(workload)):
            return TurnResult(volume)
        if reason.code in _SHORTAGES and (self.promise(workload) or self.preempt(workload, overtook)):
            return _GOES_AHEAD
        if reason.code == "resource-quota":
            reason = self._resource_quotas.make_way_for(workload, self._find_victims) or reason
        if reason.code in (*_SHORTAGES, "resource-quota") and not is_only_passing_through(workload):
            self.starvation.note_blocked(workload, reason)
        return TurnResult(self._explained(workload, reason))

    def put_off(self, workload: Workload) -> bool:
        """Leave the workload's turn to a later cycle, and return whether it could have started now.

        If it could not, those that do start overtake it.
        """
        if (reason := self._shortage_of(workload)) and reason.code in (*_SHORTAGES, "resource-quota"):
            self.starvation.note_blocked(workload, reason)
        return reason is None

    def reason_without_turn(self, workload: Workload) -> WaitReason:
        """Return why a workload that was passed over waits. This changes nothing."""
        reason = self._shortage_of(workload) or self._plan.passed_over[workload.shape]
        return (reason.code in _SHORTAGES and self._volume_reason(workload)) or self._explained(workload, reason)

    def take_as_owner(self, workload: Workload) -> bool:
        """Start the workload, or promise it room, on an open Reservation.

        Return whether that was done. The Reservation pays for its pods, whatever quota their share has left.
        """
        for hold, reserved_pods in self._owners.holds_for(workload):
            # If it fits the held nodes once their pods have stopped, it goes nowhere else.
            is_worth_waiting = self._owners.is_worth_waiting_for(hold)
            waits = is_worth_waiting and would_assign(workload, self._set_aside.future, hold.nodes, reserved_pods).fits
            among = hold.nodes if waits else self._owners.nodes_for(workload, hold)
            if self.start(workload, among, reserved_pods).fits or (
                waits and self.promise(workload, among, reserved_pods)
            ):
                self._owners.use(workload, hold)
                return True
        return False

    def start(
        self, workload: Workload, among: NodeSet = -1, reserved_pods: int = 0, overtook: frozenset[str] = frozenset()
    ) -> Assignment:
        """Book and admit the workload if it fits now.

        Otherwise the result says why not. Pods that are only expected have their room booked, but there is nothing to
        release yet.
        """
        state, closed = self._state, self._state.exposure.closed_to(workload.first)
        assignment = self._set_aside.assign(workload, among & ~closed, reserved_pods)
        if assignment.reason:
            return Assignment(self._set_aside.would_assign(workload).reason or OUTRANKED) if closed else assignment
        if not assignment.nodes:
            state.exposure.note_without_room(workload.first)
        elif state.relies_on_room(workload.first):
            state.relied_on |= assignment.nodes
        self._admit(workload, assignment.nodes, overtook)
        return assignment

    def promise(self, workload: Workload, among: NodeSet = -1, reserved_pods: int = 0) -> bool:
        """Promise the workload the room that stopping pods will leave, if it fits there. Return whether it does."""
        if is_only_passing_through(workload) and not reserved_pods:
            return False
        if not self._set_aside.promise(
            workload, among & ~self._state.exposure.closed_to(workload.first), reserved_pods
        ):
            return False
        self._note_promise(workload, CLEARING if reserved_pods else RECLAIMING)
        return True

    def preempt(self, workload: Workload, overtook: frozenset[str] = frozenset()) -> bool:
        """Plan to stop victims whose room and quota let the workload fit. Return whether such victims were found."""
        state, standings = self._state, self._standings
        if not (victims := self._find_victims(workload)):
            return False
        self._set_aside.promise(workload, preempts=True)
        self._plan.old_stand_ins += (victim.pods[0] for victim in victims if is_stand_in(victim.pods[0], state.index))
        victims = [victim for victim in victims if not is_free(victim, state.index)]
        # Only a pod can be nominated, and without that a victim outside the queue would take its room back.
        if (
            workload.stage != "gated"
            and any(victim.share is None for victim in victims)
            and self._may_resume_early(workload, victims)
        ):
            self._admit(workload, 0, overtook)
            return True
        stops = [victim.stop(*_event_for(victim, workload), state.now, workload.id) for victim in victims]
        self._plan.preemptions.append(
            Preemption(workload, stops, standings.after_preempting(workload, victims, overtook))
        )
        for victim in victims:
            state.note_stopping(victim)
        self._note_promise(workload, RECLAIMING)
        return True

    def _find_victims(self, workload: Workload) -> list[Victim]:
        """Return the victims that would let the workload fit, already taken out of the future snapshot."""
        state = self._state
        if is_only_passing_through(workload) or not could_preempt(workload, state.index, state.may_stop):
            return []
        future = self._set_aside.future
        return VictimSearch(workload, future, state.index, self._candidates, self._standings, state.may_stop).run()

    def _may_resume_early(self, workload: Workload, victims: list[Victim]) -> bool:
        """Return whether the workload may be resumed while its victims are still stopping.

        It may if their grace periods are short beside its deadline, or if it has preempted before and lost that room.
        """
        seconds = workload.owner.deadline_seconds if workload.owner and workload.stage == "suspended" else None
        longest = max(pod.spec.grace_seconds for victim in victims for pod in victim.pods)
        return not seconds or longest <= seconds * _NEGLIGIBLE_PART_OF_DEADLINE or self._state.is_preemptor(workload)

    def _shortage_of(self, workload: Workload) -> WaitReason | None:
        return self._set_aside.resource_quota_shortage(workload) or reason_against(workload, self._state.present)

    def _volume_reason(self, workload: Workload) -> WaitReason | None:
        pod_sets = () if is_only_passing_through(workload) else workload.pod_sets
        texts = (unready_claim_reason(pod_set.requirements, self._state.cluster) for pod_set in pod_sets)
        return next((WaitReason("volume", text) for text in texts if text), None)

    def _admit(self, workload: Workload, nodes: NodeSet, overtook: frozenset[str]) -> None:
        """Record that the workload goes ahead, and count it as overtaking those that wait."""
        state = self._state
        self._plan.outcomes[workload.id] = ITS_TURN
        self._standings.note_admitted(workload, overtook)
        if workload.stage == "expected":
            return
        self.admitted.append(Admitted(workload, overtook))
        first = workload.first
        had_room = first.owner_uid in state.granted_nodes or first.pod.key in state.history.observed.nodes
        # The start was counted already if the workload has a grant or a nomination, or its release was put off.
        if not ((workload.stage == "gated" and had_room) or state.nomination_of(first)):
            cost = total(charge.cards for charge in workload.charges)
            self.starvation.overtaking.note_start(workload.share, workload.namespace, workload.cards, cost, nodes)

    def _note_promise(self, workload: Workload, reason: WaitReason) -> None:
        self._plan.outcomes[workload.id] = reason
        self.promised.append(workload)

    def _explained(self, workload: Workload, reason: WaitReason) -> WaitReason:
        """Return the reason with what else the user should know, such as that the share's tree is broken."""
        state, share = self._state, workload.share
        if reason.code in ("room", "scale-up") and (names := state.index.unshared.namespaces_in_the_way_of(share)):
            where = f"namespace{'s' * (len(names) > 1)} {listed(names, 3)}"
            reason = reason._replace(text=f"{reason.text}; pods that no share matches hold GPUs, in {where}")
        if share.problem:
            return WaitReason("broken", f"{reason.text}; {share.problem}")
        if reason.code == "never" and workload.first.owns and state.present.quotas.exceeded_shares(workload.pod_sets):
            waits = f'so it waits for the window and nodes of Reservation "{workload.first.owns[0].name}"'
            return WaitReason("reserved", f"{reason.text}, {waits}")
        if (
            reason.code in _SHORTAGES
            and "Pod" in state.cluster.forbidden
            and could_preempt(workload, state.index, True)
        ):
            return reason._replace(text=f"{reason.text}; gpuwarden is not allowed to preempt")
        if reason.code in _SHORTAGES and (standing := self._standings.of(workload.id)).is_barred(state.now):
            until = f"{standing.barred_until:%Y-%m-%d %H:%M} UTC"
            return reason._replace(text=f"{reason.text}; it has preempted in vain, and may not again until {until}")
        if reason.code in _SHORTAGES and share.evicts and self._candidates.has_young_pods(share):
            return reason._replace(
                text=f"{reason.text}; pods that it might evict have not yet run for their minRuntime"
            )
        return reason


def _event_for(victim: Victim, preemptor: Workload) -> tuple[str, str]:
    """Return the reason and message of the Event that a victim gets."""
    share = f'share "{preemptor.share.name}"'
    if victim.share is None:
        return "Preempted", "evicted for a pod of higher priority"
    if victim.share is preemptor.share:
        return "Preempted", f"evicted for a pod of higher priority in {share}"
    return "Reclaimed", f"evicted from borrowed quota, so that {share} gets its part"
