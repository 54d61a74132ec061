"""Claims that wait for their first consumer: on which nodes they can be bound, and to what."""

from collections.abc import Iterator, Sequence
from itertools import islice

from webhook.allocator.requirements import PodRequirements
from webhook.allocator.volume_claims import MountedClaim, mounted_claims
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget
from webhook.model.dra.assumed_claims import VolumeBinding
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import NodeSelector, Requirement, Term
from webhook.model.nodes.node import Node
from webhook.model.storage.index import Storage
from webhook.model.storage.objects import PersistentVolume, StorageClass

_MOST_VOLUMES_NAMED = 64
_MANY_NODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))


def nodes_with_volume(claims: Sequence[MountedClaim], availability: Availability, budget: Budget) -> dict[str, NodeSet]:
    """Return, by key, the nodes on which each of one pod's waiting claims gets a volume that exists."""
    index, nodes = availability.nodes, {}
    for mounted in claims:
        if volume := _set_aside_for(mounted, availability.storage):
            nodes[mounted.key] = index.selected_by(volume.node_affinity) if volume.node_affinity else -1
    for class_name, competing in _competing_by_class(claims, availability.storage):
        supply = availability.volume_supplies.of(class_name, index, budget)
        requests = tuple(mounted.claim.request for mounted in competing)
        matched = supply.nodes_with_volumes(requests, availability.assumed.taken_volumes, budget)
        nodes.update(zip((mounted.key for mounted in competing), matched, strict=True))
    return nodes


def nodes_with_capacity(mounted: MountedClaim, availability: Availability, budget: Budget) -> NodeSet:
    """Return the nodes for which a waiting claim's driver has capacity. If it reports none, that is all nodes."""
    storage, storage_class, size = availability.storage, _class_of(mounted), mounted.claim.request.size
    if not (size and storage.tracks_capacity.get(storage_class.driver) and storage.lists("CSIStorageCapacity")):
        return -1
    return availability.volume_supplies.of(storage_class.name, availability.nodes, budget).nodes_with_capacity(size)


def bindings_on(node: Node, claims: Sequence[MountedClaim], availability: Availability) -> dict[str, VolumeBinding]:
    """Return, by key, what each of one pod's waiting claims is bound to if the pod goes to this node."""
    storage, index = availability.storage, availability.nodes
    volumes: dict[str, PersistentVolume | None] = {}
    for mounted in claims:
        volume = _set_aside_for(mounted, storage)
        if volume and (volume.node_affinity is None or volume.node_affinity.accepts(node.name, node.labels)):
            volumes[mounted.key] = volume
    for class_name, competing in _competing_by_class(claims, storage):
        supply = availability.volume_supplies.of(class_name, index, Budget.unlimited())
        requests = [mounted.claim.request for mounted in competing]
        chosen = supply.volumes_on(index.named((node.name,)), requests, availability.assumed.taken_volumes)
        volumes.update(zip((mounted.key for mounted in competing), chosen, strict=True))
    return {
        mounted.key: VolumeBinding(volume)
        if (volume := volumes.get(mounted.key))
        else VolumeBinding(None, _reach_once_provisioned(mounted, node, storage))
        for mounted in claims
    }


def volume_node_selectors(requirements: PodRequirements, cluster: ClusterState) -> list[NodeSelector]:
    """Return what the pod's volumes require of a node. Each selector must hold."""
    storage, selectors = cluster.storage, list[NodeSelector | None]()
    for mounted in mounted_claims(requirements, storage):
        if volume := mounted.volume or (mounted.waits_for_pod and _set_aside_for(mounted, storage)):
            selectors += mounted.selectors_of(volume)
        elif mounted.waits_for_pod and mounted.claim.selected_node:
            selectors.append(NodeSelector.naming(mounted.claim.selected_node))
        elif storage_class := mounted.storage_class:
            selectors.append(storage_class.allowed_topologies if storage_class.driver else _near_any(mounted, storage))
    return list(dict.fromkeys(filter(None, selectors)))


def shared_volume_domains(requirements: PodRequirements, storage: Storage) -> list[str]:
    """Return the topology keys by which volumes will be placed that the pod shares and that do not exist yet."""
    keys: list[str] = []
    for mounted in mounted_claims(requirements, storage):
        if mounted.waits_for_pod and not mounted.written.template and _class_of(mounted).name not in storage.available:
            keys += storage.topology_keys_of(_class_of(mounted).driver)
    return keys


def _class_of(mounted: MountedClaim) -> StorageClass:
    assert mounted.storage_class
    return mounted.storage_class


def _set_aside_for(mounted: MountedClaim, storage: Storage) -> PersistentVolume | None:
    """Return the volume whose `claimRef` names the claim. The claim then gets no other volume that exists."""
    for volume in storage.set_aside.get(mounted.key, {}).values() if not mounted.claim.selected_node else ():
        is_for_claim = volume.claim_uid in ("", mounted.claim.uid) and volume.storage_class == _class_of(mounted).name
        if is_for_claim and volume.can_hold(mounted.claim.request):
            return volume
    return None


def _competing_by_class(claims: Sequence[MountedClaim], storage: Storage) -> Iterator[tuple[str, list[MountedClaim]]]:
    """Yield the claims that choose among a class's available volumes, in the scheduler's order: the smallest first."""
    by_class: dict[str, list[MountedClaim]] = {}
    for mounted in sorted(claims, key=lambda mounted: mounted.claim.request.size):
        class_name = _class_of(mounted).name
        if class_name in storage.available and not (mounted.claim.selected_node or _set_aside_for(mounted, storage)):
            by_class.setdefault(class_name, []).append(mounted)
    yield from by_class.items()


def _reach_once_provisioned(mounted: MountedClaim, node: Node, storage: Storage) -> NodeSelector | None:
    """Return the nodes that could use a volume provisioned for this node, or None for all.

    A CSI driver says by which node labels its volumes are placed. Of another provisioner nothing is known, so its
    volume is taken to be on the node itself, unless the claim is meant for many nodes.
    """
    storage_class = _class_of(mounted)
    driver = storage.csi_nodes.get(node.name, {}).get(storage_class.driver)
    if driver is None:
        is_for_many = not _MANY_NODES.isdisjoint(mounted.claim.request.access_modes)
        if is_for_many or not storage.lists("CSINode"):
            return storage_class.allowed_topologies
        return NodeSelector.naming(node.name)
    place = tuple(Requirement(key, "In", (node.labels[key],)) for key in driver.topology_keys if key in node.labels)
    return NodeSelector((Term(place),)) if place else None


def _near_any(mounted: MountedClaim, storage: Storage) -> NodeSelector | None:
    """Return the nodes that can use one of the first available volumes that match, or None for no restriction."""
    available = storage.available.get(_class_of(mounted).name, {}).values()
    matching = (volume.node_affinity for volume in available if volume.matches(mounted.claim.request))
    affinities = list(islice(matching, _MOST_VOLUMES_NAMED))
    if not affinities or None in affinities:
        return None
    terms = (term for affinity in filter(None, affinities) for term in affinity.node_selector_terms)
    return NodeSelector(tuple(dict.fromkeys(terms)))
