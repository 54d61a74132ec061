"""Which requests a policy's `devices` takes in, and what each of their devices weighs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from webhook.allocator.selection import Selection, UniqueValues, may_select_driver, select
from webhook.cel import EvalError, compile_selector
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import members, union
from webhook.model.budget import Budget, Exhausted
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM, AllocatedDevice, SubRequest
from webhook.model.dra.devices import DeviceClass
from webhook.model.dra.pools import Layout
from webhook.model.memo import Memo
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import PodSpec
from webhook.model.quantity import Amount
from webhook.model.resources import CLASS_RESOURCE_PREFIX, UNREAD
from webhook.policy.common import Devices
from webhook.rules.node_scope import NodeScope
from webhook.rules.vendors import GPU_CLASSES, GPU_DRIVERS, GPU_RESOURCES, NEVER_COUNTED, is_qualifier, monitored_by

DOMAIN_LITERAL = re.compile(r"""["']([a-z0-9-]+(?:\.[a-z0-9-]+)+)["']""")


class Size(NamedTuple):
    devices: int
    cards: Amount


NOTHING = Size(0, 0)
STEPS_PER_SIZE = 100_000


class DeviceScope:
    """A policy's `devices` applied to one cluster. Answers are cached until its classes or sorts of hardware change."""

    def __init__(
        self,
        devices: Devices,
        cluster: ClusterState,
        nodes: NodeScope | None = None,
        spares: Sequence[ClusterState] = (),
    ) -> None:
        """Create the scope. `nodes` stands for `devices.nodeSelector`."""
        self.cluster, self.nodes, self.spares = cluster, nodes, spares
        self.counts_fractions = devices.counts_fractions
        self.is_default = not devices.names_any
        self.resources = GPU_RESOURCES if self.is_default else devices.resources
        self._classes = GPU_CLASSES if self.is_default else devices.device_classes
        self._selector = devices.selector
        self._weights = devices.weights
        self._covers_nvidia = -1, False
        self._heaviest: tuple[int, Amount] = -1, 1
        self._failures: Memo[SubRequest, tuple[int, int]] = Memo(2048)
        """The steps that were not enough, and the catalog's revision then."""
        self._too_costly_for_policy: Memo[tuple[Layout, int], bool] = Memo(2048)
        self._sizes: Memo[tuple[object, int], Size] = Memo(2048)
        self._masks: Memo[tuple[Layout, int], tuple[int, int]] = Memo(2048)
        self._has_devices_cache: Memo[tuple[tuple[str, ...], frozenset[Layout]], bool] = Memo(2048)
        self.large_pods: WeakKeyDictionary[PodSpec, tuple[int, list[Any]]] = WeakKeyDictionary()
        """The cache of `count.resource_items`. An entry is dropped with its pod."""
        self.shared_cards: WeakKeyDictionary[PodSpec, tuple[object, dict[object, Amount]]] = WeakKeyDictionary()
        """The cache of `card_fractions.shared_cards`, by spec, since the waiting pods of one workload share one."""

    def includes(self, pod: Pod) -> bool:
        """Return whether the pod is on one of the scope's nodes, or could land on one."""
        return self.nodes is None or self.nodes.includes(pod)

    def may_offer(self, resource: str, budget: Budget) -> bool:
        """Return whether a pod could get an extended resource on one of the scope's nodes."""
        if self.nodes is None or resource in self.nodes.hardware.resources:
            return True
        if device_class := self.cluster.class_for_resource(resource):
            return self.may_serve(SubRequest("", device_class.name), budget)
        return self.nodes.may_offer(resource)

    def may_serve(self, subrequest: SubRequest, budget: Budget) -> bool:
        """Return whether the scope's nodes may have devices for the subrequest: False if only other nodes do."""
        if self.nodes is None or not (hardware := self.nodes.hardware).is_known:
            return True
        is_elsewhere = self._finds(subrequest, hardware.layouts_elsewhere, budget)
        return not is_elsewhere or self._finds(subrequest, hardware.layouts, budget) is not False

    def must_serve(self, subrequest: SubRequest, budget: Budget) -> bool:
        """Return whether no nodes outside the scope have devices for the subrequest."""
        return self.nodes is None or self._finds(subrequest, self.nodes.hardware.layouts_elsewhere, budget) is False

    def _finds(self, subrequest: SubRequest, layouts: frozenset[Layout], budget: Budget) -> bool | None:
        """Return whether the layouts have a device for the subrequest, or None if that cannot be told.

        `size_of` has run the same selectors, so this costs little.
        """
        if (device_class := self.cluster.classes.get(subrequest.device_class)) is None:
            return None
        selectors = (*device_class.selectors, *subrequest.selectors)
        if (has_devices := self._has_devices_cache.get((selectors, layouts))) is None:
            with budget.portion(STEPS_PER_SIZE) as portion, suppress(Exhausted):
                steps = portion if subrequest.selectors else _for_policy(budget)
                has_devices = any(could_match(select(selectors, layout, steps)) for layout in layouts)
                self._has_devices_cache.put((selectors, layouts), has_devices)
        return has_devices

    def is_weighed(self, resource: str) -> bool:
        return _any_match(resource, tuple(self._weights))

    def resource_unit(self, resource: str, budget: Budget) -> Size:
        """Return the size of one unit of an extended resource."""
        key = (resource, self.cluster.catalog_revision)
        if (size := self._sizes.get(key)) is not None:
            return size
        device_class = self.cluster.class_for_resource(resource)
        class_name = device_class.name if device_class else resource.removeprefix(CLASS_RESOURCE_PREFIX)
        by_class = device_class or class_name != resource
        if not by_class and not self._names_resource(resource):
            return NOTHING  # Not kept: a pod can have thousands of such names.
        size = self.size_of(SubRequest("", class_name), budget) if by_class else NOTHING
        if self._names_resource(resource) or size.devices:
            size = Size(1, self._weight(resource, size.cards if size.devices else 1))
        return self._sizes.put(key, size)

    def size_of(self, subrequest: SubRequest, budget: Budget) -> Size:
        """Return the most that a subrequest could take. `budget` pays for its own selectors, and for nothing else.

        If those need more than `budget` has, the answer is the worst case and `budget` is left exhausted.
        """
        key = (subrequest.device_class, subrequest.selectors, subrequest.count is None)
        if (size := self._sizes.get((key, revision := self.cluster.catalog_revision))) is None:
            single = SubRequest("", subrequest.device_class, subrequest.selectors, subrequest.count and 1)
            size = self._try_size_of(single, budget if single.selectors else Budget.unlimited(budget.pause))
            size = self._worst_case(single) if size is None else self._sizes.put((key, revision), size)
        times = subrequest.count or 1
        return size if times == 1 else Size(times * size.devices, times * size.cards)

    def size_of_allocated(self, allocated_device: AllocatedDevice, subrequest: SubRequest, budget: Budget) -> Size:
        """Return what an allocated device counts for. A device that has never been seen is a whole card."""
        pool = self.cluster.known_pools.pool_of(allocated_device)
        named = self._names_class(subrequest.device_class)
        position = pool.positions[allocated_device.device] if pool else 0
        try:
            if pool is None:
                counts = named or self._may_have_driver(allocated_device.pool[0], _for_policy(budget))
            else:
                counts = named or bool(union(self._mask(pool.layout, budget, pool.unique_values)) >> position & 1)
        except Exhausted:
            counts = True
        cards = pool.layout.cards[position] if pool else 1
        return Size(1, self._weight(subrequest.device_class, cards)) if counts else NOTHING

    def guesses_at(self, class_name: str) -> bool:
        """Return whether requests for the class count only because there is no such class to look at."""
        return class_name not in self.cluster.classes and not self._names_class(class_name)

    def devices_in(self, layout: Layout, budget: Budget) -> int:
        return union(self._mask(layout, budget))

    def covers_nvidia(self, budget: Budget) -> bool:
        revision, covers = self._covers_nvidia
        if revision != self.cluster.catalog_revision:
            revision, names = self.cluster.catalog_revision, (*self.resources, *self._classes, self._selector or "")
            layouts = [layout for layout in self.cluster.known_pools.layouts if layout.driver == "gpu.nvidia.com"]
            covers = any("nvidia" in name for name in names) or self._names_resource("nvidia.com/gpu")
            covers = covers or any(self.devices_in(layout, budget) for layout in layouts)
            self._covers_nvidia = revision, covers
        return covers

    def _try_size_of(self, subrequest: SubRequest, budget: Budget) -> Size | None:
        """Return the subrequest's size, or None if the budget does not suffice.

        After a failure, it is tried again only with more steps, or with a full budget and a new catalog.
        """
        revision = self.cluster.catalog_revision
        failed_with, failed_at = self._failures.get(subrequest) or (-1, revision)
        with budget.portion(STEPS_PER_SIZE) as portion:
            steps = portion.left
            if steps > failed_with or (steps == STEPS_PER_SIZE and failed_at != revision):
                try:
                    size = self._size_of(subrequest, portion)
                except Exhausted:
                    self._failures.put(subrequest, (steps, revision))
                else:
                    if failed_with >= 0:
                        self._failures.put(subrequest, (-1, revision))
                    return size
            elif steps < STEPS_PER_SIZE:
                portion.left = -1
        return None

    def _worst_case(self, subrequest: SubRequest) -> Size:
        revision, heaviest = self._heaviest
        if revision != self.cluster.catalog_revision:
            heaviest = max((card for layout in self.cluster.known_pools.layouts for card in layout.cards), default=1)
            self._heaviest = self.cluster.catalog_revision, heaviest
        return self._unseen(subrequest, max(heaviest, 1))

    def _size_of(self, subrequest: SubRequest, budget: Budget) -> Size:
        device_class = self.cluster.classes.get(subrequest.device_class)
        named = self._names_class(subrequest.device_class)
        if device_class is None:
            return self._unseen(subrequest) if named or self._may_become_ours(subrequest.device_class) else NOTHING
        selectors = (*device_class.selectors, *subrequest.selectors)
        layouts, for_class = list(self.cluster.known_pools.layouts), _for_policy(budget)
        for layout in layouts if subrequest.selectors else ():
            select(device_class.selectors, layout, for_class)  # Remembered, so that the tenant does not pay for these.
        reach = {layout: devices for layout in layouts if (devices := could_match(select(selectors, layout, budget)))}
        if not reach:
            return self._unseen(subrequest) if named or self._may_overlap(device_class, for_class) else NOTHING
        masks = {layout: self._mask(layout, budget) for layout in reach}
        if not named and any(devices & ~masks[layout][0] for layout, devices in reach.items()):
            # Not an alias of the named classes, so only the selector can take it in.
            reach = {layout: devices & masks[layout][1] for layout, devices in reach.items()}
        cards = {layout: [layout.cards[position] for position in members(devices)] for layout, devices in reach.items()}
        if not any(cards.values()):
            return NOTHING
        if subrequest.count is None:
            return self._size_of_all(subrequest, cards)
        heaviest = max(max(card, default=0) for card in cards.values())
        return Size(subrequest.count, subrequest.count * self._weight(subrequest.device_class, heaviest))

    def _size_of_all(self, subrequest: SubRequest, cards: dict[Layout, list[Amount]]) -> Size:
        if any(layout.driver in self.cluster.known_pools.never_whole for layout in cards):
            return self._unseen(subrequest)
        nodes = [[view.layout for view in hardware.pool_views] for hardware in self.cluster.availability.equipped]
        offers = [[card for layout in node for card in cards.get(layout, ())] for node in nodes] + [*cards.values()]
        devices = min(max(map(len, offers)), MOST_DEVICES_PER_CLAIM)
        weighed = max(sum(self._weight(subrequest.device_class, fraction) for fraction in offer) for offer in offers)
        return Size(devices, weighed)

    def _unseen(self, subrequest: SubRequest, cards: Amount = 1) -> Size:
        return Size(subrequest.most_devices, subrequest.most_devices * self._weight(subrequest.device_class, cards))

    def _mask(self, layout: Layout, budget: Budget, unique_values: UniqueValues | None = None) -> tuple[int, int]:
        """Return bitsets of the layout's devices in the named classes, and of those that the selector picks.

        A selector that is too costly picks all of them.
        """
        key = (layout, self.cluster.class_revision)
        if not self._too_costly_for_policy.get(key):
            try:
                return self._exact_mask(layout, _for_policy(budget), unique_values)
            except Exhausted:
                self._too_costly_for_policy.put(key, True)
        return 0, (1 << len(layout.devices)) - 1

    def _exact_mask(self, layout: Layout, budget: Budget, unique_values: UniqueValues | None) -> tuple[int, int]:
        key = (layout, self.cluster.catalog_revision)
        if (masks := self._masks.get(key)) is None:
            named = [
                device_class for device_class in self.cluster.classes.values() if self._names_class(device_class.name)
            ]
            in_classes = union(could_match(select(device_class.selectors, layout, budget)) for device_class in named)
            masks = self._masks.put(key, (in_classes, self._selected(layout, budget, None)))
        if unique_values and self._selector and select((self._selector,), layout, budget).by_unique_value:
            return masks[0], self._selected(layout, budget, unique_values)
        return masks

    def _selected(self, layout: Layout, budget: Budget, unique_values: UniqueValues | None) -> int:
        if self.is_default:
            return (1 << len(layout.devices)) - 1 if layout.driver in GPU_DRIVERS else 0
        if self._selector is None:
            return 0
        selection = select((self._selector,), layout, budget, unique_values)
        # A device that lacks an attribute is of another sort, unless no device has it: then the policy is in doubt.
        doubtful = (
            devices for devices, why in selection.failures if not _lacks_key(why.error) or self._has_misspelling(layout)
        )
        return selection.matches | selection.by_unique_value | union(doubtful)

    def _has_misspelling(self, layout: Layout) -> bool:
        published = set().union(*(layout.value_names for layout in self.cluster.known_pools.layouts))
        reads = compile_selector(self._selector or "").reads or ()
        return any(name not in published and name.startswith(f"{layout.driver}/") for _, name in reads)

    def _names_resource(self, resource: str) -> bool:
        if resource in NEVER_COUNTED:
            return False
        is_class = resource.startswith(CLASS_RESOURCE_PREFIX) or self.cluster.class_for_resource(resource)
        if is_qualifier(resource) and not is_class:
            # A policy that singles one out, by name or by weight, is a limit on that amount.
            singled_out = tuple(pattern for pattern in self.resources if is_qualifier(pattern.rstrip("*")))
            return _any_match(resource, self.resources if self._weights.get(resource) else singled_out)
        return any(_any_match(name, self.resources) for name in (resource, *monitored_by(resource)))

    def _names_class(self, name: str) -> bool:
        device_class = self.cluster.classes.get(name)
        resources = (CLASS_RESOURCE_PREFIX + name, *((device_class.extended_resource,) if device_class else ()))
        return _any_match(name, self._classes) or any(map(self._names_resource, filter(None, resources)))

    def _may_become_ours(self, missing_class: str) -> bool:
        """Return whether a class that does not exist yet could have devices in the scope.

        It could be for anything. With no cluster to look at, its name decides.
        """
        if self.is_default and not self.cluster.classes:
            return "gpu" in missing_class or "mig" in missing_class
        return self.is_default or self._selector is not None

    def _may_overlap(self, device_class: DeviceClass, budget: Budget) -> bool:
        """Return whether the class and this scope could mean the same driver. No published device can show it."""
        drivers = {*GPU_DRIVERS, *(name for text in device_class.selectors for name in DOMAIN_LITERAL.findall(text))}
        possible = [driver for driver in drivers if may_select_driver(device_class.selectors, driver, budget)]
        return any(self._may_have_driver(driver, budget) for driver in possible or drivers)

    def _may_have_driver(self, driver: str, budget: Budget) -> bool:
        if self.is_default:
            return driver in GPU_DRIVERS
        if self._selector is None:
            return False
        mentioned = DOMAIN_LITERAL.findall(self._selector)
        return driver in mentioned if mentioned else may_select_driver((self._selector,), driver, budget)

    def _weight(self, name: str, otherwise: Amount) -> Amount:
        if name == UNREAD:
            return max([1, *self._weights.values()])
        if name in self._weights:
            return self._weights[name]
        return next((weight for pattern, weight in self._weights.items() if fnmatchcase(name, pattern)), otherwise)


def _for_policy(budget: Budget) -> Budget:
    """Return a fresh budget for an administrator's selectors. They run once for all tenants, so no tenant pays."""
    return Budget(STEPS_PER_SIZE, budget.pause)


def could_match(selection: Selection) -> int:
    not_understood = (devices for devices, why in selection.failures if not isinstance(why.error, EvalError))
    return selection.matches | selection.by_unique_value | union(not_understood)


def _lacks_key(error: Exception) -> bool:
    return isinstance(error, EvalError) and error.missing_key is not None


def _any_match(name: str, patterns: tuple[str, ...]) -> bool:
    return name == UNREAD or bool(patterns and _any_of(patterns).match(name))


@lru_cache(maxsize=256)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))
