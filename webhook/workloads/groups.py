"""Turns the pods of each group into workloads, and tells which running groups are broken."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

from webhook.adapters.stored import WorkloadObject
from webhook.cluster.groups import GROUP_SIZE, Group, finished_members, group_of, role_in_group
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.indexes import put_under
from webhook.model.moments import NEVER
from webhook.model.pods.pod import Pod
from webhook.quota.charged import WaitReason
from webhook.quota.tree import QuotaNode
from webhook.workloads.lines import Lines
from webhook.workloads.workload import SCALABLE_KINDS, PodSet, Workload, identity

OWNER_LAG = timedelta(seconds=10)
"""How long a pod waits for its controller to reach the cache, which tells whether it is in a group."""
GATHERING_TIME = timedelta(seconds=5)
"""How long pods of several controllers wait to show whether each is a run of its own."""

GroupKey = tuple[QuotaNode, str]


@dataclass(eq=False)
class Run:
    """The pods of a group that start and stop together. Under one label, each Job has a run of its own."""

    key: str
    group: Group
    size: int
    members: list[PodSet]
    core: list[PodSet] = field(default_factory=list)
    """The running members that the group cannot do without. The other members are above its minimum."""
    replacements: Workload | None = None
    """Waiting pods that complete what the queue released."""
    missing: int = 0
    """How many members of what the queue released have no pod at all."""
    lost: Pod | None = None
    """The latest member that left without having succeeded."""
    problem: str = ""
    """Why the group is broken, if a pod or its workload object shows that it is."""

    @cached_property
    def core_set(self) -> set[PodSet]:
        return set(self.core)

    @property
    def trouble(self) -> str:
        """Return the key under which the time since the run broke is recorded.

        A run that has only shrunk has another key, so that a later fault starts a clock of its own.
        """
        return self.key if self.problem else f"{self.key} shrunk"

    def note_loss(self) -> None:
        """Record the missing members as lost, unless their controller may have been scaled down."""
        if self.members[0].pod.controller_kind not in SCALABLE_KINDS:
            self.problem = _loss_of(self)

    @property
    def bound(self) -> int:
        return sum(bool(member.pod.node) for member in self.core)

    @property
    def is_partly_bound(self) -> bool:
        return 0 < self.bound < len(self.core) + (self.replacements.pod_count if self.replacements else 0)


@dataclass(slots=True)
class _Pods:
    """The pods of one share and namespace that have one label, or one job."""

    members: dict[str, PodSet] = field(default_factory=dict)
    workloads: list[Workload] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    whole_runs: set[str] = field(default_factory=set)
    """The controllers that are known to make a whole group by themselves."""
    succeeded: dict[str, Pod] = field(default_factory=dict)
    """The members that have succeeded. They count for as long as the group runs, even if they are deleted."""
    lost: dict[str, Pod] = field(default_factory=dict)
    """By controller, the latest member that left without having succeeded."""


class Groups:
    def __init__(self, cluster: ClusterState, lines: Lines) -> None:
        self._cluster, self._lines = cluster, lines
        self._by_key: dict[GroupKey, _Pods] = {}
        self._key_of: dict[str, GroupKey] = {}
        self._changed: set[GroupKey] = set()
        self._ended: dict[str, dict[str, Pod]] = {}
        """The stored pods that have succeeded or failed, by namespace and group."""
        self._ended_in: dict[str, str] = {}
        self.run_of: dict[str, Run] = {}
        """The run of each member, by the member's key."""
        self.troubled: dict[str, Run] = {}
        """The runs that have begun and are not whole, or not running yet."""

    def members_of(self, key: GroupKey) -> Iterable[PodSet]:
        return self._by_key[key].members.values() if key in self._by_key else ()

    def add(self, key: GroupKey, member: PodSet) -> None:
        self._key_of[member.pod.key] = key
        pods = self._by_key.setdefault(key, _Pods())
        pods.members[member.pod.key] = member
        self._changed.add(key)

    def remove(self, member: PodSet) -> None:
        pod = member.pod
        pods = self._by_key[key := self._key_of.pop(pod.key)]
        del pods.members[pod.key]
        self._changed.add(key)
        self._dissolve(pods)
        stored = self._cluster.device_pods.get(pod.key)
        has_left = stored is None or stored.uid != pod.uid or stored.deleting
        if member.group and has_left and member.id not in pods.succeeded:
            pods.lost[controller_of_run(pod, member.group)] = pod

    def touch(self, pod_key: str) -> None:
        """Mark this pod's group to be worked out again, since its workload object has changed."""
        if key := self._key_of.get(pod_key):
            self._changed.add(key)

    def observe(self, pod_key: str, pod: Pod | None) -> None:
        """Record whether a group's pod has finished. A pod that is being deleted has not, whatever its exit code."""
        if name := self._ended_in.pop(pod_key, None):
            put_under(self._ended, name, pod_key, None)
        if pod and pod.finished and not pod.deleting and (group := group_of(pod, self._cluster, auto=True)):
            name = self._ended_in[pod_key] = f"{pod.namespace}/{group.key}"
            put_under(self._ended, name, pod_key, pod)
            if pod.succeeded and pod_key in self._key_of:
                self._by_key[self._key_of[pod_key]].succeeded[identity(pod)] = pod

    def refresh(self, pace: Budget) -> None:
        while self._changed:
            pace.spend(3 * self._regroup(self._changed.pop()))

    def _dissolve(self, pods: _Pods) -> None:
        while pods.workloads:
            self._lines.remove(pods.workloads.pop())
        while pods.runs:
            self.troubled.pop((run := pods.runs.pop()).key, None)
            for member in run.members:
                self.run_of.pop(member.pod.key, None)

    def _regroup(self, key: GroupKey) -> int:
        """Rebuild one group's runs and waiting workloads. Return how many pods were looked at."""
        self._dissolve(pods := self._by_key[key])
        if not pods.members:
            del self._by_key[key]
            return 0
        if all(member.waits or member.pod.deleting for member in pods.members.values()):
            pods.succeeded, pods.lost = {}, {}
        ended = self._ended.get(key[1], {}).values()
        pods.succeeded.update((identity(pod), pod) for pod in ended if pod.succeeded)
        for controller, members in _split_runs(pods).items():
            group = members[0].group
            assert group
            run = Run(
                f"{key[1]}/{controller}",
                group,
                max(member.group.size or 0 for member in members if member.group),
                members,
            )
            controllers = {controller_of_run(member.pod, group) for member in members}
            succeeded = [pod for pod in pods.succeeded.values() if controller_of_run(pod, group) in controllers]
            failed = (pod for pod in ended if not pod.succeeded and controller_of_run(pod, group) in controllers)
            run.lost = next(filter(None, map(pods.lost.get, controllers)), None) or next(failed, None)
            self._file(run, pods, succeeded)
        return len(pods.members) + len(ended)

    def _file(self, run: Run, pods: _Pods, succeeded: list[Pod]) -> None:
        cluster, members = self._cluster, sorted(run.members, key=_oldest_first)
        waiting = sorted((member for member in members if member.waits), key=attrgetter("sort_key"))
        running = [member for member in members if not member.waits and not member.pod.deleting]
        finished = finished_members(run.group, members[0].pod, cluster)
        released = min(max(member.released_size for member in members), run.size)
        run.core = _most_needed(running, (released or run.size) - finished, cluster)
        # A bare pod's success may be that of an earlier run under the same label.
        has_begun = bool(running) or any(pod.controller_uid for pod in succeeded)
        for workload in _workloads_of(run, waiting, running, run.size - finished, has_begun, cluster):
            pods.workloads.append(filed := self._lines.add(workload))
            if running and 0 < filed.group_size <= released:
                run.replacements = filed
        # A ReplicaSet replaces a lost pod at once.
        if running and released and members[0].pod.controller_kind != "ReplicaSet":
            run.missing = max(released - max(finished, len(succeeded)) - len(running) - len(waiting), 0)
        if run.missing and (controller := _describing_object(run, cluster)):
            run.missing = min(run.missing, _still_wanted(controller, cluster) - len(running) - len(waiting))
        run.missing = max(run.missing, 0)
        run.problem = _problem_of(run, cluster) if running else ""
        pods.runs.append(run)
        self.run_of.update((member.pod.key, run) for member in members)
        if run.problem or run.missing or any(member.pod.is_being_created for member in run.core):
            self.troubled[run.key] = run


