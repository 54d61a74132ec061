"""Changes to a forked room, for asking what would fit if pods came or went."""

from collections.abc import Container

from webhook.allocator.demand import Demand, claim_behind
from webhook.allocator.fit import Fit
from webhook.model.cluster import Cluster
from webhook.model.pods import Pod
from webhook.model.room import Room


def place(demand: Demand, placed: Fit, room: Room) -> None:
    """Make a forked room look as if the pod had been bound where it fits."""
    room.occupy(placed.node, demand.requests)
    for key, allocation in placed.allocations.items():
        room.allocate(key, allocation)


def vacate(pod: Pod, cluster: Cluster, room: Room, leaving: Container[str] = ()) -> None:
    """Make a forked room look as if a bound pod had gone. A shared claim is freed once all its users are `leaving`."""
    room.occupy(pod.node, pod.spec.requests, -1)
    for ref in pod.spec.claims:
        claim = claim_behind(pod, ref, cluster)
        if claim and claim.allocation:
            others = (user for user in cluster.pods_naming("ResourceClaim", claim.key) if user.node and user is not pod)
            if all(user.key in leaving for user in others):
                room.allocate(claim.key, None)
    if pod.extended_claim:
        room.allocate(f"{pod.namespace}/{pod.extended_claim}", None)
