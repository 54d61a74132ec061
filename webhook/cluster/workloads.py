"""The workload objects of a cluster, who controls whom, and the pods of each."""

from collections import Counter
from collections.abc import Iterator

from webhook.adapters.adapter import Role
from webhook.adapters.marks import BUMPED, PAUSED, PRIORITY
from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WATCHED_KINDS
from webhook.model.indexes import put, put_under
from webhook.model.pods.pod import Pod

_DEEPEST = 4
"""A TrainJob has a JobSet, which has Jobs. Tenants write owner references, so those may form a circle."""


class WorkloadObjects:
    def __init__(self) -> None:
        self.by_name: dict[tuple[str, str], WorkloadObject] = {}
        """By kind and key."""
        self._by_uid: dict[tuple[str, str], WorkloadObject] = {}
        """By namespace and uid, as are the next two. An owner reference never leaves its namespace."""
        self._children: dict[tuple[str, str], dict[str, WorkloadObject]] = {}
        self._pods: dict[tuple[str, str], dict[str, Pod]] = {}
        self.suspended: dict[tuple[str, str], WorkloadObject] = {}
        """Those that are suspended, and have devices or Kueue's queue label, by kind and key."""
        self.is_synced = True
        """False until every watched kind has been listed or given up on. A pod's owner may be unknown until then."""
        self.unavailable: set[str] = set()
        """The kinds that the cache cannot follow. No pod waits for such an owner to appear."""

    def put(self, kind: str, key: str, new: WorkloadObject | None) -> WorkloadObject | None:
        """Add, replace or remove a record, and return the previous one."""
        old = put(self.by_name, (kind, key), new)
        is_listed = new and new.adapter.is_suspended and (new.device_paths or new.has_kueue_label)
        put(self.suspended, (kind, key), new if is_listed else None)
        for record, entry in ((old, None), (new, new)):
            if record:
                put(self._by_uid, (record.namespace, record.uid), entry)
            if record and record.parent_uid:
                put_under(self._children, (record.namespace, record.parent_uid), record.uid, entry)
        return old

    def put_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        for pod, entry in ((old, None), (new, new)):
            if pod and pod.controller_kind in WATCHED_KINDS:
                put_under(self._pods, (pod.namespace, pod.controller_uid), key, entry)

    def with_uid(self, namespace: str, uid: str) -> WorkloadObject | None:
        return self._by_uid.get((namespace, uid)) if uid else None

    def find(self, kind: str, namespace: str, uid_or_name: str) -> WorkloadObject | None:
        record = self.with_uid(namespace, uid_or_name) or self.by_name.get((kind, f"{namespace}/{uid_or_name}"))
        return record if record and record.kind == kind else None

    def controller_of(self, pod: Pod) -> WorkloadObject | None:
        return self.with_uid(pod.namespace, pod.controller_uid)

    def topmost(self, record: WorkloadObject | None) -> WorkloadObject | None:
        """Return the record's highest known controller, or the record itself if it has none."""
        for _ in range(_DEEPEST):
            if record is None or (parent := self.with_uid(record.namespace, record.parent_uid)) is None:
                break
            record = parent
        return record

    def parent_uids(self, record: WorkloadObject | None) -> Iterator[str]:
        """Yield the uid of its controller, of that one's controller and so on, as far as they are known."""
        for _ in range(_DEEPEST):
            if record and record.parent_uid:
                yield record.parent_uid
                record = self.with_uid(record.namespace, record.parent_uid)

    def owner_of(self, pod: Pod) -> WorkloadObject | None:
        """Return the topmost workload that a pod comes from."""
        return self.topmost(self.controller_of(pod))

    def children_of(self, record: WorkloadObject) -> list[WorkloadObject]:
        return list(self._children.get((record.namespace, record.uid), {}).values())

    def family_of(self, record: WorkloadObject, depth: int = _DEEPEST) -> Iterator[WorkloadObject]:
        """Yield the record and all the workload objects below it."""
        yield record
        for child in self.children_of(record) if depth else ():
            yield from self.family_of(child, depth - 1)

    def pods_of(self, record: WorkloadObject) -> Iterator[Pod]:
        """Yield all pods below the record, with devices or not, finished or not."""
        for member in self.family_of(record):
            yield from list(self._pods.get((member.namespace, member.uid), {}).values())

    def roles_of(self, record: WorkloadObject) -> list[Role]:
        """Return the record's roles, with what its Jobs have finished.

        A JobSet names each Job after itself, the role and a number.
        """
        finished = Counter[str]()
        for child in self.children_of(record):
            name = child.name.removeprefix(f"{record.name}-").rpartition("-")[0]
            finished[name] += sum(role.finished for role in child.roles)
        return [role._replace(finished=max(role.finished, finished[role.name])) for role in record.roles]


def seen_by_pods(record: WorkloadObject | None) -> object:
    """Return the parts of a workload that decide its pods' group and their place in the queue.

    Progress is left out, or each pod's end would recount them all.
    """
    if record is None:
        return None
    roles = [role._replace(finished=0) for role in record.roles], record.companion_requests
    wishes = record.priority_class, [record.annotations.get(key) for key in (PAUSED, PRIORITY, BUMPED)]
    deadline = record.adapter.deadline_seconds and (record.adapter.deadline_seconds, record.adapter.started)
    return record.uid, record.parent_uid, record.is_finished, record.adapter.is_suspended, roles, wishes, deadline
