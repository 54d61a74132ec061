"""The anti-affinity terms that say which pods a Reservation's guard pods repel.

Pods with devices pass through the webhook, which labels them. Under `AllPods` the others must be told apart too. The
leader can label those as well, but only once they are pending, and a scheduler may take minutes to look at them
again. So whatever selectors can say of them is said in the guard itself.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import Requirement, opposite
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.access_labels import GPU_LABEL, access_label

_NAME = "kubernetes.io/metadata.name"
_DAEMON_LABEL = "pod-template-generation"
"""The DaemonSet controller sets it on its pods."""


class RepelledPods(NamedTuple):
    namespaces: Requirement
    labels: tuple[Requirement, ...]

    def includes(self, pod: Pod) -> bool:
        return self.namespaces.accepts(pod.namespace) and all(
            requirement.accepts(pod.labels.get(requirement.key)) for requirement in self.labels
        )

    def as_term(self) -> Json:
        return {
            "topologyKey": HOSTNAME_LABEL,
            "namespaceSelector": {"matchExpressions": [msgspec.to_builtins(self.namespaces)]},
            "labelSelector": {"matchExpressions": msgspec.to_builtins(self.labels)},
        }


def repelled_by(policy: Policy[Reservation], context: PolicyContext, now: datetime, pace: Budget) -> list[RepelledPods]:
    spec, owner = policy.spec, policy.spec.owner
    no_access = Requirement(access_label(policy.name), "DoesNotExist")
    # By name, so that a namespace which gains or loses a label gets new guards, and the scheduler tries again.
    spared = context.exempt_namespaces(pace)
    repelled = [RepelledPods(_outside(spared), (Requirement(GPU_LABEL, "Exists"), no_access))]
    if spec.hold_against != "AllPods":
        return repelled
    owners = []
    for name, labels in list(context.cluster.namespace_labels.items()):
        pace.spend(10)
        if name in spared or not spec.covers_namespace(name, labels, now):
            spared.add(name)
        elif owner and not owner.condition and owner.covers_namespace(name, labels):
            owners.append(name)
    non_daemon_labels = (no_access, Requirement(_DAEMON_LABEL, "DoesNotExist"))
    repelled.append(RepelledPods(_outside(spared.union(owners)), non_daemon_labels))
    # In the owner's namespaces, a pod that fails any part of its selector is not the owner's.
    for part in owner.selector.requirements if owners and owner and owner.selector else ():
        failed = opposite(part)
        repelled.append(RepelledPods(Requirement(_NAME, "In", tuple(sorted(owners))), (*non_daemon_labels, failed)))
    return repelled


def _outside(namespaces: Iterable[str]) -> Requirement:
    return Requirement(_NAME, "NotIn", tuple(sorted(namespaces)))
