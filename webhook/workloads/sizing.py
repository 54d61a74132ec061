"""Applies the policies to one pod, to find its share, its cost, its group and the GPU models that it could get."""

from dataclasses import replace
from datetime import datetime

import msgspec

from webhook.adapters import marks
from webhook.adapters.stored import WorkloadObject
from webhook.allocator.requirements import PodRequirements, requirements_of
from webhook.cluster.groups import described_workload, group_of
from webhook.model.budget import Budget
from webhook.model.nodes.constraints import GpuModel
from webhook.model.pods.pod import Pod
from webhook.policy.claim_defaults import ClaimDefaults
from webhook.policy.common import Devices
from webhook.policy.matching import MatchInput
from webhook.policy.reservation import Reservation
from webhook.quota.charged import NO_CHARGE, WaitReason
from webhook.quota.gpu_models import GpuModels, on_model
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext
from webhook.rules.count import count_pod
from webhook.rules.device_limit.usage import charges_of, limits_with_totals
from webhook.rules.placement import placement_of
from webhook.rules.reservation.role import role_of
from webhook.workloads.companions import with_companions
from webhook.workloads.workload import PodSet

_ALL_GPUS = Devices()


class Sizer:
    """Makes the pod set of a pod. The queue, admission and `fit` all get their pod sets here."""

    def __init__(self, context: PolicyContext, now: datetime, any_mode: bool = False) -> None:
        """Prepare to size pods. With `any_mode`, policies in `Warn` and `Audit` count as if they were enforced."""
        self._context, self._now, self._any_mode = context, now, any_mode
        self.trees, self.models = context.index(QuotaTrees, now), context.index(GpuModels, now)
        self._reservations = [policy for policy in context.policies.of(Reservation) if policy.is_enforced]
        self._limits = [policy for policy in limits_with_totals(context.policies) if any_mode or policy.is_enforced]

    def size(
        self,
        pod: Pod,
        match_input: MatchInput,
        budget: Budget,
        waits: bool = True,
        model: GpuModel | None = None,
        requirements: PodRequirements | None = None,
    ) -> PodSet:
        """Return the pod set for one pod.

        `model` is for a pod that has been given a GPU model, but whose pin the cache does not show yet.
        """
        context, is_queued = self._context, pod.is_queued or (waits and not self._any_mode)
        membership = self.trees.share_of(on_model(pod, model), match_input, budget, is_queued)
        if membership and waits and not (membership.leaf.queues or self._any_mode):
            membership = None
        placement_policy = placement_of(pod, match_input, context, self._now, budget, is_queued)
        placement = (
            placement_policy.spec if placement_policy and (placement_policy.is_enforced or self._any_mode) else None
        )
        share, charge = membership or (self.trees.no_share, NO_CHARGE)
        pod_set = PodSet(pod, share, charge, waits=waits, placement=placement, model=model)
        pod_set.is_protected = share.protects(match_input)
        # The pod's group may run on a GPU model that no quota names, and a pod that joins it must still find it.
        if membership or placement or (pod.node and self.models.divide_namespace(match_input)):
            pod_set.group = group_of(pod, context.cluster, placement is not None and placement.groups == "Auto")
        if not pod.node:
            pod_set.requirements = requirements or requirements_of(pod, context.cluster)
            pod_set.roles = tuple(
                (reservation, role_of(pod, reservation, context, self._now, match_input))
                for reservation in self._reservations
            )
            pod_set.obstacle = self._missing_claim_reason(pod_set) if membership or pod_set.group else None
            self._count(pod_set, match_input, budget, is_queued or waits)
            if waits and pod_set.limit_charges:
                pod_set.obstacle = pod_set.obstacle or self._unseen_claim_reason(pod)
        if waits and not pod.withdrawn:
            self._add_options(pod_set, match_input, budget)
            for variant in (pod_set, *pod_set.options):
                _add_tolerations(variant)
        source, replica = described_workload(pod, context.cluster) if membership or pod_set.options else (None, "")
        if source:
            self.add_companions(pod_set, source, replica)
        return pod_set

    @staticmethod
    def add_companions(pod_set: PodSet, source: WorkloadObject, replica: str = "") -> None:
        for variant in (pod_set, *pod_set.options) if source.companion_requests else ():
            variant.charge = with_companions(variant.charge, variant.share, source, replica)

    def _count(self, pod_set: PodSet, match_input: MatchInput, budget: Budget, with_totals: bool) -> None:
        pod, context = on_model(pod_set.pod, pod_set.model), self._context
        packed = (pod_set.placement.devices,) if pod_set.placement else ()
        scopes = map(context.scope, (*packed, *pod_set.share.devices.values()))
        pod_set.scope = next((scope for scope in scopes if scope.includes(pod)), None) or context.scope(_ALL_GPUS)
        pod_set.devices = count_pod(pod, pod_set.scope, budget).without_admin_access()
        limits = (
            limit for limit in self._limits if with_totals and limit.spec.applies_to(match_input, self._now, True)
        )
        pod_set.limit_charges = tuple(
            charge for limit in limits for charge in charges_of(pod, pod.name, limit, context, budget)
        )

    def _add_options(self, pod_set: PodSet, match_input: MatchInput, budget: Budget) -> None:
        options = []
        for model, membership, has_nodes in self.models.options(pod_set.pod, match_input, budget):
            if not (membership or has_nodes or pod_set.group):
                continue  # The pod would not wait for room, and so would be pinned to nodes that may never come.
            share, charge = membership or (self.trees.no_share, NO_CHARGE)
            option = replace(pod_set, share=share, charge=charge, model=model, is_protected=share.protects(match_input))
            self._count(option, match_input, budget, with_totals=True)
            options.append(option)
        # A pod without a share may have to wait at the scheduler, so it is pinned to a model only if a total requires
        # it.
        if options and not (pod_set.share.name or pod_set.group):
            options.insert(0, replace(pod_set))
        if options:
            pod_set.share, pod_set.charge, pod_set.options = options[0].share, options[0].charge, tuple(options)

    def _missing_claim_reason(self, pod_set: PodSet) -> WaitReason | None:
        """Return which claim the pod must wait for, or None if it lacks none.

        A gated pod may have to wait for its generated claims too, because a default may make such a claim cost more
        than its template, and a PodGroup may be replaced.
        """
        pod, requirements, context = pod_set.pod, pod_set.requirements, self._context
        lacking = [*requirements.missing]
        if pod.is_queued and (pod.pod_group or context.policies.of(ClaimDefaults)):
            ungenerated = (claim for claim in requirements.claims if claim.key not in context.cluster.claims)
            lacking += (f'the ResourceClaim for "{claim.name}"' for claim in ungenerated)
        return WaitReason("claim", f"{lacking[0]} does not exist yet") if lacking else None

    def _unseen_claim_reason(self, pod: Pod) -> WaitReason | None:
        """Return which of the pod's generated claims the cache lacks, or None if it has them all.

        The pod must wait for such a claim, since the totals would take it for a deleted one, which costs nothing.
        """
        stored = self._context.cluster.claims
        unseen = [name for name in pod.generated_claims.values() if name and f"{pod.namespace}/{name}" not in stored]
        return WaitReason("claim", f'ResourceClaim "{unseen[0]}" does not exist yet') if unseen else None


