"""The `quotas` of the FairShares in one tree.

Kueue charges a workload to the one flavor that it chose, and only from those that the ClusterQueue lists. gpuwarden
charges a pod to every quota of the tree that selects its node, and not at all where none does. So the node selectors
of each leaf are made to divide the nodes, and the parts that Kueue would not give it get a quota of zero.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice

import msgspec

from webhook.kueue.cohorts import Branch, unique_name
from webhook.kueue.objects import FlavorQuota, KueueQueue
from webhook.kueue.reading import KueueSetup
from webhook.kueue.resources import DeviceSort, united, written_amount
from webhook.kueue.selectors import NodeLabels, having, nodes_outside
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.quantity import Amount
from webhook.model.text import listed

MOST_QUOTAS = 32
OTHER_DEVICES = "other-devices"


@dataclass(eq=False)
class _Pool:
    """One quota name in a tree: the flavors of a resource that gpuwarden cannot tell apart."""

    resource: str
    sort: DeviceSort | None
    labels: NodeLabels
    flavors: set[str] = field(default_factory=set)
    name: str = ""


class TreeQuotas:
    def __init__(self, root: Branch, setup: KueueSetup, sorts: Mapping[str, DeviceSort]) -> None:
        self._setup, self._sorts = setup, sorts
        self._pools: dict[tuple[str, LabelRequirements], _Pool] = {}
        for quota in (quota for branch in root.walk() for quota in branch.queue.quotas):
            self._pool_of(quota).flavors.add(quota.flavor)
        self._totals = _nominal_below(root)
        self._names = {OTHER_DEVICES}
        for pool in sorted(self._pools.values(), key=lambda pool: (pool.resource, min(pool.flavors))):
            short = f"{min(pool.flavors)[:200]}-{pool.resource.rpartition('/')[2]}"
            pool.name = unique_name(short if pool.sort else pool.resource, self._names)
        self._names.remove(OTHER_DEVICES)

    def of(self, branch: Branch) -> list[Json]:
        """Return the quotas of the branch's FairShare, and report where they differ from Kueue's."""
        queue, owned = branch.queue, dict[_Pool, list[FlavorQuota]]()
        for quota in queue.quotas:
            owned.setdefault(self._pool_of(quota), []).append(quota)
        self._report_added_up(queue, owned)
        quotas = [self._listed_quota(branch, pool, owned) for pool in owned]
        if not queue.is_cohort:
            zero_quotas = [zero for pool in self._pools.values() if (zero := self._zero_quota(queue, pool, owned))]
            if zero_quotas:
                queue.remarks.append("It may not borrow what the ClusterQueue does not list, hence the quotas of zero.")
            if queue.borrows_before_next_flavor and branch.parent and _has_choice_of_flavors(owned):
                queue.remarks.append("It uses its own quota of a later flavor before it borrows, unlike in Kueue.")
            quotas += zero_quotas
        if branch.parent is None and (other_devices := list(self._other_devices())):
            queue.remarks.append(f"{OTHER_DEVICES} keeps workloads off the devices that no flavor here gives.")
            quotas += other_devices
        if excess := [quota["name"] for quota in quotas[MOST_QUOTAS:]]:
            outcome = f"{listed(excess, len(excess))} are left out, and do not limit it"
            queue.report("resourceGroups", f"a FairShare has at most {MOST_QUOTAS} quotas, so {outcome}")
        return quotas[:MOST_QUOTAS]

    def _pool_of(self, quota: FlavorQuota) -> _Pool:
        sort = self._sorts.get(quota.resource)
        labels = self._setup.flavor(quota.flavor).labels if sort else {}
        return self._pools.setdefault((quota.resource, having(labels)), _Pool(quota.resource, sort, labels))

    def _listed_quota(self, branch: Branch, pool: _Pool, owned: Mapping[_Pool, list[FlavorQuota]]) -> Json:
        """Return the FairShare's quota for a pool that the ClusterQueue or Cohort lists."""
        per_card = pool.sort.per_card if pool.sort else 1
        amounts = self._amounts(branch, pool, owned[pool]).items()
        quota: Json = {"name": pool.name, **({} if pool.sort else {"resource": pool.resource})}
        quota |= {key: written_amount(Fraction(amount) / per_card) for key, amount in amounts if amount is not None}
        if pool.sort is None:
            return quota
        rivals = (other for other in owned if other.resource == pool.resource and other is not pool)
        inner_labels = [other.labels for other in rivals if pool.labels.items() < other.labels.items()]
        nodes, *further = islice(nodes_outside(pool.labels, inner_labels), 2)
        if inner_labels and not branch.queue.is_cohort:
            outcome = "count against both" if further else "count only against that"
            owned[pool][0].flavor_section.report((), f"its nodes include another flavor's, and pods there {outcome}")
        quota["devices"] = pool.sort.written(having(pool.labels) if further else nodes)
        toleration = (
            toleration
            for flavor_quota in owned[pool]
            for toleration in self._setup.flavor(flavor_quota.flavor).tolerations
        )
        if not branch.queue.is_cohort and (tolerations := list(map(msgspec.structs.asdict, dict.fromkeys(toleration)))):
            quota["tolerations"] = [{key: text for key, text in parts.items() if text} for parts in tolerations]
        return quota

    def _amounts(self, branch: Branch, pool: _Pool, quotas: list[FlavorQuota]) -> dict[str, Amount | None]:
        """Return the sums over a pool's flavors. A flavor without a limit adds all that it could borrow or lend."""
        below, resource = _nominal_below(branch), pool.resource
        borrowing = {quota.flavor: quota.borrowing_limit for quota in quotas if quota.borrowing_limit is not None}
        lending = {quota.flavor: quota.lending_limit for quota in quotas if quota.lending_limit is not None}
        usable = pool.flavors if branch.queue.is_cohort else {quota.flavor for quota in quotas}
        elsewhere = {
            flavor: self._totals.get((flavor, resource), 0) - below.get((flavor, resource), 0) for flavor in usable
        }
        borrowed = sum(borrowing.get(flavor, elsewhere[flavor]) for flavor in usable)
        lent = sum(lending.get(flavor, below.get((flavor, resource), 0)) for flavor in usable)
        return {
            "nominal": sum(quota.nominal for quota in quotas),
            "borrowingLimit": borrowed if borrowing or usable != pool.flavors else None,
            "lendingLimit": lent if lending else None,
        }

    def _zero_quota(self, queue: KueueQueue, pool: _Pool, owned: Mapping[_Pool, list[FlavorQuota]]) -> Json | None:
        """Return the quota that keeps a ClusterQueue from a pool that it does not list, if it needs one."""
        if pool in owned:
            return None
        listed_nodes = [other.labels for other in owned if other.resource == pool.resource]
        if self._setup.settings.ignores_undeclared and not listed_nodes:
            queue.report(
                "resourceGroups", f"Kueue ignores {pool.resource} here, but it will be borrowed from the cohort"
            )
            return None
        if pool.sort is None:
            return {"name": pool.name, "resource": pool.resource, "nominal": 0, "borrowingLimit": 0}
        parts = list(islice(nodes_outside(pool.labels, listed_nodes), 2))
        if len(parts) > 1:
            outcome = "a pod that names nodes of that flavor may run there uncounted"
            queue.report("resourceGroups", f'its flavors overlap "{min(pool.flavors)}" in several labels: {outcome}')
        # Where one of its flavors covers all these nodes, its pods must cost nothing under this name.
        free = pool.sort._replace(weights=dict.fromkeys((*pool.sort.resources, *pool.sort.classes), 0))
        devices = pool.sort.written(parts[0]) if parts else free.written(having(pool.labels))
        return {"name": pool.name, "nominal": 0, "borrowingLimit": 0, "devices": devices}

    def _other_devices(self) -> Iterator[Json]:
        """Yield quotas of zero for the input's sorts of devices, on the nodes for which the tree has no flavor."""
        closed: dict[LabelRequirements, list[DeviceSort]] = {}
        for resource, sort in self._sorts.items():
            flavors = [pool.labels for pool in self._pools.values() if pool.resource == resource]
            if flavors or not self._setup.settings.ignores_undeclared:
                for nodes in islice(nodes_outside({}, flavors), MOST_QUOTAS + 1):
                    closed.setdefault(nodes, []).append(sort)
        for nodes, sorts in closed.items():
            yield {
                "name": unique_name(OTHER_DEVICES, self._names),
                "nominal": 0,
                "devices": united(sorts).written(nodes),
            }

    def _report_added_up(self, queue: KueueQueue, owned: Mapping[_Pool, list[FlavorQuota]]) -> None:
        """Report the flavors whose quotas are added up into one."""
        resources: dict[tuple[str, bool], list[str]] = {}
        for pool in (pool for pool in owned if len(pool.flavors) > 1):
            resources.setdefault((listed(sorted(pool.flavors)), pool.sort is None), []).append(pool.resource)
        for (flavors, is_resource), names in resources.items():
            why = "a `resource` quota has no node selector" if is_resource else "they select the same nodes"
            queue.report(
                "resourceGroups", f"the flavors {flavors} become one quota for {', '.join(names)}, since {why}"
            )


def _nominal_below(branch: Branch) -> dict[tuple[str, str], Amount]:
    """Return the nominal quota of a subtree, by flavor and resource."""
    totals: dict[tuple[str, str], Amount] = {}
    for quota in (quota for member in branch.walk() for quota in member.queue.quotas):
        totals[quota.flavor, quota.resource] = totals.get((quota.flavor, quota.resource), 0) + quota.nominal
    return totals


def _has_choice_of_flavors(owned: Mapping[_Pool, list[FlavorQuota]]) -> bool:
    return any(count > 1 for count in Counter(pool.resource for pool in owned).values())
