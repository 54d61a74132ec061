"""One pass over a room: find a node for a demand, and keep why the others failed."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

import msgspec

from webhook.allocator.demand import Demand, Wanted
from webhook.allocator.nodes import Sieve
from webhook.allocator.problem import Posed, Problem, Step, pose
from webhook.allocator.search import Abort, Outcome, Pick, Solver, Undecided
from webhook.model.bitsets import lowest, members
from webhook.model.budget import Budget
from webhook.model.claims import Alternative, ClaimSpec, Request
from webhook.model.cluster import Cluster
from webhook.model.devices import DeviceClass
from webhook.model.hardware import Hardware
from webhook.model.memo import Memo
from webhook.model.room import Room, Site, State

EXTENDED_RESOURCES = "extended-resources"
"""The name of the claim that the scheduler makes for extended resources served by DRA."""

_MOST_STATES = 4096
_MOST_RECHECKED = 8
"""Once a node is found, how many of those that need a problem of their own are still searched for an abort."""


class Record:
    """A solver, and its outcomes so far. Selectors that pick the same devices share one."""

    def __init__(self, problem: Problem) -> None:
        self.solver = Solver(problem)
        self.misfits: set[State] = set()
        self.others: dict[State, Outcome] = {}
        self.hopeless = self.solver.hopeless
        """Not even an empty node would do."""

    def reconsider(self, budget: Budget) -> bool:
        """After a misfit, try an empty node: if that fails too, no other state needs a search."""
        if not (self.solver.may_abort or self.solver.all_shared):
            self.hopeless = self.outcome(State(), budget) is None
        return self.hopeless

    def outcome(self, state: State, budget: Budget) -> Outcome:
        if state in self.misfits:
            return None
        if (outcome := self.others.get(state)) is not None:
            return outcome
        outcome = self.solver.solve(state, budget)
        if len(self.misfits) + len(self.others) > _MOST_STATES:
            self.misfits, self.others = set(), {}
        if outcome is None:
            self.misfits.add(state)
        else:
            self.others[state] = outcome
        return outcome


class Trial(NamedTuple):
    """Claims against some nodes of the same hardware."""

    claims: tuple[Wanted, ...]
    posed: Posed
    record: Record
    nodes: int

    def requests(self) -> list[tuple[str, tuple[Alternative, ...]]]:
        """The claim name and the alternatives behind each step of the problem."""
        return [(each.name, request.alternatives) for each in self.claims for request in each.spec.requests]


class Found(NamedTuple):
    site: Site
    trial: Trial | None = None
    picks: tuple[Pick, ...] = ()


_posed: Memo[object, Posed] = Memo(4096)
_records: Memo[Problem, Record] = Memo(512)


class Attempt:
    def __init__(self, demand: Demand, cluster: Cluster, room: Room, among: int, budget: Budget) -> None:
        self.demand, self.cluster, self.room, self.budget = demand, cluster, room, budget
        self.sieve = Sieve(demand, room, among)
        self.found: Found | None = None
        self.aborted: tuple[Trial, Abort] | None = None
        self.invalid_pool = ""
        self.doubt = ""
        self.stalled = ""
        """Why the scheduler would abort for now, whichever node fits."""
        self.failed: list[Trial] = []

    def run(self, keep_allocations: bool = True) -> "Attempt":
        sieve, demand = self.sieve, self.demand
        by_dra = {name: served for name in demand.requests if (served := self.cluster.class_for_resource(name))}
        sieve.check_placement()
        sieve.check_plugins(by_dra)
        sieve.check_taints()
        sieve.check_resources(by_dra)
        pending = tuple(each for each in demand.claims if not (keep_allocations and self._pin(each)))
        if not by_dra and not any(each.spec.requests for each in pending):
            self._settle_on(sieve.nodes)
            return self
        for claims, nodes in self._variants(pending, by_dra):
            for trial in self._trials(claims, nodes):
                self._try(trial)
                if self.aborted or self.invalid_pool:
                    return self
        return self

    def _pin(self, wanted: Wanted) -> bool:
        """An allocated claim keeps its devices, and ties the pod to where they are."""
        allocation = (self.cluster.room if self.room.vacant else self.room).allocations.get(wanted.key)
        if allocation and allocation.nodes:
            nodes = self.room.nodes.selected_by(allocation.nodes)
            self.sieve.keep(nodes, lambda: f'claim "{wanted.name}" is already allocated elsewhere')
        return allocation is not None

    def _variants(
        self, claims: tuple[Wanted, ...], by_dra: dict[str, DeviceClass]
    ) -> Iterator[tuple[tuple[Wanted, ...], int]]:
        """Nodes without a device plugin for an extended resource need one more claim."""
        variants: list[tuple[tuple[Request, ...], int]] = [((), self.sieve.nodes)]
        for resource, served in by_dra.items():
            count = sum(container.get(resource, 0) for container in self.demand.container_devices)
            request = Request(resource, (Alternative(resource, served.name, count=count or 1),))
            plugin = self.room.nodes.advertising.get(resource, 0)
            split = [
                ((requests, nodes & plugin), ((*requests, request), nodes & ~plugin)) for requests, nodes in variants
            ]
            variants = [variant for pair in split for variant in pair if variant[1]]
        for requests, nodes in variants:
            key = f"{self.demand.key}/{EXTENDED_RESOURCES}"
            yield (*claims, Wanted(EXTENDED_RESOURCES, key, ClaimSpec(requests))) if requests else claims, nodes

    def _trials(self, claims: tuple[Wanted, ...], nodes: int) -> Iterator[Trial]:
        specs, classes = tuple(each.spec for each in claims), self.cluster.classes
        for hardware, equipped in list(self.room.equipped.items()):
            if not (group := nodes & equipped):
                continue
            key = (specs, hardware, self.cluster.class_revision)
            posed = _posed.get(key) or _posed.put(key, pose(specs, hardware, classes, self.budget))
            singled = group if posed.named_serials is None else group & self._nodes_with(posed.named_serials)
            if group != singled:
                yield self._trial(claims, posed, group ^ singled)
            rechecks = _MOST_RECHECKED
            for slot in members(singled):
                if self.found and (rechecks := rechecks - 1) < 0:
                    break
                if site := self._site(slot, hardware):
                    yield self._trial(claims, pose(specs, hardware, classes, self.budget, site.mount.pools), 1 << slot)

    def _trial(self, claims: tuple[Wanted, ...], posed: Posed, nodes: int) -> Trial:
        problem = posed.problem
        if self.room.vacant and any(option.aborting for step in problem.steps for option in step.options):
            # With just those devices in use, the scheduler would never run the selector on them.
            problem = _without_aborts(problem)
        if (record := _records.get(problem)) is None:
            self.budget.spend(30 + len(problem.hardware.devices))
            record = _records.put(problem, Record(problem))
        return Trial(claims, posed, record, nodes)

    def _try(self, trial: Trial) -> None:
        record, hardware = trial.record, trial.posed.problem.hardware
        if doubt := self._doubt_about(trial):
            self.doubt = doubt
            return
        for bay in hardware.bays if trial.posed.problem.steps and not self.room.vacant else ():
            if bay.duplicate:
                self.invalid_pool = f'a pool of {bay.driver} is invalid: it has two devices named "{bay.duplicate}"'
                return
        if self.found and not record.solver.may_abort:
            return
        self.failed.append(trial)
        if record.hopeless:
            return
        states, shared = self.room.states.get(hardware, {}), self.room.shared_state(hardware)
        for state in list(states if any(shared) else filterfalse(record.misfits.__contains__, states)):
            if not (nodes := states.get(state, 0) & trial.nodes):
                continue
            outcome = record.outcome(state.merged(shared) if any(shared) else state, self.budget)
            if isinstance(outcome, Abort) and not self.room.vacant:
                self.aborted = trial, outcome
                return
            if outcome is None and len(states) > 1 and record.reconsider(self.budget):
                return
            if isinstance(outcome, Undecided):
                self.doubt = "the search for devices ran out of steps"
            elif isinstance(outcome, tuple) and not self.found:
                self._settle_on(nodes, trial, outcome)
                if not record.solver.may_abort:
                    return

    def _doubt_about(self, trial: Trial) -> str:
        problem = trial.posed.problem
        wants_all = any(option.count is None for step in problem.steps for option in step.options)
        for bay in problem.hardware.bays if wants_all else ():
            if not bay.complete:
                self.stalled = f"it asks for all devices while a pool of {bay.driver} is only partly published"
                return self.stalled
            if not bay.wholly_visible:
                return (
                    f"it asks for all devices, which Kubernetes 1.34 refuses where {bay.driver} splits a pool by node"
                )
        return trial.posed.doubt

    def _settle_on(self, nodes: int, trial: Trial | None = None, picks: tuple[Pick, ...] = ()) -> None:
        hardware = trial.posed.problem.hardware if trial else None
        if nodes and (site := self._site(lowest(nodes & self.room.nodes.ready or nodes), hardware)):
            self.found = Found(site, trial, picks)

    def _site(self, slot: int, hardware: Hardware | None) -> Site | None:
        site = self.room.sites.get(self.room.names.get(slot, ""))
        if site and hardware in (None, site.mount.hardware):
            return site
        self.doubt = "the cluster changed during the search"
        return None

    def _nodes_with(self, serials: frozenset[str]) -> int:
        inventory = self.room.inventory
        pools = {pool for serial in serials for pool in inventory.pools_with_serial(serial)}
        return self.room.nodes.named(name for pool in pools for name in inventory.nodes_reaching(pool)) if pools else 0


def _without_aborts(problem: Problem) -> Problem:
    steps = (
        Step(step.claim, tuple(msgspec.structs.replace(option, aborting=0) for option in step.options))
        for step in problem.steps
    )
    return Problem(problem.hardware, tuple(steps), problem.ties)
