"""Which pods start together: those with one group label, and under `groups: Auto`, those of one job."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from webhook.cluster import groups
from webhook.cluster.groups import GROUP_SIZE
from webhook.cluster.groups import Group as Gang
from webhook.cluster.state import ClusterState
from webhook.model.pods import Pod
from webhook.policy.placement import Placement
from webhook.rules.queue.entries import PodInfo, QueueEntry, WaitReason, unknown_cost

OWNER_LAG = timedelta(seconds=10)
"""How long a pod waits for its controller to reach the cache, which tells whether it is in a group."""
GATHERING_TIME = timedelta(seconds=5)
"""How long pods of several controllers wait to show whether each is a run of its own."""
_LABELLED = "label/"


def group_of(pod: Pod, placement: Placement | None, cluster: ClusterState) -> Gang | None:
    return groups.group_of(pod, cluster, placement is not None and placement.groups == "Auto")


def run_of(pod: Pod, gang: Gang) -> str:
    """What tells runs under one label apart. A Deployment's ReplicaSets take over from each other, so they are one."""
    return pod.controller_uid if gang.key.startswith(_LABELLED) and pod.controller_kind != "ReplicaSet" else ""


def size_of_group(members: Iterable[PodInfo]) -> int:
    return max((info.gang.size or 0 for info in members if info.gang), default=0)


def split_runs(members: Iterable[PodInfo], whole: set[str]) -> list[list[PodInfo]]:
    """A controller that makes a whole group by itself has one of its own. The other pods make one together.

    `whole` has the runs that are known to be such, and gains those that are found now.
    """
    runs: dict[str, list[PodInfo]] = {}
    for info in members:
        assert info.gang
        runs.setdefault(run_of(info.pod, info.gang), []).append(info)
    whole &= runs.keys()
    whole.update(run for run, own in runs.items() if run and len(own) >= size_of_group(own) > 0)
    rest = [info for run, own in runs.items() if run not in whole for info in own]
    return [own for own in (*(runs[run] for run in whole), rest) if own]


def entries_of_group(members: list[PodInfo], some_succeeded: bool) -> list[QueueEntry]:
    """Those that make the group whole go together. Once it has begun, they need not wait for the full number."""
    waiting = sorted((info for info in members if info.waits), key=lambda info: info.sort_key)
    running = [info for info in members if not info.waits and not info.pod.deleting]
    if not waiting or (gang := waiting[0].gang) is None:
        return []
    if gang.size is None:
        return [QueueEntry.alone(info, not_before=_after(info, OWNER_LAG)) for info in waiting]
    size, begun = size_of_group((*waiting, *running)), bool(running) or some_succeeded
    if not size or not (begun or len(waiting) >= size):
        return [QueueEntry(tuple(waiting), waiting[0].sort_key, object(), _incomplete(gang, waiting, size))]
    needed, entries = max(size - len(running), 0), []
    if together := tuple(waiting[:needed]):
        entry = QueueEntry(together, together[0].sort_key, object(), unknown_cost(together), begun, running)
        if not begun and len({run_of(info.pod, gang) for info in together}) > 1:
            entry.not_before = max(filter(None, (_after(info, GATHERING_TIME) for info in together)), default=None)
        entries.append(entry)
    if begun:
        return entries + [QueueEntry.alone(info, running) for info in waiting[needed:]]
    early = WaitReason("group", f'the first {size} pods of group "{gang.name}" go first')
    return entries + [QueueEntry((info,), info.sort_key, object(), early) for info in waiting[needed:]]


def _incomplete(gang: Gang, waiting: list[PodInfo], size: int) -> WaitReason:
    if not size:
        return WaitReason("group", f'no pod of group "{gang.name}" has a valid {GROUP_SIZE}')
    text = f'group "{gang.name}" has {len(waiting)} of its {size} pods'
    if len(waiting) == 1 and waiting[0].pod.controller_kind == "StatefulSet":
        text += "; a StatefulSet makes the others only with podManagementPolicy: Parallel"
    return WaitReason("group", text)


def _after(info: PodInfo, delay: timedelta) -> datetime | None:
    return info.pod.created + delay if info.pod.created else None
