"""The cluster's claims, volumes, classes and CSI objects, indexed for the scheduler's questions about them."""

from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from webhook.model.decoding import Json
from webhook.model.indexes import put, put_under
from webhook.model.storage.objects import (
    CsiNodeDriver,
    CsiVolume,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
    read_csi_driver,
    read_csi_node,
    read_persistent_volume,
    read_storage_capacity,
    read_storage_class,
    read_volume_attachment,
)
from webhook.model.storage.volumes import VolumeClaim, VolumeRequest, read_volume_claim

STORAGE_READERS: dict[str, Callable[[Json], Any]] = {
    "StorageClass": read_storage_class,
    "CSIDriver": read_csi_driver,
    "CSINode": read_csi_node,
    "PersistentVolume": read_persistent_volume,
    "VolumeAttachment": read_volume_attachment,
    "CSIStorageCapacity": read_storage_capacity,
    "PersistentVolumeClaim": read_volume_claim,
}


class Storage:
    def __init__(self, lists: Callable[[str], bool]) -> None:
        self.lists = lists
        """Whether all objects of a kind are known. A rule that needs another kind is left unchecked."""
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.tracks_capacity: dict[str, bool] = {}
        """By CSI driver."""
        self.csi_nodes: dict[str, Mapping[str, CsiNodeDriver]] = {}
        self.attachments: dict[str, VolumeAttachment] = {}
        self.available: dict[str, dict[str, PersistentVolume]] = {}
        """The volumes that no claim has, by class."""
        self.set_aside: dict[str, dict[str, PersistentVolume]] = {}
        """The volumes that name a claim, by its key."""
        self.capacities: dict[str, dict[str, StorageCapacity]] = {}
        """By class."""
        self.claims_naming: dict[str, dict[str, VolumeClaim]] = {}
        """By the name of their volume. Claims that name none are under the empty name."""
        self.attachments_of: dict[str, dict[str, VolumeAttachment]] = {}
        """By the name of their volume."""
        self.supply_revisions: Counter[str] = Counter()
        """For each class, changes with its available volumes and its capacities."""
        self.revision = 0
        """Changes with any of these objects, and with which kinds are listed."""
        self._default_class = ""
        self._topology_keys: dict[str, tuple[str, ...]] = {}
        self._capacities: dict[str, StorageCapacity] = {}

    def class_name_for(self, request: VolumeRequest) -> str:
        return self._default_class if request.storage_class is None else request.storage_class

    def csi_volume_of(self, claim_key: str, claim: VolumeClaim) -> CsiVolume | None:
        """Return what a claim counts as under attach limits. Without a volume yet, it counts under its class."""
        if volume := self.volumes.get(claim.volume_name):
            return volume.csi
        storage_class = self.classes.get(self.class_name_for(claim.request))
        return CsiVolume(storage_class.driver, claim_key) if storage_class and storage_class.driver else None

    def topology_keys_of(self, driver: str) -> tuple[str, ...]:
        """Return the node labels by which a CSI driver places its volumes, as the latest CSINode gave them."""
        return self._topology_keys.get(driver, ())

    def put(self, kind: str, key: str, new: Any) -> Any:
        """Store a record of one of `STORAGE_READERS`, or remove it if `new` is None. Return the record before."""
        match kind:
            case "PersistentVolumeClaim":
                if claim := put(self.claims, key, new):
                    put_under(self.claims_naming, claim.volume_name, key, None)
                if new:
                    put_under(self.claims_naming, new.volume_name, key, new)
                return claim
            case "PersistentVolume":
                if (volume := put(self.volumes, key, new)) != new:
                    self._index_volume(volume, None)
                    self._index_volume(new, new)
                return volume
            case "VolumeAttachment":
                if attachment := put(self.attachments, key, new):
                    put_under(self.attachments_of, attachment.volume_name, key, None)
                if new:
                    put_under(self.attachments_of, new.volume_name, key, new)
                return attachment
            case "CSIStorageCapacity":
                if (capacity := put(self._capacities, key, new)) != new:
                    self._index_capacity(key, capacity, None)
                    self._index_capacity(key, new, new)
                return capacity
            case "StorageClass":
                storage_class = put(self.classes, key, new)
                self._choose_default_class()
                return storage_class
            case "CSINode":
                self._topology_keys.update((name, driver.topology_keys) for name, driver in (new or {}).items())
                return put(self.csi_nodes, key, new)
        return put(self.tracks_capacity, key, new)

    def _index_volume(self, volume: PersistentVolume | None, entry: PersistentVolume | None) -> None:
        if volume and volume.claim_key:
            put_under(self.set_aside, volume.claim_key, volume.name, entry)
        elif volume and volume.is_available:
            put_under(self.available, volume.storage_class, volume.name, entry)
            self.supply_revisions[volume.storage_class] += 1

    def _index_capacity(self, key: str, capacity: StorageCapacity | None, entry: StorageCapacity | None) -> None:
        if capacity:
            put_under(self.capacities, capacity.storage_class, key, entry)
            self.supply_revisions[capacity.storage_class] += 1

    def _choose_default_class(self) -> None:
        """Choose the newest of the default classes, and among equals the first by name."""
        defaults = sorted(
            (storage_class for storage_class in self.classes.values() if storage_class.is_default),
            key=attrgetter("name"),
        )
        self._default_class = max(defaults, key=attrgetter("created")).name if defaults else ""
