"""A group that could never start is refused, or warned of, when it is applied.

Only pods that are known count towards a refusal. A workload's are, but a lone pod says nothing of its peers.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.cluster.groups import GROUP_LABEL
from webhook.model.budget import Budget, paced
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldPath
from webhook.model.node_constraints import GpuModel
from webhook.model.pods import KUEUE_QUEUE_LABEL, Pod
from webhook.model.settings import Named
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.quota.membership import QuotaTrees
from webhook.quota.usage import ShareCharge
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.device_limit.usage import LimitCharge, charges_of, limits_with_totals
from webhook.rules.placement import placement_of
from webhook.rules.queue.admission.group_capacity import GroupCapacity
from webhook.rules.queue.admission.group_findings import GroupUnderReview
from webhook.rules.queue.admission.group_trial import Copies, new_member
from webhook.rules.queue.admission.new_groups import NewGroup, new_groups
from webhook.rules.queue.entries import PodInfo
from webhook.rules.queue.groups import group_of, run_of
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.models.gpu_models import GpuModels, on_model
from webhook.rules.scheduling import tolerant_requirements


def may_form_group(attrs: Attributes) -> bool:
    """A pod of a known workload was judged with it. To refuse the pod would only stop a replacement, or scaling."""
    pod, policies = attrs.pod, attrs.context.policies
    if pod is None or attrs.trigger != "devices" or not pod.spec.wants_devices:
        return False
    if attrs.is_managed or not attrs.namespace:
        return False
    if GROUP_LABEL not in pod.labels:
        return attrs.template is not None and any(policy.spec.groups == "Auto" for policy in policies.of(Placement))
    is_queued = bool(policies.of(FairShare) or policies.of(Placement))
    return is_queued and pod.controller_kind not in WORKLOAD_KINDS


def validate_groups(
    obj: Json, name: str, templates: Sequence[Attributes], changed: set[FieldPath]
) -> Iterator[tuple[Attributes, Finding]]:
    """`templates` are all of the object's that may form a group. Only groups with a `changed` one are judged."""
    first = templates[0]
    if first.template and KUEUE_QUEUE_LABEL in decode(obj, Named).metadata.labels:
        return  # Kueue will mark its pods as its own.
    by_path, pause = {attrs.path: attrs for attrs in templates}, first.budget.pause
    found = {attrs.path: _as_queued(attrs) for attrs in paced(templates, pause)}
    queued = {path: own[0] for path, own in found.items() if own}
    capacity = GroupCapacity(first.context, first.now, pause)
    for group in paced(new_groups(first.kind, obj, name, queued, pause), pause):
        if changed.isdisjoint(group.pods):
            continue
        own = [by_path[path] for path in group.pods]
        policy = _maker_of(group, next(filter(None, map(found.get, group.pods)))[1])
        verdicts = []
        for model in _models_for(own):
            members = {attrs.path: _on_model(queued[attrs.path], model, attrs) for attrs in own} if model else queued
            parts = [Copies(members[path], pods) for path, pods in group.pods.items()]
            findings = GroupUnderReview(group, parts, own, policy, capacity).findings()
            # Only now, so that a group that may run costs its pods no look at each other.
            if findings and first.is_new_pod:
                peers = _waiting_peers(parts[0].info, group, model, first)
                findings = (
                    [] if peers is None else GroupUnderReview(group, parts + peers, own, policy, capacity).findings()
                )
            verdicts.append(findings)
            if not findings:
                break
        mildest = min(verdicts, key=lambda found: (sum(finding.refuses for finding in found), len(found)))
        yield from ((own[0], finding) for finding in mildest)


def _models_for(templates: Sequence[Attributes]) -> Iterable[GpuModel | None]:
    """The GPU models that the queue could give the group. It is judged by the best."""
    models = templates[0].context.index(GpuModels, templates[0].now)
    options = (models.options(attrs.pod, attrs.match_input, attrs.budget) for attrs in templates if attrs.pod)
    return dict.fromkeys(option.model for own in options for option in own) or [None]


