"""The scheduler's filters about volumes, applied to all nodes at once."""

from collections.abc import Iterable
from functools import partial

from webhook.allocator.node_filter import Distance, NodeFilter
from webhook.allocator.volume_binding import nodes_with_capacity, nodes_with_volume
from webhook.allocator.volume_claims import MountedClaim, mounted_claims
from webhook.model.affinity.domain_counts import EACH_NODE
from webhook.model.affinity.resident_index import FootprintItem, claim_item, disk_lock
from webhook.model.affinity.residents import ResidentsWith
from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget
from webhook.model.nodes.constraints import NodeSelector
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.quantity import format_quantity
from webhook.model.storage.index import Storage
from webhook.model.storage.objects import CsiVolume
from webhook.model.text import plural


class VolumeFilter:
    """Narrows a NodeFilter. On an empty cluster it asks only for what lasts: volumes and capacity may yet come."""

    def __init__(self, node_filter: NodeFilter, storage: Storage, budget: Budget) -> None:
        self._keep, self._availability, self._budget = node_filter.keep, node_filter.availability, budget
        self._node_filter, self._storage = node_filter, storage
        self._is_spare = self._availability.storage is not storage
        """The nodes only describe what an autoscaler could add."""
        self._claims = mounted_claims(node_filter.requirements, storage)
        budget.spend(5 * len(self._claims))
        self.unbindable = ""
        """Why one of the claims can be bound on no node at all, whichever pods leave."""

    def check_reach(self) -> None:
        """Keep the nodes from which every claim's volume can be used, or for which it can be provided."""
        waiting = []
        for mounted in self._claims:
            binding = self._availability.assumed.bindings.get(mounted.key) if mounted.waits_for_pod else None
            if volume := mounted.volume or (binding and binding.volume):
                why = f'{mounted} has the volume "{volume.name}", which is in another zone or on another node'
                self._keep_selected(mounted.selectors_of(volume), why)
            elif binding:
                self._keep_selected([binding.reach], f"{mounted} gets its volume elsewhere, for an earlier pod")
            elif mounted.waits_for_pod:
                waiting.append(mounted)
        existing = nodes_with_volume(waiting, self._availability, self._budget) if not self._is_spare else {}
        for mounted in waiting:
            self._check_waiting(mounted, existing.get(mounted.key, 0))

    def check_sharing(self) -> None:
        """Keep the nodes on which other pods leave the pod its claims, its disks and enough attachments."""
        for mounted in self._claims:
            if "ReadWriteOncePod" in mounted.claim.request.access_modes and self._nodes_with(claim_item(mounted.key)):
                self._keep(0, partial("{} is ReadWriteOncePod, and another pod uses it".format, mounted))
        for disk in self._node_filter.requirements.volumes.disks:
            self._keep(~self._nodes_with(*disk_lock(disk).conflicts), partial("another pod uses {}".format, disk.name))
        by_driver: dict[str, set[CsiVolume]] = {}
        for mounted in self._claims:
            if volume := mounted.csi_volume_with(self._availability.assumed.bindings):
                by_driver.setdefault(volume.driver, set()).add(volume)
        for driver, volumes in by_driver.items():
            why = f"the attach limit of {driver} leaves no room for the pod's {plural(len(volumes), 'volume')}"
            self._keep(self._nodes_that_can_attach(driver, volumes), partial(str, why))

    def _check_waiting(self, mounted: MountedClaim, with_volume: NodeSet) -> None:
        availability, storage_class = self._availability, mounted.storage_class
        assert storage_class
        name, size = f'StorageClass "{storage_class.name}"', format_quantity(mounted.claim.request.size)
        if (node := mounted.claim.selected_node) and not availability.as_if_empty:
            self._keep(availability.nodes.named((node,)), lambda: f'{mounted} is being provisioned for node "{node}"')
        elif not self._storage.lists("PersistentVolume") and not storage_class.driver:
            return
        if storage_class.driver:
            allowed = self._nodes_of(storage_class.allowed_topologies)
            why_not = f"{mounted} is of {name}, whose allowedTopologies do not include it"
            self._keep(with_volume | allowed, partial(str, why_not), Distance.UNWANTED)
        if availability.as_if_empty:
            return
        if storage_class.driver:
            bindable = with_volume | allowed & nodes_with_capacity(mounted, availability, self._budget)
            why = f"{mounted} needs {size}, for which {name} reports no capacity"
        else:
            bindable, why = with_volume, f"{mounted} matches no available PersistentVolume of {name}"
        self._keep(bindable, lambda: why)
        taken = (self._storage.volumes.get(volume) for volume in availability.assumed.taken_volumes)
        if not bindable & availability.nodes.everyone and not any(
            volume and volume.storage_class == storage_class.name for volume in taken
        ):
            self.unbindable = why

    def _keep_selected(self, selectors: Iterable[NodeSelector | None], why_not: str) -> None:
        nodes = -1
        for selector in selectors:
            nodes &= self._nodes_of(selector)
        self._keep(nodes, lambda: why_not, Distance.UNWANTED)

    def _nodes_of(self, selector: NodeSelector | None) -> NodeSet:
        index = self._availability.nodes
        if selector is None:
            return -1
        if not self._is_spare:
            return index.selected_by(selector)
        # The description of a node rarely has its zone, so it may be in any. But it is never a node that exists.
        label_keys = {*index.label_keys(), HOSTNAME_LABEL}
        terms = (term.match_expressions for term in selector.node_selector_terms if not term.match_fields)
        return union(index.meeting(part for part in term if part.key in label_keys) for term in terms)

    def _nodes_with(self, *footprint: FootprintItem) -> NodeSet:
        return self._availability.residents.count(ResidentsWith(frozenset(footprint)), EACH_NODE, self._budget).occupied

    def _nodes_that_can_attach(self, driver: str, volumes: set[CsiVolume]) -> NodeSet:
        slots = self._availability.attach_slots
        roomy = slots.nodes_with_room(driver, len(volumes))
        if not (tight := self._node_filter.nodes & ~roomy):
            return roomy
        # A volume that a pod on the node already uses needs no further slot.
        by_need = {0: tight}
        for volume in volumes:
            self._budget.spend(len(by_need))
            has_it, before, by_need = self._nodes_with(volume), by_need, {}
            for need, nodes in before.items():
                for new_need, part in ((need, nodes & has_it), (need + 1, nodes & ~has_it)):
                    if part:
                        by_need[new_need] = by_need.get(new_need, 0) | part
        return roomy | union(nodes & slots.nodes_with_room(driver, need) for need, nodes in by_need.items())
