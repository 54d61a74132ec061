"""A pod's PersistentVolumeClaims as they are now: which are bound, which wait for the pod, and which block it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from webhook.allocator.requirements import PodRequirements
from webhook.cluster.state import ClusterState
from webhook.model.dra.assumed_claims import VolumeBinding
from webhook.model.nodes.constraints import NodeSelector
from webhook.model.storage.index import Storage
from webhook.model.storage.objects import CsiVolume, PersistentVolume, StorageClass
from webhook.model.storage.volumes import NO_VOLUMES, ClaimVolume, VolumeClaim


class MountedClaim(NamedTuple):
    key: str
    written: ClaimVolume
    claim: VolumeClaim
    volume: PersistentVolume | None
    """The volume that it is bound to."""
    storage_class: StorageClass | None
    """Set only if its volume has yet to be chosen or provisioned."""
    csi_volume: CsiVolume | None

    @property
    def waits_for_pod(self) -> bool:
        """Return whether the scheduler binds the claim once it has chosen a node for the pod."""
        return self.storage_class is not None and self.storage_class.waits_for_first_consumer

    def selectors_of(self, volume: PersistentVolume) -> list[NodeSelector]:
        """Return what the claim requires of a node once it has this volume."""
        # The scheduler does not look at the zone labels of an ephemeral volume.
        zones = () if self.written.template else volume.zone_selectors()
        return [*filter(None, (volume.node_affinity,)), *zones]

    def csi_volume_with(self, bindings: Mapping[str, VolumeBinding]) -> CsiVolume | None:
        """Return what it counts as under attach limits, given the bindings that a fork assumes."""
        binding = bindings.get(self.key)
        return binding.volume.csi if binding and binding.volume else self.csi_volume

    def __str__(self) -> str:
        return f'{"ephemeral volume" if self.written.template else "PersistentVolumeClaim"} "{self.written.name}"'


def mounted_claims(requirements: PodRequirements, storage: Storage) -> list[MountedClaim]:
    """Return the pod's claims that are known. An ephemeral volume without a claim yet is judged by its template."""
    mounted = []
    for written in requirements.volumes.claims:
        key = written.claim_key(requirements.namespace, requirements.key)
        claim = storage.claims.get(key)
        if written.template and not (claim and requirements.uid and claim.owner_uid == requirements.uid):
            claim = written.template
        if claim:
            volume = storage.volumes.get(claim.volume_name) if claim.is_bound else None
            storage_class = None if claim.volume_name else storage.classes.get(storage.class_name_for(claim.request))
            mounted.append(MountedClaim(key, written, claim, volume, storage_class, storage.csi_volume_of(key, claim)))
    return mounted


def awaits_ephemeral_volume(requirements: PodRequirements, cluster: ClusterState) -> bool:
    """Return whether the claim of one of the pod's ephemeral volumes has yet to be created or provisioned."""
    ephemeral = (written for written in requirements.volumes.claims if written.template)
    keys = (written.claim_key(requirements.namespace, requirements.key) for written in ephemeral)
    return any(_claim_problem(cluster.storage.claims.get(key), cluster.storage) for key in keys)


def unready_claim_reason(requirements: PodRequirements, cluster: ClusterState) -> str:
    """Return why one of the pod's claims keeps the scheduler from trying any node, or "" if none does."""
    storage, stored = cluster.storage, cluster.pods.get(requirements.key)
    pod_exists = bool(requirements.uid and stored and stored.uid == requirements.uid)
    for written in requirements.volumes.claims if not requirements.node else ():
        key = written.claim_key(requirements.namespace, requirements.key)
        claim, name = storage.claims.get(key), key.partition("/")[2]
        if written.template and not pod_exists:
            if problem := _template_problem(written.template, storage):
                return f'ephemeral volume "{written.name}" {problem}'
        elif claim and written.template and claim.owner_uid != requirements.uid:
            return f'PersistentVolumeClaim "{name}" was not made for this pod\'s ephemeral volume "{written.name}"'
        elif problem := _claim_problem(claim, storage):
            return f'PersistentVolumeClaim "{name}" {problem}'
    return ""


def without_unready_volumes(requirements: PodRequirements, cluster: ClusterState) -> PodRequirements:
    """Return the requirements, without any volumes if one is not ready, so that the rest of the pod can be judged."""
    if requirements.volumes.claims and unready_claim_reason(requirements, cluster):
        return replace(requirements, volumes=NO_VOLUMES)
    return requirements


def awaits_provisioning(requirements: PodRequirements, cluster: ClusterState) -> bool:
    """Return whether the pod has an unbound WaitForFirstConsumer or ephemeral claim, which can make binding slow."""
    return any(
        mounted.waits_for_pod or (mounted.written.template is not None and not mounted.claim.is_bound)
        for mounted in mounted_claims(requirements, cluster.storage)
    )


def _claim_problem(claim: VolumeClaim | None, storage: Storage) -> str:
    if claim is None:
        return "does not exist" if storage.lists("PersistentVolumeClaim") else ""
    if claim.is_terminating:
        return "is being deleted"
    if claim.is_bound or claim.is_lost:
        is_gone = claim.is_lost or (claim.volume_name not in storage.volumes and storage.lists("PersistentVolume"))
        return f'has lost its PersistentVolume "{claim.volume_name}"' if is_gone else ""
    class_name = storage.class_name_for(claim.request)
    if claim.volume_name or claim.request.storage_class == "":
        return "is not bound yet"
    if storage_class := storage.classes.get(class_name):
        return "" if storage_class.waits_for_first_consumer else "is not bound yet"
    if not storage.lists("StorageClass"):
        return ""
    return f'is not bound, and StorageClass "{class_name}" does not exist' if class_name else "is not bound yet"


def _template_problem(template: VolumeClaim, storage: Storage) -> str:
    """Return why nothing could bind the claim of an ephemeral volume, or "".

    The claim is made only after the pod, so its absence is no reason to wait.
    """
    class_name = storage.class_name_for(template.request)
    if template.volume_name or class_name in storage.classes or class_name in storage.available:
        return ""
    if not (storage.lists("StorageClass") and storage.lists("PersistentVolume")):
        return ""
    return f'names StorageClass "{class_name}", which does not exist' if class_name else "has no StorageClass"
