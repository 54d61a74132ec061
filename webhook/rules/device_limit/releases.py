"""What the leader books before it takes the gate off pods."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from webhook.model.pods.pod import Pod
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge


class Release(NamedTuple):
    """Pods of one namespace that are released together."""

    pods: Sequence[Pod]
    charges_of: Callable[[Pod], tuple[LimitCharge, ...]]
    """Returns a pod's charges, by the cache as it is at the time of the call."""

    def entries(self, now: float) -> list[LedgerEntry]:
        return [
            LedgerEntry("Pod", pod.namespace, pod.name, pod.uid, "", now, self.charges_of(pod), is_release=True)
            for pod in self.pods
        ]


def together(entries: Sequence[LedgerEntry]) -> LedgerEntry:
    """Return one entry with the charges of all the entries. A claim that they share counts once."""
    charges = sorted((charge for entry in entries for charge in entry.charges), key=attrgetter("cards"))
    return entries[0]._replace(
        charges=tuple({(charge.policy, charge.usage_key): charge for charge in charges}.values())
    )
