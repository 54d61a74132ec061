"""Changes to a fork of an Availability, for asking what would fit if pods came or went."""

from collections.abc import Container

from webhook.allocator.fit import Fit
from webhook.allocator.requirements import PodRequirements, resolve_claim
from webhook.cluster.state import ClusterState
from webhook.model.availability import Availability
from webhook.model.pods import Pod


def place(requirements: PodRequirements, placed: Fit, availability: Availability) -> None:
    """Make a fork look as if the pod had been bound where it fits."""
    availability.occupy(placed.node, requirements.requests)
    for key, allocation in placed.allocations.items():
        availability.allocate(key, allocation)


def vacate(pod: Pod, cluster: ClusterState, availability: Availability, leaving: Container[str] = ()) -> None:
    """Make a fork look as if a bound pod had gone. A shared claim is freed once all its users are `leaving`."""
    availability.occupy(pod.node, pod.spec.requests, -1)
    for ref in pod.spec.claims:
        claim = resolve_claim(pod, ref, cluster)
        if claim and claim.allocation and not claim.owner_group:  # A PodGroup keeps its claim until it is deleted.
            others = (user for user in cluster.pods_naming("ResourceClaim", claim.key) if user.node and user is not pod)
            if all(user.key in leaving for user in others):
                availability.allocate(claim.key, None)
    if pod.extended_claim:
        availability.allocate(f"{pod.namespace}/{pod.extended_claim}", None)
