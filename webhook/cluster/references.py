"""An index of the unfinished device pods, by the objects that they refer to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from webhook.adapters.table import membership_of
from webhook.model.dra.claims import Claim
from webhook.model.indexes import SmallGroups
from webhook.model.pods.pod import Pod

_OWN_UID = "Owner"
"""In place of a kind. A pod that has claim templates is also listed under its own uid, which its claims name."""


class PodReferences:
    def __init__(self) -> None:
        self._pods: defaultdict[str, SmallGroups[str, Pod]] = defaultdict(SmallGroups)
        """By the kind and key of the object."""

    def put(self, key: str, pod: Pod, entry: Pod | None) -> None:
        """List `entry` under everything that `pod` refers to, or take the pod off those lists if `entry` is None."""
        for kind, name in _references_of(pod):
            self._pods[kind].put(f"{pod.namespace}/{name}", key, entry)

    def to(self, kind: str, key: str) -> Mapping[str, Pod]:
        """Return, by key, the pods that refer to a ResourceClaim, ResourceClaimTemplate, PodGroup or workload."""
        return self._pods[kind].members(key)

    def owning(self, claim: Claim) -> Mapping[str, Pod]:
        """Return, by key, the pods that have the uid of the claim's controller."""
        return self.to(_OWN_UID, f"{claim.namespace}/{claim.owner_uid}")


def _references_of(pod: Pod) -> Iterator[tuple[str, str]]:
    """Yield the kind, and the name or uid, of each object that the pod refers to."""
    if member := membership_of(pod):
        yield member.kind, member.owner
    if pod.pod_group:
        yield "PodGroup", pod.pod_group
    for ref in pod.spec.claims:
        if name := pod.claim_name(ref):
            yield "ResourceClaim", name
        if template := ref.resource_claim_template_name:
            yield "ResourceClaimTemplate", template
            if pod.uid:
                yield _OWN_UID, pod.uid
