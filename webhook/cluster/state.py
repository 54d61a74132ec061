"""The cluster as gpuwarden sees it: compact records, and indexes kept current as objects come and go."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from webhook.adapters.stored import WorkloadObject, read_workload
from webhook.adapters.table import WATCHED_KINDS
from webhook.cluster.bound_pods import follow_storage, resident_of
from webhook.cluster.dra_conversion import as_v1
from webhook.cluster.known_kinds import kind_of
from webhook.cluster.kueue import Kueue
from webhook.cluster.listings import LISTING_KIND, ListedKinds, read_listing
from webhook.cluster.readers import read_namespace, read_object
from webhook.cluster.references import PodReferences
from webhook.cluster.workloads import WorkloadObjects, seen_by_pods
from webhook.model.budget import Budget, Pause
from webhook.model.card_hours.itemized_usage import ModelTotals
from webhook.model.card_hours.past_usage import PastUsage
from webhook.model.card_hours.stored_format import CURRENT_NAME, is_usage_record, read_totals
from webhook.model.decoding import Json, object_key
from webhook.model.dra.claims import Claim
from webhook.model.dra.devices import DeviceClass
from webhook.model.dra.inventory import Inventory
from webhook.model.dra.known_pools import KnownPools
from webhook.model.dra.slices import SliceReader
from webhook.model.errors import FieldError
from webhook.model.indexes import SmallGroups, put, put_under
from webhook.model.kueue import KUEUE_WORKLOAD
from webhook.model.namespaces import settings
from webhook.model.namespaces.labels import NamespaceLabels
from webhook.model.namespaces.resource_quotas import ResourceQuota
from webhook.model.nodes.absent_hardware import AbsentHardware
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.known_labels import KnownLabels
from webhook.model.nodes.new_nodes import NewNodes
from webhook.model.nodes.node import Node, NodeIndex
from webhook.model.nodes.shared_units import SharedUnits, units_of
from webhook.model.pods.disruption_budgets import DisruptionBudget
from webhook.model.pods.overdue import OverduePods
from webhook.model.pods.pod import GUARD_KEY, Pod, read_stored_pod
from webhook.model.pods.pod_groups import PodGroups
from webhook.model.pods.services import ServiceReplicas
from webhook.model.resources import CLASS_RESOURCE_PREFIX
from webhook.model.storage.index import STORAGE_READERS, Storage

NAMESPACED_KINDS = (
    *("CSIStorageCapacity", "PersistentVolumeClaim"),
    *("ResourceQuota", "LimitRange", "ResourceClaimTemplate", "ResourceClaim", "PodGroup", "Pod"),
    *("PodDisruptionBudget", KUEUE_WORKLOAD, *WATCHED_KINDS),
)
_HARDWARE_KINDS = ("DeviceClass", "DeviceTaintRule", "Node", "ResourceSlice")
_STORAGE_KINDS = tuple(kind for kind in STORAGE_READERS if kind not in NAMESPACED_KINDS)
KINDS = ("Namespace", "RuntimeClass", "PriorityClass", *_HARDWARE_KINDS, *_STORAGE_KINDS, *NAMESPACED_KINDS)
_IN_OWN_MAPS = frozenset(("Pod", "ResourceClaim", *WATCHED_KINDS))
_MOST_DIGITS = 20
QUEUE_RECORD, QUEUE_RECORD_KEY = "gpuwarden-preemptions", "preemptions.json"

MOST_OFFERS = 2
"""How many generated claims may exist for one claim of a pod or PodGroup.

Kubernetes makes one, and another if that is deleted.
"""
MOST_OFFERS_READ = 16
"""How many of them are counted. That is more than are admitted, since concurrent creates do not see each other."""

V = TypeVar("V")
Listener = Callable[[str, str, Any, Any], None]
"""Called after each change with the kind, the key, and the record before and after (None if absent)."""


class DirtyPods:
    """The keys of device pods whose count, or whose namespace's labels, may have changed. Subscribed until closed."""

    def __init__(self, cluster: "ClusterState", keys: Iterable[str] = ()) -> None:
        self.keys = dict.fromkeys(keys)
        self._subscribers = cluster.dirty_pods
        self._subscribers.append(self)

    def close(self) -> None:
        self._subscribers.remove(self)


def _mark_dirty(subscribers: list[DirtyPods], keys: Iterable[str]) -> None:
    if subscribers and (marked := dict.fromkeys(keys)):
        for subscriber in subscribers:
            subscriber.keys.update(marked)