def controller_of_run(pod: Pod, group: Group) -> str:
    """Return the controller's uid if it tells runs under one group label apart, and otherwise "".

    A Deployment's ReplicaSets take over from each other, so their pods are in one run.
    """
    return pod.controller_uid if group.is_labelled and pod.controller_kind != "ReplicaSet" else ""


def _split_runs(pods: _Pods) -> dict[str, list[PodSet]]:
    """Return a group's members by run.

    A controller that makes a whole group by itself has a run of its own, under its uid. All the other pods make one run
    together, under "".
    """
    by_controller: dict[str, list[PodSet]] = {}
    for member in pods.members.values():
        assert member.group
        by_controller.setdefault(controller_of_run(member.pod, member.group), []).append(member)
    whole = pods.whole_runs & by_controller.keys() | {pod.controller_uid for pod in pods.succeeded.values()}
    for controller, members in by_controller.items():
        if len(members) >= max(member.group.size or 0 for member in members if member.group) > 0:
            whole.add(controller)
    pods.whole_runs = whole - {""}
    runs: dict[str, list[PodSet]] = {}
    for controller, members in by_controller.items():
        runs.setdefault(controller if controller in pods.whole_runs else "", []).extend(members)
    return runs


def _workloads_of(
    run: Run, waiting: list[PodSet], running: list[PodSet], needed: int, has_begun: bool, cluster: ClusterState
) -> Iterator[Workload]:
    """Yield the workloads that a run's waiting pods form.

    The pods that make the group whole are one workload. Once the group has begun, they need not wait for the full
    number.
    """
    if not waiting:
        return
    if run.group.size is None:
        yield from (Workload.alone(member, not_before=_after(member, OWNER_LAG)) for member in waiting)
        return
    if not run.size or not (has_begun or len(waiting) >= needed):
        yield replace(Workload.of(*waiting), obstacle=_incomplete_reason(run, waiting, needed))
        return
    together = _most_needed(waiting, needed - len(running), cluster)
    if together:
        workload = replace(Workload.of(*together), peers=running, group_size=run.size)
        workload.sort_key = workload.sort_key._replace(starts_something=not has_begun)
        if not has_begun and len({controller_of_run(member.pod, run.group) for member in together}) > 1:
            workload.not_before = max(
                filter(None, (_after(member, GATHERING_TIME) for member in together)), default=None
            )
        yield workload
    early, chosen = WaitReason("group", f'the first {needed} pods of group "{run.group.name}" go first'), set(together)
    for member in (member for member in waiting if member not in chosen):
        yield (
            Workload.alone(member, running)
            if has_begun or not together
            else replace(Workload.of(member), obstacle=early)
        )


