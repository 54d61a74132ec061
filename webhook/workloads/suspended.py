"""Builds the workload that a suspended object stands for: the pods that must start for the object to be of any use."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from webhook.adapters.adapter import Role
from webhook.adapters.controller_labels import with_foreseen_labels
from webhook.adapters.marks import PRIORITY
from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WORKLOAD_KINDS
from webhook.allocator.requirements import PodRequirements, requirements_of
from webhook.cluster.api_defaults import with_defaults
from webhook.cluster.groups import GROUP_LABEL, LARGEST_GROUP, Group, stated_size
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json, section
from webhook.model.errors import FieldError, FieldPath
from webhook.model.memo import hashed_once
from webhook.model.nodes.constraints import all_accept
from webhook.model.pods.pod import Pod, read_stored_pod
from webhook.quota.charged import WaitReason
from webhook.quota.resource_quotas import PodsToCreate, pods_to_create
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.device_limit.runtime import default_deadline
from webhook.workloads.order_in_share import Submitted
from webhook.workloads.sizing import Sizer, note_rank
from webhook.workloads.time_limits import time_limit_of
from webhook.workloads.workload import PAUSED, PodSet, Workload

_STEPS_PER_TEMPLATE = 40 * STEPS_PER_STORED_POD


class Rank(NamedTuple):
    """A pod's priority, from its spec and from its priority annotation."""

    priority: int
    annotation: str | None


class GroupPart(NamedTuple):
    """The pods that one object brings to a labelled group, to which other objects bring the rest."""

    label: str
    size: int
    pods: int
    to_create: tuple[PodsToCreate, ...]


def described_by(owner: WorkloadObject, context: PolicyContext) -> WorkloadObject | None:
    """Return the object whose templates are final: a TrainJob's JobSet, or otherwise the owner itself.

    Return None while that JobSet does not exist.
    """
    workloads = context.cluster.workloads
    if not (WORKLOAD_KINDS[owner.kind].is_partial and owner.adapter.runs_whole) or "JobSet" in workloads.unavailable:
        return owner
    return next(iter(workloads.children_of(owner)), None)


def comes_later(source: WorkloadObject) -> bool:
    """Return whether the object's first device pods are created only once its other pods run."""
    roles = [role for role in source.device_roles if role.finished < role.pods]
    return bool(roles) and all(role.comes_later for role in roles)


def expected_workload(
    owner: WorkloadObject,
    source: WorkloadObject,
    context: PolicyContext,
    now: datetime,
    pause: Pause,
    seen: Rank | None = None,
) -> Workload | None:
    """Return the workload that the object will create when it is resumed.

    Return None if its templates do not tell what it needs. It is then resumed at once, and its pods wait at the gate.
    """
    roles = [role for role in context.cluster.workloads.roles_of(source) if role.finished < role.pods]
    try:
        templates = _template_pods(owner, source, context, now, pause, seen)
    except FieldError:
        return None
    roles = [role for role in roles if role.path in templates]
    sizer, pod_sets = Sizer(context, now), dict[FieldPath, PodSet]()
    companions = [pod for path, (_, pod) in templates.items() if path not in source.device_paths]
    for path in dict.fromkeys(role.path for role in roles if role.path in source.device_paths):
        pod, budget = templates[path][1], Budget(_STEPS_PER_TEMPLATE, pause)
        requirements = _without_affinity_to(companions, requirements_of(pod, context.cluster))
        pod_sets[path] = sizer.size(pod, context.match_input_of(pod, budget), budget, requirements=requirements)
        sizer.add_companions(pod_sets[path], source)
        note_rank(pod_sets[path], owner, is_template=True)
    counts, is_group = _starting_together([role for role in roles if role.path in pod_sets], pod_sets, owner)
    if not 0 < sum(counts.values()) <= LARGEST_GROUP:
        return None
    group = Group("", owner.name, sum(counts.values())) if is_group else None
    members = (_as_member(pod_sets[role.path], owner, group).times(count) for role, count in counts.items() if count)
    workload = replace(
        Workload.of(*members), stage="suspended", owner=owner, group_size=group.size or 0 if group else 0
    )
    created_at_once = [role for role in roles if role in counts or not role.comes_later]
    for role in created_at_once if context.cluster.resource_quotas.get(owner.namespace) else ():
        minimum = (
            counts.get(role, 0) if role.path in pod_sets else max(role.minimum - role.finished, 0) if is_group else 1
        )
        workload.to_create += (
            pods_to_create(*templates[role.path], minimum, role.pods - role.finished, context.cluster),
        )
    missing = (_missing_class(manifest["spec"], context.cluster) for manifest, _ in templates.values())
    workload.obstacle = workload.obstacle or next(filter(None, missing), None)
    workload.shape = hashed_once((*(pod_set.shape for pod_set in workload.pod_sets), is_group, workload.to_create))
    return workload


