"""How many more volumes of each CSI driver a node can attach."""

from collections import Counter
from collections.abc import Iterable, Mapping

from webhook.model.bitsets import Column, NodeSet
from webhook.model.budget import Pause
from webhook.model.indexes import put
from webhook.model.storage.objects import CsiVolume


class AttachSlots:
    def __init__(self) -> None:
        # The values of these three are by node. They are replaced, never changed, so that copies can share them.
        self._limits: dict[str, Mapping[str, int]] = {}
        self._mounts: dict[str, Mapping[CsiVolume, int]] = {}
        self._attachments: dict[str, Mapping[str, CsiVolume]] = {}
        self._slots: dict[str, int] = {}
        self._free: dict[str, Column] = {}
        self._limited: dict[str, NodeSet] = {}
        self._unpublished: set[str] = set()

    def copy(self) -> "AttachSlots":
        twin = AttachSlots()
        if self._limits:  # Without any limit, nothing that a copy could count would matter.
            self.publish()
            twin._limits, twin._slots, twin._limited = self._limits.copy(), self._slots.copy(), self._limited.copy()
            twin._mounts, twin._attachments = self._mounts.copy(), self._attachments.copy()
            twin._free = {driver: column.copy() for driver, column in self._free.items()}
        return twin

    def nodes_with_room(self, driver: str, volumes: int) -> NodeSet:
        """Return the nodes that can attach this many more volumes. A node without a limit can."""
        self.publish()
        if not (volumes and (limited := self._limited.get(driver, 0))):
            return -1
        return ~limited | self._free[driver].at_least(volumes, limited)

    def put_node(self, node: str, slot: int | None) -> None:
        """Record a node's slot in the NodeIndex, or with None that the node is gone."""
        if (old := put(self._slots, node, slot)) is not None and old != slot:
            self._limited = {driver: nodes & ~(1 << old) for driver, nodes in self._limited.items()}
        if old != slot and node in self._limits:
            self._unpublished.add(node)

    def set_limits(self, node: str, limits: Mapping[str, int]) -> None:
        put(self._limits, node, limits or None)
        self._unpublished.add(node)

    def mount(self, node: str, volumes: Iterable[CsiVolume], sign: int) -> None:
        """Count one more pod that uses these volumes on a node, or with `sign` -1 one fewer."""
        mounts = dict(self._mounts.get(node, {}))
        for volume in volumes:
            put(mounts, volume, mounts.get(volume, 0) + sign or None)
        put(self._mounts, node, mounts or None)
        self._changed(node)

    def attach(self, node: str, name: str, volume: CsiVolume | None) -> None:
        """Set what a VolumeAttachment holds on a node. It takes a slot even when no pod uses its volume."""
        attachments = dict(self._attachments.get(node, {}))
        put(attachments, name, volume)
        put(self._attachments, node, attachments or None)
        self._changed(node)

    def detach(self, node: str, volumes: Iterable[CsiVolume]) -> None:
        """Forget the VolumeAttachments of these volumes on a node."""
        leaving = set(volumes)
        staying = {name: volume for name, volume in self._attachments.get(node, {}).items() if volume not in leaving}
        put(self._attachments, node, staying or None)
        self._changed(node)

    def publish(self, pause: Pause = None) -> None:
        """Bring the sets of nodes up to date, so that their next reader need not."""
        while self._unpublished:
            if (slot := self._slots.get(node := self._unpublished.pop())) is not None:
                self._publish(node, slot)
            if pause:
                pause()

    def _changed(self, node: str) -> None:
        if node in self._limits:
            self._unpublished.add(node)

    def _publish(self, node: str, slot: int) -> None:
        attached = {*self._mounts.get(node, ()), *self._attachments.get(node, {}).values()}
        used, limits = Counter(volume.driver for volume in attached), self._limits.get(node, {})
        for driver in self._limited.keys() - limits.keys():
            self._limited[driver] &= ~(1 << slot)
        for driver, limit in limits.items():
            self._limited[driver] = self._limited.get(driver, 0) | 1 << slot
            self._free.setdefault(driver, Column()).set(slot, max(limit - used[driver], 0))