def _most_needed(members: list[PodSet], count: int, cluster: ClusterState) -> list[PodSet]:
    """Return the first `count` members, taking each role's minimum before any role's further pods."""
    if count >= len(members):
        return members
    taken = Counter[str]()

    def is_above_minimum(member: PodSet) -> bool:
        if (role := role_in_group(member.pod, cluster)) is None:
            return False
        taken[role.name] += 1
        return taken[role.name] > role.minimum

    return sorted(members, key=is_above_minimum)[: max(count, 0)]


def _describing_object(run: Run, cluster: ClusterState) -> WorkloadObject | None:
    """Return the workload object that states the numbers of all the run's pods, if there is one."""
    namespace, workloads = run.members[0].pod.namespace, cluster.workloads
    if run.group.source:
        return workloads.with_uid(namespace, run.group.source[0])
    owners = {member.owner_uid for member in run.members}
    owner = workloads.with_uid(namespace, owners.pop())
    return (
        owner
        if owner and not owners and sum(role.pods for role in owner.device_roles) >= run.size - run.missing
        else None
    )


def _still_wanted(owner: WorkloadObject, cluster: ClusterState) -> int:
    """Return how many device pods a workload object still needs."""
    roles = [role for role in cluster.workloads.roles_of(owner) if role.path in owner.device_paths]
    succeeded = sum(pod.succeeded and pod.spec.wants_devices for pod in cluster.workloads.pods_of(owner))
    return sum(role.pods for role in roles) - max(sum(role.finished for role in roles), succeeded)


def _problem_of(run: Run, cluster: ClusterState) -> str:
    """Return why the run is broken, or "" if it is whole or its workload object is ending it.

    In the latter case, also set `run.missing` to 0.
    """
    first, subject = run.members[0].pod, f'group "{run.group.name}"'
    owner = cluster.workloads.owner_of(first)
    if owner and (owner.is_finished or owner.adapter.is_suspended):
        run.missing = 0
        return ""
    leaving = [member for member in run.members if member.pod.deleting and run.missing]
    for pod in (member.pod for member in (*run.core, *leaving) if member.pod.node):
        if pod.container_error:
            return f'pod "{pod.name}" of {subject} waits in {pod.container_error}'
        if (node := cluster.nodes.by_name.get(pod.node)) is None or not node.ready:
            return f'pod "{pod.name}" of {subject} is on the lost node {pod.node}'
    if run.bound < len(run.core) or run.replacements:
        return f"only {run.bound} of the {run.size} pods of {subject} are bound"
    # A StatefulSet's pod that stays away has been scaled down.
    is_lost = run.missing and (owner or (run.lost and first.controller_kind not in SCALABLE_KINDS))
    return _loss_of(run) if is_lost else ""


def _loss_of(run: Run) -> str:
    return f'group "{run.group.name}" has lost {run.missing} of its {run.size} pods'


def _incomplete_reason(run: Run, waiting: list[PodSet], needed: int) -> WaitReason:
    if not run.size:
        return WaitReason("group", f'no pod of group "{run.group.name}" has a valid {GROUP_SIZE}')
    text = f'group "{run.group.name}" has {len(waiting)} of its {needed} pods'
    if len(waiting) == 1 and waiting[0].pod.controller_kind == "StatefulSet":
        text += "; a StatefulSet makes the others only with podManagementPolicy: Parallel"
    return WaitReason("group", text)


def _oldest_first(member: PodSet) -> tuple[bool, datetime, str]:
    return not member.released_size, member.pod.created or NEVER, member.pod.name


def _after(member: PodSet, delay: timedelta) -> datetime | None:
    return member.pod.created + delay if member.pod.created else None
