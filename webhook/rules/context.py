"""`PolicyContext`, which joins the policies to the cluster, and keeps the indexes that depend on both."""

from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.dra.claims import ClaimSpec
from webhook.model.memo import Memo
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.pods.pod import MIRROR_ANNOTATION, Pod
from webhook.model.pods.podspec import MOST_POD_SUBREQUESTS
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Devices
from webhook.policy.matching import MatchInput
from webhook.policy.policies import Policies
from webhook.rules.backlog import Backlog
from webhook.rules.count import count_pod, resource_items
from webhook.rules.device_scope import STEPS_PER_SIZE, DeviceScope
from webhook.rules.exemptions import NO_EXEMPTIONS, OFF_LABEL, SYSTEM_NAMESPACES, Exemptions
from webhook.rules.node_scope import NodeScope

if TYPE_CHECKING:
    from webhook.rules.context_index import Index

DEFAULT_NAMESPACE = "gpuwarden"
STEPS_PER_STORED_POD = 10_000
"""The budget for counting a pod where nothing may pause. Its selectors have usually been run before."""
STALE_SECONDS = 60
"""A cache this old is no ground for a refusal, a booking or an eviction."""

T = TypeVar("T", bound="Index")


class PolicyContext:
    """One set of policies and the cluster, which changes underneath it. A change of policy makes a new context.

    Whoever uses it across a pause enters it with `with`. Its indexes are closed when the last user leaves.
    """

    def __init__(
        self,
        policies: Policies,
        cluster: ClusterState,
        own_namespace: str = DEFAULT_NAMESPACE,
        exempt: Exemptions = NO_EXEMPTIONS,
        cache_age: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self.policies, self.cluster, self.own_namespace, self.cache_age = policies, cluster, own_namespace, cache_age
        self._exempt_names = frozenset((*SYSTEM_NAMESPACES, own_namespace, *exempt.names))
        self._exempt_labels = exempt.labels
        self.is_outdated = False
        """An exclusion has expired since the first index was built."""
        self.backlog = Backlog(cluster)
        self._users = 1
        self._scopes: dict[str, DeviceScope] = {}
        self._indexes: dict[int, dict[type[Index], Any]] = {}
        self._warmed: Memo[tuple[ClaimSpec, int], bool] = Memo(1024)
        self._node_scopes: dict[LabelRequirements, NodeScope] = {}
        self.spares = [spare.cluster for check in policies.of(CapacityCheck) for spare in check.spec.scaled_to_zero]
        """For each node that an autoscaler can add, a cluster of it alone."""
        self._nodes_seen: tuple[int, object] = -1, None
        self._counts_fractions = False
        for policy in policies:
            self.scope(policy.spec.devices)

    def __enter__(self) -> Self:
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up one use of the context. The last user to do so closes its indexes."""
        self._users -= 1
        while self._indexes and not self._users:
            for index in self._indexes.popitem()[1].values():
                index.close()

    def with_policies(self, policies: Policies, cluster: ClusterState | None = None) -> "PolicyContext":
        """Return a context with the same exemptions and other policies, for this cluster or a copy of it."""
        exempt = Exemptions(tuple(self._exempt_names), self._exempt_labels)
        return PolicyContext(policies, cluster or self.cluster, self.own_namespace, exempt)

    def scope(self, devices: Devices) -> DeviceScope:
        if devices.cache_key not in self._scopes:
            nodes = self.node_scope(devices.node_requirements) if devices.node_requirements else None
            self._scopes[devices.cache_key] = DeviceScope(devices, self.cluster, nodes, self.spares)
            self._counts_fractions |= self._scopes[devices.cache_key].counts_fractions
        return self._scopes[devices.cache_key]

    def node_scope(self, requirements: LabelRequirements) -> NodeScope:
        if requirements not in self._node_scopes:
            self._node_scopes[requirements] = NodeScope(requirements, self.cluster, self.spares)
        return self._node_scopes[requirements]

    @property
    def selects_nodes(self) -> bool:
        """Return whether some policy counts only the devices on certain nodes."""
        return bool(self._node_scopes)

    def recount_for_nodes(self) -> None:
        """Mark the pods that have no devices yet for a recount, if a change of nodes may change what they count."""
        if not (self.selects_nodes or self._counts_fractions):
            return
        cluster, scopes, (revision, before) = self.cluster, self._node_scopes.values(), self._nodes_seen
        offers = [scope.hardware for scope in scopes], self._counts_fractions and self._units_offered()
        self._nodes_seen = cluster.known_labels.revision + cluster.shared_units.revision, offers
        if before != offers:
            cluster.mark_unserved_dirty()
        elif revision != self._nodes_seen[0] and (self.selects_nodes or not cluster.shared_units.are_all_whole):
            unbound = cluster.unbound_device_pods.items()
            cluster.mark_dirty([key for key, pod in unbound if pod.spec.node_constraints.names_nodes])

    def _units_offered(self) -> set[object]:
        """Return each size of a shared unit, with whether it occurs inside and outside each node selector."""
        selected = [scope.nodes for scope in self._node_scopes.values()]
        return {
            (
                resource,
                unit,
                *((bool(nodes & selected_nodes), bool(nodes & ~selected_nodes)) for selected_nodes in selected),
            )
            for resource, units in self.cluster.shared_units.nodes_with.items()
            for unit, nodes in units.items()
        }

    def index(self, kind: type[T], now: datetime) -> T:
        """Return the context's index of this kind. It is built on first use, and again when an exclusion has expired.

        This is also where every index learns that time has passed.
        """
        self.cluster.advance(now)
        indexes = self._indexes.setdefault(self.policies.expired_exclusions(now), {})
        self.is_outdated = len(self._indexes) > 1
        if kind not in indexes:
            indexes[kind] = kind(self, now)
        return cast(T, indexes[kind])

    def warm_resources(self, pod: Pod, pause: Pause) -> None:
        for scope in list(self._scopes.values()) if pod.spec.has_many_resources else ():
            resource_items(pod.spec, scope, Budget.unlimited(pause))

    def warm_selector_cache(self, pod: Pod, pause: Pause) -> None:
        """Run the selectors of a pod's claims now, with pauses, so that counting it later needs none."""
        self.warm_resources(pod, pause)
        claims = [claim for ref in pod.spec.claims if (claim := resolve_claim(pod, ref, self.cluster))]
        sizes = accumulate(len(claim.spec.subrequests) for claim in claims)
        read = (claim for claim, size in zip(claims, sizes, strict=True) if size <= MOST_POD_SUBREQUESTS)
        keys = [(claim.spec, self.cluster.catalog_revision) for claim in read if not claim.allocation]
        for key in (key for key in keys if not self._warmed.get(key)):
            for scope in list(self._scopes.values()):
                budget = Budget(4 * STEPS_PER_SIZE, pause)
                for subrequest in key[0].subrequests:
                    scope.size_of(subrequest, budget)
            self._warmed.put(key, True)

    def evaluate(self, pod: Pod, pause: Pause) -> int:
        """Run a stored pod's conditions and selectors with full budgets, and return the steps taken.

        The results are cached, where the indexes find them.
        """
        revision, total = self.cluster.catalog_revision, Budget.unlimited(pause)
        steps, match_input, is_conclusive = total.left, self.match_input_of(pod, total), True
        for match in (match for policy in self.policies for match in policy.spec.stored_pod_matches().values()):
            if match:
                match.matches(match_input, on_error=True)
        for scope in list(self._scopes.values()):
            with total.portion(4 * STEPS_PER_SIZE) as budget:
                count_pod(pod, scope, budget)
            count_pod(pod, scope, nothing := Budget(0))
            is_conclusive &= nothing.left >= 0
        self.backlog.done(pod, revision, is_conclusive)
        return steps - total.left

    @property
    def is_off(self) -> bool:
        return self.cluster.labels_of_namespace(self.own_namespace).get(OFF_LABEL) == "true"

    def exempts(self, namespace: str) -> bool:
        if namespace in self._exempt_names:
            return True
        labels = self._exempt_labels and self.cluster.labels_of_namespace(namespace)
        return bool(labels and any(label.is_among(labels) for label in self._exempt_labels))

    def exempt_namespaces(self, pace: Budget) -> set[str]:
        names = set(self._exempt_names)
        for name in list(self.cluster.namespace_labels) if self._exempt_labels else ():
            pace.spend(3)
            if self.exempts(name):
                names.add(name)
        return names

    def is_exempt(self, pod: Pod) -> bool:
        """Return whether a stored pod is in an exempt namespace or is a static pod's mirror."""
        return self.exempts(pod.namespace) or (MIRROR_ANNOTATION in pod.annotations and pod.controller_kind == "Node")

    def match_input_of(self, pod: Pod, budget: Budget | None = None) -> MatchInput:
        """Return what a policy's `match` sees of a stored pod. Who created the pod is no longer known."""
        request = {"operation": "CREATE", "namespace": pod.namespace, "name": pod.name}
        decoded: Json = {}

        def variables() -> Json:
            if not decoded:  # Once for all the conditions that ask: a pod can be megabytes.
                decoded.update(object=pod.as_object(), request=request)
            return decoded

        labels = self.cluster.labels_of_namespace(pod.namespace)
        return MatchInput(pod.namespace, labels, pod.labels, variables, pod, budget)
