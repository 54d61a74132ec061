"""The scheduler's answer for one pod, ahead of time and with the cause.

The pod is tried on the cluster as it is, and then as if the cluster were empty and healthy. The first attempt
tells `fits` from the rest, the second `busy` from `never`. Since `never` refuses a workload, it is the last
resort: hardware that may come back makes the verdict `busy`, and anything not known or not settled `unknown`.
All of that follows Kubernetes 1.35 and later. Where 1.34 might disagree, it is asked too, and the milder answer wins.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from webhook.allocator.absence import known_absence_reason, suspected_absence_reason
from webhook.allocator.attempt import Attempt, NodeAllocation, NodeGroupAttempt
from webhook.allocator.explain import explain, explain_abort
from webhook.allocator.hints import describe_missing_class
from webhook.allocator.inconclusive import inconclusive_reason, invalid_pool_reason, no_sound_node
from webhook.allocator.requirements import PodRequirements
from webhook.allocator.search import Pick
from webhook.allocator.selection import Failure
from webhook.allocator.start_up import start_up_reason
from webhook.allocator.version_differences import PARTLY_PUBLISHED, laxer_in_1_34, stricter_in_1_34
from webhook.allocator.volume_claims import unready_claim_reason
from webhook.cel import CompileError
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget, Exhausted, OutOfTime
from webhook.model.dra.claims import AllocatedDevice, Allocation, SubRequest
from webhook.model.nodes.availability import Availability
from webhook.model.nodes.constraints import NodeSelector
from webhook.model.nodes.shared_units import HAMI_AMOUNTS, NVIDIA_GPU

STEPS_PER_FIT = 400_000
_MOST_TRIES = 3

Verdict = Literal["fits", "busy", "never", "error", "unknown"]
Cause = Literal["", "selector", "invalid-selector", "invalid-pool", "volume", "new-node"]


class FailedSelector(NamedTuple):
    claim: str
    """The pod's name for the claim."""
    subrequest: SubRequest
    failure: Failure
    """Its selector is one of the subrequest's, or else of its class."""

    @property
    def cause(self) -> Cause:
        return "invalid-selector" if isinstance(self.failure.error, CompileError) else "selector"


@dataclass(frozen=True, slots=True)
class Fit:
    verdict: Verdict
    reasons: Callable[[bool], list[str]] = lambda detailed: []
    """Returns the reasons, in detail if asked.

    They are computed on demand, since most callers need only the verdict.
    """
    node: str = ""
    allocations: Mapping[str, Allocation] = field(default_factory=dict)
    """The claims that this placement allocates, by `PodClaim.key`."""
    cause: Cause = ""
    """`volume` goes with `unknown`: the pod cannot be scheduled until one of its PersistentVolumeClaims is ready.
    `new-node` goes with `busy` or `unknown`: only a node that is still starting up might take it."""
    caveat: str = ""
    """How Kubernetes 1.34 disagrees with `fits` or `busy`. Nothing may be refused over such a verdict."""
    selector: FailedSelector | None = None
    """Goes with the causes `selector` and `invalid-selector`."""


def fit(
    requirements: PodRequirements,
    cluster: ClusterState,
    budget: Budget | None = None,
    availability: Availability | None = None,
    among: NodeSet | None = None,
) -> Fit:
    """Judge a pod against `availability` (default: the cluster as it is), on the nodes in `among` (default: all).

    Given `availability_if_empty`, the verdict is never `busy` or `error`. There, what may yet come is taken to be
    present: a partner for pod affinity, and a volume or capacity for a claim that waits for its first consumer.
    """
    budget = budget or Budget(STEPS_PER_FIT)
    availability = availability or cluster.availability
    if NVIDIA_GPU in requirements.requests and not requirements.requests.keys().isdisjoint(HAMI_AMOUNTS):
        requirements = _without_unlisted_amounts(requirements, availability)
    try:
        # A node that changes during a pause can slip past the search, so a failure counts only if none did.
        for _ in range(_MOST_TRIES):
            hardware, use = cluster.hardware_revision, availability.revision
            nodes = availability.nodes.everyone if among is None else among & availability.nodes.everyone
            attempt = Attempt(requirements, cluster, availability, nodes, budget)
            result = _verdict_on_references(requirements, cluster, availability) or _judge_for_all_versions(attempt)
            same_use = result.verdict == "never" or use == availability.revision
            if result.verdict in ("fits", "unknown") or (same_use and hardware == cluster.hardware_revision):
                return result
    except (Exhausted, OutOfTime) as error:
        return _because("unknown", f"the search ran out of {'time' if isinstance(error, OutOfTime) else 'steps'}")
    return _because("unknown", "the cluster changed during the search")


