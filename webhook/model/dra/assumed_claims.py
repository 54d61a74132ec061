"""What the pods placed in a fork have made of their claims, which lasts until the last of a claim's users is gone."""

from collections import Counter
from typing import NamedTuple

from webhook.model.dra.claims import Allocation
from webhook.model.nodes.constraints import NodeSelector
from webhook.model.storage.objects import PersistentVolume


class VolumeBinding(NamedTuple):
    """What an unbound PersistentVolumeClaim would be bound to."""

    volume: PersistentVolume | None
    """None for a volume that would be provisioned."""
    reach: NodeSelector | None = None
    """The nodes that could use the provisioned volume. None for all."""


class AssumedClaims:
    def __init__(self) -> None:
        self.bindings: dict[str, VolumeBinding] = {}
        """By the key of the PersistentVolumeClaim."""
        self.taken_volumes: set[str] = set()
        """The names of the PersistentVolumes in `bindings`."""
        self.device_users: Counter[str] = Counter()
        """How many placed pods use each ResourceClaim."""
        self.allocations: dict[str, Allocation] = {}
        """The ResourceClaims that no bound pod keeps allocated, and what they hold while a placed pod uses them."""
        self._volume_users: Counter[str] = Counter()

    def copy(self) -> "AssumedClaims":
        twin = AssumedClaims()
        twin.bindings, twin.taken_volumes = self.bindings.copy(), self.taken_volumes.copy()
        twin.device_users, twin.allocations = self.device_users.copy(), self.allocations.copy()
        twin._volume_users = self._volume_users.copy()
        return twin

    def use_volume(self, claim_key: str, binding: VolumeBinding | None) -> None:
        """Count a placed pod that uses a PersistentVolumeClaim. `binding` is None if the claim needs none."""
        self._volume_users[claim_key] += 1
        if binding and claim_key not in self.bindings:
            self.bindings[claim_key] = binding
            if binding.volume:
                self.taken_volumes.add(binding.volume.name)

    def stop_using_volume(self, claim_key: str) -> PersistentVolume | None:
        """Undo `use_volume`. Return the volume that is available again, if this was the claim's last user."""
        self._volume_users[claim_key] -= 1
        if self._volume_users[claim_key] <= 0:
            del self._volume_users[claim_key]
            if (binding := self.bindings.pop(claim_key, None)) and binding.volume:
                self.taken_volumes.discard(binding.volume.name)
                return binding.volume
        return None
