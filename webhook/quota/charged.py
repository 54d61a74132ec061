"""Pods with what they cost, and the reason why some must wait."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from webhook.model.pods.pod import Pod
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.device_limit.usage import LimitCharge, pod_usage_key

NO_CHARGE = ShareCharge({}, {})
Undo = Callable[[], object]


class WaitReason(NamedTuple):
    """Why a workload waits. The code stays the same while the figures in the text change."""

    code: str
    text: str


@dataclass(slots=True, eq=False)
class ChargedPods:
    """Alike pods. The charges are those of one of them."""

    pod: Pod
    share: QuotaNode
    charge: ShareCharge = NO_CHARGE
    count: int = 1
    limit_charges: tuple[LimitCharge, ...] = ()
    """What it will hold of the totals, once it is released."""
    is_protected: bool = False

    def charge_of(self, pods: int) -> ShareCharge:
        """What that many of them cost their share. A claim that they share counts once."""
        if pods == 1:
            return self.charge
        return ShareCharge({name: cards * pods for name, cards in self.charge.own.items()}, self.charge.shared)

    def is_own(self, charge: LimitCharge) -> bool:
        """Whether each of the pods has this charge for itself."""
        return f"{charge.usage_key}/".startswith(f"{pod_usage_key(self.pod.namespace, self.pod.name)}/")


def share_charges(pod_sets: Iterable[ChargedPods], free_pods: int = 0) -> list[ShareCharge]:
    """What they cost their share, leaving out the first `free_pods`."""
    charges = []
    for pod_set in pod_sets:
        if pod_set.count > free_pods:
            charges.append(pod_set.charge_of(pod_set.count - free_pods))
        free_pods = max(free_pods - pod_set.count, 0)
    return charges


def subject_of(pod_sets: Sequence[ChargedPods]) -> str:
    """What a reason calls them."""
    return "its group" if len(pod_sets) > 1 or pod_sets[0].count > 1 else "it"
