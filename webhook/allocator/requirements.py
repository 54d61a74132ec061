"""What a pod needs from a node, with its claims looked up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.cluster.state import ClusterState
from webhook.model.claims import Claim, ClaimSpec
from webhook.model.node_constraints import NodeConstraints
from webhook.model.pods import Pod
from webhook.model.podspec import MOST_POD_SUBREQUESTS, ClaimRef
from webhook.model.resources import Resources


class PodClaim(NamedTuple):
    name: str
    """The pod's name for the claim."""
    key: str
    """What its allocation is filed under, now or later."""
    spec: ClaimSpec


@dataclass(frozen=True, slots=True)
class PodRequirements:
    requests: Resources = field(default_factory=dict)
    claims: tuple[PodClaim, ...] = ()
    node_constraints: NodeConstraints = field(default_factory=NodeConstraints)
    node: str = ""
    """`spec.nodeName`, which goes round the scheduler."""
    key: str = ""
    container_devices: tuple[Resources, ...] = ()
    """Each container's extended resources."""
    missing: tuple[str, ...] = ()
    """Claims and templates that do not exist yet."""
    oversized: str = ""
    """Why the pod is too large to be matched against nodes."""

    def summed(self, resource: str) -> int:
        """Over all containers, as if init containers ran beside the others."""
        return sum(container.get(resource, 0) for container in self.container_devices)


def resolve_claim(pod: Pod, ref: ClaimRef, cluster: ClusterState) -> Claim | None:
    """The claim that a reference stands for, or else the template that it will be generated from."""
    name = pod.claim_name(ref)
    claim = cluster.claims.get(f"{pod.namespace}/{name}") if name else None
    if claim or not ref.resource_claim_template_name:
        return claim
    if pod.pod_group and (claim := cluster.pod_groups.claim_for(pod, ref)):
        return claim
    return cluster.templates.get(f"{pod.namespace}/{ref.resource_claim_template_name}")


def requirements_of(
    pod: Pod, cluster: ClusterState, generate: Callable[[Claim], ClaimSpec] | None = None
) -> PodRequirements:
    """`generate` gives the spec that a template's claim will have once it has been admitted."""
    claims: dict[str, PodClaim] = {}
    missing, subrequests = [], 0
    for ref in pod.spec.claims:
        claim = resolve_claim(pod, ref, cluster)
        subrequests += len(claim.spec.subrequests) if claim else 0
        if claim is None:
            kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
            missing.append(f'{kind} "{ref.resource_claim_name or ref.resource_claim_template_name}"')
        elif claim.kind == "ResourceClaim":
            claims.setdefault(claim.key, PodClaim(ref.name, claim.key, claim.spec))
        else:
            key = (pod.pod_group and cluster.pod_groups.shared_key(pod, ref, claim)) or f"{pod.key}/{ref.name}"
            claims[key] = PodClaim(
                ref.name, key, generate(claim) if generate and subrequests <= MOST_POD_SUBREQUESTS else claim.spec
            )
    spec = pod.spec
    devices = tuple(container.extended for container in spec.containers if container.extended)
    found = tuple(claims.values())
    place = spec.node_constraints, pod.node, pod.key
    too_many = (
        f"the pod's claims have over {MOST_POD_SUBREQUESTS} alternatives" if subrequests > MOST_POD_SUBREQUESTS else ""
    )
    return PodRequirements(spec.requests, found, *place, devices, tuple(missing), spec.oversized or too_many)
