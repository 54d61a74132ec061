"""Refuses, or warns of, a group that could never start, at the time that it is applied.

Only the pods that are known count towards a refusal. A workload object's pods are all known, but a lone pod says
nothing of its peers.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import attrgetter

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.cluster.groups import GROUP_LABEL, group_of
from webhook.model.budget import Budget, paced
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath
from webhook.model.nodes.constraints import GpuModel
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.queue.admission.group_capacity import GroupCapacity
from webhook.queue.admission.group_findings import GroupUnderReview
from webhook.queue.admission.new_groups import NewGroup, new_groups
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.fit_under_review import tolerant_requirements
from webhook.workloads.groups import controller_of_run
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.sizing import Sizer
from webhook.workloads.workload import TOO_COSTLY, PodSet


def may_form_group(attrs: Attributes) -> bool:
    """Return whether the pod or template under review may bring a new group to the queue.

    A pod of a known workload does not: it was judged with that workload, and refusing it would only stop a replacement,
    or scaling.
    """
    pod, policies = attrs.pod, attrs.context.policies
    if pod is None or attrs.trigger != "devices" or not pod.spec.wants_devices:
        return False
    if attrs.template is None and GROUP_LABEL not in pod.labels:
        return False
    if attrs.is_managed or not attrs.namespace or attrs.context.cluster.kueue.manages_pod(pod):
        return False
    is_queued = bool(policies.of(FairShare) or policies.of(Placement))
    if GROUP_LABEL not in pod.labels:
        runs_whole = is_queued and attrs.kind in WORKLOAD_KINDS and WORKLOAD_KINDS[attrs.kind].adapter.runs_whole
        is_auto = any(policy.spec.groups == "Auto" for policy in policies.of(Placement))
        return runs_whole or is_auto
    return is_queued and pod.controller_kind not in WORKLOAD_KINDS


def validate_groups(
    obj: Json, name: str, templates: Sequence[Attributes], changed: set[FieldPath]
) -> Iterator[tuple[Attributes, Finding]]:
    """Yield the findings on the groups that the object forms, each with the template that it is reported on.

    `templates` are all of the object's templates that may form a group. Only groups with a `changed` template are
    judged.
    """
    first = templates[0]
    by_path, pause = {attrs.path: attrs for attrs in templates}, first.budget.pause
    sized = {attrs.path: _as_queued(attrs) for attrs in paced(templates, pause)}
    queued = {path: sizing[0] for path, sizing in sized.items() if sizing}
    capacity = GroupCapacity(first.context, first.now, pause)
    for group in paced(new_groups(first.kind, obj, name, queued, pause), pause):
        if changed.isdisjoint(group.pods):
            continue
        group_templates = [by_path[path] for path in group.pods]
        policy = _maker_of(group, first.kind, next(filter(None, map(sized.get, group.pods)))[1])
        verdicts = []
        for model, members in _on_each_model({path: queued[path] for path in group.pods}):
            parts = [members[path].times(pods) for path, pods in group.pods.items()]
            findings = GroupUnderReview(group, parts, group_templates, policy, capacity).findings()
            # The waiting peers are looked up only now, so that this costs nothing for a group that may run.
            if findings and first.is_new_pod:
                peers = _waiting_peers(parts[0], group, model, first)
                findings = (
                    []
                    if peers is None
                    else GroupUnderReview(group, parts + peers, group_templates, policy, capacity).findings()
                )
            verdicts.append(findings)
            if not findings:
                break
        mildest = min(verdicts, key=lambda verdict: (sum(finding.refuses for finding in verdict), len(verdict)))
        yield from ((group_templates[0], finding) for finding in mildest)


def _on_each_model(queued: Mapping[FieldPath, PodSet]) -> Iterator[tuple[GpuModel | None, Mapping[FieldPath, PodSet]]]:
    """Yield each GPU model that the queue could give the group, with the pod sets on it. The best model decides."""
    models = dict.fromkeys(option.model for pod_set in queued.values() for option in pod_set.options if option.model)
    for model in models or (None,):
        yield model, {path: _on_model(pod_set, model) for path, pod_set in queued.items()}


def _on_model(pod_set: PodSet, model: GpuModel | None) -> PodSet:
    return next((option for option in pod_set.options if model and option.model == model), pod_set)


def _as_queued(attrs: Attributes) -> tuple[PodSet, list[Policy[Spec]]] | None:
    """Return the pod set that the queue would have for this pod, and the policies that queue it, or None if none do."""
    pod, context, now, budget = attrs.pod, attrs.context, attrs.now, attrs.budget
    assert pod
    # Which claims a PodGroup shares is not known before it exists.
    if pod.node or (pod.pod_group and f"{pod.namespace}/{pod.pod_group}" not in context.cluster.pod_groups.by_key):
        return None
    sizer = Sizer(context, now, any_mode=True)
    pod_set = sizer.size(pod, attrs.match_input, budget, requirements=tolerant_requirements(attrs))
    placements = [policy for policy in context.policies.of(Placement) if policy.spec is pod_set.placement]
    policies: list[Policy[Spec]] = [*placements, *[pod_set.share.policy] * bool(pod_set.share.name)]
    if placements and not placements[0].is_enforced and any(policy.is_enforced for policy in policies):
        for variant in (pod_set, *pod_set.options):
            variant.placement = placements[0].spec.model_copy(update={"keep_together": ()})
    return (pod_set, policies) if policies else None


def _maker_of(group: NewGroup, kind: str, policies: list[Policy[Spec]]) -> Policy[Spec]:
    """Return the policy without which these pods would not be a group."""
    needs_placement = not (group.is_labelled or WORKLOAD_KINDS[kind].adapter.runs_whole)
    return policies[0] if needs_placement else max(policies, key=attrgetter("is_enforced"))


def _waiting_peers(pod_set: PodSet, group: NewGroup, model: GpuModel | None, attrs: Attributes) -> list[PodSet] | None:
    """Return the waiting pods of the group that this pod joins.

    Return None if the group has begun, or is whole without this pod.
    """
    index, pod = WorkloadIndex.current(attrs.context, attrs.now, attrs.budget.pause), pod_set.pod
    labelled = group_of(pod, attrs.context.cluster, auto=False)
    assert labelled
    share = pod_set.share if pod_set.share.queues else index.no_share
    stored = index.groups.members_of(index.group_key(pod, labelled, share, attrs.match_input))
    other_members = [peer for peer in stored if peer.pod.key != pod.key]
    peers = [
        peer
        for peer in paced(other_members, attrs.budget.pause)
        if controller_of_run(peer.pod, labelled) == controller_of_run(pod, labelled)
    ]
    if len(peers) >= group.size or any(not peer.waits and not peer.pod.deleting for peer in other_members):
        return None
    peers = [_on_model(peer, model) for peer in peers]
    return list(_alike([peer for peer in peers if peer.waits and peer.obstacle is not TOO_COSTLY], attrs.budget))


def _alike(peers: list[PodSet], budget: Budget) -> Iterator[PodSet]:
    examples: dict[Hashable, PodSet] = {}
    counts = Counter[Hashable]()
    for peer in paced(peers, budget.pause):
        selected = (term.selects(peer.pod.labels) for term in peer.pod.spec.peer_rules.anti_affinity)
        costs = *peer.charge.per_pod.items(), *((charge.policy, charge.cards) for charge in peer.limit_charges)
        examples.setdefault(key := (peer.pod.spec, costs, peer.is_protected, *selected), peer)
        counts[key] += 1
    return (examples[key].times(pods) for key, pods in counts.items())
