"""What makes eviction end.

With several resources, or pods that fill in behind a blocked one, the rules alone can go round in circles. So each pod
has a rank: whether it is final, then how many shares it is immune to, then its priority. A preemptor inherits its
victims' standing and becomes immune to their shares. Only a share within its own quota overrides immunity, and its pod
is then final. Each eviction thus replaces pods with one of a higher rank, which cannot go on for ever.
"""

from dataclasses import dataclass, field

from webhook.quota.tree import QuotaNode
from webhook.rules.queue.entries import PodId, PodInfo, QueueEntry, identity
from webhook.rules.queue.index import QueueIndex

MOST_ATTEMPTS_IN_VAIN = 2
"""A disruption budget may allow each victim and never all of them, and those evicted come back."""


@dataclass(slots=True)
class PreemptionGuard:
    """The leader stores this, and the next one goes on from it."""

    immune_to: dict[PodId, frozenset[str]] = field(default_factory=dict)
    final: set[PodId] = field(default_factory=set)
    evicted_in_vain: dict[PodId, int] = field(default_factory=dict)
    """For a preemptor, how often some of its victims were evicted and the next was refused."""
    overtook: dict[PodId, frozenset[str]] = field(default_factory=dict)
    """The shares that a pod went before only for their past use. They evict nobody to even that out."""

    def covers(self, pod: PodId, preemptor: QuotaNode, owns: bool) -> bool:
        """Against another share."""
        if pod in self.final:
            return True
        return not owns and (preemptor.name in self.immune_to.get(pod, ()) or self.has_overtaken(pod, preemptor))

    def has_overtaken(self, pod: PodId, leaf: QuotaNode) -> bool:
        return pod in self.overtook and any(share.name in self.overtook[pod] for share in leaf.path)

    def record_preemption(self, entry: QueueEntry, victims: list[PodInfo]) -> None:
        inherited = (self.immune_to.get(identity(victim.pod), ()) for victim in victims)
        immunity = frozenset(victim.share.name for victim in victims if victim.share is not entry.share)
        immunity = immunity.union(*inherited)
        for pod in (identity(info.pod) for info in entry.members):
            self.immune_to[pod] = immunity | self.immune_to.get(pod, frozenset())
            if entry.share.name in immunity:
                self.final.add(pod)

    def forget_those_gone(self, index: QueueIndex) -> None:
        self.immune_to = {pod: immunity for pod, immunity in self.immune_to.items() if index.find(pod)}
        self.final &= self.immune_to.keys()
        self.evicted_in_vain = {pod: times for pod, times in self.evicted_in_vain.items() if index.find(pod)}
        self.overtook = {pod: shares for pod, shares in self.overtook.items() if index.find(pod)}
