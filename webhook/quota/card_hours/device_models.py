"""Finds the GPU model of each device that a bound pod holds. Models have the same names as in `status`."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from webhook.allocator.requirements import resolve_claim
from webhook.allocator.selection import select
from webhook.model.bitsets import members
from webhook.model.budget import Budget, Exhausted, Pause
from webhook.model.card_hours.itemized_usage import UNKNOWN
from webhook.model.dra.claims import AllocatedDevice, Claim, SubRequest
from webhook.model.dra.pools import Pool
from webhook.model.nodes.constraints import all_accept
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.policy.common import Devices
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.count import Item
from webhook.rules.coverage import all_devices
from webhook.rules.device_scope import could_match
from webhook.rules.vendors import LONGEST_MODEL, model_by_attributes, model_by_labels

_HOSTNAME = "kubernetes.io/hostname"


class ModelSource(NamedTuple):
    """The name of a GPU model, what the pod asked for to get it, and whether the name is certain."""

    model: str
    asked: str
    """The extended resource, or the DeviceClass."""
    is_guess: bool = False
    """True if the node or its devices were gone. What other pods got on that node is then better evidence."""


ItemsByModel = dict[tuple[str, str, ModelSource], Item]


class _Served(NamedTuple):
    source: ModelSource
    allocated: tuple[AllocatedDevice, SubRequest] | None = None


class _NodeSelectors(Index):
    """The `devices` of every policy that has a node selector."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        policy_devices = (devices for policy in context.policies for devices in all_devices(policy.spec))
        self.devices = [
            *{devices.cache_key: devices for devices in policy_devices if devices.node_requirements}.values()
        ]


