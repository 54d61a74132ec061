"""Decides which suspended objects of unknown size are resumed. Their pods then wait at the gate."""

from collections import defaultdict

from webhook.adapters.stored import WorkloadObject
from webhook.cluster.groups import GROUP_LABEL
from webhook.queue.state import CycleState
from webhook.quota.charged import WaitReason
from webhook.quota.resource_quotas import Booked, resource_quota_bookings, resource_quota_shortage
from webhook.workloads.objects import Unsized
from webhook.workloads.suspended import GroupPart
from webhook.workloads.workload import DEFAULT_GROUP_TIMEOUT


def unsized_to_resume(state: CycleState) -> list[WorkloadObject]:
    """Return the objects to resume now.

    Under a ResourceQuota, the objects of one group go together and only if all their pods can be created. Otherwise
    parts of several groups could fill that quota, and none would ever be whole.
    """
    objects, cluster, booked = state.index.objects, state.cluster, state.set_aside.to_create.copy()
    for owner, coming, since in objects.resumed_parts.values():
        if state.now - since < DEFAULT_GROUP_TIMEOUT:
            booked += resource_quota_bookings(owner.namespace, coming.to_create, cluster)
    resumed, groups = list[WorkloadObject](), defaultdict[tuple[str, str], dict[str, GroupPart]](dict)
    ready = {entry.owner.uid: entry for entry in objects.unsized.values() if _is_ready(entry, state)}
    for owner, _, part in sorted(ready.values(), key=lambda entry: entry.owner.created or state.now):
        if part:
            groups[owner.namespace, part.label][owner.uid] = part
        else:
            resumed.append(owner)
    for (namespace, label), parts in groups.items():
        to_create = [role for part in parts.values() for role in part.to_create]
        reason = _missing_parts(namespace, label, list(parts.values()), state)
        if reason := reason or resource_quota_shortage(namespace, to_create, booked, Booked(), cluster):
            state.plan.outcomes.update(dict.fromkeys(parts, reason))
        else:
            booked += resource_quota_bookings(namespace, to_create, cluster)
            resumed += (ready[uid].owner for uid in parts)
    return resumed


def _is_ready(entry: Unsized, state: CycleState) -> bool:
    return not (entry.obstacle or state.history.backoff_of(entry.owner.uid, state.now))


def _missing_parts(namespace: str, label: str, parts: list[GroupPart], state: CycleState) -> WaitReason | None:
    """Return a reason to wait if the group would not be whole, counting its pods that exist or are about to."""
    pods = state.cluster.device_pods_in(namespace)
    existing = sum(pod.labels.get(GROUP_LABEL) == label for pod in pods)
    earlier = state.index.objects.resumed_parts.values()
    coming = [*parts, *(part for owner, part, _ in earlier if (owner.namespace, part.label) == (namespace, label))]
    count, size = existing + sum(part.pods for part in coming), max(part.size for part in parts)
    state.pace.spend(len(parts) + existing)
    return WaitReason("group", f'group "{label}" has {count} of its {size} pods') if count < size else None
