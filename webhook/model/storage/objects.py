"""The records of PersistentVolumes, StorageClasses and the objects that CSI drivers publish."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from webhook.model.decoding import Json, Metadata, Partial, QuantityText, Value, decode
from webhook.model.label_selectors import RawLabelSelector, read_label_selector
from webhook.model.memo import shared, shared_text
from webhook.model.nodes.constraints import LabelRequirements, NodeSelector, Requirement, Term, all_accept
from webhook.model.resources import read_amount
from webhook.model.storage.volumes import BETA_STORAGE_CLASS, VolumeRequest

DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_ZONE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
"""Each label that places a volume, and the label that stands in for it on a node without it."""
_IN_NO_ZONE = Term(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))


class InTreePlugin(NamedTuple):
    """A volume plugin of Kubernetes' own whose work a CSI driver has taken over."""

    provisioner: str
    driver: str
    id_field: str


IN_TREE_PLUGINS = {
    "awsElasticBlockStore": InTreePlugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "gcePersistentDisk": InTreePlugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "azureDisk": InTreePlugin("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": InTreePlugin("kubernetes.io/cinder", "cinder.csi.openstack.org", "volumeID"),
    "portworxVolume": InTreePlugin("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
"""By their field in a PersistentVolume's spec."""
_DRIVER_OF_PROVISIONER = {plugin.provisioner: plugin.driver for plugin in IN_TREE_PLUGINS.values()}


class CsiVolume(Value, frozen=True):
    """What takes one of a node's attachments for a driver, however many pods use it."""

    driver: str
    handle: str


class PersistentVolume(Value, frozen=True):
    name: str
    storage_class: str
    size: int
    access_modes: frozenset[str]
    is_block: bool
    attributes_class: str
    labels: Mapping[str, str]
    node_affinity: NodeSelector | None
    csi: CsiVolume | None
    is_in_tree: bool
    """It has no `csi` source. A CSI driver may still attach it in place of a plugin of Kubernetes' own."""
    claim_key: str
    claim_uid: str
    """These two name the claim that it is bound to or set aside for."""
    is_available: bool
    is_terminating: bool

    def can_hold(self, request: VolumeRequest) -> bool:
        """Return whether it would do for a claim that it is set aside for."""
        has_modes = (self.is_block, self.attributes_class) == (request.is_block, request.attributes_class)
        return has_modes and self.size >= request.size and not self.is_terminating

    def matches(self, request: VolumeRequest) -> bool:
        """Return whether it would do for any claim of its class with this request."""
        is_selected = all_accept(request.selector, self.labels)
        return is_selected and self.can_hold(request) and request.access_modes <= self.access_modes

    def zone_selectors(self) -> Iterator[NodeSelector]:
        """Yield what each of its zone and region labels requires of a node. A node with no such label always passes."""
        for key, successor in _ZONE_LABELS.items() if self.labels else ():
            zones = tuple(zone.strip() for zone in self.labels.get(key, "").split("__"))
            if all(zones):
                fallback = Term((Requirement(key, "DoesNotExist"), Requirement(successor, "In", zones)))
                in_zone = Term((Requirement(key, "In", zones),))
                yield NodeSelector((in_zone, _IN_NO_ZONE) if key == successor else (in_zone, fallback, _IN_NO_ZONE))


class StorageClass(Value, frozen=True):
    name: str
    driver: str
    """What provisions its volumes. Empty if they must be made by hand."""
    waits_for_first_consumer: bool
    allowed_topologies: NodeSelector | None
    is_default: bool
    created: str


class StorageCapacity(Value, frozen=True):
    storage_class: str
    nodes: LabelRequirements
    largest_volume: int


class CsiNodeDriver(Value, frozen=True):
    """A driver as it is installed on one node."""

    topology_keys: tuple[str, ...]
    attach_limit: int | None


class VolumeAttachment(Value, frozen=True):
    node: str
    driver: str
    volume_name: str


class _ClaimRef(Partial):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _CsiSource(Partial):
    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(Partial):
    required: NodeSelector | None = None


class _VolumeSpec(Partial):
    storage_class_name: str = ""
    capacity: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    node_affinity: _VolumeAffinity = msgspec.field(default_factory=_VolumeAffinity)
    claim_ref: _ClaimRef | None = None
    csi: _CsiSource | None = None


class _VolumeStatus(Partial):
    phase: str = "Available"


class _Volume(Partial):
    metadata: Metadata
    spec: _VolumeSpec = msgspec.field(default_factory=_VolumeSpec)
    status: _VolumeStatus = msgspec.field(default_factory=_VolumeStatus)


class _TopologyLabel(Partial):
    key: str = ""
    values: tuple[str, ...] = ()


class _TopologyTerm(Partial):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class _Class(Partial):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_TopologyTerm, ...] = ()


class _Capacity(Partial):
    storage_class_name: str = ""
    node_topology: RawLabelSelector | None = None
    capacity: QuantityText = 0
    maximum_volume_size: QuantityText | None = None


class _Allocatable(Partial):
    count: int | None = None


class _NodeDriver(Partial):
    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: _Allocatable = msgspec.field(default_factory=_Allocatable)


class _AttachmentSource(Partial):
    persistent_volume_name: str = ""


class _CsiSpec(Partial):
    """The fields of a CSIDriver, a CSINode and a VolumeAttachment."""

    storage_capacity: bool = False
    drivers: tuple[_NodeDriver, ...] = ()
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = msgspec.field(default_factory=_AttachmentSource)


class _CsiObject(Partial):
    spec: _CsiSpec = msgspec.field(default_factory=_CsiSpec)


_NO_LABELS: Mapping[str, str] = {}


def read_persistent_volume(raw: Json) -> PersistentVolume:
    volume = decode(raw, _Volume)
    meta, spec, claim = volume.metadata, volume.spec, volume.spec.claim_ref
    return PersistentVolume(
        meta.name,
        shared_text(meta.annotations.get(BETA_STORAGE_CLASS, spec.storage_class_name)),
        read_amount("storage", spec.capacity.get("storage", 0), ("spec", "capacity")),
        shared(frozenset(spec.access_modes)),
        spec.volume_mode == "Block",
        spec.volume_attributes_class_name,
        meta.labels or _NO_LABELS,
        _by_labels_only(spec.node_affinity.required),
        CsiVolume(shared_text(spec.csi.driver), spec.csi.volume_handle)
        if spec.csi
        else _migrated(raw.get("spec") or {}),
        spec.csi is None,
        f"{claim.namespace}/{claim.name}" if claim else "",
        claim.uid if claim else "",
        claim is None and volume.status.phase == "Available",
        meta.deletion_timestamp is not None,
    )


def read_storage_class(raw: Json) -> StorageClass:
    read = decode(raw, _Class)
    terms = tuple(
        Term(tuple(Requirement(label.key, "In", label.values) for label in term.match_label_expressions))
        for term in read.allowed_topologies
    )
    return StorageClass(
        read.metadata.name,
        "" if read.provisioner == _NO_PROVISIONER else _DRIVER_OF_PROVISIONER.get(read.provisioner, read.provisioner),
        read.volume_binding_mode == "WaitForFirstConsumer",
        NodeSelector(terms) if terms else None,
        any(read.metadata.annotations.get(key) == "true" for key in DEFAULT_CLASS_ANNOTATIONS),
        read.metadata.creation_timestamp or "",
    )


def read_storage_capacity(raw: Json) -> StorageCapacity:
    read = decode(raw, _Capacity)
    if read.maximum_volume_size is None:
        largest = read_amount("capacity", read.capacity, ())
    else:
        largest = read_amount("maximumVolumeSize", read.maximum_volume_size, ())
    return StorageCapacity(read.storage_class_name, read_label_selector(read.node_topology), largest)


def read_csi_driver(raw: Json) -> bool:
    """Return whether the driver asks the scheduler to go by its CSIStorageCapacity objects."""
    return decode(raw, _CsiObject).spec.storage_capacity


def read_csi_node(raw: Json) -> dict[str, CsiNodeDriver]:
    return {
        shared_text(driver.name): shared(CsiNodeDriver(driver.topology_keys or (), driver.allocatable.count))
        for driver in decode(raw, _CsiObject).spec.drivers
    }


def read_volume_attachment(raw: Json) -> VolumeAttachment:
    spec = decode(raw, _CsiObject).spec
    return VolumeAttachment(shared_text(spec.node_name), shared_text(spec.attacher), spec.source.persistent_volume_name)


def _by_labels_only(affinity: NodeSelector | None) -> NodeSelector | None:
    """Return a volume's affinity without `matchFields`, or None if that admits every node.

    The scheduler ignores `matchFields` here, so a term with nothing else admits every node.
    """
    terms = affinity.node_selector_terms if affinity else ()
    if affinity is None or any(term.match_fields and not term.match_expressions for term in terms):
        return None
    return shared(NodeSelector(tuple(Term(term.match_expressions) for term in terms)))


def _migrated(spec: Json) -> CsiVolume | None:
    for field, plugin in IN_TREE_PLUGINS.items():
        if isinstance(source := spec.get(field), dict):
            return CsiVolume(plugin.driver, str(source.get(plugin.id_field)))
    return None
