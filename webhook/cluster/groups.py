"""Which pods form a group: those with one group label, and those of one job."""

from typing import NamedTuple

from webhook.adapters.adapter import Membership, Role
from webhook.adapters.stored import WorkloadObject, group_sizes
from webhook.adapters.table import WORKLOAD_KINDS, membership_of
from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import Pod

GROUP_LABEL = "gpuwarden.dev/group"
GROUP_SIZE = "gpuwarden.dev/group-size"
LARGEST_GROUP = 10_000


class Group(NamedTuple):
    key: str
    """Unique to one run, unless the group is labelled."""
    name: str
    size: int | None
    """How many device pods must start together. None while the pod's owner is not in the cache."""
    is_labelled: bool = False
    source: tuple[str, str] | None = None
    """The uid of the workload object that implies the group, and its name there."""


def stated_size(pod: Pod) -> int | None:
    """Return the group size that the pod states, or None unless it is valid."""
    text = pod.annotations.get(GROUP_SIZE) or pod.labels.get(GROUP_SIZE, "")
    size = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
    return size if 1 <= size <= LARGEST_GROUP else None


def group_of(pod: Pod, cluster: ClusterState, auto: bool) -> Group | None:
    """Return the pod's group, or None.

    A group label wins over what a controller implies, and a labelled pod that states no size has the size 0.

    Without `auto`, only the kinds that cannot run in part imply groups.
    """
    size = stated_size(pod)
    if name := pod.labels.get(GROUP_LABEL):
        return Group(f"label/{name}", name, size or 0, is_labelled=True)
    if size == 1 or not pod.spec.wants_devices:
        return None
    workloads = cluster.workloads
    if pod.pod_group:
        key = f"{pod.namespace}/{pod.pod_group}"
        pod_group = cluster.pod_groups.by_key.get(key)
        if pod_group is None and "PodGroup" not in workloads.unavailable:
            return Group(f"PodGroup/{key}", pod.pod_group, None)
        if pod_group and pod_group.min_count:
            size = pod_group.min_count - cluster.pod_groups.pods_without_devices[key]
            return Group(f"PodGroup/{key}/{pod_group.uid}", pod.pod_group, size) if size > 1 else None
    if (member := membership_of(pod)) is None:
        return None
    record = workloads.find(member.kind, pod.namespace, member.owner)
    if not (auto or WORKLOAD_KINDS[(workloads.topmost(record) or member).kind].adapter.runs_whole):
        return None
    if record:
        return _group_in(record, member)
    return None if member.kind in workloads.unavailable else Group(f"{member.kind}/{member.owner}", member.name, None)


def finished_members(group: Group, pod: Pod, cluster: ClusterState) -> int:
    """Return how many pods of the group have done their work for good, as the workload that `pod` comes from tells."""
    workloads = cluster.workloads
    record = workloads.with_uid(pod.namespace, group.source[0]) if group.source else workloads.owner_of(pod)
    if record is None:
        return 0
    roles = [role for role in workloads.roles_of(record) if role.path in record.device_paths]
    if group.source:
        return sum(min(role.finished, role.minimum) for role in roles if role.group == group.source[1])
    # A labelled group may be smaller than its workload, or be one of several workloads together.
    spare = max(sum(role.pods for role in roles) - (group.size or 0), 0)
    return max(sum(role.finished for role in roles) - spare, 0) if group.is_labelled else 0


def role_in_group(pod: Pod, cluster: ClusterState) -> Role | None:
    """Return the role that a pod has in the workload object that it comes from."""
    member = membership_of(pod)
    record = member and cluster.workloads.find(member.kind, pod.namespace, member.owner)
    return next((role for role in record.roles if role.name == member.role), None) if member and record else None


def _group_in(record: WorkloadObject, member: Membership) -> Group | None:
    roles = record.device_roles
    role = next((role for role in roles if role.name == member.role), None)
    if role is None or role.group is None or (role.followers_only and member.is_first_of_job):
        return None
    size = group_sizes(roles).get(role.group, 0)
    if size and member.replica_size and any(any_role.name == "worker" for any_role in roles):
        size += member.replica_size - record.adapter.replica_size
    job = member.job if role.followers_only else ""
    key = "/".join((record.namespace, record.uid or record.name, role.group, member.replica, job, member.run))
    name = "-".join(filter(None, (record.name, role.group, member.replica, job)))
    return Group(key, name, size, source=None if job else (record.uid, role.group)) if size > 1 else None


def described_workload(pod: Pod, cluster: ClusterState) -> tuple[WorkloadObject | None, str]:
    """Return the object whose templates made the pod, and the pod's replica if no chain of controllers leads there."""
    member = membership_of(pod)
    record = cluster.workloads.find(member.kind, pod.namespace, member.owner) if member else None
    return record, member.replica if member and cluster.workloads.controller_of(pod) is None else ""
