"""One pass over the nodes, which finds a node for a pod and records why the others failed."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

from msgspec.structs import replace

from webhook.allocator.leniency import in_luckiest_order, lenient
from webhook.allocator.node_filter import NodeFilter
from webhook.allocator.peer_filter import PeerFilter, repelled_by
from webhook.allocator.problem import CompiledClaims, Problem, compile_problem
from webhook.allocator.requirements import PodClaim, PodRequirements
from webhook.allocator.search import Abort, Outcome, Pick, Solver, Undecided
from webhook.allocator.volume_filter import VolumeFilter
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, lowest, members
from webhook.model.budget import Budget
from webhook.model.dra.claims import ClaimSpec, Request, SubRequest
from webhook.model.dra.devices import DeviceClass
from webhook.model.dra.hardware import HardwareProfile
from webhook.model.dra.pools import Pool
from webhook.model.memo import MOST_BYTES, Memo, weigh
from webhook.model.nodes.availability import AllocatedState, Availability, NodeInfo
from webhook.model.resources import CLASS_RESOURCE_PREFIX
from webhook.model.storage.volumes import NO_VOLUMES

EXTENDED_RESOURCES = "extended-resources"
"""The name of the claim that the scheduler makes for extended resources served by DRA."""

_BYTES_PER_PART = 100
_BYTES_PER_STATE = 100
_REWEIGH_BYTES = 8 << 10
_MOST_RECHECKED = 8
"""Once a node is found, this many nodes that need a problem of their own are still searched for an abort."""


class SolverCache:
    """A solver, and its outcomes so far. Selectors that pick the same devices share one."""

    def __init__(self, problem: Problem) -> None:
        self.solver = Solver(problem)
        self.misfits: set[AllocatedState] = set()
        self.outcomes: dict[AllocatedState, Outcome] = {}
        self.hopeless = self.solver.hopeless
        """Whether not even an empty node would do."""
        self.bytes = _BYTES_PER_PART * (len(problem.hardware.devices) + len(problem.subrequests))

    def proves_hopeless(self, budget: Budget) -> bool:
        """Return whether the problem fails even on an empty node, in which case no other state needs a search."""
        if not (self.solver.may_abort or self.solver.all_shared):
            self.hopeless = self.outcome(AllocatedState(), budget) is None
        return self.hopeless

    def outcome(self, state: AllocatedState, budget: Budget) -> Outcome:
        if state in self.misfits:
            return None
        if (outcome := self.outcomes.get(state)) is not None:
            return outcome
        outcome = self.solver.solve(state, budget)
        before, self.bytes = self.bytes, self.bytes + _BYTES_PER_STATE + weigh(outcome)
        if before // _REWEIGH_BYTES != self.bytes // _REWEIGH_BYTES:
            _solver_caches.put(self.solver.problem, self, self.bytes)
        if outcome is None:
            self.misfits.add(state)
        else:
            self.outcomes[state] = outcome
        return outcome


class NodeGroupAttempt(NamedTuple):
    """Claims against some nodes of the same hardware."""

    claims: tuple[PodClaim, ...]
    compiled: CompiledClaims
    cache: SolverCache
    nodes: NodeSet

    def requests(self) -> list[tuple[str, tuple[SubRequest, ...]]]:
        """Return the claim name and the subrequests behind each request of the problem."""
        return [(claim.name, request.subrequests) for claim in self.claims for request in claim.spec.requests]


class NodeAllocation(NamedTuple):
    node_info: NodeInfo
    group: NodeGroupAttempt | None = None
    picks: tuple[Pick, ...] = ()


_problems: Memo[object, CompiledClaims] = Memo(4096, 4 * MOST_BYTES)
_solver_caches: Memo[Problem, SolverCache] = Memo(512, 4 * MOST_BYTES)


class Attempt:
    """One search for a node. It follows Kubernetes 1.35 and later, or with `as_1_34` the most that 1.34 might allow."""

    def __init__(
        self,
        requirements: PodRequirements,
        cluster: ClusterState,
        availability: Availability,
        among: NodeSet,
        budget: Budget,
        as_1_34: bool = False,
    ) -> None:
        self.requirements, self.cluster, self.availability, self.budget = requirements, cluster, availability, budget
        self.among, self.as_1_34 = among, as_1_34
        self.node_filter = NodeFilter(requirements, availability, among, as_1_34)
        self.served_by_dra = {
            name: device_class for name in requirements.requests if (device_class := cluster.class_for_resource(name))
        }
        self.placement: NodeAllocation | None = None
        self.aborted: tuple[NodeGroupAttempt, Abort] | None = None
        self.invalid_pool = ""
        """The invalid pool that makes the scheduler abort a request for all devices."""
        self.doubt = ""
        self.stalled = ""
        """Why the scheduler would abort for now, whichever node fits."""
        self.failed: list[NodeGroupAttempt] = []
        self.unbindable = ""
        """Why one of the pod's PersistentVolumeClaims can be bound on no node."""

    @property
    def classes(self) -> list[DeviceClass]:
        """Return the DeviceClasses that the pod may draw on.

        A class that an allocated claim outlived selects anything.
        """
        names = (subrequest.device_class for claim in self.requirements.claims for subrequest in claim.spec.subrequests)
        named = (self.cluster.classes.get(name) or DeviceClass(name) for name in names)
        return list(dict.fromkeys((*named, *self.served_by_dra.values())))

    def on_empty_cluster(self) -> "Attempt":
        empty = self.availability if self.availability.as_if_empty else self.cluster.availability_if_empty
        return Attempt(self.requirements, self.cluster, empty, self.among, self.budget, self.as_1_34)

    def on_1_34(self) -> "Attempt":
        return Attempt(self.requirements, self.cluster, self.availability, self.among, self.budget, as_1_34=True)

    def run(self, keep_allocations: bool = True) -> "Attempt":
        """Filter the nodes, group those that remain by hardware, and search once for each state of a group."""
        node_filter = self.node_filter
        node_filter.check_placement()
        node_filter.check_plugins(self.served_by_dra)
        node_filter.check_taints()
        # A pod with a nodeName goes round the scheduler. Of these rules, its kubelet checks only the host ports.
        if self.requirements.volumes is NO_VOLUMES or self.requirements.node:
            node_filter.check_resources(self.served_by_dra)
        else:
            volume_filter = VolumeFilter(node_filter, self.cluster.storage, self.budget)
            volume_filter.check_reach()
            node_filter.check_resources(self.served_by_dra)
            volume_filter.check_sharing()
            self.unbindable = volume_filter.unbindable
        if node_filter.nodes:
            self._check_peers()
        pending = tuple(claim for claim in self.requirements.claims if not (keep_allocations and self._pin(claim)))
        if not self.served_by_dra and not any(claim.spec.requests for claim in pending):
            self._place_on(node_filter.nodes)
            return self
        for claims, nodes in self._claims_by_node(pending):
            for group in self._groups(claims, nodes):
                self._search(group)
                if self.aborted or self.invalid_pool:
                    return self
        return self

    def _check_peers(self) -> None:
        requirements, availability = self.requirements, self.availability
        repelling = repelled_by(requirements, availability, self.budget)
        if not (repelling or requirements.has_peer_rules):
            return
        peer_filter = PeerFilter(self.node_filter, self.budget, availability.storage is not self.cluster.storage)
        peer_filter.check_host_ports()
        if not requirements.node:
            peer_filter.check_spread()
            peer_filter.check_affinity()
            peer_filter.check_anti_affinity()
            peer_filter.check_anti_affinity_of_others(repelling)

    def _pin(self, claim: PodClaim) -> bool:
        """Return whether the claim is already allocated, and if so keep only the nodes that its devices are on."""
        current = self.cluster.availability if self.availability.as_if_empty else self.availability
        allocation = current.allocations.get(claim.key)
        if allocation and allocation.nodes:
            nodes = self.availability.nodes.selected_by(allocation.nodes)
            self.node_filter.keep(nodes, lambda: f'claim "{claim.name}" is already allocated elsewhere')
        return allocation is not None

    def _claims_by_node(self, claims: tuple[PodClaim, ...]) -> Iterator[tuple[tuple[PodClaim, ...], NodeSet]]:
        """Yield each set of nodes with the claims to allocate there.

        A node without a device plugin for an extended resource needs one more claim.
        """
        variants: list[tuple[tuple[Request, ...], NodeSet]] = [((), self.node_filter.nodes)]
        for resource, device_class in self.served_by_dra.items():
            count = self.requirements.summed(resource)
            if not self.as_1_34:
                # Init containers reuse the devices of the others.
                count = min(count, self.requirements.requests[resource])
            elif resource.startswith(CLASS_RESOURCE_PREFIX):
                continue
            request = Request(resource, (SubRequest(resource, device_class.name, count=count or 1),))
            plugin = self.node_filter.nodes_with_plugin(resource)
            split = [((asked, nodes & plugin), ((*asked, request), nodes & ~plugin)) for asked, nodes in variants]
            variants = [variant for pair in split for variant in pair if variant[1]]
        for requests, nodes in variants:
            key = f"{self.requirements.key}/{EXTENDED_RESOURCES}"
            yield (*claims, PodClaim(EXTENDED_RESOURCES, key, ClaimSpec(requests))) if requests else claims, nodes

    def _groups(self, claims: tuple[PodClaim, ...], nodes: NodeSet) -> Iterator[NodeGroupAttempt]:
        specs = tuple(claim.spec for claim in claims)
        for hardware, equipped in list(self.availability.equipped.items()):
            if not (alike := nodes & equipped):
                continue
            key = (specs, hardware, self.cluster.class_revision, self.as_1_34)
            compiled = _problems.get(key) or _problems.put(key, self._compile(specs, hardware))
            # A selector that names a UUID gives another result on the node that has it.
            named = compiled.named_unique_values
            singled = alike if named is None else alike & self._nodes_with(named)
            if alike != singled:
                yield self._group(claims, compiled, alike ^ singled)
            rechecks = _MOST_RECHECKED
            for slot in members(singled):
                if self.placement and (rechecks := rechecks - 1) < 0:
                    break
                if node_info := self._node_info(slot, hardware):
                    yield self._group(claims, self._compile(specs, hardware, node_info.node_devices.pools), 1 << slot)

    def _compile(
        self, specs: tuple[ClaimSpec, ...], hardware: HardwareProfile, pools: tuple[Pool, ...] | None = None
    ) -> CompiledClaims:
        compiled = compile_problem(specs, hardware, self.cluster.classes, self.budget, pools, self.as_1_34)
        return compiled._replace(problem=lenient(compiled.problem)) if self.as_1_34 else compiled

    def _group(self, claims: tuple[PodClaim, ...], compiled: CompiledClaims, nodes: NodeSet) -> NodeGroupAttempt:
        problem = compiled.problem
        if self.availability.as_if_empty and any(entry.aborting or entry.tainted for entry in problem.subrequests):
            # Device taints pass. And with the failing devices in use, the scheduler would never run a selector on them.
            problem = problem.with_subrequests(lambda entry: replace(entry, usable=entry.suitable, aborting=0))
        return NodeGroupAttempt(claims, compiled, self._solver_for(problem), nodes)

    def _solver_for(self, problem: Problem) -> SolverCache:
        if (cache := _solver_caches.get(problem)) is None:
            self.budget.spend(30 + len(problem.hardware.devices))
            cache = SolverCache(problem)
            _solver_caches.put(problem, cache, cache.bytes)
        return cache

    def _search(self, group: NodeGroupAttempt) -> None:
        cache, hardware = group.cache, group.compiled.problem.hardware
        if doubt := self._doubt_about(group):
            self.doubt = doubt
            return
        if self.placement and not cache.solver.may_abort:
            return
        self.failed.append(group)
        if cache.hopeless:
            return
        states, shared = self.availability.states.get(hardware, {}), self.availability.shared_state(hardware)
        for state in list(states if any(shared) else filterfalse(cache.misfits.__contains__, states)):
            if not (nodes := states.get(state, 0) & group.nodes):
                continue
            allocated = state.merged(shared) if any(shared) else state
            outcome = cache.outcome(allocated, self.budget)
            if isinstance(outcome, Abort) and self.as_1_34:
                outcome = self._abort_as_in_1_34(outcome, cache.solver.problem, allocated)
            if isinstance(outcome, Abort) and not self.availability.as_if_empty:
                self.aborted = group, outcome
                return
            if outcome is None and len(states) > 1 and cache.proves_hopeless(self.budget):
                return
            if isinstance(outcome, Undecided):
                self.doubt = "the search for devices ran out of steps"
            elif isinstance(outcome, tuple) and not self.placement:
                self._place_on(nodes, group, outcome)
                if not cache.solver.may_abort:
                    return

    def _abort_as_in_1_34(self, abort: Abort, problem: Problem, allocated: AllocatedState) -> Outcome:
        """Return the best outcome that 1.34 could reach where later versions abort.

        That version can miss an abort, because it shuffles slices and leaks counters.
        """
        shuffled = len(problem.hardware.slices) > 1
        if abort.cause == "selector" and shuffled:
            return self._solver_for(in_luckiest_order(problem, allocated)).outcome(allocated, self.budget) or abort
        leaks = any(pool_view.layout.counters for pool_view in problem.hardware.pool_views)
        return None if abort.cause == "constraint" and (shuffled or leaks) else abort

    def _doubt_about(self, group: NodeGroupAttempt) -> str:
        problem = group.compiled.problem
        wants_all = any(subrequest.count is None for subrequest in problem.subrequests)
        for pool_view in problem.hardware.pool_views if wants_all else ():
            if pool_view.invalid and not self.availability.as_if_empty:
                self.invalid_pool = pool_view.describe_invalid()
                return self.invalid_pool
            if not pool_view.complete:
                self.stalled = f"it asks for all devices while a pool of {pool_view.driver} is only partly published"
                return self.stalled
            if not pool_view.wholly_visible:
                driver = pool_view.driver
                return f"it asks for all devices, which Kubernetes 1.34 refuses where {driver} splits a pool by node"
        return group.compiled.doubt

    def _place_on(self, nodes: NodeSet, group: NodeGroupAttempt | None = None, picks: tuple[Pick, ...] = ()) -> None:
        hardware = group.compiled.problem.hardware if group else None
        if nodes and (node_info := self._node_info(lowest(nodes & self.availability.nodes.ready or nodes), hardware)):
            self.placement = NodeAllocation(node_info, group, picks)

    def _node_info(self, slot: int, hardware: HardwareProfile | None) -> NodeInfo | None:
        node_info = self.availability.node_infos.get(self.availability.names.get(slot, ""))
        if node_info and hardware in (None, node_info.node_devices.hardware):
            return node_info
        self.doubt = "the cluster changed during the search"
        return None

    def _nodes_with(self, unique_values: frozenset[str]) -> NodeSet:
        if unique_values and self.availability is self.cluster.absent.restored:
            return self.among  # Lost pools are not in the index.
        inventory = self.availability.inventory
        pools = {pool for value in unique_values for pool in inventory.pools_with_unique_value(value)}
        return self.availability.nodes.named(name for pool in pools for name in inventory.nodes_reaching(pool))