def group_part(owner: WorkloadObject, context: PolicyContext, now: datetime, pause: Pause) -> GroupPart | None:
    """Return the part of a labelled group that an object of unknown size will create, if a ResourceQuota limits it."""
    if not context.cluster.resource_quotas.get(owner.namespace) or not would_be_queued(owner, context, now, pause):
        return None
    try:
        templates = _template_pods(owner, owner, context, now, pause, None)
    except FieldError:
        return None
    roles = [role for role in owner.roles if role.path in templates]
    labelled = [role for role in roles if stated_size(templates[role.path][1]) and role.path in owner.device_paths]
    if not labelled or not (label := (pod := templates[labelled[0].path][1]).labels.get(GROUP_LABEL)):
        return None
    to_create = tuple(pods_to_create(*templates[role.path], role.pods, role.pods, context.cluster) for role in roles)
    return GroupPart(label, stated_size(pod) or 0, sum(role.pods for role in labelled), to_create)


def would_be_queued(owner: WorkloadObject, context: PolicyContext, now: datetime, pause: Pause) -> bool:
    """Return whether an enforced FairShare or Placement matches the pods of one of the object's templates."""
    if context.exempts(owner.namespace) or (source := described_by(owner, context)) is None:
        return False
    try:
        templates = _template_pods(owner, source, context, now, pause, None)
    except FieldError:
        return False
    for _, pod in (templates[path] for path in source.device_paths):
        budget = Budget(_STEPS_PER_TEMPLATE, pause)
        pod_set = Sizer(context, now).size(pod, context.match_input_of(pod, budget), budget)
        if pod_set.share.name or pod_set.placement:
            return True
    return False


def obstacle_of(owner: WorkloadObject, source: WorkloadObject | None, context: PolicyContext) -> WaitReason | None:
    """Return why a suspended object cannot be considered yet, whatever its pods ask for, or None if it can."""
    cluster = context.cluster
    if owner.is_paused:
        return PAUSED
    if source is None:
        return WaitReason("stopping", "its operator has not created its JobSet yet")
    # New pods would run beside the old ones, and Kubeflow would count those as failed.
    if any(
        (pod.deleting or not pod.finished) and pod.key not in cluster.overdue
        for pod in cluster.workloads.pods_of(owner)
    ):
        return WaitReason("stopping", "its earlier pods have to stop first")
    return None


def _missing_class(spec: Json, cluster: ClusterState) -> WaitReason | None:
    """Return a reason to wait if the API server would refuse the pod for a class that does not exist."""
    if not cluster.priority_classes:  # Every cluster has some, so this one is from a file that leaves classes out.
        return None
    for kind, name, known in (
        ("PriorityClass", spec.get("priorityClassName"), cluster.priority_classes),
        ("RuntimeClass", spec.get("runtimeClassName"), cluster.runtime_classes),
    ):
        if name and str(name) not in known:
            return WaitReason("claim", f'{kind} "{name}" does not exist yet')
    return None