def _without_unlisted_amounts(requirements: PodRequirements, availability: Availability) -> PodRequirements:
    """Return the requirements without those of HAMi's amounts that no node lists.

    HAMi's scheduler extender handles them, and the scheduler is told to ignore them.
    """
    unlisted = {name for name in HAMI_AMOUNTS if name not in availability.nodes.advertising}
    requests = {name: amount for name, amount in requirements.requests.items() if name not in unlisted}
    return replace(requirements, requests=requests)


def _judge_for_all_versions(live: Attempt) -> Fit:
    """Return the verdict of Kubernetes 1.35 and later, softened where 1.34 gives another."""
    newer = _judge(live)
    if newer.verdict == "fits":
        difference = stricter_in_1_34(live) if live.placement else ""
        if difference and not live.on_1_34().run().placement:
            return replace(newer, caveat=f"it fits from Kubernetes 1.35 on, but 1.34 {difference}")
        return newer
    if newer.verdict == "unknown" or not (difference := laxer_in_1_34(live)):
        return newer
    on_1_34, caveat = live.on_1_34().run(), f"only Kubernetes 1.34 may place it, since it {difference}"
    if on_1_34.aborted or on_1_34.invalid_pool:
        return newer
    if newer.verdict == "busy" and not (on_1_34.placement and difference == PARTLY_PUBLISHED):
        return replace(newer, caveat=caveat) if on_1_34.placement else newer
    if on_1_34.placement or on_1_34.doubt:
        return Fit("unknown", lambda detailed: ["; ".join((caveat, *newer.reasons(detailed)[:1]))])
    if not live.availability.as_if_empty and _on_empty_cluster(on_1_34).placement:
        return Fit("busy", lambda detailed: [caveat, *newer.reasons(detailed)], caveat=caveat)
    return newer


def _judge(live: Attempt) -> Fit:
    # 1. Try the cluster as it is. An abort ends the scheduler's cycle even if some node fits.
    live.run()
    if aborted := _verdict_on_abort(live):
        return aborted
    if live.placement:
        return _fits(live.placement)
    if live.doubt:
        return _because("unknown", live.doubt)

    # 2. Try it empty.
    on_empty = _on_empty_cluster(live)
    if on_empty.placement and live.availability.as_if_empty:
        return _fits(on_empty.placement)
    if on_empty.placement and live.unbindable:
        return _because("unknown", live.unbindable, "volume")
    if on_empty.placement:
        invalid = invalid_pool_reason(live) if no_sound_node(live) else ""
        return _because("error", invalid, "invalid-pool") if invalid else Fit("busy", partial(explain, live))

    # 3. Look for a passing fault: hardware that is known to be away, pools in a bad state, silent drivers, new nodes.
    is_live = on_empty.availability.inventory is live.cluster.inventory
    if is_live and (absence := known_absence_reason(on_empty)):
        return _waiting(absence, live)
    if invalid := invalid_pool_reason(on_empty):
        return _because("unknown" if live.availability.as_if_empty else "error", invalid, "invalid-pool")
    if doubt := on_empty.doubt or inconclusive_reason(on_empty):
        return _because("unknown", doubt)
    if is_live and (absence := suspected_absence_reason(on_empty)):
        return _waiting(absence, live)
    if is_live and (delay := start_up_reason(on_empty)):
        return replace(_waiting(delay, live), cause="new-node")

    # 4. Nothing that is in sight would help.
    return _blaming(Fit("never", partial(explain, on_empty)), _failed_selectors(on_empty.failed))


def _on_empty_cluster(live: Attempt) -> Attempt:
    """Return the attempt on an empty cluster. Claims that are allocated where the pod cannot run are freed too."""
    on_empty = live if live.availability.as_if_empty else live.on_empty_cluster().run()
    allocated = live.cluster.availability.allocations
    if not on_empty.placement and any(claim.key in allocated for claim in live.requirements.claims):
        return live.on_empty_cluster().run(keep_allocations=False)
    return on_empty


