"""PersistentVolumeClaims, and the volumes of a pod that the scheduler looks at."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from webhook.model.decoding import Json, Metadata, Partial, QuantityText, Value, decode
from webhook.model.errors import FieldPath
from webhook.model.label_selectors import MOST_SELECTOR_VALUES, RawLabelSelector, read_label_selector, selector_size
from webhook.model.memo import shared
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.resources import read_amount

MOST_VOLUMES = 256
"""A pod's further claims and disks are left to the scheduler."""
_MOST_MONITORS = 16

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BETA_STORAGE_CLASS = "volume.beta.kubernetes.io/storage-class"


class VolumeRequest(Value, frozen=True):
    """What a claim asks of a volume."""

    storage_class: str | None = None
    """None stands for the default class, and the empty name for no class."""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    is_block: bool = False
    attributes_class: str = ""
    selector: LabelRequirements = ()


class VolumeClaim(Value, frozen=True):
    request: VolumeRequest
    uid: str = ""
    volume_name: str = ""
    is_bound: bool = False
    """A claim can name its volume before it is bound to it."""
    selected_node: str = ""
    """The node for which its volume is being provisioned."""
    owner_uid: str = ""
    is_terminating: bool = False
    is_lost: bool = False


class ClaimVolume(Value, frozen=True):
    """A pod's `persistentVolumeClaim` or generic `ephemeral` volume."""

    name: str
    """The name of the claim. For an ephemeral volume, the name of the volume."""
    template: VolumeClaim | None = None
    """For an ephemeral volume, the claim that will be made for the pod."""

    def claim_key(self, namespace: str, pod_key: str) -> str:
        return f"{pod_key}-{self.name}" if self.template else f"{namespace}/{self.name}"


class InlineDisk(Value, frozen=True):
    """A disk that a pod names without a claim. Two pods on one node can use it only if both just read it."""

    name: str
    is_read_only: bool = False


class PodVolumes(Value, frozen=True):
    claims: tuple[ClaimVolume, ...] = ()
    disks: tuple[InlineDisk, ...] = ()


NO_VOLUMES = PodVolumes()


class _Resources(Partial):
    requests: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _ClaimSpec(Partial):
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: _Resources = msgspec.field(default_factory=_Resources)
    volume_mode: str = ""
    volume_name: str = ""
    volume_attributes_class_name: str = ""
    selector: RawLabelSelector | None = None


class _ClaimStatus(Partial):
    phase: str = ""


class _ClaimTemplate(Partial):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)


class _Claim(_ClaimTemplate):
    status: _ClaimStatus = msgspec.field(default_factory=_ClaimStatus)


class _ClaimSource(Partial):
    claim_name: str = ""


class _EphemeralSource(Partial):
    volume_claim_template: _ClaimTemplate | None = None


class _DiskSource(Partial):
    pd_name: str = ""
    volume_id: str = msgspec.field(default="", name="volumeID")
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class RawVolume(Partial):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _EphemeralSource | None = None
    gce_persistent_disk: _DiskSource | None = None
    aws_elastic_block_store: _DiskSource | None = None
    iscsi: _DiskSource | None = None
    rbd: _DiskSource | None = None


def read_volume_claim(raw: Json) -> VolumeClaim:
    claim = decode(raw, _Claim)
    return _claim(claim, (), claim.status.phase)


def read_pod_volumes(volumes: Sequence[RawVolume]) -> PodVolumes:
    """Return the volumes that bear on scheduling, or `NO_VOLUMES` itself if there are none."""
    claims: dict[ClaimVolume, None] = {}
    disks: list[InlineDisk] = []
    for index, volume in enumerate(volumes):
        if volume.persistent_volume_claim:
            claims[ClaimVolume(volume.persistent_volume_claim.claim_name)] = None
        elif volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
            path = "spec", "volumes", index, "ephemeral", "volumeClaimTemplate"
            claims[ClaimVolume(volume.name, _claim(template, path))] = None
        elif volume.gce_persistent_disk or volume.aws_elastic_block_store or volume.iscsi or volume.rbd:
            disks += _disks(volume)
        if len(claims) + len(disks) >= MOST_VOLUMES:
            break
    return PodVolumes(tuple(claims), tuple(disks)) if claims or disks else NO_VOLUMES


def _claim(claim: _ClaimTemplate, path: FieldPath, phase: str = "") -> VolumeClaim:
    meta, spec = claim.metadata, claim.spec
    selector = read_label_selector(spec.selector) if spec.selector else ()
    request = VolumeRequest(
        meta.annotations.get(BETA_STORAGE_CLASS, spec.storage_class_name),
        read_amount("storage", spec.resources.requests.get("storage", 0), (*path, "spec", "resources", "requests")),
        frozenset(spec.access_modes),
        spec.volume_mode == "Block",
        spec.volume_attributes_class_name,
        selector if selector_size(selector) <= MOST_SELECTOR_VALUES else (),
    )
    # A claim written by hand has the phase, but not the annotation that the scheduler goes by.
    is_bound = BIND_COMPLETED in meta.annotations or phase == "Bound"
    return VolumeClaim(
        shared(request),
        meta.uid,
        spec.volume_name,
        is_bound and bool(spec.volume_name),
        meta.annotations.get(SELECTED_NODE, ""),
        next((owner.uid for owner in meta.owner_references if owner.controller), ""),
        meta.deletion_timestamp is not None,
        phase == "Lost",
    )


def _disks(volume: RawVolume) -> Iterator[InlineDisk]:
    if disk := volume.gce_persistent_disk:
        yield InlineDisk(f'GCE disk "{disk.pd_name}"', disk.read_only)
    elif disk := volume.aws_elastic_block_store:
        yield InlineDisk(f'EBS volume "{disk.volume_id}"')
    elif disk := volume.iscsi:
        yield InlineDisk(f'iSCSI target "{disk.iqn}"', disk.read_only)
    elif disk := volume.rbd:
        # Two images are the same if their Ceph clusters have any monitor in common.
        for monitor in islice(disk.monitors, _MOST_MONITORS):
            yield InlineDisk(f'RBD image "{disk.pool}/{disk.image}" at {monitor}', disk.read_only)
