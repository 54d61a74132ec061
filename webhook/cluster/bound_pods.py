"""Keeps an Availability's residents and attach slots current as bound pods and their storage change."""

from collections.abc import Iterable, Mapping
from typing import Any

from webhook.model.affinity.peers import NO_PEER_RULES
from webhook.model.affinity.resident_index import Resident, claim_item, footprint_of
from webhook.model.memo import shared
from webhook.model.nodes.availability import Availability
from webhook.model.pods.pod import GUARD_KEY, Pod
from webhook.model.storage.index import Storage
from webhook.model.storage.objects import CsiVolume, VolumeAttachment
from webhook.model.storage.volumes import NO_VOLUMES


def resident_of(pod: Pod, storage: Storage) -> Resident:
    """Return what a bound pod means for the scheduling of other pods."""
    rules, volumes = pod.spec.peer_rules, pod.volumes
    if rules is NO_PEER_RULES and volumes is NO_VOLUMES:
        return Resident(pod.namespace, pod.labels, pod.node, pod.deleting)
    # Whom a guard pod repels is its Reservation's to say.
    written = rules.anti_affinity if GUARD_KEY not in pod.labels else ()
    terms = (term.of_pod_in(pod.namespace).with_label_keys(pod.labels, is_stored=True) for term in written)
    claim_keys = [volume.claim_key(pod.namespace, pod.key) for volume in volumes.claims]
    csi_volumes = (storage.csi_volume_of(key, storage.claims[key]) for key in claim_keys if key in storage.claims)
    footprint = footprint_of(rules.host_ports, terms, volumes.disks, claim_keys, filter(None, csi_volumes))
    return Resident(pod.namespace, pod.labels, pod.node, pod.deleting, footprint if claim_keys else shared(footprint))


def follow_storage(kind: str, key: str, old: Any, availability: Availability, pods: Mapping[str, Pod]) -> None:
    """Update what counts under attach limits, after the availability's storage has taken in a changed object."""
    storage = availability.storage
    claim_keys: Iterable[str] = ()
    match kind:
        case "PersistentVolumeClaim":
            claim_keys = (key,)
        case "PersistentVolume":
            claim_keys = storage.claims_naming.get(key, ())
            for name, attachment in storage.attachments_of.get(key, {}).items():
                _attach(name, attachment, availability)
        case "StorageClass":
            without_volume = storage.claims_naming.keys() - storage.volumes.keys()
            claim_keys = (claim for name in without_volume for claim in storage.claims_naming[name])
        case "VolumeAttachment":
            if old:
                availability.attach_slots.attach(old.node, key, None)
            if new := storage.attachments.get(key):
                _attach(key, new, availability)
    for claim_key in claim_keys:
        for pod_key in availability.residents.keys_with(claim_item(claim_key)):
            pod = pods[pod_key]
            availability.put_resident(pod.namespace, pod_key, resident_of(pod, storage))


def _attach(name: str, attachment: VolumeAttachment, availability: Availability) -> None:
    volume = availability.storage.volumes.get(attachment.volume_name)
    # The scheduler counts an in-tree volume only while a pod uses it.
    csi = volume.csi if volume and not volume.is_in_tree else None
    attached = CsiVolume(attachment.driver, csi.handle) if csi else None
    availability.attach_slots.attach(attachment.node, name, attached)
