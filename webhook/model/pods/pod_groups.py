"""PodGroups, whose pods can share one claim from a template (KEP-5729)."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import msgspec

from webhook.model.decoding import Json, Metadata, Partial, decode
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import ClaimRef

_MOST_TOLD_APART = 4


class PodGroup(NamedTuple):
    uid: str
    claims: frozenset[ClaimRef]
    """A pod's claim is its group's if it equals one of these in every field."""
    min_count: int = 0
    """How many of its pods, with or without devices, must be scheduled together. Zero if it is no gang."""


class _Gang(Partial):
    min_count: int = 0


class _SchedulingPolicy(Partial):
    gang: _Gang = msgspec.field(default_factory=_Gang)


class _Spec(Partial):
    scheduling_policy: _SchedulingPolicy = msgspec.field(default_factory=_SchedulingPolicy)
    resource_claims: tuple[ClaimRef, ...] = ()


class _PodGroup(Partial):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


def read_pod_group(raw: Json) -> PodGroup:
    group = decode(raw, _PodGroup)
    return PodGroup(
        group.metadata.uid, frozenset(group.spec.resource_claims), group.spec.scheduling_policy.gang.min_count
    )


class PodGroups:
    """The groups, and the claims that they control.

    Tenants write a pod's group, the group, and a claim's owner. So a claim is shared only where Kubernetes has
    said so in the pod's status, or where the group lists it and there is just one claim that the pod could get.
    """

    def __init__(self, claims: Mapping[str, Claim]) -> None:
        self.by_key: dict[str, PodGroup] = {}
        self.pods_without_devices: Counter[str] = Counter()
        """Unfinished ones, by the key of their group."""
        self._claims = claims
        self._owned: dict[tuple[str, str, str], dict[str, Claim]] = {}

    def count_pod_without_devices(self, key: str, change: int) -> None:
        self.pods_without_devices[key] += change
        if not self.pods_without_devices[key]:
            del self.pods_without_devices[key]

    def put_claim(self, old: Claim | None, new: Claim | None) -> None:
        if old and old.owner_group:
            owned = self._owned[key := (old.namespace, old.owner_group, old.pod_claim_name)]
            del owned[old.name]
            if not owned:
                del self._owned[key]
        if new and new.owner_group:
            self._owned.setdefault((new.namespace, new.owner_group, new.pod_claim_name), {})[new.name] = new

    def lists(self, pod: Pod, ref: ClaimRef) -> bool:
        group = self._group_of(pod)
        return group is not None and ref in group.claims

    def may_adopt(self, pod: Pod, ref: ClaimRef) -> bool:
        """Return whether Kubernetes might yet give the pod a claim of its group. An unknown group may list any."""
        if not pod.pod_group or ref.resource_claim_name:
            return False
        is_settled = pod.node and f"{pod.namespace}/{pod.claim_name(ref)}" in self._claims
        return not is_settled and (self._group_of(pod) is None or self.lists(pod, ref))

    def adoptable(self, pod: Pod, ref: ClaimRef) -> list[Claim]:
        """Return a few claims that the pod might be given, without those of an earlier group of the same name."""
        owned = self._owned.get((pod.namespace, pod.pod_group, ref.name), {}) if self.may_adopt(pod, ref) else {}
        group, claims = self._group_of(pod), list(islice(owned.values(), _MOST_TOLD_APART + 1))
        if group and group.uid and len(claims) <= _MOST_TOLD_APART:
            return [claim for claim in claims if claim.owner_group_uid == group.uid]
        return claims

    def claim_for(self, pod: Pod, ref: ClaimRef) -> Claim | None:
        """Return the group's claim before the pod's status names it, or None unless there is exactly one."""
        claims = self.adoptable(pod, ref) if self.lists(pod, ref) else ()
        return claims[0] if len(claims) == 1 else None

    def shared_key(self, pod: Pod, ref: ClaimRef, claim: Claim | None) -> str:
        """Return what all pods that share a reference's `claim` call it, or "" if the pod may have one of its own."""
        if any(candidate is not claim for candidate in self.adoptable(pod, ref)):
            return ""
        if claim is None or claim.kind != "ResourceClaim":
            return group_claim_key(pod.namespace, pod.pod_group, ref.name) if self.lists(pod, ref) else ""
        is_given = claim.name == pod.claim_name(ref) or self.lists(pod, ref)
        return claim.key if is_given and claim.owner_group == pod.pod_group else ""

    def _group_of(self, pod: Pod) -> PodGroup | None:
        return self.by_key.get(f"{pod.namespace}/{pod.pod_group}")


def group_claim_key(namespace: str, group: str, pod_claim_name: str) -> str:
    """Return a key for a group's claim that has yet to be generated."""
    return f"{namespace}/{group}/{pod_claim_name}"
