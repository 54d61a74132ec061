"""The count of the devices that a pod asks for, by extended resource or by claim. Every policy uses it.

How containers, sidecars and init containers add up is in `model/pods/effective_requests.py`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import MOST_OFFERS_READ
from webhook.model.budget import Budget, paced
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM, Allocation, Claim, Request
from webhook.model.errors import FieldPath
from webhook.model.nodes.shared_units import HAMI_AMOUNTS, may_be_shared
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import MOST_POD_SUBREQUESTS, ClaimRef, Container, PodSpec
from webhook.model.quantity import Amount
from webhook.model.resources import UNREAD
from webhook.rules.card_fractions import shared_cards
from webhook.rules.device_scope import NOTHING, DeviceScope, Size
from webhook.rules.node_scope import NodeScope
from webhook.rules.vendors import amount_of, is_monitoring

MOST_CONTAINERS_SIZED = 64
"""In a pod with more containers that have devices, every unit counts as a whole card."""

FindClaim = Callable[[Pod, ClaimRef], Claim | None]


class Item(Struct, gc=False):
    """One extended resource, or one request of a claim."""

    name: str
    claim: str
    """The pod's name for the claim; empty for an extended resource."""
    shared_as: str
    """The key of a claim that other pods may have too, and that totals count once."""
    devices: int
    cards: Amount
    admin_access: bool
    missing_class: str = ""
    """A DeviceClass that does not exist, but for which the request would count less."""
    fewest: int = 0
    """The devices of its smallest alternative. 0 if it has no choice."""


class Count(Struct, gc=False):
    items: tuple[Item, ...]
    aliases: Mapping[str, str] = {}
    """For a claim that the pod names twice, the later name and the first."""
    _by_source: dict[tuple[str, str], int] | None = None

    @property
    def devices(self) -> int:
        return sum([item.devices for item in self.items])

    @property
    def fewest_devices(self) -> int:
        return sum([item.fewest or item.devices for item in self.items])

    @property
    def cards(self) -> Amount:
        return sum([item.cards for item in self.items])

    def without_admin_access(self) -> "Count":
        ordinary = [item for item in self.items if not item.admin_access]
        return self if len(ordinary) == len(self.items) else Count(tuple(ordinary), self.aliases)

    def in_container(self, container: Container) -> int:
        """Return the devices that one container uses.

        The time taken depends on that container alone, since a pod can have a hundred thousand.
        """
        if self._by_source is None:
            self._by_source = {}
            for item in self.items:
                self._by_source[item.claim, item.name] = item.devices
                if item.claim:
                    self._by_source[item.claim, ""] = self._by_source.get((item.claim, ""), 0) + item.devices
        devices_by_source = self._by_source
        devices = sum(
            [amount_of(name, container.extended) for name in container.extended if ("", name) in devices_by_source]
        )
        uses = self._uses(container)
        return devices + sum([devices_by_source.get(use, 0) for use in uses if not use[1] or (use[0], "") not in uses])

    def part_of(self, container: Container) -> "Count":
        """Return the items that one container uses, with the container's own amounts of extended resources."""
        uses, container_resources = self._uses(container), container.extended
        resources = (
            replace(item, devices=amount_of(item.name, container_resources))
            for item in self.items
            if not item.claim and item.name in container_resources
        )
        requests = (item for item in self.items if item.claim and uses & {(item.claim, ""), (item.claim, item.name)})
        return Count((*resources, *requests))

    def _uses(self, container: Container) -> set[tuple[str, str]]:
        return {(self.aliases.get(use.name, use.name), use.request) for use in container.claims}