def _on_model(info: PodInfo, model: GpuModel, attrs: Attributes) -> PodInfo:
    context, pod = attrs.context, on_model(info.pod, model)
    options = context.index(GpuModels, attrs.now).options(info.pod, attrs.match_input, attrs.budget)
    if (option := next((one for one in options if one.model == model), None)) is None:
        return info
    share, charge = option.assigned or (context.index(QuotaTrees, attrs.now).no_share, ShareCharge({}, {}))
    is_protected = share.protects(attrs.match_input)
    return replace(
        info, share=share, charge=charge, limit_charges=_limit_charges(pod, attrs), is_protected=is_protected
    )


def _limit_charges(pod: Pod, attrs: Attributes) -> tuple[LimitCharge, ...]:
    limits = (policy for policy in limits_with_totals(attrs.context.policies) if attrs.matches(policy))
    return tuple(own for limit in limits for own in charges_of(pod, pod.name, limit, attrs.context, attrs.budget))


def _as_queued(attrs: Attributes) -> tuple[PodInfo, list[Policy[Spec]]] | None:
    """The pod as the queue would hold it, and the policies that put it there."""
    pod, context, now, budget = attrs.pod, attrs.context, attrs.now, attrs.budget
    assert pod
    # Which claims a PodGroup shares is not known before it exists.
    if pod.node or (pod.pod_group and f"{pod.namespace}/{pod.pod_group}" not in context.cluster.pod_groups.by_key):
        return None
    assigned = context.index(QuotaTrees, now).assign(pod, attrs.match_input, budget, queued=False)
    placement = placement_of(pod, attrs.match_input, context, now, budget, queued=False)
    policies: list[Policy[Spec]] = [placement] if placement else []
    policies += [assigned[0].policy] if assigned else []
    if not policies:
        return None
    info = new_member(pod, tolerant_requirements(attrs), placement.spec if placement else None, context, now, budget)
    if assigned:
        info.share, info.charge = assigned
        info.is_protected = info.share.protects(attrs.match_input)
    info.limit_charges = _limit_charges(pod, attrs)
    if placement and not placement.is_enforced and any(policy.is_enforced for policy in policies):
        info.placement = placement.spec.model_copy(update={"keep_together": ()})
    return info, policies


def _maker_of(group: NewGroup, policies: list[Policy[Spec]]) -> Policy[Spec]:
    """The policy without which these pods would be no group."""
    return max(policies, key=attrgetter("is_enforced")) if group.is_labelled else policies[0]


def _waiting_peers(info: PodInfo, group: NewGroup, model: GpuModel | None, attrs: Attributes) -> list[Copies] | None:
    """None if the pod joins a group that has begun, or is whole without it."""
    index, pod = QueueIndex.current(attrs.context, attrs.now, attrs.budget.pause), info.pod
    gang = group_of(pod, None, attrs.context.cluster)
    assert gang
    share = info.share if info.share.queues else index.no_share
    stored = index.groups.get(index.group_key(pod, gang, share, attrs.match_input))
    others = [peer for key, peer in stored.members.items() if key != pod.key] if stored else []
    peers = [peer for peer in paced(others, attrs.budget.pause) if run_of(peer.pod, gang) == run_of(pod, gang)]
    if len(peers) >= group.size or any(not peer.waits and not peer.pod.deleting for peer in others):
        return None
    peers = [next((option for option in peer.options if option.model == model), peer) for peer in peers]
    return list(_alike([peer for peer in peers if peer.waits and not peer.is_estimate], attrs.budget))


def _alike(peers: list[PodInfo], budget: Budget) -> Iterator[Copies]:
    examples: dict[Hashable, PodInfo] = {}
    counts = Counter[Hashable]()
    for peer in paced(peers, budget.pause):
        selected = (term.selects(peer.pod.labels) for term in peer.pod.spec.peer_rules.anti_affinity)
        costs = *peer.charge.own.items(), *((charge.policy, charge.cards) for charge in peer.limit_charges)
        examples.setdefault(key := (peer.pod.spec, costs, peer.is_protected, *selected), peer)
        counts[key] += 1
    return (Copies(examples[key], pods) for key, pods in counts.items())
