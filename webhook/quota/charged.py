"""`ChargedPods`, which pairs pods with their cost, and `WaitReason`, which says why a workload must wait."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from webhook.model.pods.pod import Pod
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.device_limit.usage import LimitCharge, pod_usage_key

NO_CHARGE = ShareCharge({}, {})
Undo = Callable[[], object]


WaitCode = Literal[
    # It is about to start.
    "turn",
    "reclaim",  # Its victims are stopping.
    "clearing",  # Pods on its Reservation's nodes are stopping.
    # It is short of something that other workloads hold.
    "quota",
    "protected",  # The share's own quota has no room for another protected pod.
    "namespace-total",
    "cluster-total",
    "resource-quota",
    "room",
    "reserved",  # A Reservation holds the room, or only its own Reservation could run it.
    "scale-up",  # It fits a node that an autoscaler could add.
    # Others go first.
    "ahead",  # It has had no turn.
    "behind",  # An earlier workload holds it up under StrictFIFO.
    "kept",  # What is free is set aside for another workload.
    # It is not ready to start.
    "group",
    "claim",
    "volume",
    "paused",
    "backoff",
    "stopping",
    # Its share starts nothing.
    "held",
    "broken",
    # No other workload's end would help, or gpuwarden cannot tell.
    "never",
    "unknown",
    "costly",
]


class WaitReason(NamedTuple):
    """Why a workload waits. The code stays the same while the figures in the text change."""

    code: WaitCode
    text: str


@dataclass(slots=True, eq=False)
class ChargedPods:
    """One or more identical pods, with what each one of them costs."""

    pod: Pod
    share: QuotaNode
    charge: ShareCharge = NO_CHARGE
    count: int = 1
    limit_charges: tuple[LimitCharge, ...] = ()
    """What the pod will count against DeviceLimit totals once it is released."""
    is_protected: bool = False

    def charge_of(self, pods: int) -> ShareCharge:
        """Return what this many of the pods cost their share. A claim that they share counts once."""
        if pods == 1:
            return self.charge
        return ShareCharge({name: cards * pods for name, cards in self.charge.per_pod.items()}, self.charge.shared)

    def is_per_pod(self, charge: LimitCharge) -> bool:
        """Return whether each pod pays this charge separately, as opposed to sharing it with other pods."""
        return f"{charge.usage_key}/".startswith(f"{pod_usage_key(self.pod.namespace, self.pod.name)}/")


def share_charges(pod_sets: Iterable[ChargedPods], reserved_pods: int = 0) -> list[ShareCharge]:
    """Return what the pod sets cost their share, leaving out the first `reserved_pods` pods."""
    charges = []
    for pod_set in pod_sets:
        if pod_set.count > reserved_pods:
            charges.append(pod_set.charge_of(pod_set.count - reserved_pods))
        reserved_pods = max(reserved_pods - pod_set.count, 0)
    return charges


def subject_of(pod_sets: Sequence[ChargedPods]) -> str:
    """Return the words by which a wait reason refers to these pods: "it" or "its group"."""
    return "its group" if len(pod_sets) > 1 or pod_sets[0].count > 1 else "it"