def count_pod(pod: Pod, scope: DeviceScope, budget: Budget, find_claim: FindClaim | None = None) -> Count:
    """Return the devices in the scope that a pod asks for.

    A claim or template that does not exist yet counts nothing: it is checked against its pods when it arrives.
    """
    if not scope.includes(pod):
        return Count(())
    items = [*resource_items(pod.spec, scope, budget)] if pod.spec.extended else []
    if scope.nodes and not (pod.node or pod.spec.has_many_resources):
        items = [item for item in items if scope.may_offer(item.name, budget)]
    if items and scope.counts_fractions and _is_small(pod.spec):
        items = [_as_fraction(item, pod, scope) for item in items]
    aliases: dict[str, str] = {}
    first_names: dict[str, str] = {}
    subrequests = 0
    for ref in pod.spec.claims and paced(pod.spec.claims, budget.pause):
        claim = find_claim(pod, ref) if find_claim else resolve_claim(pod, ref, scope.cluster)
        if not ref.resource_claim_name:
            offered = scope.cluster.claims_offered(pod.namespace, pod.uid, ref.name)
            if len(offered) > MOST_OFFERS_READ:
                items.append(_largest_possible(ref.name, scope, budget))
                continue
            claim = _largest(claim, offered, scope, budget)
        if claim and ref.resource_claim_name and first_names.setdefault(claim.key, ref.name) != ref.name:
            aliases[ref.name] = first_names[claim.key]
            continue
        candidates, shared_as = [claim] if claim else [], claim.key if claim and ref.resource_claim_name else ""
        if pod.pod_group and not ref.resource_claim_name:
            groups = scope.cluster.pod_groups
            shared_as, adoptable = groups.shared_key(pod, ref, claim), groups.adoptable(pod, ref)
            if len(adoptable) > 2:
                items.append(_largest_possible(ref.name, scope, budget))
                continue
            candidates += (group_claim for group_claim in adoptable if group_claim is not claim)
        if scope.nodes and not pod.node:
            candidates = [candidate for candidate in candidates if _may_be_on(scope.nodes, candidate.allocation)]
        subrequests += sum([len(candidate.spec.subrequests) for candidate in candidates])
        unread = subrequests > MOST_POD_SUBREQUESTS
        counts = [[*_claim_items(candidate, ref.name, scope, budget, unread, shared_as)] for candidate in candidates]
        items += counts[0] if len(counts) == 1 else max(counts, key=_weight, default=[])
    return Count(tuple(items), aliases)


def _is_small(spec: PodSpec) -> bool:
    return not spec.has_many_resources and len(spec.containers) <= MOST_CONTAINERS_SIZED


def _as_fraction(item: Item, pod: Pod, scope: DeviceScope) -> Item:
    if not may_be_shared(item.name) or scope.is_weighed(item.name):
        return item
    return replace(item, cards=shared_cards(pod, item.name, item.cards, scope))


def _weight(items: list[Item]) -> tuple[Amount, int]:
    return sum(item.cards for item in items), sum(item.devices for item in items)


def _largest_possible(name: str, scope: DeviceScope, budget: Budget) -> Item:
    cards = MOST_DEVICES_PER_CLAIM * scope.resource_unit(UNREAD, budget).cards
    return Item("any", name, "", MOST_DEVICES_PER_CLAIM, cards, False)


def resource_items(spec: PodSpec, scope: DeviceScope, budget: Budget) -> list[Item]:
    """Return an item for each of the pod's extended resources that the scope counts.

    The result is cached for a pod with very many resources, because an index cannot pause while it counts a pod.
    """
    revision, items = scope.cluster.catalog_revision, []
    if (is_large := spec.has_many_resources) and (cached := scope.large_pods.get(spec)) and cached[0] == revision:
        return cached[1]
    for resource, amount in paced(spec.extended.items(), budget.pause) if is_large else spec.extended.items():
        unit = scope.resource_unit(resource, budget)
        if unit.devices:
            taken = (
                max(amount, int(spec.reserved(partial(amount_of, resource)))) if resource in HAMI_AMOUNTS else amount
            )
            items.append(Item(resource, "", "", taken, taken * unit.cards, is_monitoring(resource)))
    if is_large:
        scope.large_pods[spec] = revision, items
    return items


def count_claim(claim: Claim, scope: DeviceScope, budget: Budget) -> Count:
    return Count(tuple(_claim_items(claim, claim.name or "claim", scope, budget)))