def _starting_together(
    roles: list[Role], pod_sets: Mapping[FieldPath, PodSet], owner: WorkloadObject
) -> tuple[dict[Role, int], bool]:
    """Return how many pods of each role start first, and whether they are a group."""
    if not roles:
        return {}, False
    first = min(roles, key=lambda role: role.comes_later)
    pod, placement = pod_sets[first.path].pod, pod_sets[first.path].placement
    if label := pod.labels.get(GROUP_LABEL):
        labelled = [role for role in roles if pod_sets[role.path].pod.labels.get(GROUP_LABEL) == label]
        left = max(stated_size(pod_sets[role.path].pod) or 0 for role in labelled)
        if sum(role.pods for role in labelled) < left:
            return {}, True  # Other workloads bring the rest.
        counts = {}
        for role in labelled:
            counts[role] = min(role.pods - role.finished, left)
            left -= counts[role]
        return counts, True
    forms_groups = owner.adapter.runs_whole or (placement is not None and placement.groups == "Auto")
    if not forms_groups or first.group is None or first.followers_only or stated_size(pod) == 1 or pod.pod_group:
        return {first: 1}, False
    return {role: max(role.minimum - role.finished, 0) for role in roles if role.group == first.group}, True


def _without_affinity_to(companions: list[Pod], requirements: PodRequirements) -> PodRequirements:
    """Return the requirements without their pod affinity, if that selects one of the workload's pods without devices.

    The queue does not place those pods, so their nodes are not known yet.
    """
    rules = requirements.peer_rules
    for companion in companions if rules.affinity else ():
        labels = with_foreseen_labels(companion.labels, rules, companion.name.partition("#")[0])
        if any(all_accept(term.labels, labels) for term in rules.affinity):
            return replace(requirements, peer_rules=msgspec.structs.replace(rules, affinity=()))
    return requirements


def _as_member(pod_set: PodSet, owner: WorkloadObject, group: Group | None) -> PodSet:
    options = tuple(_as_member(option, owner, group) for option in pod_set.options if option.model or not group)
    member = replace(pod_set, options=options, group=group, time_limit=time_limit_of(pod_set.pod, (owner,)))
    member.owner_uid, member.submitted, member.is_guess = owner.uid, Submitted.of(owner), True
    return member


def _template_pods(
    owner: WorkloadObject,
    source: WorkloadObject,
    context: PolicyContext,
    now: datetime,
    pause: Pause,
    seen: Rank | None,
) -> dict[FieldPath, tuple[Json, Pod]]:
    """Return each template as a manifest and a pod, with the defaults that the API server and gpuwarden will add."""
    pods = {}
    for number, (path, template) in enumerate(source.templates().items()):
        metadata = (template["metadata"] or {}) | {"name": owner.name}
        manifest = with_defaults("Pod", template | {"metadata": metadata}, owner.namespace, context.cluster, pause)
        if seen:
            _rank_no_higher(manifest, seen)
        pod, budget = read_stored_pod(manifest, pause), Budget(_STEPS_PER_TEMPLATE, pause)
        if pod.spec.deadline_seconds is None and (
            seconds := default_deadline(pod, context.match_input_of(pod, budget), context, now, budget)
        ):
            manifest["spec"]["activeDeadlineSeconds"] = seconds
            pod = read_stored_pod(manifest, pause)
        name = f"{owner.name}#{owner.kind}-{number}"
        pods[path] = manifest, pod.edited(name=name, uid="", node="", created=owner.created)
    return pods


def _rank_no_higher(manifest: Json, seen: Rank) -> None:
    """Lower the template's priority to that of the object's latest pod, and copy that pod's priority annotation.

    Another webhook may lower the pods' priority. The object would then preempt, and be preempted by its victim, for
    ever.
    """
    manifest["spec"]["priority"] = min(manifest["spec"].get("priority") or 0, seen.priority)
    if seen.annotation:
        section(manifest, "metadata", "annotations")[PRIORITY] = seen.annotation
    else:
        section(manifest, "metadata", "annotations").pop(PRIORITY, None)
