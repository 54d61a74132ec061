"""Warnings for a Deployment whose rolling update needs room for one more pod than a limit or the cluster has."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec import field

from webhook.allocator.fit import fit
from webhook.conflicts.replica_room import room_if_empty, room_now
from webhook.model.decoding import Json, Partial, decode
from webhook.model.errors import FieldError
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount, format_amount
from webhook.model.text import plural
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Policy, Spec
from webhook.queue.autoscaling.autoscalers import has_autoscaler
from webhook.quota.gpu_models import GpuModels, on_model
from webhook.quota.membership import QuotaTrees, ShareMembership
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.capacity_check import checks_of
from webhook.rules.count import count_pod
from webhook.rules.device_limit.caps import counted
from webhook.rules.device_limit.totals import AssumedUsage
from webhook.rules.device_limit.usage import LimitUsageIndex, limits_with_totals
from webhook.rules.fit_under_review import fit_budget, tolerant_requirements
from webhook.rules.placement import placement_of
from webhook.workloads.index import WorkloadIndex


class _RollingUpdate(Partial):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class _Strategy(Partial):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class _Spec(Partial):
    replicas: int = 1
    strategy: _Strategy = field(default_factory=_Strategy)


class _Deployment(Partial):
    spec: _Spec = field(default_factory=_Spec)


class _Room(NamedTuple):
    """The room under one limit, counted in pods of the Deployment's size."""

    policy: Policy[Spec]
    limit: str
    most: int
    free: int
    used: int


class _Rollout(NamedTuple):
    replicas: int
    available: int
    """Kubernetes stops no old pod while at most this many replicas are available."""
    old_replicas: int | None

    def stalls_at(self, room: _Room, offline: bool) -> int | None:
        """Return how many pods there is room for if the rollout stalls at that number, or else None.

        Offline, the Deployment's pods cannot be told apart from other pods, so current use is ignored.
        """
        pods = room.most
        if self.old_replicas is not None:
            pods = min(pods, room.free + min(self.old_replicas, room.used))
        elif not offline and room.free >= self.replicas:
            pods = min(pods, room.free)
        return pods if 0 < pods <= self.available else None


def validate(attrs: Attributes) -> Iterator[Finding]:
    if not ((pod := attrs.pod) and (rollout := _rollout_of(attrs))):
        return
    limits = _under_limits(pod, rollout, attrs)
    rooms = [*limits, *_on_hardware(pod, rollout, limits, attrs)]
    if stalled := [(pods, room) for room in rooms if (pods := rollout.stalls_at(room, attrs.offline))]:
        pods, room = min(stalled, key=itemgetter(0))
        problem = f"{room.limit} has room for {plural(pods, 'pod')}, so a rolling update of {rollout.replicas} stalls"
        remedy = f"set maxSurge: 0 and maxUnavailable: {rollout.replicas - pods + 1}"
        yield Finding(room.policy, "rollout-stalls", problem, remedy, refuses=False)


def _under_limits(pod: Pod, rollout: _Rollout, attrs: Attributes) -> list[_Room]:
    """Return the room under each total and quota that applies to the pod, whichever GPU model it gets."""
    by_model = [
        [*_under_totals(pod_on_model, attrs), *(_under_share(*membership, rollout, attrs) if membership else ())]
        for pod_on_model, membership in _choices(pod, attrs)
    ]
    if not all(by_model):
        return []
    rooms = [room for room in by_model[0] if all(room in model_rooms for model_rooms in by_model)]
    if len(rooms) < max(map(len, by_model)):
        # Each GPU model takes as many pods as its tightest limit does.
        tightest = [map(min, zip(*(room[2:] for room in model_rooms), strict=True)) for model_rooms in by_model]
        policy = min(by_model[0], key=attrgetter("most")).policy
        rooms.append(_Room(policy, "the quota of all GPU models", *map(sum, zip(*tightest, strict=True))))
    return rooms


def _on_hardware(pod: Pod, rollout: _Rollout, limits: list[_Room], attrs: Attributes) -> Iterator[_Room]:
    """Yield the room on the nodes, unless the cluster can grow. It is counted only as far as the rollout needs."""
    context, cluster, wanted = attrs.context, attrs.context.cluster, rollout.available + 1
    checks = list(checks_of(attrs))
    placement = placement_of(pod, attrs.match_input, context, attrs.now, attrs.budget)
    policies: list[Policy[Spec]] = [check for check in checks if check.spec.when_busy != "Allow"]
    policies += [] if checks else [*(room.policy for room in limits), *filter(None, [placement])]
    membership = context.index(QuotaTrees, attrs.now).share_of(pod, attrs.match_input, attrs.budget)
    share = membership.leaf if membership and membership.leaf.queues else None
    may_grow = has_autoscaler(cluster) or (share and share.spec.when_no_room == "Release")
    if wanted < 2 or not policies or may_grow or any(_fits_a_spare_node(check, attrs) for check in checks):
        return
    # Such a rule keeps only the pods of one revision apart, so a new pod fits beside the old ones.
    if any("pod-template-hash" in term.match_label_keys for term in pod.spec.peer_rules.hard_terms()):
        return
    if (free := room_now(attrs, wanted)) == wanted or (most := room_if_empty(attrs, wanted)) is None:
        return
    outranks = pod.spec.may_preempt and pod.spec.priority > cluster.lowest_bound_priority
    if free is None or outranks or (share and share.reclaims):
        free = most
    yield _Room(policies[0], "the cluster", most, free, cluster.services.bound_on(pod).total())