def _compact(version: str) -> str | int:
    """Return a resourceVersion as a number, which takes half the memory, if `str` gives the same text back."""
    is_number = version.isascii() and version.isdigit() and version[0] != "0" and len(version) <= _MOST_DIGITS
    return int(version) if is_number else version


@contextmanager
def subscribed(subscribers: list[V], subscriber: V) -> Iterator[V]:
    subscribers.append(subscriber)
    try:
        yield subscriber
    finally:
        subscribers.remove(subscriber)


class ClusterState:
    def __init__(self) -> None:
        self.nodes = NodeIndex()
        self.inventory = Inventory(self.nodes)
        self._versions: dict[str, dict[str, str | int]] = {kind: {} for kind in KINDS}
        self._records: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
        """The records by kind and key, for `copied`. Pods, claims and workloads have maps of their own."""
        self.listed_kinds = ListedKinds(self._versions)
        self.storage = Storage(self.listed_kinds.includes)
        self.namespaces = NamespaceLabels()
        parts = self.nodes, self.inventory, self.storage, self.namespaces
        self.availability = Availability(*parts)
        self.availability_if_empty = Availability(*parts, as_if_empty=True)
        self.absent = AbsentHardware(self.availability)
        self.known_labels = KnownLabels(self.nodes)
        self.new_nodes = NewNodes(self.nodes)
        self.shared_units = SharedUnits()
        self.known_pools = KnownPools(self.inventory, self.nodes)
        self.pods: dict[str, Pod] = {}
        self.device_pods: dict[str, Pod] = {}
        """Unfinished pods with a claim or an extended resource."""
        self.overdue = OverduePods()
        """Device pods that no longer count against totals and shares. They still take up their nodes."""
        self.pods_on: dict[str, dict[str, Pod]] = {}
        """Unfinished pods by node."""
        self.services = ServiceReplicas()
        self.bound_priorities: dict[int, int] = {}
        """How many unfinished, bound pods have each priority."""
        self.guards: dict[str, dict[str, Pod]] = {}
        """Pods with the guard label, finished or not, by namespace. Only those in gpuwarden's own mean anything."""
        self.claims: dict[str, Claim] = {}
        self.pod_groups = PodGroups(self.claims)
        self.templates: dict[str, Claim] = {}
        self.classes: dict[str, DeviceClass] = {}
        self.namespace_labels = self.namespaces.by_name
        self.namespace_annotations: dict[str, Mapping[str, str]] = {}
        """Only gpuwarden's own, and those that give pods a nodeSelector."""
        self.resource_quotas: dict[str, dict[str, ResourceQuota]] = {}
        self.disruption_budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self.limit_ranges: dict[str, dict[str, tuple[settings.LimitRangeItem, ...]]] = {}
        self.runtime_classes: dict[str, settings.RuntimeClass] = {}
        self.priority_classes: dict[str, settings.PriorityClass] = {}
        self.workloads = WorkloadObjects()
        self.dirty_pods: list[DirtyPods] = []
        self.mark_dirty = partial(_mark_dirty, self.dirty_pods)
        """Not a method, so that `kueue` does not refer back to the cluster, and a copy is freed once it is dropped."""
        self.kueue = Kueue(self.workloads, self.listed_kinds, self.mark_dirty)
        self.past_usage = PastUsage()
        self.model_totals = ModelTotals()
        self.queue_record = ""
        """What the leader has stored of the queue's history."""
        self.has_cluster_autoscaler = self.has_karpenter = False
        self.forbidden: frozenset[str] = frozenset()
        """What the server's role lacks: `Pod` if it may not evict, and the workload kinds that it may not suspend."""
        self.listeners: list[Listener] = []
        self.changes = 0
        self.class_revision = 0
        self._classes_by_resource: dict[str, DeviceClass] = {}
        self._references = PodReferences()
        self._offers: SmallGroups[tuple[str, ...], Claim] = SmallGroups()
        self._device_pods_in: dict[str, dict[str, Pod]] = {}
        self.unbound_device_pods: dict[str, Pod] = {}
        self._bound_without_claims: dict[str, Pod] = {}
        self._unallocated: dict[str, Claim] = {}
        self._slice_reader = SliceReader()

    @classmethod
    def of(cls, objects: Iterable[Json]) -> "ClusterState":
        cluster = cls()
        for obj in objects:
            cluster.apply(obj)
        return cluster

    @property
    def catalog_revision(self) -> int:
        """Return a number that changes with the device classes or the sorts of hardware, but not with their use."""
        return self.class_revision + self.inventory.revision + self.known_pools.revision

    @property
    def hardware_revision(self) -> int:
        """Return a number that changes with any class, node or published device, but not with their use."""
        return self.class_revision + self.availability_if_empty.revision + self.new_nodes.revision

    @property
    def namespace_revision(self) -> int:
        return self.namespaces.revision

    @property
    def lowest_bound_priority(self) -> float:
        """Return the lowest priority of any bound pod. Without one it is infinite, so that nothing outranks it."""
        return min(self.bound_priorities, default=math.inf)

    def class_for_resource(self, resource: str) -> DeviceClass | None:
        """Return the class that serves an extended resource on nodes without a device plugin for it."""
        if resource.startswith(CLASS_RESOURCE_PREFIX):
            return self.classes.get(resource.removeprefix(CLASS_RESOURCE_PREFIX))
        return self._classes_by_resource.get(resource)

    def labels_of_namespace(self, name: str) -> Mapping[str, str]:
        return self.namespaces.labels_of(name)

    def device_pods_in(self, namespace: str) -> Iterable[Pod]:
        return self._device_pods_in.get(namespace, {}).values()

    def pods_naming(self, kind: str, key: str) -> list[Pod]:
        """Return the unfinished pods that refer to a ResourceClaim, ResourceClaimTemplate or PodGroup."""
        return list(self._references.to(kind, key).values())

    def owner_of(self, claim: Claim) -> Pod | None:
        """Return the unfinished device pod that controls a claim. A pod from a file may have only a name to go by."""
        named = self.device_pods.get(f"{claim.namespace}/{claim.owner_pod}")
        if named and named.uid in ("", claim.owner_uid):
            return named
        return next(iter(self._references.owning(claim).values()), None)

    def claims_offered(self, namespace: str, pod_uid: str, pod_claim_name: str) -> Sequence[Claim]:
        """Return the claims that Kubernetes has given, or may give, to a pod in place of one from its template.

        The result has at most `MOST_OFFERS_READ` + 1 claims. If it has that many, there may be more.
        """
        offers = self._offers.members((namespace, pod_uid, pod_claim_name))
        return list(islice(offers.values(), MOST_OFFERS_READ + 1)) if offers else ()

    def keys(self, kind: str) -> Iterable[str]:
        return self._versions[kind].keys()

    def lists(self, kind: str) -> bool:
        """Return whether all objects of a kind are known. A snapshot with none, and no listing, left the kind out."""
        return self.listed_kinds.includes(kind)

    def version(self, kind: str, key: str) -> str | None:
        version = self._versions[kind].get(key)
        return None if version is None else str(version)

    def apply(self, obj: Json, pause: Pause = None) -> None:
        """Add or replace an object. Kinds that play no part are ignored. It pauses only before anything changes."""
        if (kind := kind_of(obj)) not in self._versions:
            self._apply_bookkeeping(kind, obj)
            return
        meta = obj.get("metadata")
        if not isinstance(meta, dict) or not meta.get("name"):
            raise FieldError(("metadata", "name"), "is required")
        version = str(meta.get("resourceVersion", ""))
        if kind == "Pod":
            pod = read_stored_pod(obj, pause)
            self.put(kind, pod.key, pod, version)
            return
        namespace = str(meta.get("namespace") or "default") if kind in NAMESPACED_KINDS else ""
        key = object_key(namespace, str(meta["name"]))
        self.put(kind, key, self._read(kind, key, as_v1(obj), pause), version)

    def put(self, kind: str, key: str, record: Any, version: str | None = None) -> None:
        """Add or replace an object that has been read already. Without `version`, it keeps the one that it had."""
        if version is None:
            self._versions[kind].setdefault(key, "")
        else:
            self._versions[kind][key] = _compact(version)
        self._store(kind, key, record)

    def copied(self, pause: Pause = None) -> "ClusterState":
        """Return a copy of the cluster that may be changed freely. It shares the records, which never change."""
        twin, pace = ClusterState(), Budget.unlimited(pause)
        twin.namespace_annotations = self.namespace_annotations.copy()
        twin.listed_kinds.is_complete = self.listed_kinds.is_complete.copy()
        twin.workloads.unavailable, twin.forbidden = self.workloads.unavailable, self.forbidden
        twin.past_usage, twin.queue_record = self.past_usage, self.queue_record
        twin.kueue.is_served = self.kueue.is_served
        twin.has_cluster_autoscaler, twin.has_karpenter = self.has_cluster_autoscaler, self.has_karpenter
        by_kind = {kind: records.copy() for kind, records in self._records.items()}
        for (kind, key), workload in self.workloads.by_name.items():
            by_kind[kind][key] = workload
        by_kind |= {"ResourceClaim": self.claims.copy(), "Pod": self.pods.copy()}
        for kind, records in by_kind.items():
            for key, record in records.items():
                pace.spend(30)
                twin.put(kind, key, record)
        return twin

    def remove(self, kind: str, key: str) -> None:
        if self._versions[kind].pop(key, None) is not None:
            self._store(kind, key, None)

    def set_unavailable(self, kinds: set[str]) -> bool:
        """Record which kinds that may form groups cannot be watched. Return whether that has changed."""
        if changed := kinds != self.workloads.unavailable:
            self.workloads.unavailable = kinds
            self.mark_dirty(self.unbound_device_pods)
            self.changes += 1
        return changed

    def advance(self, now: datetime) -> None:
        """Update everything that depends on the time."""
        self.kueue.now = now
        self.new_nodes.advance(now)
        self.services.advance(now)
        if overdue := self.overdue.advance(now):
            self.mark_dirty(overdue)
        for node in self.known_labels.advance(now, self.pods_on):
            self._measure_units(node)
            self._mark_residents_dirty(node)

    def mark_unserved_dirty(self) -> None:
        """Mark the pods that have no devices yet for a recount.

        Once a pod has its devices, only their own pools change what it counts. A pod with `nodeName` may have none.
        """
        self.mark_dirty(self._bound_without_claims)
        self._mark_users_dirty(self._unallocated)
        self.mark_dirty(self.unbound_device_pods)

    def _apply_bookkeeping(self, kind: str, obj: Json) -> None:
        """Store gpuwarden's own records and listings, and ignore any other object."""
        if is_usage_record(obj, (CURRENT_NAME,)):
            self.past_usage = read_totals(obj).totals or self.past_usage
        elif obj["kind"] == "ConfigMap" and (obj.get("metadata") or {}).get("name") == QUEUE_RECORD:
            self.queue_record = str((obj.get("data") or {}).get(QUEUE_RECORD_KEY, ""))
        elif kind == LISTING_KIND:
            self._put_listing(*read_listing(obj))

    def _read(self, kind: str, key: str, obj: Json, pause: Pause) -> Any:
        """Return the object's compact record. A Namespace's record is its labels. This stores its annotations."""
        if kind in WATCHED_KINDS:
            return read_workload(kind, obj, pause, self.workloads.by_name.get((kind, key)))
        if kind == "ResourceSlice":
            return self._slice_reader.read(obj)
        if kind == "Namespace":
            labels, annotations = read_namespace(obj)
            put(self.namespace_annotations, key, annotations or None)
            return labels
        return read_object(kind, obj, pause)

    def _store(self, kind: str, key: str, new: Any) -> None:
        catalog = self.catalog_revision
        old: Any = None
        if kind in ("Node", "ResourceSlice") and (same := self._records[kind].get(key)) == new:
            new = same  # The indexes keep the record that they have, so after a heartbeat there would be two.
        if kind not in _IN_OWN_MAPS:
            put(self._records[kind], key, new)
        match kind:
            case "Pod":
                old = self._put_pod(key, new)
            case "ResourceClaim":
                old = self._put_claim(key, new)
            case "ResourceClaimTemplate":
                old = put(self.templates, key, new)
                self.mark_dirty(self._references.to(kind, key))
            case _ if kind in WATCHED_KINDS:
                if (old := self.workloads.put(kind, key, new)) == new:
                    return
                if seen_by_pods(old) != seen_by_pods(new):
                    self._mark_members_dirty(old, new)
                if new and new.parent_uid != (old.parent_uid if old else ""):
                    self.kueue.retrace_pods(new)
            case "KueueWorkload":
                if (old := self.kueue.put_workload(key, new)) == new:
                    return
            case _ if kind in STORAGE_READERS:
                if (old := self.storage.put(kind, key, new)) == new:
                    return
                self._follow_storage(kind, key, old)
            case "PodDisruptionBudget":
                put_under(self.disruption_budgets, key.partition("/")[0], key, new)
            case "PodGroup":
                if (old := put(self.pod_groups.by_key, key, new)) != new:
                    self.mark_dirty(self._references.to(kind, key))
            case "Node":
                old = self._put_node(key, new)
            case "ResourceSlice":
                self._refresh_nodes(self.inventory.put_slice(key, new))
                self._mark_users_dirty(self.known_pools.put_slice(key, new.pool if new else None))
            case "DeviceTaintRule":
                self._refresh_nodes(self.inventory.put_rule(key, new))
            case "DeviceClass":
                old = self._put_class(key, new)
            case "Namespace":
                if new is None:
                    self.namespace_annotations.pop(key, None)
                if (old := self.namespaces.put(key, new)) != new:
                    self.mark_dirty(self._device_pods_in.get(key, ()))
            case "ResourceQuota":
                put_under(self.resource_quotas, key.partition("/")[0], key, new)
            case "LimitRange":
                put_under(self.limit_ranges, key.partition("/")[0], key, new)
            case "RuntimeClass":
                old = put(self.runtime_classes, key, new)
            case "PriorityClass":
                old = put(self.priority_classes, key, new)
        if catalog != self.catalog_revision:
            self.mark_unserved_dirty()
            self.mark_dirty(self.device_pods if kind == "DeviceClass" else ())
        self.changes += 1
        for listener in self.listeners:
            listener(kind, key, old, new)

    def _put_listing(self, kind: str, is_complete: bool) -> None:
        if put(self.listed_kinds.is_complete, kind, is_complete) != is_complete:
            self.storage.revision += 1
            self.changes += 1
            self.mark_dirty(self.unbound_device_pods if kind == KUEUE_WORKLOAD else ())
            for listener in self.listeners:
                listener(LISTING_KIND, kind, None, is_complete)

    def _follow_storage(self, kind: str, key: str, old: Any) -> None:
        self.storage.revision += 1
        follow_storage(kind, key, old, self.availability, self.pods)
        if kind == "CSINode":
            drivers = self.storage.csi_nodes.get(key, {}).items()
            limits = {name: driver.attach_limit for name, driver in drivers if driver.attach_limit is not None}
            self.availability.attach_slots.set_limits(key, limits)
            self.availability_if_empty.attach_slots.set_limits(key, limits)

    def _put_pod(self, key: str, new: Pod | None) -> Pod | None:
        if (old := self.pods.get(key)) and new:
            if old.says_the_same(new):
                return old
            new.key = key = old.key  # The indexes keep the string that they have.
        put(self.pods, key, new)
        self.workloads.put_pod(key, old, new)
        if (old and GUARD_KEY in old.labels) or (new and GUARD_KEY in new.labels):
            put_under(self.guards, key.partition("/")[0], key, new if new and GUARD_KEY in new.labels else None)
        before, after = old if old and not old.finished else None, new if new and not new.finished else None
        if not (before and after and before.node == after.node and before.spec.requests == after.spec.requests):
            for pod, sign in ((before, -1), (after, 1)):
                if pod and pod.node:
                    self.availability.occupy(pod.node, pod.spec.requests, sign)
        if after and after.node:
            self.availability.put_resident(after.namespace, key, resident_of(after, self.storage))
        elif before and before.node:
            self.availability.put_resident(before.namespace, key, None)
        if (old and old.spec.wants_devices) or (new and new.spec.wants_devices):
            self.kueue.put_pod(key, new)
            self.services.observe(before, after)
        if (after and after.overdue_at) or (before and before.overdue_at):
            self.overdue.put(key, after.overdue_at if after else None)
        if before:
            self._index_pod(key, before, None)
        if after:
            self._index_pod(key, after, after)
        return old

    def _index_pod(self, key: str, pod: Pod, entry: Pod | None) -> None:
        if pod.node:
            self._index_bound_pod(key, pod, entry)
        if not pod.spec.wants_devices:
            if pod.pod_group:
                group = f"{pod.namespace}/{pod.pod_group}"
                self.pod_groups.count_pod_without_devices(group, 1 if entry else -1)
                self.mark_dirty(self._references.to("PodGroup", group))
            return
        put(self.device_pods, key, entry)
        put_under(self._device_pods_in, pod.namespace, key, entry)
        if not pod.node:
            put(self.unbound_device_pods, key, entry)
        elif not all(map(pod.claim_name, pod.spec.claims)):
            put(self._bound_without_claims, key, entry)
        self._references.put(key, pod, entry)
        self.mark_dirty((key,))

    def _put_claim(self, key: str, new: Claim | None) -> Claim | None:
        old = put(self.claims, key, new)
        put(self._unallocated, key, new if new and not new.allocation else None)
        self._index_offer(old, None)
        self._index_offer(new, new)
        self.availability.allocate(key, new.allocation if new else None)
        for claim in filter(None, (old, new)):
            self.absent.observe_allocation(claim.allocation)
            if claim.owner_group:
                self.mark_dirty(self._references.to("PodGroup", f"{claim.namespace}/{claim.owner_group}"))
        self.pod_groups.put_claim(old, new)
        self.known_pools.allocate(key, new.allocation if new else None)
        self.mark_dirty(self._references.to("ResourceClaim", key))
        return old

    def _index_offer(self, claim: Claim | None, entry: Claim | None) -> None:
        if claim and (offer := claim.offer):
            self._offers.put((claim.namespace, *offer), claim.key, entry)
            self.mark_dirty(self._references.owning(claim))

    def _index_bound_pod(self, key: str, pod: Pod, entry: Pod | None) -> None:
        put_under(self.pods_on, pod.node, key, entry)
        priorities, priority = self.bound_priorities, pod.spec.priority
        put(priorities, priority, priorities.get(priority, 0) + (1 if entry else -1) or None)

    def _put_node(self, name: str, new: Node | None) -> Node | None:
        old = self.nodes.by_name.get(name)
        if new is None:
            self.new_nodes.observe(old, None, self.nodes.named((name,)))
            self.nodes.remove(name)
            self.availability.remove_node(name)
            self.availability_if_empty.remove_node(name)
            self.absent.forget_node(name)
            self._mark_users_dirty(self.known_pools.remove_node(name))
        elif new != old:
            self.nodes.put(new)
            self.new_nodes.observe(old, new, self.nodes.named((name,)))
            self._refresh_nodes((name,))
        is_lost_or_back = bool(old and old.ready) != bool(new and new.ready)
        if self.known_labels.observe(name, old, new) | (new != old and self._measure_units(name)) | is_lost_or_back:
            self._mark_residents_dirty(name)
        return old

    def _measure_units(self, name: str) -> bool:
        """Work out the node's shared units again, and return whether they have changed."""
        if (node := self.nodes.by_name.get(name)) is None:
            self.shared_units.remove(name)
            return False
        units = units_of(self.known_labels.of(name) or {}, self.absent.installed_on(name), node.hami_memory)
        return self.shared_units.put(name, self.nodes.named((name,)), units)

    def _mark_residents_dirty(self, node: str) -> None:
        self.mark_dirty([key for key in self.pods_on.get(node, ()) if key in self.device_pods])

    def _refresh_nodes(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            if node := self.nodes.by_name.get(name):
                node_devices = self.inventory.devices_of(node)
                self.availability.put_node(node, node_devices)
                self.availability_if_empty.put_node(node, node_devices)
                self.absent.observe_node(node, node_devices)

    def _put_class(self, name: str, new: DeviceClass | None) -> DeviceClass | None:
        old = put(self.classes, name, new)
        self.class_revision += old != new
        # Where classes claim the same resource, the newest wins, and then the first by name.
        by_name = sorted(self.classes.values(), key=attrgetter("name"), reverse=True)
        ranked = sorted(by_name, key=attrgetter("created"))
        self._classes_by_resource = {
            device_class.extended_resource: device_class for device_class in ranked if device_class.extended_resource
        }
        return old

    def _mark_members_dirty(self, *records: WorkloadObject | None) -> None:
        """Mark the workloads' pods for a recount.

        A pod names its workload by controller, or by name or uid in a label.
        """
        for record in filter(None, records):
            self.mark_dirty([pod.key for pod in self.workloads.pods_of(record) if pod.key in self.device_pods])
            for name in (record.name, record.uid):
                self.mark_dirty(self._references.to(record.kind, f"{record.namespace}/{name}"))

    def _mark_users_dirty(self, claims: Iterable[str]) -> None:
        for claim in claims:
            self.mark_dirty(self._references.to("ResourceClaim", claim))