def path_of(item: Item, pod: Pod) -> FieldPath:
    """Return the field of the pod that asks for the item."""
    if item.claim:
        return ("spec", "resourceClaims", [ref.name for ref in pod.spec.claims].index(item.claim))
    for container in pod.spec.containers:
        if item.name in container.extended:
            return (*container.path, "resources", "limits", item.name)
    return ("spec", "overhead", item.name)


def _largest(claim: Claim | None, offered: Iterable[Claim], scope: DeviceScope, budget: Budget) -> Claim | None:
    """Return the largest of the claim and those offered to the pod, which may adopt any without a review."""
    if not (other_claims := [offer for offer in offered if offer is not claim]):
        return claim
    counts = {candidate: count_claim(candidate, scope, budget) for candidate in (claim, *other_claims) if candidate}
    return max(counts, key=lambda candidate: (counts[candidate].cards, counts[candidate].devices))


def _claim_items(
    claim: Claim, name: str, scope: DeviceScope, budget: Budget, unread: bool = False, shared_as: str = ""
) -> Iterator[Item]:
    """Yield an item for each request that has devices in the scope.

    With `unread`, every request counts as its largest alternative, of the heaviest devices.
    """
    for request in claim.spec.requests:
        if unread:
            most = max([subrequest.most_devices for subrequest in request.subrequests])
            size = Size(most, most * scope.resource_unit(UNREAD, budget).cards)
        else:
            size = _allocated(claim, request, scope, budget) if claim.allocation else _asked(request, scope, budget)
        if size.devices:
            admin_access = request.subrequests[0].admin_access
            missing_class = "" if claim.allocation else _missing_class(request, size, scope, budget)
            has_choice = len(request.subrequests) > 1 and not (unread or claim.allocation)
            fewest = _fewest(request, scope, budget) if has_choice else 0
            yield Item(request.name, name, shared_as, size.devices, size.cards, admin_access, missing_class, fewest)


def _fewest(request: Request, scope: DeviceScope, budget: Budget) -> int:
    return min(filter(None, (scope.size_of(subrequest, budget).devices for subrequest in request.subrequests)))


def _may_be_on(nodes: NodeScope, allocation: Allocation | None) -> bool:
    """Return whether the allocation may be on these nodes. Devices that many nodes reach count where the pod does."""
    terms = allocation.nodes.node_selector_terms if allocation and allocation.nodes else ()
    names = [field.values for term in terms for field in term.match_fields if field.operator == "In"]
    return len(terms) != 1 or all(any(map(nodes.includes_node, values)) for values in names)


def _missing_class(request: Request, size: Size, scope: DeviceScope, budget: Budget) -> str:
    guessed = [subrequest for subrequest in request.subrequests if scope.guesses_at(subrequest.device_class)]
    if not guessed:
        return ""
    known_sizes = (
        scope.size_of(subrequest, budget).devices for subrequest in request.subrequests if subrequest not in guessed
    )
    largest = max(guessed, key=lambda subrequest: scope.size_of(subrequest, budget).devices)
    return largest.device_class if max(known_sizes, default=0) < size.devices else ""


def _asked(request: Request, scope: DeviceScope, budget: Budget) -> Size:
    sizes = [scope.size_of(subrequest, budget) for subrequest in request.subrequests]
    if scope.nodes:
        asked = zip(request.subrequests, sizes, strict=True)
        sizes = [
            size if size.devices and scope.may_serve(subrequest, budget) else NOTHING for subrequest, size in asked
        ]
    return Size(max(size.devices for size in sizes), max(size.cards for size in sizes))


def _allocated(claim: Claim, request: Request, scope: DeviceScope, budget: Budget) -> Size:
    by_name = {subrequest.name: subrequest for subrequest in request.subrequests}
    total = NOTHING
    for device in claim.allocation.allocated_devices if claim.allocation else ():
        if subrequest := by_name.get(device.request):
            size = scope.size_of_allocated(device, subrequest, budget)
            total = size if total is NOTHING else Size(total.devices + size.devices, total.cards + size.cards)
    return total
