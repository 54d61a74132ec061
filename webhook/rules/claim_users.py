"""The pods that a claim or template under review will serve."""

from collections.abc import Hashable

from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import ClusterState
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import ClaimRef
from webhook.rules.attributes import Attributes
from webhook.rules.count import FindClaim


def pods_waiting_for(claim: Claim, attrs: Attributes) -> list[Pod]:
    """Return the stored pods that will use the claim. Return none in an audit, which judges pods separately."""
    if attrs.trigger == "stored":
        return []
    cluster = attrs.context.cluster
    owner, naming = adopter_of(claim, cluster), cluster.pods_naming(claim.kind, claim.key)
    return list(dict.fromkeys(filter(None, (owner, *group_adopters(claim, cluster), *naming))))


def group_adopters(claim: Claim, cluster: ClusterState) -> list[Pod]:
    """Return the pods that Kubernetes might give a PodGroup's claim to."""
    members = cluster.pods_naming("PodGroup", f"{claim.namespace}/{claim.owner_group}")
    return [pod for pod in members if any(_adopts_from_group(pod, ref, claim, cluster) for ref in pod.spec.claims)]


def _adopts_from_group(pod: Pod, ref: ClaimRef, claim: Claim, cluster: ClusterState) -> bool:
    is_offered = (claim.owner_group, claim.pod_claim_name) == (pod.pod_group, ref.name)
    return is_offered and cluster.pod_groups.may_adopt(pod, ref)


def adopter_of(claim: Claim, cluster: ClusterState) -> Pod | None:
    """Return the pod that Kubernetes would give the claim to in place of one from a template, or None."""
    owner = cluster.owner_of(claim) if claim.pod_claim_name else None
    refs = owner.spec.claims if owner else ()
    return owner if any(ref.name == claim.pod_claim_name and not ref.resource_claim_name for ref in refs) else None


def serves_extended_resources(claim: Claim, cluster: ClusterState) -> bool:
    """Return whether the claim can only stand for extended resources, which were judged with their pod.

    An owner that the cache lacks is believed: a pod that names the claim later is still checked with it.
    """
    if not (claim.marked_extended and claim.owner_pod) or claim.pod_claim_name:
        return False
    owner = cluster.pods.get(f"{claim.namespace}/{claim.owner_pod}")
    return (owner is None or bool(owner.spec.extended)) and not cluster.pods_naming(claim.kind, claim.key)


def devices_key(pod: Pod, cluster: ClusterState) -> Hashable:
    """Return a key that is equal for pods of one namespace that ask for the same devices."""
    offers = ((ref.name, cluster.claims_offered(pod.namespace, pod.uid, ref.name)) for ref in pod.spec.claims)
    return pod.spec, frozenset((name, claim.spec) for name, claims in offers for claim in claims)


def as_if_stored(claim: Claim, attrs: Attributes) -> FindClaim:
    """Return a function that finds a pod's claims as they will be once this claim has been admitted."""
    adopter = adopter_of(claim, attrs.context.cluster)

    def find(pod: Pod, ref: ClaimRef) -> Claim | None:
        stored = resolve_claim(pod, ref, attrs.context.cluster)
        if claim.kind == "ResourceClaimTemplate":
            generated = stored is not None and stored.kind == "ResourceClaim"
            return claim if ref.resource_claim_template_name == claim.name and not generated else stored
        if _adopts_from_group(pod, ref, claim, attrs.context.cluster):
            return claim
        adopted = adopter and (adopter.key, claim.pod_claim_name) == (pod.key, ref.name)
        return claim if adopted or pod.claim_name(ref) == claim.name else stored

    return find