def note_rank(pod_set: PodSet, owner: WorkloadObject | None, is_template: bool = False) -> None:
    """Set the pod's priority within its share, and whether it is bumped. Its topmost `owner` overrides the pod."""
    pod, annotations = pod_set.pod, owner.annotations if owner else {}
    is_bumped = bool(owner and not owner.parent_uid) and marks.is_bumped(annotations)
    is_bumped |= marks.is_bumped(pod.annotations) and not is_template
    stated = (marks.stated_priority(annotations), marks.stated_priority(pod.annotations))
    class_name = (owner and owner.priority_class) or pod.labels.get(marks.PRIORITY_CLASS_LABEL, "")
    for variant in (pod_set, *pod_set.options):
        variant.is_bumped = is_bumped
        priorities = (*stated, (variant.share.spec.priority_classes or {}).get(class_name))
        # The pods without a share are of many tenants, and none may rank itself above the others.
        variant.stated_priority = (
            next((value for value in priorities if value is not None), None) if variant.share.name else None
        )


def _add_tolerations(pod_set: PodSet) -> None:
    """Add the tolerations of the quotas that the pod counts against.

    A pod that has yet to get a GPU model gets none itself, since each of its options has its own.
    """
    share, constraints = pod_set.share, pod_set.requirements.node_constraints
    names = () if pod_set.options else (name for name, cards in pod_set.charge.cards.items() if cards)
    given = dict.fromkeys(toleration for name in names for toleration in share.tolerations.get(name, ()))
    if added := tuple(toleration for toleration in given if toleration not in constraints.tolerations):
        constraints = msgspec.structs.replace(constraints, tolerations=constraints.tolerations + added)
        pod_set.tolerations, pod_set.requirements = added, replace(pod_set.requirements, node_constraints=constraints)
