"""The scheduler's answer for one pod, ahead of time and with the cause."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from webhook.allocator.attempt import Attempt, Found
from webhook.allocator.demand import Demand
from webhook.allocator.explain import explain, explain_abort
from webhook.allocator.unsettled import unsettled
from webhook.cel import CompileError
from webhook.model.budget import Budget, Exhausted
from webhook.model.claims import Allocation, Grant
from webhook.model.cluster import Cluster
from webhook.model.errors import did_you_mean
from webhook.model.placement import NodeSelector
from webhook.model.room import Room

STEPS_PER_FIT = 400_000

Verdict = Literal["fits", "busy", "never", "error", "unknown"]
Cause = Literal["", "selector", "invalid-selector", "invalid-pool"]


@dataclass(frozen=True, slots=True)
class Fit:
    verdict: Verdict
    reasons: Callable[[bool], list[str]] = lambda detailed: []
    """Worked out on demand, since most callers need only the verdict."""
    node: str = ""
    allocations: Mapping[str, Allocation] = field(default_factory=dict)
    """The claims that this placement allocates, by `Wanted.key`."""
    cause: Cause = ""


def fit(
    demand: Demand, cluster: Cluster, budget: Budget | None = None, room: Room | None = None, among: int | None = None
) -> Fit:
    """Judge a demand against `room` (by default, the cluster as it is), on the nodes in `among` (by default, all).

    Given a vacant room, the verdict is never `busy` or `error`.
    """
    budget = budget or Budget(STEPS_PER_FIT)
    room = room or cluster.room
    nodes = room.nodes.everyone if among is None else among & room.nodes.everyone
    try:
        return _unanswerable(demand, cluster, room) or _judge(demand, cluster, room, nodes, budget)
    except Exhausted:
        return _because("unknown", "the search ran out of steps")


def _judge(demand: Demand, cluster: Cluster, room: Room, nodes: int, budget: Budget) -> Fit:
    now = Attempt(demand, cluster, room, nodes, budget).run()
    if now.invalid_pool:
        return _because("error", now.invalid_pool, "invalid-pool")
    if now.aborted:
        trial, abort = now.aborted
        return _because(
            "error", explain_abort(trial, abort), _selector_trouble(now) if abort.cause == "selector" else ""
        )
    if now.stalled and not room.vacant:
        return _because("unknown", now.stalled)
    if now.found:
        return Fit("fits", node=now.found.site.node.name, allocations=dict(_allocations(now.found)))
    if now.doubt:
        return _because("unknown", now.doubt)
    ever = now if room.vacant else Attempt(demand, cluster, cluster.vacant_room, nodes, budget).run()
    if not ever.found and any(each.key in cluster.room.allocations for each in demand.claims):
        ever = Attempt(demand, cluster, room if room.vacant else cluster.vacant_room, nodes, budget).run(False)
    if ever.found and room.vacant:
        return Fit("fits", node=ever.found.site.node.name, allocations=dict(_allocations(ever.found)))
    if ever.found:
        return Fit("busy", lambda detailed: explain(now, budget, detailed))
    if doubt := ever.doubt or unsettled(ever):
        return _because("unknown", doubt)
    return Fit("never", lambda detailed: explain(ever, budget, detailed), cause=_selector_trouble(ever))


def _unanswerable(demand: Demand, cluster: Cluster, room: Room) -> Fit | None:
    if demand.missing:
        return _because("unknown", f"{demand.missing[0]} does not exist yet")
    if not room.nodes.everyone:
        return _because("unknown", "no nodes are known")
    if demand.node and demand.node not in room.sites:
        return _because("unknown", f'node "{demand.node}" does not exist yet')
    for wanted in demand.claims:
        if wanted.key in (cluster.room if room.vacant else room).allocations:
            continue
        if wanted.spec.unknown_fields:
            return _because("unknown", f'claim "{wanted.name}" has the unknown field {wanted.spec.unknown_fields[0]}')
        for request in wanted.spec.requests:
            for alternative in request.alternatives:
                if (served := cluster.classes.get(alternative.device_class)) is None:
                    return _missing_class(alternative.device_class, cluster)
                if served.unknown_fields:
                    return _because(
                        "unknown", f'class "{served.name}" has the unknown field {served.unknown_fields[0]}'
                    )
    return None


def _missing_class(name: str, cluster: Cluster) -> Fit:
    if not cluster.classes:
        return _because("unknown", "no DeviceClass is installed yet")
    return _because("never", f'DeviceClass "{name}" does not exist{did_you_mean(name, cluster.classes)}')


def _selector_trouble(attempt: Attempt) -> Cause:
    trials = [attempt.aborted[0]] if attempt.aborted else attempt.failed
    offers = (offer for trial in trials for offered in trial.posed.offers for offer in offered)
    errors = [failure.error for offer in offers for _, failure in offer.selection.failures]
    if any(isinstance(error, CompileError) for error in errors):
        return "invalid-selector"
    return "selector" if errors else ""


def _allocations(found: Found) -> Iterator[tuple[str, Allocation]]:
    if found.trial is None:
        return
    steps, requests, mount = found.trial.posed.problem.steps, found.trial.requests(), found.site.mount
    grants: list[list[Grant]] = [[] for _ in found.trial.claims]
    for step, choice, position in found.picks:
        chosen, traits = requests[step][1][choice], mount.hardware.devices[position].traits
        share = traits.share_for(chosen.capacity) if traits.shareable else None
        grants[steps[step].claim].append(Grant(chosen.name, *mount.locate(position), chosen.admin_access, share))
    here = NodeSelector.naming(found.site.node.name)
    for wanted, granted in zip(found.trial.claims, grants, strict=True):
        yield wanted.key, Allocation(tuple(granted), here)


def _because(verdict: Verdict, reason: str, cause: Cause = "") -> Fit:
    return Fit(verdict, lambda detailed: [reason], cause=cause)