class DeviceModels:
    """Finds the GPU models of one bound pod's devices."""

    def __init__(self, pod: Pod, context: PolicyContext, now: datetime, pause: Pause) -> None:
        self._pod, self._context, self._cluster = pod, context, context.cluster
        self._selectors = context.index(_NodeSelectors, now)
        self._pace, self._budget = Budget.unlimited(pause), Budget(STEPS_PER_STORED_POD, pause)
        labels = self._cluster.known_labels.of(pod.node)
        self._is_node_unknown = labels is None
        self._labels = _labels_required_by(pod) if labels is None else labels
        self._refs = {ref.name: ref for ref in pod.spec.claims}
        self._names_by_labels: dict[tuple[str, str], str] = {}
        self._served: dict[tuple[str, str], list[_Served]] = {}
        """Cached by item, so that a device does not get a second name if the cluster changes during a pause."""

    def split(self, items: Mapping[tuple[str, str], Item], devices: Devices) -> ItemsByModel:
        """Return the items that `devices` counts, each divided among the models that serve it."""
        parts, scope = ItemsByModel(), self._context.scope(devices)
        for key, item in items.items():
            self._pace.spend(10)
            if key not in self._served:
                self._served[key] = self._find_served(item)
            sizes: dict[ModelSource, Amount] = {}
            for source, allocated in self._served[key]:
                size = scope.size_of_allocated(*allocated, self._budget).cards if allocated else 1
                sizes[source] = sizes.get(source, 0) + size
            sizes = {source: size for source, size in sizes.items() if size} or {self._served[key][0].source: 1}
            for source, size in sizes.items():
                parts[*key, source] = replace(item, cards=item.cards * Fraction(size, sum(sizes.values())))
        return parts

    def _find_served(self, item: Item) -> list[_Served]:
        """Return an entry for each device that is allocated for the item, or else one for the whole item."""
        claim, subrequests = self._request_of(item)
        if not subrequests:
            return [_Served(ModelSource(self._by_labels(item.name, item.name), item.name, self._is_node_unknown))]
        asked = subrequests[0].device_class if item.claim else item.name
        by_name, served = {subrequest.name: subrequest for subrequest in subrequests}, []
        for device in claim.allocation.allocated_devices if claim and claim.allocation else ():
            self._pace.spend(5)
            if (subrequest := by_name.get(device.request)) is not None:
                served.append(_Served(self._of_allocated(device, subrequest, asked), (device, subrequest)))
        return served or [_Served(self._on_node(subrequests, asked))]

    def _request_of(self, item: Item) -> tuple[Claim | None, list[SubRequest]]:
        """Return the claim that serves an item, and the item's subrequests. A device plugin's item has neither."""
        pod, cluster = self._pod, self._cluster
        if item.claim:
            claim = resolve_claim(pod, self._refs[item.claim], cluster)
            requests = [request for request in claim.spec.requests if request.name == item.name] if claim else []
            return claim, [*requests[0].subrequests] if requests else []
        node, device_class = cluster.nodes.by_name.get(pod.node), cluster.class_for_resource(item.name)
        if device_class is None or not (pod.extended_claim or (node and not node.installed.get(item.name))):
            return None, []
        claim = cluster.claims.get(f"{pod.namespace}/{pod.extended_claim}")
        asked = (
            [subrequest for subrequest in claim.spec.subrequests if subrequest.device_class == device_class.name]
            if claim
            else []
        )
        return claim, asked or [SubRequest("", device_class.name)]

    def _of_allocated(self, device: AllocatedDevice, subrequest: SubRequest, asked: str) -> ModelSource:
        if pool := self._cluster.known_pools.pool_of(device):
            return ModelSource(self._in_pool(pool, pool.positions[device.device], subrequest), asked)
        return ModelSource(self._by_labels(device.pool[0], subrequest.device_class), asked, is_guess=True)

    def _on_node(self, subrequests: list[SubRequest], asked: str) -> ModelSource:
        """Return the model for a request without an allocation, such as a finished pod's.

        The model is known only if all the node's devices that match the request are of that one model.
        """
        node, models = self._cluster.nodes.by_name.get(self._pod.node), set[str]()
        pools = self._cluster.inventory.devices_of(node).pools if node else ()
        with suppress(Exhausted):
            for subrequest in subrequests:
                if (stored_class := self._cluster.classes.get(subrequest.device_class)) is None:
                    continue
                for pool in pools:
                    matched = could_match(
                        select((*stored_class.selectors, *subrequest.selectors), pool.layout, self._budget)
                    )
                    self._pace.spend(3 * matched.bit_count())
                    models.update(self._in_pool(pool, position, subrequest) for position in members(matched))
            if models:
                return ModelSource(models.pop() if len(models) == 1 else UNKNOWN, asked)
        device_class = subrequests[0].device_class
        return ModelSource(self._by_labels(device_class, device_class), asked, is_guess=True)

    def _in_pool(self, pool: Pool, position: int, subrequest: SubRequest) -> str:
        model = model_by_attributes(pool.layout.devices[position].properties)[:LONGEST_MODEL]
        if model or not pool.slices[0].node:
            return model or UNKNOWN
        return self._by_labels(pool.id[0], subrequest.device_class)

    def _by_labels(self, source: str, asked: str) -> str:
        """Return what the node's labels call the devices of a resource or driver."""
        if (source, asked) not in self._names_by_labels:
            model = model_by_labels(self._labels, source) or self._by_policies(asked) or UNKNOWN
            self._names_by_labels[source, asked] = model[:LONGEST_MODEL]
        return self._names_by_labels[source, asked]

    def _by_policies(self, asked: str) -> str:
        """Return the label values by which policies tell these devices from others, such as `h100` for `pool: h100`."""
        values = set()
        for devices in self._selectors.devices:
            self._pace.spend(3)
            if all_accept(devices.node_requirements, self._labels) and self._counts(devices, asked):
                keys = (requirement.key for requirement in devices.node_requirements if requirement.operator == "In")
                values |= {_label_as_name(key, self._labels[key]) for key in keys if key != _HOSTNAME}
        return "+".join(sorted(values))

    def _counts(self, devices: Devices, asked: str) -> bool:
        scope = self._context.scope(devices)
        if "/" in asked:
            return bool(scope.resource_unit(asked, self._pace).devices)
        return bool(scope.size_of(SubRequest("", asked), self._pace).devices)


def _label_as_name(key: str, value: str) -> str:
    return key.rpartition("/")[2] if value in ("", "true") else value


def _labels_required_by(pod: Pod) -> dict[str, str]:
    """Return the labels that the pod's node must have had, by its selector and its affinity."""
    constraints = pod.spec.node_constraints
    terms = constraints.affinity.node_selector_terms if constraints.affinity else ()
    required = (*constraints.node_selector, *(terms[0].match_expressions if len(terms) == 1 else ()))
    return {
        requirement.key: requirement.values[0]
        for requirement in required
        if requirement.operator == "In" and len(requirement.values) == 1
    }