def _waiting(absence: str, live: Attempt) -> Fit:
    if live.availability.as_if_empty:
        return _because("unknown", absence)
    return Fit("busy", lambda detailed: [absence, *explain(live, detailed)])


def _verdict_on_abort(attempt: Attempt) -> Fit | None:
    if attempt.invalid_pool:
        return _because("error", attempt.invalid_pool, "invalid-pool")
    if attempt.aborted:
        group, abort = attempt.aborted
        failed = _failed_selectors([group], abort.pick) if abort.cause == "selector" else []
        return _blaming(_because("error", explain_abort(group, abort)), failed)
    return _because("unknown", attempt.stalled) if attempt.stalled and not attempt.availability.as_if_empty else None


def _verdict_on_references(
    requirements: PodRequirements, cluster: ClusterState, availability: Availability
) -> Fit | None:
    """Return the verdict if something that the pod names is missing or not understood, or else None."""
    if requirements.volumes.claims and (unready := unready_claim_reason(requirements, cluster)):
        return _because("unknown", unready, "volume")
    if requirements.oversize_reason:
        return _because("unknown", requirements.oversize_reason)
    if requirements.missing:
        return _because("unknown", f"{requirements.missing[0]} does not exist yet")
    if not availability.nodes.everyone:
        return _because("unknown", "no nodes are known")
    if requirements.node and requirements.node not in availability.node_infos:
        return _because("unknown", f'node "{requirements.node}" does not exist yet')
    for claim in requirements.claims:
        if claim.key in (cluster.availability if availability.as_if_empty else availability).allocations:
            continue
        if claim.spec.unknown_fields:
            return _because("unknown", f'claim "{claim.name}" has the unknown field {claim.spec.unknown_fields[0]}')
        for subrequest in claim.spec.subrequests:
            if (device_class := cluster.classes.get(subrequest.device_class)) is None:
                return _missing_class(subrequest.device_class, cluster)
            if unknown := device_class.unknown_fields:
                return _because("unknown", f'class "{device_class.name}" has the unknown field {unknown[0]}')
    return None


def _missing_class(name: str, cluster: ClusterState) -> Fit:
    return _because("never" if cluster.classes else "unknown", describe_missing_class(name, cluster.classes))


def _failed_selectors(groups: Iterable[NodeGroupAttempt], first: Pick | None = None) -> list[FailedSelector]:
    """Return the selectors that fail on some device. The one that fails on `first` comes first."""
    failed: list[FailedSelector] = []
    for group in groups:
        for index, (claim, subrequests) in enumerate(group.requests()):
            for choice, result in enumerate(group.compiled.selector_results[index]):
                for devices, failure in result.selection.failures:
                    is_first = first is not None and first[:2] == (index, choice) and devices >> first[2] & 1
                    failed.insert(0 if is_first else len(failed), FailedSelector(claim, subrequests[choice], failure))
    return failed


def _blaming(result: Fit, failed: list[FailedSelector]) -> Fit:
    """Return the result with the first selector that does not compile as its cause, or else with the first."""
    selector = min(failed, key=lambda selector: selector.cause != "invalid-selector", default=None)
    return replace(result, cause=selector.cause, selector=selector) if selector else result


def _fits(placement: NodeAllocation) -> Fit:
    node, node_devices, group = placement.node_info.node.name, placement.node_info.node_devices, placement.group
    if group is None:
        return Fit("fits", node=node)
    requests, by_claim = group.requests(), [list[AllocatedDevice]() for _ in group.claims]
    for index, choice, position in placement.picks:
        chosen, properties = requests[index][1][choice], node_devices.hardware.devices[position].properties
        share = properties.share_for(chosen.capacity) if properties.shareable else None
        device = AllocatedDevice(chosen.name, *node_devices.locate(position), chosen.admin_access, share)
        by_claim[group.compiled.problem.requests[index].claim].append(device)
    allocations = (Allocation(tuple(devices), NodeSelector.naming(node)) for devices in by_claim)
    return Fit("fits", node=node, allocations={claim.key: next(allocations) for claim in group.claims})


def _because(verdict: Verdict, reason: str, cause: Cause = "") -> Fit:
    return Fit(verdict, lambda detailed: [reason], cause=cause)
