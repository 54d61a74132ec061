"""What a pod needs from a node, with its claims looked up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.model.claims import Claim, ClaimSpec
from webhook.model.cluster import Cluster
from webhook.model.placement import Placement
from webhook.model.pods import Pod
from webhook.model.podspec import ClaimRef
from webhook.model.resources import Resources


class Wanted(NamedTuple):
    name: str
    """The pod's name for the claim."""
    key: str
    """What its allocation is filed under, now or later."""
    spec: ClaimSpec


@dataclass(frozen=True, slots=True)
class Demand:
    requests: Resources = field(default_factory=dict)
    claims: tuple[Wanted, ...] = ()
    placement: Placement = field(default_factory=Placement)
    node: str = ""
    """`spec.nodeName`, which goes round the scheduler."""
    key: str = ""
    container_devices: tuple[Resources, ...] = ()
    """Each container's extended resources. Served by DRA, those of init containers add up too."""
    missing: tuple[str, ...] = ()
    """Claims and templates that do not exist yet."""


def claim_behind(pod: Pod, ref: ClaimRef, cluster: Cluster) -> Claim | None:
    """The claim that a reference stands for, or else the template that it will be generated from."""
    name = pod.claim_name(ref)
    claim = cluster.claims.get(f"{pod.namespace}/{name}") if name else None
    if claim or not ref.resource_claim_template_name:
        return claim
    return cluster.templates.get(f"{pod.namespace}/{ref.resource_claim_template_name}")


def demand_of(pod: Pod, cluster: Cluster, generate: Callable[[Claim], ClaimSpec] | None = None) -> Demand:
    """`generate` gives the spec that a template's claim will have once it has been admitted."""
    wanted: dict[str, Wanted] = {}
    missing = []
    for ref in pod.spec.claims:
        claim = claim_behind(pod, ref, cluster)
        if claim is None:
            kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
            missing.append(f'{kind} "{ref.resource_claim_name or ref.resource_claim_template_name}"')
        elif claim.kind == "ResourceClaim":
            wanted.setdefault(claim.key, Wanted(ref.name, claim.key, claim.spec))
        else:
            key = f"{pod.key}/{ref.name}"
            wanted[key] = Wanted(ref.name, key, generate(claim) if generate else claim.spec)
    per_container: tuple[Mapping[str, int], ...] = tuple(each.extended for each in pod.spec.containers if each.extended)
    return Demand(
        pod.spec.requests, tuple(wanted.values()), pod.spec.placement, pod.node, pod.key, per_container, tuple(missing)
    )
