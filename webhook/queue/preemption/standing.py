"""Tracks the standing that preemptors gain, which guarantees that evictions come to an end.

With several resources, or pods that fill in behind a blocked one, the rules alone can go round in circles. So each pod
has a rank: whether it is final, then how many shares it is immune to, then its priority. A preemptor inherits its
victims' standing and becomes immune to their shares. Only a share within its own quota overrides immunity, and its pod
is then final. Each eviction thus replaces pods with one of a higher rank, which cannot go on for ever.
"""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from webhook.queue.history import History, Standing
from webhook.queue.plan import Plan, Start
from webhook.queue.preemption.victims import Victim
from webhook.quota.tree import QuotaNode
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet, Workload

NO_STANDING = Standing()


class Standings:
    """Answers one cycle's questions about the standing of preemptors and victims."""

    def __init__(self, stored: Mapping[str, Standing], index: WorkloadIndex) -> None:
        self._stored, self._index = stored, index
        self._admitted: list[tuple[Workload, frozenset[str]]] = []

    def of(self, id: str) -> Standing:
        return self._stored.get(id, NO_STANDING)

    def note_admitted(self, workload: Workload, overtook: frozenset[str]) -> None:
        if overtook := overtook | self.of(workload.id).overtook | self.of(workload.first.owner_uid).overtook:
            self._admitted.append((workload, overtook))

    def is_final(self, victim: Victim) -> bool:
        return any(self.of(pod).final for pod in victim.ids)

    def shields(self, victim: Victim, preemptor: QuotaNode, is_within_own_quota: bool) -> bool:
        """Return whether the victim's standing keeps it safe from a preemptor of this other share."""
        for standing in filter(None, map(self._stored.get, victim.ids)):
            is_immune = preemptor.name in (standing.immune_to or ()) or _covers(standing.overtook, preemptor)
            if standing.final or (is_immune and not is_within_own_quota):
                return True
        return False

    def overtakers_of(self, leaf: QuotaNode) -> Iterator[PodSet]:
        """Yield the pods that went before this share only because of its past use."""
        stored = (
            self._index.by_id.get(id) for id, standing in list(self._stored.items()) if _covers(standing.overtook, leaf)
        )
        yield from (pod_set for pod_set in stored if pod_set and not pod_set.waits)
        for workload, overtook in self._admitted:
            yield from workload.pod_sets if _covers(overtook, leaf) else ()

    def after_preempting(self, preemptor: Workload, victims: Iterable[Victim], overtook: frozenset[str]) -> Standing:
        before, gained = self.of(preemptor.id), set[str]()
        for victim in victims:
            gained.update((victim.share.name,) if victim.share and victim.share is not preemptor.share else ())
            gained.update(*(self.of(pod).immune_to or () for pod in victim.ids))
        immune_to, final = (
            frozenset(gained).union(before.immune_to or ()),
            before.final or preemptor.share.name in gained,
        )
        return Standing(immune_to, final, before.evicted_in_vain, before.overtook | overtook, nominated=True)


def note_standings(history: History, plan: Plan, index: WorkloadIndex) -> None:
    """Update the standings in the history after a cycle.

    A standing lasts as long as its pod does, or as long as its workload object waits. A preemptor stays `nominated`
    until it starts or loses its promised room.
    """
    standings, resumed = history.standings, {resumed.grant.uid for resumed in index.objects.resumed.values()}
    may_be_unseen = not index.context.cluster.workloads.is_synced
    for id, standing in list(standings.items()):
        outcome = plan.outcomes.get(id)
        if not (id in index.by_id or id in index.lines.workloads or id in resumed or may_be_unseen):
            del standings[id]
        elif standing.nominated and not (outcome.code in ("turn", "reclaim") if outcome else may_be_unseen):
            standings[id] = msgspec.structs.replace(standing, nominated=False)
    standings.update((preemption.preemptor.id, preemption.standing) for preemption in plan.preemptions)


def pass_on_standing(history: History, start: Start, pod_ids: Iterable[str]) -> None:
    """Pass the standing that a workload has gained by preempting to the pods that are released for it."""
    workload, standings = start.workload, history.standings
    standing = standings.pop(workload.first.owner_uid, None) or standings.get(workload.id, NO_STANDING)
    standing = msgspec.structs.replace(standing, nominated=False, overtook=standing.overtook | start.overtook)
    standings.update(dict.fromkeys(pod_ids if standing != NO_STANDING else (), standing))


def forget_standings(history: History) -> None:
    """Reset all standings, because a FairShare has changed and with it what is fair. Preemptors keep their turn."""
    preemptors = (id for id, standing in history.standings.items() if standing.nominated)
    history.standings = dict.fromkeys(preemptors, Standing(nominated=True))


def _covers(shares: frozenset[str], leaf: QuotaNode) -> bool:
    return bool(shares) and any(share.name in shares for share in leaf.path)
