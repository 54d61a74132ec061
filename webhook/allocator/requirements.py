"""What a pod needs from a node, with its claims looked up."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.adapters.controller_labels import with_foreseen_labels, without_unforeseeable_rules
from webhook.cluster.state import ClusterState
from webhook.model.affinity.peers import NO_PEER_RULES, PeerRules
from webhook.model.dra.claims import Claim, ClaimSpec
from webhook.model.nodes.constraints import NodeConstraints
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import MOST_POD_SUBREQUESTS, ClaimRef
from webhook.model.resources import Resources
from webhook.model.storage.volumes import NO_VOLUMES, PodVolumes


class PodClaim(NamedTuple):
    name: str
    """The pod's name for the claim."""
    key: str
    """What its allocation is filed under, now or later."""
    spec: ClaimSpec
    is_generated: bool = False
    """It is, or will be, made from a template for this pod alone, and holds no devices yet."""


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
    oversize_reason: str = ""
    """Why the pod is too large to be matched against nodes."""
    namespace: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    peer_rules: PeerRules = NO_PEER_RULES
    """With the pod's namespace and `matchLabelKeys` written into their selectors."""
    volumes: PodVolumes = NO_VOLUMES
    """Only their names. Claims are looked up by each `fit`."""
    uid: str = ""
    """Empty for a template."""
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    """For `runs_alone`. `fit` reads the current ones."""

    @property
    def has_peer_rules(self) -> bool:
        """Return whether the pod has host ports, required pod affinity or anti-affinity, or DoNotSchedule spread."""
        return self.peer_rules.has_hard_rules

    @property
    def shape(self) -> Hashable:
        """Return a key under which pods fit or fail alike, provided that `peer_filter.repelled_by` is equal too.

        It leaves out the pod's key, the keys of its generated claims, its soft rules, and the labels that its own
        hard rules do not read. It has the namespace only if a rule or a volume depends on it. It has the key only for a
        pod that exists and has ephemeral volumes, since their claims may be bound already.
        """
        devices = tuple(frozenset(container.items()) for container in self.container_devices)
        return frozenset(self.requests.items()), devices, self.constraints

    @property
    def constraints(self) -> Hashable:
        """Return the pod's `shape` without the amounts that it requests."""
        rules, volumes = self.peer_rules, self.volumes
        claims = tuple((claim.spec, "" if claim.is_generated else claim.key) for claim in self.claims)
        plain = claims, self.node_constraints, self.node
        if not rules.has_hard_rules and volumes is NO_VOLUMES:
            return plain, self.missing, self.oversize_reason
        read = {requirement.key for term in rules.hard_terms() for requirement in term.labels}
        labels = frozenset((key, self.labels[key]) for key in read if key in self.labels)
        owner = (self.key, self.uid) if self.uid and any(volume.template for volume in volumes.claims) else None
        peers = rules.host_ports, rules.affinity, rules.anti_affinity, rules.spread, labels
        return plain, self.missing, self.oversize_reason, self.namespace, peers, volumes, owner

    def volume_claim_keys(self) -> list[str]:
        """Return the keys of the PersistentVolumeClaims that the pod names, or that are made for it."""
        return [volume.claim_key(self.namespace, self.key) for volume in self.volumes.claims]

    def summed(self, resource: str) -> int:
        """Return the sum of a resource over all containers, as if init containers ran beside the others."""
        return sum(container.get(resource, 0) for container in self.container_devices)


def resolve_claim(pod: Pod, ref: ClaimRef, cluster: ClusterState) -> Claim | None:
    """Return the claim that a reference stands for, or else the template that it will be generated from."""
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
    """Return what the pod needs from a node.

    `generate` gives the spec that a template's claim will have once it has been admitted.
    """
    claims: dict[str, PodClaim] = {}
    missing, subrequests = [], 0
    for ref in pod.spec.claims:
        claim = resolve_claim(pod, ref, cluster)
        subrequests += len(claim.spec.subrequests) if claim else 0
        if claim is None:
            kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
            missing.append(f'{kind} "{ref.resource_claim_name or ref.resource_claim_template_name}"')
        elif claim.kind == "ResourceClaim":
            is_generated = not (ref.resource_claim_name or pod.pod_group or claim.allocation)
            claims.setdefault(claim.key, PodClaim(ref.name, claim.key, claim.spec, is_generated))
        else:
            shared_key = pod.pod_group and cluster.pod_groups.shared_key(pod, ref, claim)
            key = shared_key or f"{pod.key}/{ref.name}"
            claim_spec = generate(claim) if generate and subrequests <= MOST_POD_SUBREQUESTS else claim.spec
            claims[key] = PodClaim(ref.name, key, claim_spec, is_generated=not shared_key)
    spec = pod.spec
    devices = tuple(container.extended for container in spec.containers if container.extended)
    too_many = (
        f"the pod's claims have over {MOST_POD_SUBREQUESTS} alternatives" if subrequests > MOST_POD_SUBREQUESTS else ""
    )
    labels, rules = (pod.labels, NO_PEER_RULES) if spec.peer_rules is NO_PEER_RULES else _labels_and_rules(pod)
    return PodRequirements(
        spec.requests,
        tuple(claims.values()),
        spec.node_constraints,
        pod.node,
        pod.key,
        devices,
        tuple(missing),
        spec.oversize_reason or too_many,
        pod.namespace,
        labels,
        rules,
        pod.volumes,
        pod.uid,
        cluster.labels_of_namespace(pod.namespace),
    )


def _labels_and_rules(pod: Pod) -> tuple[Mapping[str, str], PeerRules]:
    labels, rules = pod.labels, pod.spec.peer_rules
    if not (pod.uid or pod.controller_kind):  # It may be a template, which lacks the labels that its controller adds.
        labels = with_foreseen_labels(labels, rules, pod.name.partition("#")[0])
        rules = without_unforeseeable_rules(rules, labels)
    return labels, rules.of_pod(pod.namespace, labels, is_stored=bool(pod.uid))
