"""What makes eviction end.

With several resources, or pods that fill in behind a blocked one, the rules alone can go round in circles. So each pod
has a rank: whether it is final, then how many shares it is immune to, then its priority. A preemptor inherits its
victims' standing and becomes immune to their shares. Only a share within its own quota overrides immunity, and its pod
is then final. Each eviction thus replaces pods with one of a higher rank, which cannot go on for ever.
"""

from collections.abc import Iterable, Mapping

import msgspec

from webhook.queue.history import Standing
from webhook.queue.preemption.victims import Victim
from webhook.quota.tree import QuotaNode
from webhook.workloads.workload import Workload

NO_STANDING = Standing()


def shields(standing: Standing, preemptor: QuotaNode, is_within_own_quota: bool) -> bool:
    """Whether a pod with this standing is safe from another share."""
    is_immune = preemptor.name in (standing.immune_to or ()) or has_overtaken(standing, preemptor)
    return standing.final or (is_immune and not is_within_own_quota)


def has_overtaken(standing: Standing, leaf: QuotaNode) -> bool:
    return any(share.name in standing.overtook for share in leaf.path)


def standing_after(preemptor: Workload, victims: Iterable[Victim], standings: Mapping[str, Standing]) -> Standing:
    before, gained = standings.get(preemptor.id, NO_STANDING), set[str]()
    for victim in victims:
        gained.update((victim.share.name,) if victim.share and victim.share is not preemptor.share else ())
        gained.update(*(standings.get(pod, NO_STANDING).immune_to or () for pod in victim.ids))
    immune_to, final = frozenset(gained).union(before.immune_to or ()), before.final or preemptor.share.name in gained
    return msgspec.structs.replace(before, immune_to=immune_to, final=final, nominated=True)
