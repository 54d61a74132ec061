"""Changes to a fork of an Availability, for asking what would fit if pods came or went.

`unplace` undoes `place`, and `reinstate` undoes `vacate`. They may come in any order, and in a fork of the fork.
"""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from webhook.allocator.fit import Fit
from webhook.allocator.requirements import PodRequirements, resolve_claim
from webhook.allocator.volume_binding import bindings_on
from webhook.allocator.volume_claims import mounted_claims
from webhook.cluster.state import ClusterState
from webhook.model.affinity.resident_index import FootprintItem, Resident, claim_item, footprint_of
from webhook.model.dra.claims import Allocation
from webhook.model.nodes.availability import Availability
from webhook.model.pods.pod import Pod
from webhook.model.storage.objects import CsiVolume
from webhook.model.storage.volumes import NO_VOLUMES


class Vacated(NamedTuple):
    """What `reinstate` needs to put a pod back."""

    pod: Pod
    resident: Resident | None
    """None if the pod was not on a node of the fork, so that nothing changed."""
    allocations: Mapping[str, Allocation]
    """What its ResourceClaims held."""


def place(requirements: PodRequirements, placed: Fit, availability: Availability) -> None:
    """Make a fork look as if the pod had been bound where it fits."""
    availability.occupy(placed.node, requirements.requests)
    assumed = availability.assumed
    assumed.allocations.update(placed.allocations)
    for key in _resource_claim_keys(requirements, placed):
        assumed.device_users[key] += 1
        if key in assumed.allocations:
            availability.allocate(key, assumed.allocations[key])
    rules, footprint = requirements.peer_rules, frozenset[FootprintItem]()
    if rules.host_ports or rules.anti_affinity or requirements.volumes is not NO_VOLUMES:
        claim_keys, csi_volumes = requirements.volume_claim_keys(), _bind_volumes(requirements, placed, availability)
        disks = requirements.volumes.disks
        footprint = footprint_of(rules.host_ports, rules.anti_affinity, disks, claim_keys, csi_volumes)
    resident = Resident(requirements.namespace, requirements.labels, placed.node, footprint=footprint)
    availability.put_resident(requirements.namespace, _resident_key(requirements, placed), resident)


def unplace(requirements: PodRequirements, placed: Fit, availability: Availability) -> None:
    """Undo `place`. A claim keeps its devices or its volume for as long as another pod uses it."""
    availability.occupy(placed.node, requirements.requests, -1)
    assumed = availability.assumed
    for key in _resource_claim_keys(requirements, placed):
        assumed.device_users[key] -= 1
        if assumed.device_users[key] <= 0:
            del assumed.device_users[key]
            if key in assumed.allocations:
                availability.allocate(key, None)
    availability.put_resident(requirements.namespace, _resident_key(requirements, placed), None)
    for key in requirements.volume_claim_keys():
        if (volume := assumed.stop_using_volume(key)) and (claim := availability.storage.claims.get(key)):
            _swap_volume(key, volume.csi, availability.storage.csi_volume_of(key, claim), availability)


def vacate(pod: Pod, cluster: ClusterState, availability: Availability, leaving: Container[str] = ()) -> Vacated:
    """Make a fork look as if a bound pod had gone, and return what `reinstate` needs.

    A shared ResourceClaim is freed once all its users have been vacated, or are among the keys in `leaving`.
    """
    if (resident := availability.put_resident(pod.namespace, pod.key, None)) is None:
        return Vacated(pod, None, {})
    availability.occupy(resident.node, pod.spec.requests, -1)
    if volumes := resident.csi_volumes:
        availability.attach_slots.detach(resident.node, volumes)
    allocations = {}
    for key in _keys_of_allocated_claims(pod, cluster):
        if allocation := availability.allocations.get(key) or availability.assumed.allocations.get(key):
            allocations[key] = allocation
            users = (user for user in cluster.pods_naming("ResourceClaim", key) if user.key not in leaving)
            if not any(availability.residents.get(user.namespace, user.key) for user in users):
                availability.assumed.allocations[key] = allocation
                if key not in availability.assumed.device_users:
                    availability.allocate(key, None)
    return Vacated(pod, resident, allocations)


def reinstate(vacated: Vacated, availability: Availability) -> None:
    """Undo `vacate`."""
    pod, resident, allocations = vacated
    if resident is None or availability.put_resident(pod.namespace, pod.key, resident):
        return
    availability.occupy(resident.node, pod.spec.requests)
    for key, allocation in allocations.items():
        availability.assumed.allocations.pop(key, None)
        availability.allocate(key, allocation)


def _resident_key(requirements: PodRequirements, placed: Fit) -> str:
    """Return the key for a pod that is placed in a fork.

    It differs from the key of any bound pod, since a template or a replacement may have the name of one.
    """
    return f"{requirements.key} on {placed.node}"


def _resource_claim_keys(requirements: PodRequirements, placed: Fit) -> set[str]:
    return {*placed.allocations, *(claim.key for claim in requirements.claims)}


def _keys_of_allocated_claims(pod: Pod, cluster: ClusterState) -> Iterator[str]:
    for ref in pod.spec.claims:
        claim = resolve_claim(pod, ref, cluster)
        if claim and claim.allocation and not claim.owner_group:  # A PodGroup keeps its claim until it is deleted.
            yield claim.key
    if pod.extended_claim:
        yield f"{pod.namespace}/{pod.extended_claim}"


def _bind_volumes(requirements: PodRequirements, placed: Fit, availability: Availability) -> list[CsiVolume]:
    """Bind the claims that wait for their first consumer. Return the volumes that the pod needs attached."""
    assumed, node = availability.assumed, availability.nodes.by_name.get(placed.node)
    claims = mounted_claims(requirements, availability.storage)
    waiting = [mounted for mounted in claims if mounted.waits_for_pod and mounted.key not in assumed.bindings]
    # On an empty cluster, where a failure means `never`, one choice of volumes must not stand for all.
    bindings = bindings_on(node, waiting, availability) if node and waiting and not availability.as_if_empty else {}
    for key in requirements.volume_claim_keys():
        assumed.use_volume(key, bindings.get(key))
    for mounted in waiting:
        _swap_volume(mounted.key, mounted.csi_volume, mounted.csi_volume_with(bindings), availability)
    return [volume for mounted in claims if (volume := mounted.csi_volume_with(assumed.bindings))]


def _swap_volume(claim_key: str, old: CsiVolume | None, new: CsiVolume | None, availability: Availability) -> None:
    """Change what a claim counts as for its bound users. One with a `nodeName` is bound before its claim is."""
    namespace = claim_key.partition("/")[0]
    for key in availability.residents.keys_with(claim_item(claim_key)) if old != new else ():
        if resident := availability.residents.get(namespace, key):
            footprint = resident.footprint - {old} | ({new} if new else set())
            availability.put_resident(namespace, key, replace(resident, footprint=footprint))