def _fits_a_spare_node(check: Policy[CapacityCheck], attrs: Attributes) -> bool:
    spares = (spare.cluster.availability_if_empty for spare in check.spec.scaled_to_zero)
    requirements, cluster = tolerant_requirements(attrs), attrs.context.cluster
    return any(fit(requirements, cluster, fit_budget(attrs), spare).verdict != "never" for spare in spares)


def _choices(pod: Pod, attrs: Attributes) -> list[tuple[Pod, ShareMembership | None]]:
    """Return the pod as it would be on each GPU model that the queue may give it, with its share and charge there."""
    context, pod_and_match = attrs.context, (pod, attrs.match_input)
    membership = context.index(QuotaTrees, attrs.now).share_of(*pod_and_match, attrs.budget)
    membership = membership if membership and membership.leaf.queues else None
    placement = placement_of(*pod_and_match, context, attrs.now, attrs.budget)
    is_queued = membership or (placement and placement.is_enforced)
    options = context.index(GpuModels, attrs.now).options(*pod_and_match, attrs.budget) if is_queued else ()
    return [(on_model(pod, option.model), option.membership) for option in options if option.has_nodes] or [
        (pod, membership)
    ]


def _under_totals(pod: Pod, attrs: Attributes) -> Iterator[_Room]:
    for policy in limits_with_totals(attrs.context.policies):
        scope = attrs.context.scope(policy.spec.devices)
        may_land_elsewhere = scope.nodes and scope.nodes.is_open_for(pod)
        if may_land_elsewhere or not (policy.is_enforced and attrs.matches(policy, on_error=True)):
            continue
        count = counted(policy.spec, count_pod(pod, scope, attrs.budget))
        if cards := sum(item.cards for item in count.items if not item.shared_as):
            usage = LimitUsageIndex.current(attrs.context, attrs.now, attrs.budget.pause)
            for total in AssumedUsage(usage).totals(policy, attrs.namespace):
                yield _room(policy, f"{total.field} {format_amount(total.limit)}", total.limit, total.stored, cards)


def _under_share(leaf: QuotaNode, charge: ShareCharge, rollout: _Rollout, attrs: Attributes) -> Iterator[_Room]:
    index, counts = WorkloadIndex.current(attrs.context, attrs.now, attrs.budget.pause), range(1, rollout.replicas + 2)
    for name, cards in ((name, cards) for name, cards in charge.per_pod.items() if cards):
        bounds, used, limit = leaf.bounds[name], index.usage.of(leaf, name), f'the quota "{name}"'
        free = bisect_left(counts, True, key=lambda pods: bool(index.usage.shortages(leaf, {name: pods * cards})))
        reclaimable = (bounds.quota - used) // cards if leaf.reclaims else 0
        yield _room(leaf.policy, limit, bounds.max_usable, used, cards)._replace(free=max(free, reclaimable))
        if leaf.protects(attrs.match_input):
            used = index.protected_usage.of(leaf, name)
            yield _room(leaf.policy, f"for protected pods, {limit}", bounds.quota, used, cards)


def _room(policy: Policy[Spec], limit: str, most: Amount, used: Amount, cards: Amount) -> _Room:
    return _Room(policy, limit, most // cards, max(most - used, 0) // cards, used // cards)


def _rollout_of(attrs: Attributes) -> _Rollout | None:
    if attrs.kind != "Deployment":
        return None
    old: Json | None = attrs.request.get("oldObject") if attrs.operation == "UPDATE" else None
    try:
        spec = decode(attrs.request["object"], _Deployment).spec
        old_replicas = decode(old, _Deployment).spec.replicas if old else None
    except FieldError:
        return None
    if spec.strategy.type == "Recreate" or not 0 < spec.replicas < 1 << 31:
        return None
    rolling_update = spec.strategy.rolling_update or _RollingUpdate()
    surge, unavailable = (
        _pods(amount, spec.replicas) for amount in (rolling_update.max_surge, rolling_update.max_unavailable)
    )
    # Kubernetes rounds the surge up and the other down, and takes one pod away if both are then 0.
    return _Rollout(spec.replicas, spec.replicas - max(math.floor(unavailable), 0 if surge else 1), old_replicas)


def _pods(amount: int | str, replicas: int) -> float:
    """Return a `maxSurge` or `maxUnavailable` as a number of pods, before rounding."""
    if isinstance(amount, int):
        return amount
    return int(amount[:-1]) * replicas / 100 if re.fullmatch(r"[0-9]{1,9}%", amount) else 0
